//! Taking calls, with a bound on what strangers can make this device hold.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use quinn::Incoming;
use tokio::time::timeout;

use super::{
    Notice, Problem,
    diagnosis::{Topic, refusal},
    dial::{Dialler, Effort},
    joining,
    local::Local,
    session::Session,
    tls::{self, HANDSHAKE_TIMEOUT},
};
use crate::trust::address;

/// With this many handshakes under way, a caller must first prove that its address is its own.
const PROVE_ADDRESS_FROM: usize = 16;
/// One host cannot take every place.
const MAX_HANDSHAKES_PER_HOST: usize = 32;
const MAX_HANDSHAKES: usize = 128;
/// Counts every connection, also those that have failed and linger for a moment.
pub(super) const MAX_CONNECTIONS: usize = 1024;

/// A device that has yet to join returns this many calls at once.
const MAX_CALLS_BACK: usize = 4;

pub(super) async fn accept_all(dialler: Dialler) {
    let Dialler {
        local, endpoint, ..
    } = &dialler;
    let (mut handshakes, mut calls_back) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut per_host = HashMap::<IpAddr, usize>::new();
    loop {
        tokio::select! {
            Some(host) = handshakes.next() => {
                per_host.entry(host).and_modify(|count| *count -= 1);
                per_host.retain(|_, count| *count > 0);
            }
            Some(_) = calls_back.next() => {}
            incoming = endpoint.accept() => {
                let Some(incoming) = incoming else { return };
                let host = incoming.remote_address().ip();
                let is_full = handshakes.len() >= MAX_HANDSHAKES
                    || per_host.get(&host).is_some_and(|count| *count >= MAX_HANDSHAKES_PER_HOST)
                    || endpoint.open_connections() >= MAX_CONNECTIONS;
                if !local.roster.may_sync() {
                    // The caller may be its admin, behind a NAT that now lets an answer through.
                    let (caller, dialler) = ([address::canonical(incoming.remote_address())], &dialler);
                    incoming.refuse();
                    if local.roster.wants_to_join() && calls_back.len() < MAX_CALLS_BACK {
                        calls_back.push(async move { dialler.meet(&caller, Effort::Full).await });
                    }
                } else if is_full {
                    incoming.refuse();
                } else if handshakes.len() >= PROVE_ADDRESS_FROM && !incoming.remote_address_validated() {
                    // This fails only for an address that is proved already.
                    let _ = incoming.retry();
                } else {
                    *per_host.entry(host).or_default() += 1;
                    handshakes.push(async move {
                        answer(local, incoming).await;
                        host
                    });
                }
            }
        }
        // Signing is work, and a queue of callers would never make this task yield.
        tokio::task::yield_now().await;
    }
}

async fn answer(local: &Arc<Local>, incoming: Incoming) {
    let address = address::canonical(incoming.remote_address());
    let handshake = async { incoming.accept()?.await };
    let session = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(connection)) if tls::asks_to_join(&connection) => {
            return joining::answer(local, connection).await;
        }
        Ok(Ok(connection)) => Session::new(local, connection, address).map_err(Some),
        Ok(Err(error)) => Err(refusal(&error, address)),
        Err(_) => Err(None),
    };
    match session {
        Ok(session) => {
            // A caller that hangs up has usually got through at another address.
            let problem = session.clone().start().await;
            if let Some(problem) = problem.filter(|p| !matches!(p, Problem::Unreachable { .. }))
                && session.can_be_blamed()
            {
                (local.neighbours().diagnoses).note_problem(session.name(), problem);
            }
        }
        Err(Some(problem)) => {
            local.post(Topic::Stranger(address.ip()), Notice::Refused { problem })
        }
        Err(None) => {}
    }
}

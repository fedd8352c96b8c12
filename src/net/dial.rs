//! Making calls: to the devices that the mesh chooses, and to addresses of unknown devices.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Notice, Problem,
    address::{self, PeerAddress},
    control::Farewell,
    diagnosis::{Topic, refusal},
    network::Shared,
    roster::Cursor,
    session::Session,
    tls,
};
use crate::sync::{Backoff, DeviceName};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Each address has this head start on the next, so that usually only one handshake is made.
const STAGGER: Duration = Duration::from_millis(100);
/// The most addresses that one dial tries, however many it hears of meanwhile.
const MAX_TRIES: usize = 24;
/// How often a `--peer` that has answered is looked at again.
const PEER_CHECK: Duration = Duration::from_secs(1);
/// How often a `--peer` that turned out to be this device is tried again.
const OWN_ADDRESS_CHECK: Duration = Duration::from_secs(60);

/// How much a dial spends on an address that stays silent.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effort {
    /// Its first packet is repeated, to get through loss.
    Full,
    /// Its first packet is sent once, since a device may be switched off for months.
    Sparing,
}

impl Effort {
    pub fn new(is_long_shot: bool) -> Self {
        if is_long_shot {
            Self::Sparing
        } else {
            Self::Full
        }
    }
}

/// Tells the mesh what the roster learns, and does what the mesh decides.
pub(super) async fn keep_neighbours(shared: Arc<Shared>) {
    let roster = &shared.roster;
    let (mut changes, mut cursor) = (roster.changes(), Cursor::default());
    while !shared.is_revoked() {
        let news = roster.news(&mut cursor);
        let deadline = {
            let mut neighbours = shared.neighbours();
            for contact in &news.contacts {
                if !roster.addresses_of(&contact.name).is_empty() {
                    neighbours.hint(&contact.name);
                }
            }
            for revocation in &news.revocations {
                neighbours.forget(&revocation.name);
            }
            while let Some(name) = neighbours.poll_dial() {
                shared.spawn(dial_device(shared.clone(), name));
            }
            roster.set_latest_neighbours(neighbours.latest());
            neighbours.next_deadline()
        };
        tokio::select! {
            () = changes.next() => {}
            () = shared.mesh_changed.notified() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
}

async fn dial_device(shared: Arc<Shared>, name: DeviceName) {
    let effort = Effort::new(shared.neighbours().is_long_shot(&name));
    let addresses = || shared.roster.addresses_of(&name);
    let problem = match race(&shared, Some(&name), addresses, effort).await {
        Ok(session) if shared.neighbours().is_connected(&name) => {
            session.control.close(Farewell::Redundant);
            None
        }
        Ok(session) => session.start().await,
        Err(miss) => Some(miss.problem),
    };
    if shared.roster.is_revoked(&name) {
        shared.neighbours().forget(&name);
    }
    shared.neighbours().end_dial(&name, problem);
    shared.mesh_changed.notify_one();
}

/// Tries a `--peer` for as long as the peer runs, whenever the device there is missed.
pub(super) async fn pursue_peer(shared: Arc<Shared>, peer: PeerAddress, mut rng: fastrand::Rng) {
    let topic = Topic::Peer(peer.to_string());
    let mut backoff = Backoff::SHORTEST;
    while !shared.is_revoked() {
        let outcome = match peer.resolve().await {
            Ok(addresses) => meet(&shared, &addresses, Effort::new(backoff.is_long_shot())).await,
            Err(error) => Err(Problem::Unresolved {
                reason: error.to_string(),
            }),
        };
        match outcome {
            Ok(met) => {
                shared.withdraw(&topic);
                backoff = Backoff::SHORTEST;
                match met {
                    Some(name) => until_missed(&shared, &name).await,
                    None => sleep(OWN_ADDRESS_CHECK).await,
                }
            }
            Err(problem) => {
                shared.post(
                    topic.clone(),
                    Notice::PeerFailed {
                        peer: peer.to_string(),
                        problem,
                    },
                );
                sleep(backoff.next_wait(&mut rng)).await;
            }
        }
    }
    shared.withdraw(&topic);
}

/// The mesh redials the addresses that it knows, but a host name may lead somewhere new.
async fn until_missed(shared: &Shared, name: &DeviceName) {
    loop {
        sleep(PEER_CHECK).await;
        if shared.neighbours().wants(name) || shared.roster.is_revoked(name) {
            return;
        }
    }
}

/// Finds out who is at `addresses`, and connects if that is of use. `None` is this very peer.
pub(super) async fn meet(
    shared: &Arc<Shared>,
    addresses: &[SocketAddr],
    effort: Effort,
) -> Result<Option<DeviceName>, Problem> {
    let session = match race(shared, None, || addresses.to_vec(), effort).await {
        Ok(session) => session,
        Err(Miss {
            reached_self: true, ..
        }) => return Ok(None),
        Err(miss) => return Err(miss.problem),
    };
    let name = session.name.clone();
    if shared.neighbours().wants(&name) || shared.roster.is_revoked(&name) {
        session.start().await.map_or(Ok(Some(name)), Err)
    } else {
        pass_by(shared, &session);
        Ok(Some(name))
    }
}

/// Hangs up on a device, and remembers where it is.
fn pass_by(shared: &Shared, session: &Session) {
    let (name, address) = (&session.name, session.control.address());
    match shared.roster.bar_to(name) {
        Some(proof) => _ = session.control.close(Farewell::Revoked(proof)),
        None => {
            session.control.close(Farewell::Redundant);
            if !shared.roster.addresses_of(name).contains(&address) {
                shared.roster.note_seen(name, address);
                shared.hint(name);
            }
        }
    }
}

/// Why a dial led nowhere.
struct Miss {
    problem: Problem,
    reached_self: bool,
}

/// What one address came to.
enum Attempt {
    Answered(Session),
    Refused(Problem),
    ReachedSelf,
    Silent,
}

/// Tries all of `addresses` side by side until `wanted` answers, or with no name any other member.
///
/// Addresses that the roster learns meanwhile join in, so a stale one never holds up a fresh one.
async fn race(
    shared: &Arc<Shared>,
    wanted: Option<&DeviceName>,
    addresses: impl Fn() -> Vec<SocketAddr>,
    effort: Effort,
) -> Result<Session, Miss> {
    let mut changes = shared.roster.changes();
    let mut attempts = FuturesUnordered::new();
    let (mut tried, mut refusal, mut reached_self) = (Vec::new(), None, false);
    loop {
        let mut delay = Duration::ZERO;
        for address in addresses() {
            if tried.len() < MAX_TRIES && !tried.contains(&address) {
                tried.push(address);
                if address::can_reach(shared.socket.address, address) {
                    attempts.push(attempt(shared, wanted, address, delay, effort));
                    delay += STAGGER;
                }
            }
        }
        let outcome = tokio::select! {
            outcome = attempts.next() => outcome,
            () = changes.next() => continue,
        };
        match outcome {
            Some(Attempt::Answered(session)) => return Ok(session),
            Some(Attempt::Refused(problem)) => {
                // Status need not wait for the silent addresses to time out.
                if let Some(name) = wanted {
                    shared
                        .neighbours()
                        .diagnoses
                        .note_problem(name, problem.clone());
                }
                refusal = Some(problem);
            }
            Some(Attempt::ReachedSelf) => reached_self = true,
            Some(Attempt::Silent) => {}
            None if tried.is_empty() => {
                return Err(Miss {
                    problem: Problem::NoAddress,
                    reached_self,
                });
            }
            None => {
                let problem = refusal.unwrap_or(Problem::Unreachable { addresses: tried });
                return Err(Miss {
                    problem,
                    reached_self,
                });
            }
        }
    }
}

async fn attempt(
    shared: &Arc<Shared>,
    wanted: Option<&DeviceName>,
    address: SocketAddr,
    delay: Duration,
    effort: Effort,
) -> Attempt {
    sleep(delay).await;
    let endpoint = &shared.endpoint;
    let connecting = match effort {
        Effort::Full => endpoint.connect(address, tls::SERVER_NAME),
        Effort::Sparing => {
            endpoint.connect_with(shared.sparing_client.clone(), address, tls::SERVER_NAME)
        }
    };
    let Ok(connecting) = connecting else {
        return Attempt::Silent;
    };
    let session = match timeout(HANDSHAKE_TIMEOUT, connecting).await {
        Ok(Ok(connection)) => Session::new(shared, connection),
        Ok(Err(error)) => {
            return refusal(&error, address).map_or(Attempt::Silent, Attempt::Refused);
        }
        Err(_) if shared.socket.take_narrow(address) => {
            return Attempt::Refused(Problem::MtuTooSmall { address });
        }
        Err(_) => return Attempt::Silent,
    };
    match session {
        Err(problem) => Attempt::Refused(problem),
        // Only the hellos can tell this peer from another under its name.
        Ok(session) if session.is_own_name() => match session.start().await {
            None => Attempt::ReachedSelf,
            Some(Problem::RunningTwice | Problem::ThisDeviceRunningTwice) => {
                Attempt::Refused(Problem::AnotherDevice {
                    address,
                    name: shared.roster.identity().name().clone(),
                })
            }
            Some(_) => Attempt::Silent,
        },
        Ok(session) if wanted.is_some_and(|name| *name != session.name) => {
            pass_by(shared, &session);
            Attempt::Refused(Problem::AnotherDevice {
                address,
                name: session.name,
            })
        }
        Ok(session) => Attempt::Answered(session),
    }
}

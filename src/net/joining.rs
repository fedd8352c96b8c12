//! Redeeming an invite: over a connection of its own, which a member may pass on to the admin.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quinn::Connection;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    Notice, Problem,
    control::{ControlMessage, Farewell},
    diagnosis::refusal,
    join_budget::MAX_AT_ONCE,
    local::Local,
    tls,
};
use crate::trust::{ChannelBinding, JoinAnswer, JoinObstacle, JoinRequest};

/// For the admin's disk, and the way there and back.
const RELAY_TIMEOUT: Duration = Duration::from_secs(4);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_REQUEST_BYTES: usize = 4 << 10;
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// How long a caller that is told "busy" has to read that.
const BUSY_TIMEOUT: Duration = Duration::from_millis(500);

/// Asks whoever answers `call` to redeem this device's invite, if it has one. Unless the device
/// may then sync, it fails: with the reason, if anything answered.
pub(super) async fn ensure_joined(
    local: &Local,
    call: impl FnOnce() -> Result<quinn::Connecting, Option<Problem>>,
    address: SocketAddr,
) -> Result<(), Option<Problem>> {
    let asked = match local.roster.wants_to_join() {
        true => ask(local, call()?, address).await,
        false => Ok(()),
    };
    match asked {
        Err(None) => Err(None),
        _ if local.roster.may_sync() => Ok(()),
        asked => asked.and(Err(Some(Problem::NotJoined))),
    }
}

async fn ask(
    local: &Local,
    connecting: quinn::Connecting,
    address: SocketAddr,
) -> Result<(), Option<Problem>> {
    let connected = timeout(tls::HANDSHAKE_TIMEOUT, connecting).await;
    let connection = connected
        .or(Err(None))?
        .map_err(|it| refusal(&it, address))?;
    let Some(request) = local.roster.join_request(&tls::binding(&connection)) else {
        return Ok(());
    };
    let exchange = async {
        let (mut sender, mut receiver) = connection.open_bi().await.ok()?;
        let message = ControlMessage::JoinRequest(0, request.clone());
        sender.write_all(&message.encode()).await.ok()?;
        sender.finish().ok()?;
        match ControlMessage::decode(&receiver.read_to_end(MAX_ANSWER_BYTES).await.ok()?) {
            Ok(ControlMessage::JoinAnswer(_, answer)) => Some(answer),
            _ => None,
        }
    };
    let answer = timeout(EXCHANGE_TIMEOUT, exchange).await.ok().flatten();
    hang_up(&connection);
    match take_answer(local, request, answer.ok_or(Problem::NotJoined)?).await {
        true => Ok(()),
        false => Err(Some(Problem::AnotherGroup { address })),
    }
}

/// Says whether the answer could be believed.
async fn take_answer(local: &Local, request: JoinRequest, answer: JoinAnswer) -> bool {
    let (roster, before) = (local.roster.clone(), local.roster.join_obstacle());
    let taken = (local.tasks).spawn_blocking(move || roster.take_answer(&request, answer));
    let is_believed = taken.await.unwrap_or(false);
    match local.roster.join_obstacle() {
        obstacle if obstacle == before => {}
        Some((inviter, obstacle)) => tracing::warn!("{}", Notice::NotJoined { inviter, obstacle }),
        None => tracing::info!("the invite is redeemed"),
    }
    is_believed
}

/// Answers the one request of a connection that was made to join.
pub(super) async fn answer(local: &Local, connection: Connection) {
    let place = local.join_budget.spend();
    let exchange = async {
        let (mut sender, mut receiver) = connection.accept_bi().await.ok()?;
        let answer = match place {
            None => JoinObstacle::Busy.into(),
            Some(_) => {
                let bytes = receiver.read_to_end(MAX_REQUEST_BYTES).await.ok()?;
                let Ok(ControlMessage::JoinRequest(_, request)) = ControlMessage::decode(&bytes)
                else {
                    return None;
                };
                redeem_or_pass_on(local, request, tls::binding(&connection)).await
            }
        };
        let message = ControlMessage::JoinAnswer(0, answer);
        sender.write_all(&message.encode()).await.ok()?;
        sender.finish().ok()?;
        // Closing first would drop what is still on its way.
        Some(connection.closed().await)
    };
    let patience = place.as_ref().map_or(BUSY_TIMEOUT, |_| EXCHANGE_TIMEOUT);
    timeout(patience, exchange).await.ok();
    hang_up(&connection);
}

async fn redeem_or_pass_on(
    local: &Local,
    request: JoinRequest,
    channel: ChannelBinding,
) -> JoinAnswer {
    if request.group != local.roster.group() {
        return JoinAnswer::OtherGroup;
    }
    if request.inviter == *local.roster.name() {
        return redeem(local, request, channel).await;
    }
    let relay = local.neighbours().relay_to(&request.inviter);
    let answer = match relay.filter(|_| !local.is_guest()) {
        Some(relay) => relay.ask(request).await,
        None => None,
    };
    answer.unwrap_or(JoinObstacle::InviterAway.into())
}

async fn redeem(local: &Local, request: JoinRequest, channel: ChannelBinding) -> JoinAnswer {
    let roster = local.roster.clone();
    let redeemed = (local.tasks).spawn_blocking(move || roster.redeem(&request, &channel));
    redeemed.await.unwrap_or(JoinObstacle::Busy.into())
}

fn hang_up(connection: &Connection) {
    let (code, reason) = Farewell::Leaving.encode();
    connection.close(code, &reason);
}

/// Requests to join and their answers, on the control stream between two members.
#[derive(Clone)]
pub(super) struct Relay {
    outgoing: mpsc::Sender<ControlMessage>,
    asked: Arc<Mutex<Asked>>,
}

#[derive(Default)]
struct Asked {
    count: u64,
    open: BTreeMap<u64, oneshot::Sender<JoinAnswer>>,
}

impl Relay {
    /// Also yields what the session is to send.
    pub fn new() -> (Self, mpsc::Receiver<ControlMessage>) {
        let ((outgoing, to_send), asked) = (mpsc::channel(2 * MAX_AT_ONCE), Arc::default());
        (Self { outgoing, asked }, to_send)
    }

    async fn ask(&self, request: JoinRequest) -> Option<JoinAnswer> {
        let (waiter, answer) = oneshot::channel();
        let number = {
            let Asked { count, open } = &mut *self.asked.lock();
            *count += 1;
            open.retain(|_, waiter| !waiter.is_closed());
            open.insert(*count, waiter);
            *count
        };
        let message = ControlMessage::JoinRequest(number, request);
        self.outgoing.try_send(message).ok()?;
        timeout(RELAY_TIMEOUT, answer).await.ok()?.ok()
    }

    pub fn handle_answer(&self, number: u64, answer: JoinAnswer) {
        if let Some(waiter) = self.asked.lock().open.remove(&number) {
            waiter.send(answer).ok();
        }
    }

    pub fn handle_request(
        &self,
        local: &Arc<Local>,
        connection: &Connection,
        number: u64,
        request: JoinRequest,
    ) {
        let outgoing = self.outgoing.clone();
        let reply = move |answer| _ = outgoing.try_send(ControlMessage::JoinAnswer(number, answer));
        let Some(place) = local.join_budget.spend() else {
            return reply(JoinObstacle::Busy.into());
        };
        let (admin, channel) = (local.clone(), tls::binding(connection));
        local.spawn(async move {
            reply(redeem(&admin, request, channel).await);
            drop(place);
        });
    }

    /// For a member with an invite from the admin at the other end, which it may be unable to dial.
    pub async fn redeem_own(&self, local: &Local, connection: &Connection) {
        while let Some(request) = local.roster.join_request(&tls::binding(connection)) {
            if let Some(answer) = self.ask(request.clone()).await {
                take_answer(local, request, answer).await;
            }
            tokio::time::sleep(RELAY_TIMEOUT).await;
        }
    }
}

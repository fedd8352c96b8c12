//! The life of one connection after TLS: the greeting, then gossip until it ends.

use std::{net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::Instrument;

use super::{
    Closed, FrameReceiver, FrameSender, LinkControl, Notice, Problem,
    control::{ControlMessage, Farewell},
    diagnosis::Topic,
    greeting::{Greeted, Outbox, Proved, Unmerged},
    joining::Relay,
    link::Ending,
    local::Local,
    problem::NO_ADDRESS,
    tls,
};
use crate::{device::Grant, sync::FleetMessage, trust::Barred};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes that come within this time of each other share a write to each neighbour.
const GOSSIP_PAUSE: Duration = Duration::from_millis(20);

/// A connection whose other end has proved its name.
#[derive(Clone)]
pub(super) struct Session(Proved);

impl Deref for Session {
    type Target = Proved;

    fn deref(&self) -> &Proved {
        &self.0
    }
}

impl Session {
    /// Takes a connection whose handshake is over.
    pub fn new(
        local: &Arc<Local>,
        connection: quinn::Connection,
        address: SocketAddr,
    ) -> Result<Self, Problem> {
        let control = LinkControl::new(connection);
        let Some(other) = tls::presented(&control.connection) else {
            let reason = "there is no certificate whose common name is a device's name";
            control.close_for_misbehaviour(reason);
            let reason = reason.into();
            return Err(Problem::Certificate { address, reason });
        };
        if other.is_guest() && local.is_guest() && other.key.name != *local.roster.name() {
            control.close(Farewell::Redundant);
            return Err(Problem::BothGuests);
        }
        let session = Self(Proved {
            other,
            control,
            local: local.clone(),
        });
        session.note_version();
        Ok(session)
    }

    /// Lists an older device and notes why it is refused, whichever side dialled and whomever it
    /// expected.
    fn note_version(&self) {
        let (name, roster) = (self.name(), &self.local.roster);
        if !tls::is_older_version(&self.control.connection) {
            self.local.neighbours().diagnoses.note_same_version(name);
        } else if !self.is_own_name() && roster.judge(&self.other).is_ok() {
            self.local
                .neighbours()
                .note_failure(name, Problem::OlderVersion);
            roster.note_key(&self.other, None);
            roster.keep_listed(name);
            self.remember_address();
        }
    }

    /// Whether a failure says anything of the device that it names. An earlier authority's key can
    /// give any name.
    pub fn can_be_blamed(&self) -> bool {
        self.local.roster.judge(&self.other) != Err(Barred::NotKept)
    }

    /// Hangs up before any greeting, and remembers where the device is.
    pub fn hang_up(&self) {
        match self.local.roster.judge(&self.other) {
            Err(Barred::Excluded(proof)) => _ = self.control.close(Farewell::Excluded(proof)),
            Err(Barred::NotKept) => _ = self.control.close(Farewell::Redundant),
            Ok(_) => {
                self.control.close(Farewell::Redundant);
                self.remember_address();
            }
        }
    }

    /// Has the mesh dial a member where it was found, unless that address was known.
    fn remember_address(&self) {
        let (name, address) = (self.name(), self.control.address());
        if !self.other.is_guest()
            && address != NO_ADDRESS
            && !self.local.roster.addresses_of(name).contains(&address)
        {
            self.local.roster.note_seen(name, address);
            self.local.hint(name);
        }
    }

    /// Greets, hands the link over, and leaves a task to see to the rest. Yields what went wrong,
    /// if anything did.
    pub async fn start(self) -> Option<Problem> {
        let address = self.control.address();
        // The link outlives whatever dialled or accepted it.
        let span =
            tracing::info_span!(parent: &self.local.span, "link", device = %self.name(), %address);
        let greeting = timeout(GREETING_TIMEOUT, self.greet(&span)).instrument(span.clone());
        if let Ok(Ok(greeted)) = greeting.await {
            self.local.clone().spawn(self.run(greeted).instrument(span));
            return None;
        }
        self.control.close(Farewell::Leaving);
        let problem = self.ending().await.problem(self.name(), address);
        // So that the mesh goes on finding it, and reporting it.
        if problem == Some(Problem::RivalAuthority) && self.local.roster.judge(&self.other).is_ok()
        {
            self.remember_address();
        }
        problem
    }

    async fn run(self, greeted: Greeted) {
        let Greeted {
            mut sender,
            mut receiver,
            outbox,
            relay,
            grant,
        } = greeted;
        tracing::info!("connected");
        // Separate loops, so that a revocation also ends a connection that is not being read.
        tokio::select! {
            _ = self.receive_gossip(&mut receiver, &relay) => {}
            _ = self.send_gossip(&mut sender, outbox, grant.as_ref()) => {}
            _ = self.follow_roster(grant.as_ref()) => {}
            () = self.redeem_own_invite(&relay) => {}
        }
        let ending = self.ending().await;
        match ending.problem(self.name(), self.control.address()) {
            _ if matches!(ending, Ending::Heard(Farewell::Leaving)) => {
                tracing::info!("disconnected: it closed the connection")
            }
            Some(problem) => tracing::info!("disconnected: {problem}"),
            None => tracing::debug!("closed a second connection"),
        }
        self.local
            .neighbours()
            .remove(self.name(), &self.control, &ending);
        self.local.mesh_changed.notify_one();
    }

    async fn receive_gossip(
        &self,
        receiver: &mut FrameReceiver,
        relay: &Relay,
    ) -> Result<(), Closed> {
        let (roster, mut unmerged) = (&self.local.roster, Unmerged::default());
        loop {
            match receiver.recv_control().await? {
                ControlMessage::Fleet(message) => self.handle_news(message),
                ControlMessage::Record(record) => self.hold(&mut unmerged, record)?,
                ControlMessage::EndOfRecords(successors) => {
                    self.merge(&mut unmerged, successors)?
                }
                // Nothing else is signed.
                _ if self.other.is_guest() => {}
                ControlMessage::Forgetting(forgetting) => roster.merge_forgetting(forgetting),
                ControlMessage::Contact(contact) => roster.merge_contact(contact),
                ControlMessage::Moved(addresses) => roster.note_advertised(self.name(), addresses),
                ControlMessage::Twin => self.local.post(Topic::Twin, Notice::RunningTwice),
                ControlMessage::JoinRequest(number, request) => {
                    relay.handle_request(&self.local, &self.control.connection, number, request)
                }
                ControlMessage::JoinAnswer(number, answer) => relay.handle_answer(number, answer),
                ControlMessage::Hello(_)
                | ControlMessage::EarlierKey(_)
                | ControlMessage::Grant(_) => {
                    return Err(self.misbehaved("it greeted twice"));
                }
            }
        }
    }

    fn handle_news(&self, message: FleetMessage) {
        let roster = &self.local.roster;
        let is_taken = match &message {
            FleetMessage::Sighting(sighting) => {
                sighting.name == *roster.name() || roster.lists(&sighting.name)
            }
            FleetMessage::Address(seen) => roster.may_be_member(&seen.name),
            FleetMessage::HealthWanted(_) => true,
        };
        if is_taken {
            (self.local.neighbours()).handle_news(self.name(), message);
        }
    }

    async fn send_gossip(
        &self,
        sender: &mut FrameSender,
        mut outbox: Outbox,
        grant: Option<&Grant>,
    ) -> Result<(), Closed> {
        sender
            .send_control(std::mem::take(&mut outbox.left_over))
            .await?;
        let mut changes = self.local.roster.changes();
        let mut news = self.local.neighbours().take_news(self.name());
        loop {
            let mut gossip = self.local.roster.gossip_since(&mut outbox.cursor);
            // A device that this very news shuts out is not to hear it.
            self.check_grant(grant)?;
            let signed =
                Some(std::mem::take(&mut gossip.signed)).filter(|it| !it.records.is_empty());
            // A name must be known as a guest's before it is listed, and listed before it is sighted.
            let messages = (signed.into_iter().flat_map(ControlMessage::from_records))
                .chain(self.whereabouts(gossip))
                .chain(news.drain(..).map(ControlMessage::Fleet));
            sender.send_control(Vec::from_iter(messages)).await?;
            tokio::time::sleep(GOSSIP_PAUSE).await;
            let message = tokio::select! {
                () = changes.next() => continue,
                () = outbox.news_due.notified() => {
                    news = self.local.neighbours().take_news(self.name());
                    continue;
                }
                Some(join) = outbox.joins.recv() => join,
                () = outbox.twin_seen.notified() => ControlMessage::Twin,
                Ok(()) = outbox.addresses.changed() => ControlMessage::Moved(outbox.addresses.borrow().clone()),
            };
            let more_joins = std::iter::from_fn(|| outbox.joins.try_recv().ok());
            let messages = Vec::from_iter([message].into_iter().chain(more_joins));
            sender.send_control(messages).await?;
        }
    }

    async fn follow_roster(&self, grant: Option<&Grant>) -> Result<(), Closed> {
        let mut changes = self.local.roster.changes();
        loop {
            self.check_grant(grant)?;
            self.local.roster.keep_listed(self.name());
            changes.next().await;
        }
    }

    /// Never returns.
    async fn redeem_own_invite(&self, relay: &Relay) {
        if self.local.roster.identity().inviter() == Some(self.name()) && !self.local.is_guest() {
            (relay.redeem_own(&self.local, &self.control.connection)).await;
        }
        std::future::pending().await
    }

    /// Waits for the end, and takes in what the other side said last.
    async fn ending(&self) -> Ending {
        let ending = self.control.ending().await;
        match &ending {
            Ending::Heard(Farewell::Twin) if !self.other.is_guest() => {
                self.local.post(Topic::Twin, Notice::RunningTwice)
            }
            Ending::Heard(Farewell::Excluded(proof)) => {
                self.local.roster.merge_exclusion(proof);
                let roster = &self.local.roster;
                if !matches!(roster.judge(&self.other), Err(Barred::Excluded(_))) {
                    // The proof is from an authority that this device has left, or has not heard of.
                    return Ending::Heard(
                        match roster.identity().lineage().is_earlier_ruling(proof) {
                            true => Farewell::Rival,
                            false => Farewell::NotKept,
                        },
                    );
                }
            }
            _ => {}
        }
        ending
    }
}

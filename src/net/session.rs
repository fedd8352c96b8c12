//! The life of one connection after TLS: the greeting, then gossip until it ends.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tracing::Instrument;

use super::{
    Closed, FrameReceiver, FrameSender, Link, LinkControl, Notice, Problem,
    control::{ControlMessage, Farewell, Hello},
    diagnosis::{Topic, refusal},
    link::Ending,
    local::Local,
    neighbours::{Neighbour, Neighbours},
    problem::NO_ADDRESS,
    tls,
};
use crate::{
    device::Grant,
    sync::{FleetMessage, Guest},
    trust::{Access, DeviceKey, EarlierKey, Exclusion, GossipCursor, KnownAccess},
};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes that come within this time of each other share a write to each neighbour.
const GOSSIP_PAUSE: Duration = Duration::from_millis(20);
/// Neither side reads while it sends the greeting's gossip, so that must fit the stream's window.
const GOSSIP_IN_GREETING: usize = 100;

/// A connection whose other end has proved its name.
#[derive(Clone)]
pub(super) struct Session {
    pub key: DeviceKey,
    /// `None` for a member.
    pub grant: Option<Grant>,
    pub control: LinkControl,
    local: Arc<Local>,
}

/// What a greeting leaves for the rest of the session: the control stream, and what to send on it.
type Greeted = (FrameSender, FrameReceiver, Outbox);

/// What this side has yet to send on the control stream, and what wakes it to do so.
struct Outbox {
    /// Gossip that the cursor has passed, and that the greeting had no room for.
    left_over: Vec<ControlMessage>,
    cursor: GossipCursor,
    addresses: watch::Receiver<Vec<SocketAddr>>,
    twin_seen: Arc<Notify>,
    news_due: Arc<Notify>,
}

impl Session {
    /// Waits for the handshake. Fails with the reason, if either side gave one.
    pub async fn establish(
        local: &Arc<Local>,
        connecting: quinn::Connecting,
        address: SocketAddr,
    ) -> Result<Self, Option<Problem>> {
        let connection = connecting.await.map_err(|error| refusal(&error, address))?;
        let control = LinkControl::new(connection);
        let Some((key, grant)) = tls::peer_key(&control.connection) else {
            let reason = "the certificate's common name is not a device's name";
            control.close_for_misbehaviour(reason);
            let reason = reason.into();
            return Err(Some(Problem::Certificate { address, reason }));
        };
        // No certificate tells an admin from a member, so gossip is left to do that where it can.
        if grant.is_some() || key.generation > 0 {
            local.roster.merge_access(KnownAccess {
                name: key.name.clone(),
                generation: key.generation,
                access: grant.clone().map_or(Access::Member, Access::Guest),
            });
        }
        let own = local.roster.identity();
        if grant.is_some() && own.grant().is_some() && key.name != *own.name() {
            control.close(Farewell::Redundant);
            return Err(Some(Problem::BothGuests));
        }
        let session = Self {
            key,
            grant,
            control,
            local: local.clone(),
        };
        session.note_version();
        Ok(session)
    }

    /// Lists an older device and notes why it is refused, whichever side dialled and whomever it
    /// expected.
    fn note_version(&self) {
        let (name, roster) = (&self.key.name, &self.local.roster);
        if !tls::is_older_version(&self.control.connection) {
            self.local.neighbours().diagnoses.note_same_version(name);
        } else if !self.is_own_name() && roster.exclusion_of(&self.key).is_none() {
            self.local
                .neighbours()
                .note_failure(name, Problem::OlderVersion);
            roster.keep_listed(name);
            self.remember_address();
        }
    }

    /// Has the mesh dial a member where it was found, unless that address was known.
    pub fn remember_address(&self) {
        let (name, address) = (&self.key.name, self.control.address());
        if self.grant.is_none()
            && address != NO_ADDRESS
            && !self.local.roster.addresses_of(name).contains(&address)
        {
            self.local.roster.note_seen(name, address);
            self.local.hint(name);
        }
    }

    pub fn is_own_name(&self) -> bool {
        self.key.name == *self.local.roster.identity().name()
    }

    /// Greets, hands the link over, and leaves a task to see to the rest. Yields what went wrong,
    /// if anything did.
    pub async fn start(self) -> Option<Problem> {
        let address = self.control.address();
        // The link outlives whatever dialled or accepted it.
        let span = tracing::info_span!(parent: &self.local.span, "link", device = %self.key.name, %address);
        let greeting = timeout(GREETING_TIMEOUT, self.greet(&span)).instrument(span.clone());
        if let Ok(Ok(greeted)) = greeting.await {
            self.local.clone().spawn(self.run(greeted).instrument(span));
            return None;
        }
        self.control.close(Farewell::Leaving);
        self.ending().await.problem(&self.key.name, address)
    }

    async fn greet(&self, span: &tracing::Span) -> Result<Greeted, Closed> {
        self.check_exclusions()?;
        if tls::is_older_version(&self.control.connection) {
            return Err(self.control.close(Farewell::OlderVersion));
        }
        let (sync, (mut sender, mut receiver)) = self.control.open_streams().await?;
        let mut addresses = self.local.addresses.subscribe();
        let ours = Hello {
            run: self.local.run,
            serial: self.local.hellos.fetch_add(1, Relaxed),
            addresses: addresses.borrow_and_update().clone(),
        };
        sender
            .send_control([ControlMessage::Hello(ours.clone())])
            .await?;
        let ControlMessage::Hello(theirs) = receiver.recv_control().await? else {
            return Err(self.misbehaved("the first control message was no hello"));
        };
        let neighbour = self.check_hello(&ours, &theirs)?;

        let mut cursor = GossipCursor::new(self.grant.is_some());
        let (mut first, mut later) = self.gossip_since(&mut cursor);
        let own_keys = self.local.roster.identity().earlier_keys();
        first.extend(own_keys.iter().cloned().map(ControlMessage::EarlierKey));
        first.push(ControlMessage::Ready);
        // Both at once, or two long lists would each wait for the other to be read.
        let ready = self.receive_until_ready(&mut receiver);
        let ((), earlier_keys) = tokio::try_join!(sender.send_control(first), ready)?;
        self.check_exclusions()?;
        let left_over = later.split_off(later.len().min(GOSSIP_IN_GREETING));
        sender.send_control(later).await?;

        let slot = self.local.links.reserve().await.map_err(|_| Closed)?;
        // Under one lock, so that links are handed over in the order in which they were admitted.
        let mut neighbours = self.local.neighbours();
        self.admit(&mut neighbours, neighbour.clone(), theirs)?;
        slot.send(Link {
            name: self.key.name.clone(),
            guest: (self.grant.clone())
                .map(|grant| Guest::new(self.key.name.clone(), self.key.id_bytes(), grant))
                .map(|guest| guest.with_earlier_keys(earlier_keys)),
            sender: sync.0,
            receiver: sync.1,
            control: self.control.clone(),
            span: span.clone(),
        });
        let outbox = Outbox {
            left_over,
            cursor,
            addresses,
            twin_seen: neighbour.twin_seen,
            news_due: neighbour.news_due,
        };
        Ok((sender, receiver, outbox))
    }

    fn check_hello(&self, ours: &Hello, theirs: &Hello) -> Result<Neighbour, Closed> {
        if self.is_own_name() {
            let is_this_run = theirs.run == ours.run;
            if !is_this_run {
                self.local.post(Topic::Twin, Notice::RunningTwice);
            }
            return Err(self.control.close(if is_this_run {
                Farewell::Redundant
            } else {
                Farewell::Twin
            }));
        }
        let has_lesser_name = *self.local.roster.identity().name() < self.key.name;
        let neighbour = Neighbour {
            control: self.control.clone(),
            run: theirs.run,
            serial: if has_lesser_name {
                ours.serial
            } else {
                theirs.serial
            },
            is_guest: self.grant.is_some(),
            twin_seen: Arc::default(),
            news_due: Arc::default(),
        };
        let verdict = self
            .local
            .neighbours()
            .check_newcomer(&self.key.name, &neighbour);
        verdict.map_err(|farewell| self.control.close(farewell))?;
        Ok(neighbour)
    }

    /// Yields the ids of the earlier keys that a guest has shown.
    async fn receive_until_ready(
        &self,
        receiver: &mut FrameReceiver,
    ) -> Result<Vec<[u8; 32]>, Closed> {
        let mut key_ids = Vec::new();
        loop {
            match receiver.recv_control().await? {
                ControlMessage::Ready => return Ok(key_ids),
                ControlMessage::EarlierKey(_) if key_ids.len() == EarlierKey::MAX => {
                    return Err(self.misbehaved("it showed too many earlier keys"));
                }
                ControlMessage::EarlierKey(key) => {
                    let id = key.id_before(&self.key, self.local.roster.identity().authority());
                    let refuse =
                        || self.misbehaved("it showed an earlier key that was not its own");
                    key_ids.push(id.ok_or_else(refuse)?);
                }
                message @ (ControlMessage::Revocation(_) | ControlMessage::Replacement(_)) => {
                    self.handle(message)?
                }
                _ => return Err(self.misbehaved("gossip came before the revocations had ended")),
            }
        }
    }

    fn admit(
        &self,
        neighbours: &mut Neighbours,
        neighbour: Neighbour,
        hello: Hello,
    ) -> Result<(), Closed> {
        self.check_exclusions()?;
        if !self.control.is_open() {
            return Err(Closed);
        }
        let verdict = neighbours.admit(&self.key.name, neighbour);
        verdict.map_err(|farewell| self.control.close(farewell))?;
        let (roster, address) = (&self.local.roster, self.control.address());
        roster.keep_listed(&self.key.name);
        if self.grant.is_none() {
            roster.note_advertised(&self.key.name, hello.addresses);
            if address != NO_ADDRESS {
                roster.note_seen(&self.key.name, address);
            }
        }
        self.local.mesh_changed.notify_one();
        Ok(())
    }

    async fn run(self, (mut sender, mut receiver, outbox): Greeted) {
        tracing::info!("connected");
        // Three loops, so that a revocation also ends a connection that is not being read.
        tokio::select! {
            _ = self.receive_gossip(&mut receiver) => {}
            _ = self.send_gossip(&mut sender, outbox) => {}
            _ = self.follow_roster() => {}
        }
        let ending = self.ending().await;
        match ending.problem(&self.key.name, self.control.address()) {
            _ if matches!(ending, Ending::Heard(Farewell::Leaving)) => {
                tracing::info!("disconnected: it closed the connection")
            }
            Some(problem) => tracing::info!("disconnected: {problem}"),
            None => tracing::debug!("closed a second connection"),
        }
        self.local
            .neighbours()
            .remove(&self.key.name, &self.control, &ending);
        self.local.mesh_changed.notify_one();
    }

    async fn receive_gossip(&self, receiver: &mut FrameReceiver) -> Result<(), Closed> {
        loop {
            self.handle(receiver.recv_control().await?)?;
        }
    }

    fn handle(&self, message: ControlMessage) -> Result<(), Closed> {
        let roster = &self.local.roster;
        let forged =
            |_| self.misbehaved("a revocation or replacement was not signed by the authority");
        let exclude = |exclusion| roster.merge_exclusion(exclusion).map_err(forged);
        match message {
            ControlMessage::Fleet(message) => {
                let is_taken = match &message {
                    FleetMessage::Sighting(sighting) => {
                        sighting.name == *roster.identity().name() || roster.lists(&sighting.name)
                    }
                    FleetMessage::Address(seen) => roster.may_be_member(&seen.name),
                    FleetMessage::HealthWanted(_) => true,
                };
                if is_taken {
                    (self.local.neighbours()).handle_news(&self.key.name, message);
                }
            }
            _ if self.grant.is_some() => {}
            ControlMessage::Access(known) => roster.merge_access(known),
            ControlMessage::Revocation(proof) => exclude(Exclusion::Revoked(proof))?,
            ControlMessage::Replacement(proof) => exclude(Exclusion::Replaced(vec![proof]))?,
            ControlMessage::Forgetting(forgetting) => roster.merge_forgetting(forgetting),
            ControlMessage::Contact(contact) => roster.merge_contact(contact),
            ControlMessage::Moved(addresses) => roster.note_advertised(&self.key.name, addresses),
            ControlMessage::Twin => self.local.post(Topic::Twin, Notice::RunningTwice),
            ControlMessage::Hello(_) | ControlMessage::EarlierKey(_) | ControlMessage::Ready => {
                return Err(self.misbehaved("it greeted twice"));
            }
        }
        Ok(())
    }

    /// A guest says nothing of other devices, since it would be ignored.
    fn gossip_since(
        &self,
        cursor: &mut GossipCursor,
    ) -> (Vec<ControlMessage>, Vec<ControlMessage>) {
        match self.local.roster.identity().grant() {
            Some(_) => Default::default(),
            None => ControlMessage::from_gossip(self.local.roster.gossip_since(cursor)),
        }
    }

    async fn send_gossip(
        &self,
        sender: &mut FrameSender,
        mut outbox: Outbox,
    ) -> Result<(), Closed> {
        sender
            .send_control(std::mem::take(&mut outbox.left_over))
            .await?;
        let mut changes = self.local.roster.changes();
        let mut news = self.local.neighbours().take_news(&self.key.name);
        loop {
            // The roster goes first, since a sighting of a name that is not listed is dropped.
            let (first, later) = self.gossip_since(&mut outbox.cursor);
            let last = news.drain(..).map(ControlMessage::Fleet);
            sender
                .send_control(first.into_iter().chain(later).chain(last))
                .await?;
            tokio::time::sleep(GOSSIP_PAUSE).await;
            let message = tokio::select! {
                () = changes.next() => continue,
                () = outbox.news_due.notified() => {
                    news = self.local.neighbours().take_news(&self.key.name);
                    continue;
                }
                () = outbox.twin_seen.notified() => ControlMessage::Twin,
                Ok(()) = outbox.addresses.changed() => ControlMessage::Moved(outbox.addresses.borrow().clone()),
            };
            sender.send_control([message]).await?;
        }
    }

    async fn follow_roster(&self) -> Result<(), Closed> {
        let mut changes = self.local.roster.changes();
        loop {
            self.check_exclusions()?;
            self.local.roster.keep_listed(&self.key.name);
            changes.next().await;
        }
    }

    fn check_exclusions(&self) -> Result<(), Closed> {
        match self.local.roster.exclusion_between(&self.key) {
            Some(proof) => Err(self.control.close(Farewell::Excluded(proof))),
            None => Ok(()),
        }
    }

    /// Waits for the end, and takes in what the other side said last.
    async fn ending(&self) -> Ending {
        let ending = self.control.ending().await;
        match &ending {
            Ending::Heard(Farewell::Twin) if self.grant.is_none() => {
                self.local.post(Topic::Twin, Notice::RunningTwice)
            }
            Ending::Heard(Farewell::Excluded(proof)) => {
                let roster = &self.local.roster;
                if roster.merge_exclusion(proof.clone()).is_err()
                    || roster.exclusion_between(&self.key).is_none()
                {
                    return Ending::Said(Farewell::misbehaved(
                        "it claimed a revocation without proof",
                    ));
                }
            }
            _ => {}
        }
        ending
    }

    fn misbehaved(&self, reason: &str) -> Closed {
        self.control.close(Farewell::misbehaved(reason))
    }
}

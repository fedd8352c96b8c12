//! Making calls: to the devices that the mesh chooses, and to addresses of unknown devices.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Notice, Problem,
    control::Farewell,
    diagnosis::{Topic, refusal},
    joining,
    local::Local,
    peer_address::PeerAddress,
    session::Session,
    socket::Socket,
    tls::{self, HANDSHAKE_TIMEOUT},
};
use crate::{
    device::DeviceName,
    sync::Backoff,
    trust::{Barred, Error, GossipCursor, address},
};

/// Each address has this head start on the next, so that usually only one handshake is made.
const STAGGER: Duration = Duration::from_millis(100);
/// The most addresses that one dial tries, however many it hears of meanwhile.
const MAX_TRIES: usize = 24;
/// How often a given address that has answered is looked at again.
const PEER_CHECK: Duration = Duration::from_secs(1);
/// How often a given address that turned out to be this device is tried again.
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

/// Why a dial led nowhere.
struct DialFailure {
    problem: Problem,
    reached_self: bool,
    /// A device with which it made a link all the same.
    linked: Option<DeviceName>,
}

/// What one address came to.
enum Attempt {
    Answered(Session),
    Refused(Problem),
    ReachedSelf,
    /// The device seemed to be barred, and its greeting showed otherwise.
    Linked(DeviceName),
    Silent,
}

/// The UDP endpoint, and what a call through it needs.
#[derive(Clone)]
pub(super) struct Dialler {
    pub local: Arc<Local>,
    pub socket: Arc<Socket>,
    pub endpoint: quinn::Endpoint,
    configs: tls::Configs,
}

impl Dialler {
    pub fn new(
        local: Arc<Local>,
        socket: Arc<Socket>,
        configs: tls::Configs,
    ) -> Result<Self, Error> {
        let (address, runtime) = (socket.address, Arc::new(quinn::TokioRuntime));
        let endpoint = quinn::Endpoint::new_with_abstract_socket(
            Default::default(),
            Some(configs.server.clone()),
            socket.clone(),
            runtime,
        )
        .map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self {
            local,
            socket,
            endpoint,
            configs,
        })
    }

    /// Tells the mesh what the roster learns, and does what the mesh decides.
    pub async fn keep_neighbours(self) {
        let roster = &self.local.roster;
        let (mut changes, mut cursor) = (roster.changes(), GossipCursor::default());
        loop {
            self.local.until_may_dial().await;
            let gossip = roster.gossip_since(&mut cursor);
            let deadline = {
                let mut neighbours = self.local.neighbours();
                for contact in &gossip.contacts {
                    if !roster.addresses_of(&contact.name).is_empty() {
                        neighbours.hint(&contact.name);
                    }
                }
                let ruled_on = gossip.signed.records.iter().filter_map(|it| it.name());
                let gone = ruled_on.filter(|name| !roster.may_be_member(name));
                let forgotten = gossip.forgettings.iter().map(|each| each.name.clone());
                for name in gone.chain(forgotten) {
                    if !neighbours.is_connected(&name) || roster.is_revoked(&name) {
                        neighbours.forget(&name);
                    }
                }
                while let Some(name) = neighbours.poll_dial() {
                    self.local.spawn(self.clone().dial_device(name));
                }
                roster.set_latest_neighbours(neighbours.latest());
                neighbours.next_deadline()
            };
            tokio::select! {
                () = changes.next() => {}
                () = self.local.mesh_changed.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    async fn dial_device(self, name: DeviceName) {
        let effort = Effort::new(self.local.neighbours().is_long_shot(&name));
        let addresses = || self.local.roster.addresses_of(&name);
        let problem = match self.race(Some(&name), addresses, effort).await {
            Ok(session) if self.local.neighbours().is_connected(&name) => {
                session.control.close(Farewell::Redundant);
                None
            }
            Ok(session) => session.start().await,
            Err(failure) => Some(failure.problem),
        };
        if self.local.roster.is_revoked(&name) {
            self.local.neighbours().forget(&name);
        }
        self.local.neighbours().end_dial(&name, problem);
        self.local.mesh_changed.notify_one();
    }

    /// Tries a given address for as long as the peer runs, whenever the device there is not connected.
    pub async fn keep_dialling(self, peer: PeerAddress, mut rng: fastrand::Rng) {
        let topic = Topic::Peer(peer.to_string());
        let mut backoff = Backoff::SHORTEST;
        loop {
            if !self.local.may_dial() {
                self.local.withdraw(&topic);
                self.local.until_may_dial().await;
            }
            let outcome = match peer.resolve().await {
                Ok(addresses) => {
                    self.meet(&addresses, Effort::new(backoff.is_long_shot()))
                        .await
                }
                Err(error) => Err(Problem::Unresolved {
                    reason: error.to_string(),
                }),
            };
            match outcome {
                Ok(met) => {
                    self.local.withdraw(&topic);
                    backoff = Backoff::SHORTEST;
                    match met {
                        Some(name) => self.until_wanted(&name).await,
                        None => sleep(OWN_ADDRESS_CHECK).await,
                    }
                }
                Err(problem) => {
                    self.note_failure(&topic, peer.to_string(), problem);
                    sleep(backoff.next_wait(&mut rng)).await;
                }
            }
        }
    }

    /// Tries the addresses in the invite of a device that was in the group before. Its roster may
    /// have older ones for those names, or hold them as revoked.
    pub async fn keep_asking_to_join(self, mut rng: fastrand::Rng) {
        let contacts = self.local.roster.identity().credentials().contacts.clone();
        let addresses = Vec::from_iter(contacts.into_iter().map(|contact| contact.addresses));
        let mut backoff = Backoff::SHORTEST;
        while self.local.roster.wants_to_join() {
            let effort = Effort::new(backoff.is_long_shot());
            join_all(addresses.iter().map(|each| self.meet(each, effort))).await;
            sleep(backoff.next_wait(&mut rng)).await;
        }
    }

    /// That this device has yet to join is no fault of the address, and has a notice of its own.
    pub fn note_failure(&self, topic: &Topic, peer: String, problem: Problem) {
        match problem {
            Problem::NotJoined => self.local.withdraw(topic),
            _ => (self.local).post(topic.clone(), Notice::PeerFailed { peer, problem }),
        }
    }

    /// The mesh redials the addresses that it knows, but a host name may lead somewhere new.
    async fn until_wanted(&self, name: &DeviceName) {
        loop {
            sleep(PEER_CHECK).await;
            if self.wants(name) {
                return;
            }
        }
    }

    /// Whether a connection to `name` would be of use, if only to tell it that it is revoked.
    fn wants(&self, name: &DeviceName) -> bool {
        let (neighbours, roster) = (self.local.neighbours(), &self.local.roster);
        neighbours.wants(name)
            || roster.is_revoked(name)
            || (roster.is_guest(name) && !neighbours.is_connected(name))
    }

    /// Finds out who is at `addresses`, and connects if that is of use. `None` is this very peer.
    pub async fn meet(
        &self,
        addresses: &[SocketAddr],
        effort: Effort,
    ) -> Result<Option<DeviceName>, Problem> {
        let session = match self.race(None, || addresses.to_vec(), effort).await {
            Ok(session) => session,
            Err(DialFailure {
                reached_self: true, ..
            }) => return Ok(None),
            Err(failure) => return failure.linked.map(Some).ok_or(failure.problem),
        };
        let name = session.name().clone();
        if self.wants(&name) {
            session.start().await.map_or(Ok(Some(name)), Err)
        } else {
            session.hang_up();
            Ok(Some(name))
        }
    }

    /// Tries all of `addresses` side by side until `wanted` answers, or with no name any other member.
    ///
    /// Addresses that the roster learns meanwhile join in, so a stale one does not delay a fresh one.
    async fn race(
        &self,
        wanted: Option<&DeviceName>,
        addresses: impl Fn() -> Vec<SocketAddr>,
        effort: Effort,
    ) -> Result<Session, DialFailure> {
        let mut changes = self.local.roster.changes();
        let mut attempts = FuturesUnordered::new();
        let (mut tried, mut refused, mut reached_self) = (Vec::new(), None, false);
        let mut linked = None;
        loop {
            let mut delay = Duration::ZERO;
            for address in addresses() {
                if tried.len() < MAX_TRIES && !tried.contains(&address) {
                    tried.push(address);
                    if address::can_reach(self.socket.address, address) {
                        attempts.push(self.attempt(wanted, address, delay, effort));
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
                        self.local
                            .neighbours()
                            .diagnoses
                            .note_problem(name, problem.clone());
                    }
                    refused = Some(problem);
                }
                Some(Attempt::ReachedSelf) => reached_self = true,
                Some(Attempt::Linked(name)) => linked = Some(name),
                Some(Attempt::Silent) => {}
                None => break,
            }
        }
        let problem = match refused {
            Some(problem) => problem,
            None if tried.is_empty() => Problem::NoAddress,
            None => Problem::Unreachable { addresses: tried },
        };
        Err(DialFailure {
            problem,
            reached_self,
            linked,
        })
    }

    async fn attempt(
        &self,
        wanted: Option<&DeviceName>,
        address: SocketAddr,
        delay: Duration,
        effort: Effort,
    ) -> Attempt {
        sleep(delay).await;
        match self.handshake(address, effort).await {
            Err(Some(problem)) => Attempt::Refused(problem),
            Err(None) if self.socket.take_mtu_too_small(address) => {
                Attempt::Refused(Problem::MtuTooSmall { address })
            }
            Err(None) => Attempt::Silent,
            // The holder of an old key must not win the race against the device itself.
            Ok(session) if self.has_old_key(&session) => {
                let linked = Attempt::Linked(session.name().clone());
                (session.start().await).map_or(linked, Attempt::Refused)
            }
            // Only the hellos can tell this peer from another under its name.
            Ok(session) if session.is_own_name() => match session.start().await {
                None => Attempt::ReachedSelf,
                Some(
                    Problem::RunningTwice | Problem::ThisDeviceRunningTwice | Problem::OlderVersion,
                ) => Attempt::Refused(Problem::AnotherDevice {
                    address,
                    name: self.local.roster.name().clone(),
                }),
                Some(_) => Attempt::Silent,
            },
            Ok(session) if wanted.is_some_and(|name| name != session.name()) => {
                session.hang_up();
                let name = session.name().clone();
                Attempt::Refused(Problem::AnotherDevice { address, name })
            }
            Ok(session) => Attempt::Answered(session),
        }
    }

    fn has_old_key(&self, session: &Session) -> bool {
        match self.local.roster.judge(&session.other) {
            Err(Barred::Excluded(proof)) => proof.is_of(session.name()) && !proof.is_revocation(),
            Err(Barred::NotKept) => true,
            Ok(_) => false,
        }
    }

    /// First has this device's invite redeemed, if it has one. Fails with the reason, if either
    /// side gave one.
    async fn handshake(
        &self,
        address: SocketAddr,
        effort: Effort,
    ) -> Result<Session, Option<Problem>> {
        let call = |config: &quinn::ClientConfig| {
            let config = match effort {
                Effort::Full => config.clone(),
                Effort::Sparing => tls::sparing(config.clone()),
            };
            (self
                .endpoint
                .connect_with(config, address, tls::SERVER_NAME))
            .or(Err(None))
        };
        joining::ensure_joined(&self.local, || call(&self.configs.joining), address).await?;
        let connected = timeout(HANDSHAKE_TIMEOUT, call(&self.configs.client)?).await;
        let connection = connected
            .or(Err(None))?
            .map_err(|it| refusal(&it, address))?;
        Ok(Session::new(&self.local, connection, address)?)
    }
}

//! Making calls: to the devices that the mesh chooses, and to addresses of unknown devices.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Notice, Problem,
    control::Farewell,
    diagnosis::Topic,
    local::Local,
    peer_address::PeerAddress,
    session::Session,
    socket::Socket,
    tls::{self, HANDSHAKE_TIMEOUT},
};
use crate::{
    device::DeviceName,
    sync::Backoff,
    trust::{Error, Exclusion, GossipCursor, address},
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
}

/// What one address came to.
enum Attempt {
    Answered(Session),
    Refused(Problem),
    ReachedSelf,
    Silent,
}

/// The UDP endpoint, and what a call through it needs.
#[derive(Clone)]
pub(super) struct Dialler {
    pub local: Arc<Local>,
    pub socket: Arc<Socket>,
    pub endpoint: quinn::Endpoint,
    client: quinn::ClientConfig,
}

impl Dialler {
    pub fn new(
        local: Arc<Local>,
        socket: Arc<Socket>,
        tls::Configs { server, client }: tls::Configs,
    ) -> Result<Self, Error> {
        let (address, runtime) = (socket.address, Arc::new(quinn::TokioRuntime));
        let endpoint = quinn::Endpoint::new_with_abstract_socket(
            Default::default(),
            Some(server),
            socket.clone(),
            runtime,
        )
        .map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self {
            local,
            socket,
            endpoint,
            client,
        })
    }

    /// Tells the mesh what the roster learns, and does what the mesh decides.
    pub async fn keep_neighbours(self) {
        let roster = &self.local.roster;
        let (mut changes, mut cursor) = (roster.changes(), GossipCursor::default());
        while !self.local.is_excluded() {
            let gossip = roster.gossip_since(&mut cursor);
            let deadline = {
                let mut neighbours = self.local.neighbours();
                for contact in &gossip.contacts {
                    if !roster.addresses_of(&contact.name).is_empty() {
                        neighbours.hint(&contact.name);
                    }
                }
                for revocation in &gossip.revocations {
                    neighbours.forget(&revocation.name);
                }
                let guests = gossip
                    .access
                    .iter()
                    .filter(|known| known.access.grant().is_some());
                let forgotten = gossip.forgettings.iter().map(|each| &each.name);
                for name in guests.map(|known| &known.name).chain(forgotten) {
                    if !neighbours.is_connected(name) {
                        neighbours.forget(name);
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
        while !self.local.is_excluded() {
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
                    let peer = peer.to_string();
                    self.local
                        .post(topic.clone(), Notice::PeerFailed { peer, problem });
                    sleep(backoff.next_wait(&mut rng)).await;
                }
            }
        }
        self.local.withdraw(&topic);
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
            Err(failure) => return Err(failure.problem),
        };
        let name = session.key.name.clone();
        if self.wants(&name) {
            session.start().await.map_or(Ok(Some(name)), Err)
        } else {
            self.hang_up(&session);
            Ok(Some(name))
        }
    }

    /// Hangs up on a device, and remembers where it is.
    fn hang_up(&self, session: &Session) {
        match self.local.roster.exclusion_between(&session.key) {
            Some(proof) => _ = session.control.close(Farewell::Excluded(proof)),
            None => {
                session.control.close(Farewell::Redundant);
                session.remember_address();
            }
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
        let (mut tried, mut refusal, mut reached_self) = (Vec::new(), None, false);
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
                    refusal = Some(problem);
                }
                Some(Attempt::ReachedSelf) => reached_self = true,
                Some(Attempt::Silent) => {}
                None => break,
            }
        }
        let problem = match refusal {
            Some(problem) => problem,
            None if tried.is_empty() => Problem::NoAddress,
            None => Problem::Unreachable { addresses: tried },
        };
        Err(DialFailure {
            problem,
            reached_self,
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
        let client = match effort {
            Effort::Full => self.client.clone(),
            Effort::Sparing => tls::sparing(self.client.clone()),
        };
        let Ok(connecting) = self
            .endpoint
            .connect_with(client, address, tls::SERVER_NAME)
        else {
            return Attempt::Silent;
        };
        let handshake = Session::establish(&self.local, connecting, address);
        match timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .unwrap_or(Err(None))
        {
            Err(Some(problem)) => Attempt::Refused(problem),
            Err(None) if self.socket.take_mtu_too_small(address) => {
                Attempt::Refused(Problem::MtuTooSmall { address })
            }
            Err(None) => Attempt::Silent,
            // The holder of an old key must not win the race against the device itself.
            Ok(session)
                if let Some(proof @ Exclusion::Replaced(_)) =
                    self.local.roster.exclusion_of(&session.key) =>
            {
                self.hang_up(&session);
                Attempt::Refused(Problem::from_exclusion(&proof, &session.key.name))
            }
            // Only the hellos can tell this peer from another under its name.
            Ok(session) if session.is_own_name() => match session.start().await {
                None => Attempt::ReachedSelf,
                Some(
                    Problem::RunningTwice | Problem::ThisDeviceRunningTwice | Problem::OlderVersion,
                ) => Attempt::Refused(Problem::AnotherDevice {
                    address,
                    name: self.local.roster.identity().name().clone(),
                }),
                Some(_) => Attempt::Silent,
            },
            Ok(session) if wanted.is_some_and(|name| *name != session.key.name) => {
                self.hang_up(&session);
                Attempt::Refused(Problem::AnotherDevice {
                    address,
                    name: session.key.name,
                })
            }
            Ok(session) => Attempt::Answered(session),
        }
    }
}

//! Starting and stopping the network, and what its tasks share.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rustls::time_provider::{DefaultTimeProvider, TimeProvider};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::{
    DeviceReport, Error, Link, Notice, Problem, Roster, accept,
    address::{self, PeerAddress},
    control::{Farewell, RunId},
    diagnosis::Topic,
    dial, discovery,
    error::Explain,
    neighbours::Neighbours,
    socket::Socket,
    tls,
};
use crate::sync::{DeviceName, MAX_NEIGHBOURS};

/// How long a shutdown waits for its goodbyes to leave.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(250);
const ADDRESS_CHECK: Duration = Duration::from_secs(2);
/// The least time between two writes of the roster, and between tries on a failing disk.
const SAVE_PAUSE: Duration = Duration::from_millis(250);
const SAVE_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct NetConfig {
    /// `None` is port 7380 on every address.
    pub listen: Option<SocketAddr>,
    /// `HOST[:PORT]`, resolved at each try.
    pub peers: Vec<String>,
    /// Whether to use mDNS. A peer that listens on loopback never does.
    pub discovery: bool,
    /// Decides jitter and the choice of neighbours, and nothing secret.
    pub seed: u64,
}

impl NetConfig {
    fn peer_addresses(&self) -> Result<Vec<PeerAddress>, Error> {
        self.peers.iter().map(|peer| peer.parse()).collect()
    }
}

/// A handle to the running network. It stops when the last one is dropped.
#[derive(Clone)]
pub(crate) struct Network {
    pub(super) shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

pub(super) struct Shared {
    pub roster: Roster,
    pub endpoint: quinn::Endpoint,
    /// For a dial that is unlikely to be answered. Others use the endpoint's default.
    pub sparing_client: quinn::ClientConfig,
    pub socket: Arc<Socket>,
    pub run: RunId,
    pub hellos: AtomicU64,
    /// Where this device says that it listens.
    pub addresses: watch::Sender<Vec<SocketAddr>>,
    pub links: mpsc::Sender<Link>,
    /// Wakes the task that polls the mesh.
    pub mesh_changed: Notify,
    pub span: tracing::Span,
    /// Locked before the roster when both are.
    neighbours: Mutex<Neighbours>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Network {
    /// Listens, and starts looking for the other devices. Each connection arrives as a [`Link`].
    pub(crate) async fn start(
        roster: Roster,
        config: NetConfig,
    ) -> Result<(Network, mpsc::Receiver<Link>), Error> {
        Self::start_with_clock(roster, config, Arc::new(DefaultTimeProvider))
    }

    /// Fails as [`start`](Self::start) would for a bad address or a port in use.
    pub(crate) fn check(config: &NetConfig) -> Result<(), Error> {
        config.peer_addresses()?;
        Socket::bind(config.listen).map(drop)
    }

    pub(super) fn start_with_clock(
        roster: Roster,
        config: NetConfig,
        clock: Arc<dyn TimeProvider>,
    ) -> Result<(Network, mpsc::Receiver<Link>), Error> {
        let peers = config.peer_addresses()?;
        let socket = Arc::new(Socket::bind(config.listen)?);
        let mut run = RunId::default();
        getrandom::fill(&mut run).explain("the system has no randomness")?;
        // Devices that are given one seed must still not act in step.
        let name = roster.identity().name().as_str();
        let mut rng = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
            name.as_bytes(),
            config.seed,
        ));
        let (links, arrivals) = mpsc::channel(MAX_NEIGHBOURS);
        roster.set_listen(socket.address);
        let server = tls::server_config(roster.identity(), clock.clone())?;
        let client = tls::client_config(tls::client_tls(roster.identity(), clock)?)?;
        let shared = Arc::new(Shared {
            endpoint: endpoint(&socket, server, client.clone())?,
            sparing_client: tls::sparing(client),
            addresses: watch::Sender::new(address::advertised(socket.address)),
            neighbours: Mutex::new(Neighbours::new(rng.u64(..), &roster.latest_neighbours())),
            roster,
            socket,
            run,
            hellos: AtomicU64::new(0),
            links,
            mesh_changed: Notify::new(),
            span: tracing::Span::current(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });

        shared.tasks.spawn(close_when_stopped(shared.clone()));
        shared.spawn(accept::accept_all(shared.clone()));
        shared.spawn(dial::keep_neighbours(shared.clone()));
        shared.spawn(keep_roster_saved(shared.clone()));
        for peer in peers {
            shared.spawn(dial::pursue_peer(shared.clone(), peer, rng.fork()));
        }
        let listen = address::canonical(shared.socket.address).ip();
        if listen.is_unspecified() {
            shared.spawn(follow_own_addresses(shared.clone()));
        }
        if config.discovery && !listen.is_loopback() {
            shared.spawn(discovery::discover(shared.clone(), rng));
        }
        let _stop = Arc::new(shared.stop.clone().drop_guard());
        Ok((Self { shared, _stop }, arrivals))
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.shared.socket.address
    }

    /// Every other device that is known, by name.
    pub(crate) fn devices(&self) -> Vec<DeviceReport> {
        let mut reports = self.shared.roster.devices();
        let is_revoked = self.shared.is_revoked();
        let neighbours = self.shared.neighbours();
        for report in &mut reports {
            if is_revoked {
                report.problem.get_or_insert(Problem::ThisDeviceRevoked);
            } else {
                neighbours.complete(report);
            }
        }
        reports
    }

    pub(crate) fn notices(&self) -> Vec<Notice> {
        let revoked = self.shared.is_revoked().then_some(Notice::Revoked);
        let authority = self.shared.roster.identity().authority();
        let expired = authority.has_expired().then_some(Notice::AuthorityExpired);
        let neighbours = self.shared.neighbours();
        revoked
            .into_iter()
            .chain(expired)
            .chain(neighbours.diagnoses.notices().cloned())
            .collect()
    }

    /// The payload of every QUIC datagram so far.
    pub(crate) fn udp_bytes_sent(&self) -> u64 {
        self.shared.socket.bytes_sent()
    }

    /// Closes the connections, ends the tasks, saves the roster and frees the port.
    pub(crate) async fn shutdown(&self) {
        self.shared.stop.cancel();
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
    }
}

impl Shared {
    /// Runs `task` until it ends or the network stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tasks.spawn(task.instrument(self.span.clone()));
    }

    pub fn neighbours(&self) -> MutexGuard<'_, Neighbours> {
        self.neighbours.lock()
    }

    pub fn hint(&self, name: &DeviceName) {
        self.neighbours().hint(name);
        self.mesh_changed.notify_one();
    }

    pub fn post(&self, topic: Topic, notice: Notice) {
        self.neighbours().diagnoses.post(topic, notice);
    }

    pub fn withdraw(&self, topic: &Topic) {
        self.neighbours().diagnoses.withdraw(topic);
    }

    pub fn is_revoked(&self) -> bool {
        self.roster.is_revoked(self.roster.identity().name())
    }

    /// Says whether the roster is on disk now.
    async fn save_roster(&self) -> bool {
        let roster = self.roster.clone();
        let saved = self.tasks.spawn_blocking(move || roster.save()).await;
        match &saved {
            Ok(Err(error)) => self.post(
                Topic::Disk,
                Notice::RosterNotSaved {
                    reason: error.to_string(),
                },
            ),
            _ => self.withdraw(&Topic::Disk),
        }
        matches!(saved, Ok(Ok(())))
    }
}

fn endpoint(
    socket: &Arc<Socket>,
    server: quinn::ServerConfig,
    client: quinn::ClientConfig,
) -> Result<quinn::Endpoint, Error> {
    let runtime = Arc::new(quinn::TokioRuntime);
    let mut endpoint = quinn::Endpoint::new_with_abstract_socket(
        Default::default(),
        Some(server),
        socket.clone(),
        runtime,
    )
    .map_err(|cause| Error::Listen {
        address: socket.address,
        cause,
    })?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

async fn close_when_stopped(shared: Arc<Shared>) {
    shared.stop.cancelled().await;
    let (code, reason) = Farewell::Leaving.encode();
    shared.endpoint.close(code, &reason);
    // A device that misses the goodbye times out instead.
    let _ = timeout(GOODBYE_TIMEOUT, shared.endpoint.wait_idle()).await;
    shared.socket.close();
    shared.save_roster().await;
}

async fn keep_roster_saved(shared: Arc<Shared>) {
    let mut changes = shared.roster.changes();
    loop {
        if shared.save_roster().await {
            sleep(SAVE_PAUSE).await;
            changes.next().await;
        } else {
            sleep(SAVE_RETRY).await;
        }
    }
}

async fn follow_own_addresses(shared: Arc<Shared>) {
    loop {
        sleep(ADDRESS_CHECK).await;
        let current = address::advertised(shared.socket.address);
        if *shared.addresses.borrow() != current {
            shared.addresses.send_replace(current);
        }
    }
}

//! Starting and stopping the network.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustls::time_provider::TimeProvider;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::DropGuard;

use super::{
    DeviceReport, FleetFile, Link, Notice, Problem, StreamLink, accept, control::Farewell,
    dial::Dialler, discovery, link::GOODBYE_TIMEOUT, local::Local, peer_address::PeerAddress,
    problem::NO_ADDRESS, socket::Socket, tls, tunnel,
};
use crate::{
    device::DeviceName,
    sync::{MAX_NEIGHBOURS, OwnNews},
    trust::{Error, Roster, address},
};

const ADDRESS_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct NetConfig {
    /// Without it there are only byte streams, and the next three do not count.
    pub udp: bool,
    /// `None` is port 7380 on every address.
    pub listen: Option<SocketAddr>,
    /// `HOST[:PORT]`, resolved at each try.
    pub peers: Vec<String>,
    /// Whether to use mDNS. A peer that listens on loopback never does.
    pub discovery: bool,
    /// Decides jitter and the choice of neighbours, and nothing secret.
    pub seed: u64,
    /// For the dates in certificates.
    pub clock: Arc<dyn TimeProvider>,
}

impl NetConfig {
    fn peer_addresses(&self) -> Result<Vec<PeerAddress>, Error> {
        self.peers.iter().map(|peer| peer.parse()).collect()
    }
}

/// The running network. It stops when it is dropped.
pub(crate) struct Network {
    pub(super) local: Arc<Local>,
    /// `None` without a UDP socket.
    pub(super) dialler: Option<Dialler>,
    configs: tls::Configs,
    /// The addresses that the user gave.
    given: Mutex<Vec<PeerAddress>>,
    seed: u64,
    /// The revision of the fleet's memory at the latest tick.
    memory_revision: AtomicU64,
    _stop: DropGuard,
}

impl Network {
    /// Fails as [`start`](Self::start) would for a bad address or a port in use.
    pub(crate) fn check(config: &NetConfig) -> Result<(), Error> {
        config.peer_addresses()?;
        config
            .udp
            .then(|| Socket::bind(config.listen))
            .transpose()
            .map(drop)
    }

    /// Listens, and starts looking for the other devices. Each connection arrives as a [`Link`].
    pub(crate) fn start(
        roster: Roster,
        fleet_file: FleetFile,
        config: NetConfig,
    ) -> Result<(Network, mpsc::Receiver<Link>), Error> {
        let peers = config.peer_addresses()?;
        // Devices that are given one seed must still not act in step.
        let name = roster.name().as_str().as_bytes();
        let seed = xxhash_rust::xxh3::xxh3_64_with_seed(name, config.seed);
        let configs = tls::Configs::new(&roster, config.clock.clone())?;
        let (links, arrivals) = mpsc::channel(MAX_NEIGHBOURS);
        let local = Local::new(roster, fleet_file, seed, links)?;
        let dialler = (config.udp)
            .then(|| start_udp(&local, &configs, &config, seed))
            .transpose()?;
        local
            .tasks
            .spawn(close_when_stopped(local.clone(), dialler.clone()));
        local.spawn(local.clone().keep_roster_saved());
        let network = Self {
            _stop: local.stop.clone().drop_guard(),
            given: Mutex::default(),
            local,
            dialler,
            configs,
            seed,
            memory_revision: AtomicU64::new(0),
        };
        (network.local.roster).set_listen(network.local_addr().unwrap_or(NO_ADDRESS));
        for peer in peers {
            network.add_peer(peer);
        }
        Ok((network, arrivals))
    }

    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.dialler.as_ref()?.socket.address)
    }

    /// Tries `HOST[:PORT]` from now on. Says whether there is a UDP socket to try it with.
    pub(crate) fn connect(&self, peer: &str) -> Result<bool, Error> {
        self.add_peer(peer.parse()?);
        Ok(self.dialler.is_some())
    }

    fn add_peer(&self, peer: PeerAddress) {
        let mut given = self.given.lock();
        if let Some(dialler) = self.dialler.clone().filter(|_| !given.contains(&peer)) {
            given.push(peer.clone());
            let rng = fastrand::Rng::with_seed(self.seed ^ given.len() as u64);
            self.local.spawn(dialler.keep_dialling(peer, rng));
        }
    }

    pub(crate) async fn open_stream(
        &self,
        side: quinn::Side,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> Result<StreamLink, Problem> {
        tunnel::open(&self.local, &self.configs, side, stream).await
    }

    /// Every other device that is known, by name.
    pub(crate) fn devices(&self) -> Vec<DeviceReport> {
        let mut reports = DeviceReport::from_roster(&self.local.roster);
        let own_exclusion = self.local.roster.own_exclusion();
        let is_refused = !self.local.may_dial();
        let neighbours = self.local.neighbours();
        for report in &mut reports {
            if let Some(proof) = &own_exclusion {
                report
                    .problem
                    .get_or_insert(Problem::from_exclusion(proof, &report.name));
            } else if is_refused {
                report.problem = Some(Problem::NotJoined);
            } else {
                if self.dialler.is_none()
                    && !matches!(report.problem, Some(Problem::Revoked | Problem::GuestAway))
                {
                    (report.address, report.problem) = (None, Some(Problem::NoStream));
                }
                neighbours.add_connection(report);
                neighbours.add_news(report);
            }
        }
        reports
    }

    /// Tells the group how this device is doing, and passes on what others told. Call it every
    /// [`FLEET_TICK`](crate::sync::FLEET_TICK). `blocked` says of each neighbour whether a fault cuts the link.
    pub(crate) fn share_health(&self, own: OwnNews, blocked: &BTreeMap<DeviceName, bool>) {
        let mut neighbours = self.local.neighbours();
        neighbours.share_health(own, blocked, &self.local.roster);
        let revision = neighbours.memory_revision();
        if self.memory_revision.swap(revision, Relaxed) != revision {
            self.local.fleet_changed.notify_one();
        }
    }

    /// Where members had links within the last day, by name.
    pub(crate) fn member_addresses(&self) -> Vec<(DeviceName, IpAddr)> {
        let neighbours = self.local.neighbours();
        let addresses = neighbours.member_addresses();
        addresses.map(|(name, at)| (name.clone(), at)).collect()
    }

    pub(crate) fn notices(&self) -> Vec<Notice> {
        let (roster, neighbours) = (&self.local.roster, self.local.neighbours());
        let is_excused = |notice: &Notice| match notice {
            Notice::RivalAuthority { device } => {
                !roster.lists(device) && !roster.revoked().contains(device)
            }
            Notice::PeerFailed {
                problem: Problem::Unreachable { addresses },
                ..
            } => (roster.device_at(addresses)).is_some_and(|name| neighbours.is_roaming(&name)),
            _ => false,
        };
        let mut notices = Notice::from_roster(roster);
        let diagnosed = neighbours.diagnoses.notices();
        notices.extend(diagnosed.filter(|it| !is_excused(it)).cloned());
        notices
    }

    /// The payload of every UDP datagram so far.
    pub(crate) fn udp_bytes_sent(&self) -> u64 {
        self.dialler
            .as_ref()
            .map_or(0, |udp| udp.socket.bytes_sent())
    }

    /// Closes the connections, ends the tasks, saves the roster and frees the port.
    pub(crate) async fn shutdown(&self) {
        self.local.stop.cancel();
        self.local.tasks.close();
        self.local.tasks.wait().await;
    }
}

fn start_udp(
    local: &Arc<Local>,
    configs: &tls::Configs,
    config: &NetConfig,
    seed: u64,
) -> Result<Dialler, Error> {
    let dialler = Dialler::new(local.clone(), Socket::bind(config.listen)?, configs.clone())?;
    let listen = dialler.socket.address;
    local.addresses.send_replace(address::advertised(listen));
    local.spawn(accept::accept_all(dialler.clone()));
    local.spawn(dialler.clone().keep_neighbours());
    if local.roster.identity().lineage().current().is_some() {
        let rng = fastrand::Rng::with_seed(seed.rotate_left(1));
        local.spawn(dialler.clone().keep_asking_to_join(rng));
    }
    if listen.ip().is_unspecified() {
        local.spawn(follow_own_addresses(local.clone(), listen));
    }
    if config.discovery && !listen.ip().to_canonical().is_loopback() {
        local.spawn(discovery::discover(
            dialler.clone(),
            fastrand::Rng::with_seed(!seed),
        ));
    }
    Ok(dialler)
}

async fn close_when_stopped(local: Arc<Local>, dialler: Option<Dialler>) {
    local.stop.cancelled().await;
    if let Some(udp) = dialler {
        let (code, reason) = Farewell::Leaving.encode();
        udp.endpoint.close(code, &reason);
        // A device that misses the goodbye times out instead.
        let _ = timeout(GOODBYE_TIMEOUT, udp.endpoint.wait_idle()).await;
        udp.socket.close();
    }
    local.save_roster().await;
}

async fn follow_own_addresses(local: Arc<Local>, listen: SocketAddr) {
    loop {
        sleep(ADDRESS_CHECK).await;
        let current = address::advertised(listen);
        if *local.addresses.borrow() != current {
            local.addresses.send_replace(current);
        }
    }
}

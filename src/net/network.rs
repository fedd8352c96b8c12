//! Starting and stopping the network.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rustls::time_provider::{DefaultTimeProvider, TimeProvider};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::DropGuard;

use super::{
    DeviceReport, Link, Notice, Problem, accept, control::Farewell, dial::Dialler, discovery,
    local::Local, peer_address::PeerAddress, socket::Socket, tls,
};
use crate::{
    sync::MAX_NEIGHBOURS,
    trust::{Error, Roster, address},
};

/// How long a shutdown waits for its goodbyes to leave.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(250);
const ADDRESS_CHECK: Duration = Duration::from_secs(2);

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
    pub(super) local: Arc<Local>,
    pub(super) dialler: Dialler,
    _stop: Arc<DropGuard>,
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
        let listen = socket.address;
        // Devices that are given one seed must still not act in step.
        let name = roster.identity().name().as_str().as_bytes();
        let mut rng =
            fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(name, config.seed));
        let server = tls::server_config(roster.identity(), clock.clone())?;
        let client = tls::client_config(tls::client_tls(roster.identity(), clock)?)?;
        let (links, arrivals) = mpsc::channel(MAX_NEIGHBOURS);
        let local = Local::new(roster, rng.u64(..), links)?;
        local.roster.set_listen(listen);
        local.addresses.send_replace(address::advertised(listen));
        let dialler = Dialler::new(local.clone(), socket, server, client)?;

        local.tasks.spawn(close_when_stopped(dialler.clone()));
        local.spawn(accept::accept_all(local.clone(), dialler.endpoint.clone()));
        local.spawn(dialler.clone().keep_neighbours());
        local.spawn(local.clone().keep_roster_saved());
        for peer in peers {
            local.spawn(dialler.clone().pursue_peer(peer, rng.fork()));
        }
        if listen.ip().is_unspecified() {
            local.spawn(follow_own_addresses(local.clone(), listen));
        }
        if config.discovery && !listen.ip().to_canonical().is_loopback() {
            local.spawn(discovery::discover(dialler.clone(), rng));
        }
        let _stop = Arc::new(local.stop.clone().drop_guard());
        Ok((
            Self {
                local,
                dialler,
                _stop,
            },
            arrivals,
        ))
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.dialler.socket.address
    }

    /// Every other device that is known, by name.
    pub(crate) fn devices(&self) -> Vec<DeviceReport> {
        let mut reports = DeviceReport::from_roster(&self.local.roster);
        let is_revoked = self.local.is_revoked();
        let neighbours = self.local.neighbours();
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
        let revoked = self.local.is_revoked().then_some(Notice::Revoked);
        let authority = self.local.roster.identity().authority();
        let expired = authority.has_expired().then_some(Notice::AuthorityExpired);
        let neighbours = self.local.neighbours();
        revoked
            .into_iter()
            .chain(expired)
            .chain(neighbours.diagnoses.notices().cloned())
            .collect()
    }

    /// The payload of every QUIC datagram so far.
    pub(crate) fn udp_bytes_sent(&self) -> u64 {
        self.dialler.socket.bytes_sent()
    }

    /// Closes the connections, ends the tasks, saves the roster and frees the port.
    pub(crate) async fn shutdown(&self) {
        self.local.stop.cancel();
        self.local.tasks.close();
        self.local.tasks.wait().await;
    }
}

async fn close_when_stopped(
    Dialler {
        local,
        endpoint,
        socket,
        ..
    }: Dialler,
) {
    local.stop.cancelled().await;
    let (code, reason) = Farewell::Leaving.encode();
    endpoint.close(code, &reason);
    // A device that misses the goodbye times out instead.
    let _ = timeout(GOODBYE_TIMEOUT, endpoint.wait_idle()).await;
    socket.close();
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

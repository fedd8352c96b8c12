//! Finding the group's devices on the local network, by mDNS.
//!
//! An announcement holds a random instance name, the group's id and addresses. Anyone can forge
//! one, so it only causes a handshake, and nothing of it is stored until that has succeeded.

use std::{
    collections::HashMap,
    net::{SocketAddr, SocketAddrV6},
    sync::Arc,
    time::Duration,
};

use data_encoding::HEXLOWER;
use mdns_sd::{IfKind, ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    GroupId, Notice,
    address::{self, MAX_ADDRESSES},
    diagnosis::Topic,
    dial::{self, Effort},
    network::Shared,
};
use crate::sync::Backoff;

const SERVICE: &str = "_dotset._udp.local.";
const GROUP_KEY: &str = "group";
/// The most announcements that are followed up at once.
const MAX_PROBES: usize = 64;
/// How often, in seconds, the daemon looks for changed interfaces.
const INTERFACE_CHECK: u32 = 2;
/// How often the announcement is repeated by a peer without a neighbour, and by any other.
const REPEAT_ALONE: Duration = Duration::from_secs(5);
const REPEAT_CONNECTED: Duration = Duration::from_secs(60);

pub(super) async fn discover(shared: Arc<Shared>, rng: fastrand::Rng) {
    let mut browser = Browser {
        shared: shared.clone(),
        probes: HashMap::new(),
        rng,
    };
    if let Err(error) = browser.run().await {
        shared.post(
            Topic::Discovery,
            Notice::DiscoveryFailed {
                reason: error.to_string(),
            },
        );
    }
}

/// The daemon has a thread, which outlives its handles unless it is told to stop.
struct Daemon(ServiceDaemon);

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::debug!(%error, "cannot stop mDNS");
        }
    }
}

struct Browser {
    shared: Arc<Shared>,
    /// By instance. Dropping a guard ends its probe, and a probe that ends cancels its token.
    probes: HashMap<String, DropGuard>,
    rng: fastrand::Rng,
}

impl Browser {
    async fn run(&mut self) -> Result<(), mdns_sd::Error> {
        let daemon = Daemon(ServiceDaemon::new()?);
        let service = self.describe(&daemon.0)?;
        let shared = self.shared.clone();
        tokio::select! {
            failure = keep_announcing(&shared, &daemon.0, &service) => failure,
            failure = self.browse(&daemon.0, service.get_fullname()) => failure,
        }
    }

    async fn browse(&mut self, daemon: &ServiceDaemon, own: &str) -> Result<(), mdns_sd::Error> {
        loop {
            // The daemon ends a search whose channel fills up, so one that ends is begun again.
            let events = daemon.browse(SERVICE)?;
            while let Ok(event) = events.recv_async().await {
                match event {
                    ServiceEvent::ServiceResolved(service) if service.fullname != own => {
                        self.found(&service)
                    }
                    ServiceEvent::ServiceRemoved(_, instance) => self.lost(instance),
                    _ => {}
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Chooses the daemon's interfaces, and yields what to announce on them.
    fn describe(&self, daemon: &ServiceDaemon) -> Result<ServiceInfo, mdns_sd::Error> {
        let listen = self.shared.socket.address;
        let instance = HEXLOWER.encode(&self.shared.run);
        let host = format!("dotset-{instance}.local.");
        let group = [(GROUP_KEY, self.shared.roster.identity().group().to_string())];
        daemon.set_ip_check_interval(INTERFACE_CHECK)?;
        let mut service = if listen.ip().is_unspecified() {
            daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
            if listen.is_ipv4() {
                daemon.disable_interface(IfKind::IPv6)?;
            }
            ServiceInfo::new(SERVICE, &instance, &host, (), listen.port(), &group[..])?
                .enable_addr_auto()
        } else {
            daemon.disable_interface(IfKind::All)?;
            daemon.enable_interface(IfKind::Addr(listen.ip()))?;
            ServiceInfo::new(
                SERVICE,
                &instance,
                &host,
                listen.ip(),
                listen.port(),
                &group[..],
            )?
        };
        // A random name needs no check for conflicts, which would take a second.
        service.set_requires_probe(false);
        Ok(service)
    }

    fn found(&mut self, service: &ResolvedService) {
        let shared = &self.shared;
        let addresses = addresses_of(service, shared.socket.address);
        let group = service
            .get_property_val_str(GROUP_KEY)
            .and_then(GroupId::from_hex);
        let (Some(group), Some(&address)) = (group, addresses.first()) else {
            return;
        };
        let topic = Topic::Nearby(service.fullname.clone());
        if group != shared.roster.identity().group() {
            return shared.post(topic, Notice::AnotherGroupNearby { group, address });
        }
        self.probes.remove(&service.fullname);
        self.probes.retain(|_, probe| !probe.token().is_cancelled());
        // The mesh will dial a known address. The probe is for those that it may not know.
        if let Some(name) = shared.roster.device_at(&addresses) {
            shared.hint(&name);
            if !shared.neighbours().wants(&name) {
                return shared.withdraw(&topic);
            }
        }
        if self.probes.len() < MAX_PROBES {
            let token = CancellationToken::new();
            self.probes
                .insert(service.fullname.clone(), token.clone().drop_guard());
            let probe = probe(shared.clone(), topic, addresses, self.rng.fork());
            shared.spawn(async move {
                token.run_until_cancelled(probe).await;
                token.cancel();
            });
        }
    }

    fn lost(&mut self, instance: String) {
        self.probes.remove(&instance);
        self.shared.withdraw(&Topic::Nearby(instance));
    }
}

/// The daemon announces only at the start and on a change of address, and its searches grow an hour
/// apart. A peer that was cut off at such a moment would stay unfound for long after.
async fn keep_announcing(
    shared: &Shared,
    daemon: &ServiceDaemon,
    service: &ServiceInfo,
) -> Result<(), mdns_sd::Error> {
    loop {
        match daemon.register(service.clone()) {
            Ok(()) | Err(mdns_sd::Error::Again) => {}
            Err(error) => return Err(error),
        }
        let due = Instant::now() + REPEAT_CONNECTED;
        sleep(REPEAT_ALONE).await;
        while Instant::now() < due && (shared.is_revoked() || !shared.neighbours().is_empty()) {
            sleep(REPEAT_ALONE).await;
        }
    }
}

/// Tries an announced device until it is known, and so is the mesh's business.
async fn probe(
    shared: Arc<Shared>,
    topic: Topic,
    addresses: Vec<SocketAddr>,
    mut rng: fastrand::Rng,
) {
    let mut backoff = Backoff::SHORTEST;
    while !shared.is_revoked()
        && let Err(problem) =
            dial::meet(&shared, &addresses, Effort::new(backoff.is_long_shot())).await
        && shared.roster.device_at(&addresses).is_none()
        && problem != super::Problem::Revoked
    {
        shared.post(
            topic.clone(),
            Notice::PeerFailed {
                peer: addresses[0].to_string(),
                problem,
            },
        );
        sleep(backoff.next_wait(&mut rng)).await;
    }
    shared.withdraw(&topic);
}

fn addresses_of(service: &ResolvedService, listen: SocketAddr) -> Vec<SocketAddr> {
    let with_port = |ip: &ScopedIp| match ip {
        ScopedIp::V6(ip) if ip.addr().is_unicast_link_local() => {
            SocketAddrV6::new(*ip.addr(), service.port, 0, ip.scope_id().index).into()
        }
        _ => address::canonical(SocketAddr::new(ip.to_ip_addr(), service.port)),
    };
    let mut addresses: Vec<_> = (service.addresses.iter().map(with_port))
        .filter(|address| address::can_reach(listen, *address) && !address.ip().is_loopback())
        .collect();
    addresses.sort();
    addresses.truncate(MAX_ADDRESSES);
    addresses
}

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
use mdns_sd::{
    IfKind, IfPredicate, ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo,
};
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
/// How often a peer looks whether it has lost its last neighbour.
const NEIGHBOUR_CHECK: Duration = Duration::from_secs(1);
/// How long one search goes on while a peer is cut off from all the devices that it knows.
const SEARCH_WHILE_CUT_OFF: Duration = Duration::from_secs(15 * 60);
/// Linux lets a socket hear IPv4 multicast on 20 interfaces. With more than this many, those for
/// containers are left out.
const MANY_INTERFACES: usize = 12;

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
        let own = service.get_fullname().to_owned();
        daemon.0.register(service)?;
        let shared = self.shared.clone();
        loop {
            let events = daemon.0.browse(SERVICE)?;
            // The daemon ends a search whose channel fills up.
            let follow = async {
                while let Ok(event) = events.recv_async().await {
                    match event {
                        ServiceEvent::ServiceResolved(service) if service.fullname != own => {
                            self.found(&service)
                        }
                        ServiceEvent::ServiceRemoved(_, instance) => self.lost(instance),
                        _ => {}
                    }
                }
                sleep(NEIGHBOUR_CHECK).await;
            };
            tokio::select! {
                () = follow => {}
                () = until_cut_off(&shared) => {}
            }
            // This empties the daemon's cache, so the next search asks for everything again.
            daemon.0.stop_browse(SERVICE)?;
            self.probes.clear();
            shared.neighbours().diagnoses.withdraw_nearby();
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
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            let in_use = interfaces
                .iter()
                .filter(|each| each.is_oper_up() && each.ip().is_ipv4());
            if in_use.count() > MANY_INTERFACES {
                let for_containers =
                    IfPredicate::new(|each| address::is_for_containers(&each.name));
                daemon.disable_interface(IfKind::Predicate(for_containers))?;
            }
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

/// Returns when a new search is due. A search repeats its question at doubling intervals of up to
/// an hour, so an old one would be slow to find devices that moved during an outage.
async fn until_cut_off(shared: &Shared) {
    let (began, mut had_neighbours) = (Instant::now(), false);
    loop {
        sleep(NEIGHBOUR_CHECK).await;
        if !shared.neighbours().is_empty() {
            had_neighbours = true;
        } else if had_neighbours
            || (began.elapsed() >= SEARCH_WHILE_CUT_OFF && !shared.roster.devices().is_empty())
        {
            return;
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

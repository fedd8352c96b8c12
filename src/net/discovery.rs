//! Finding the group's devices on the local network, by mDNS.
//!
//! An announcement holds a random instance name, the group's id and addresses. Anyone can forge
//! one, so it only causes a handshake, and nothing of it is stored until that has succeeded.

use std::{
    collections::HashMap,
    net::{SocketAddr, SocketAddrV6},
    time::Duration,
};

use data_encoding::HEXLOWER;
use mdns_sd::{ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Notice,
    diagnosis::Topic,
    dial::{Dialler, Effort},
    local::Local,
    multicast::Multicast,
};
use crate::{
    sync::Backoff,
    trust::{
        GroupId,
        address::{self, MAX_ADDRESSES},
    },
};

const SERVICE: &str = "_dotset._udp.local.";
const GROUP_KEY: &str = "group";
/// The most announcements that are followed up at once.
const MAX_PROBES: usize = 64;
/// How often a peer looks whether it has lost its last neighbour.
const NEIGHBOUR_CHECK: Duration = Duration::from_secs(1);
/// How long one search goes on while a peer is cut off from all the devices that it knows.
const SEARCH_WHILE_CUT_OFF: Duration = Duration::from_secs(15 * 60);

/// The instances that this process announces. An app that runs two groups means them to be apart.
static IN_THIS_PROCESS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) async fn discover(dialler: Dialler, rng: fastrand::Rng) {
    let (local, probes) = (dialler.local.clone(), HashMap::new());
    if let Err(error) = (Browser {
        dialler,
        probes,
        rng,
    })
    .run()
    .await
    {
        let reason = error.to_string();
        local.post(Topic::Discovery, Notice::DiscoveryFailed { reason });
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

/// Keeps an instance in [`IN_THIS_PROCESS`].
struct OwnInstance(String);

impl OwnInstance {
    fn new(name: &str) -> Self {
        IN_THIS_PROCESS.lock().push(name.into());
        Self(name.into())
    }
}

impl Drop for OwnInstance {
    fn drop(&mut self) {
        IN_THIS_PROCESS.lock().retain(|name| *name != self.0);
    }
}

struct Browser {
    dialler: Dialler,
    /// By instance. Dropping a guard ends its probe, and a probe that ends cancels its token.
    probes: HashMap<String, DropGuard>,
    rng: fastrand::Rng,
}

impl Browser {
    async fn run(&mut self) -> Result<(), mdns_sd::Error> {
        let daemon = Daemon(ServiceDaemon::new()?);
        let multicast = Multicast::new(&daemon.0, self.dialler.socket.address)?;
        let service = self.describe()?;
        let own = OwnInstance::new(service.get_fullname());
        // A guest only looks for members.
        if !self.dialler.local.is_guest() {
            daemon.0.register(service)?;
        }
        let local = self.dialler.local.clone();
        loop {
            let events = daemon.0.browse(SERVICE)?;
            // The daemon ends a search whose channel fills up.
            let follow = async {
                while let Ok(event) = events.recv_async().await {
                    match event {
                        ServiceEvent::ServiceResolved(service) if service.fullname != own.0 => {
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
                () = until_cut_off(&local) => {}
                error = multicast.watch(&local) => return Err(error),
            }
            // This empties the daemon's cache, so the next search asks for everything again.
            daemon.0.stop_browse(SERVICE)?;
            self.probes.clear();
            local.neighbours().diagnoses.withdraw_nearby();
        }
    }

    /// What to announce.
    fn describe(&self) -> Result<ServiceInfo, mdns_sd::Error> {
        let listen = self.dialler.socket.address;
        let instance = HEXLOWER.encode(&self.dialler.local.run);
        let host = format!("dotset-{instance}.local.");
        let group = [(GROUP_KEY, self.dialler.local.roster.group().to_string())];
        let mut service = if listen.ip().is_unspecified() {
            ServiceInfo::new(SERVICE, &instance, &host, (), listen.port(), &group[..])?
                .enable_addr_auto()
        } else {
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
        let local = &self.dialler.local;
        let addresses = addresses_of(service, self.dialler.socket.address);
        let group = service
            .get_property_val_str(GROUP_KEY)
            .and_then(|hex| hex.parse::<GroupId>().ok());
        let (Some(group), Some(&address)) = (group, addresses.first()) else {
            return;
        };
        let topic = Topic::Nearby(service.fullname.clone());
        if group != local.roster.group() {
            if !IN_THIS_PROCESS.lock().contains(&service.fullname) {
                local.post(topic, Notice::AnotherGroupNearby { group, address });
            }
            return;
        }
        self.probes.remove(&service.fullname);
        self.probes.retain(|_, probe| !probe.token().is_cancelled());
        // The mesh will dial a known address. The probe is for those that it may not know.
        if let Some(name) = local.roster.device_at(&addresses) {
            local.hint(&name);
            if !local.neighbours().wants(&name) {
                return local.withdraw(&topic);
            }
        }
        if self.probes.len() < MAX_PROBES {
            let token = CancellationToken::new();
            self.probes
                .insert(service.fullname.clone(), token.clone().drop_guard());
            let probe = probe(self.dialler.clone(), topic, addresses, self.rng.fork());
            local.spawn(async move {
                token.run_until_cancelled(probe).await;
                token.cancel();
            });
        }
    }

    fn lost(&mut self, instance: String) {
        self.probes.remove(&instance);
        self.dialler.local.withdraw(&Topic::Nearby(instance));
    }
}

/// Returns when a new search is due. A search repeats its question at doubling intervals of up to
/// an hour, so an old one would be slow to find devices that moved during an outage.
async fn until_cut_off(local: &Local) {
    let (began, mut had_neighbours) = (Instant::now(), false);
    loop {
        sleep(NEIGHBOUR_CHECK).await;
        if !local.neighbours().is_empty() {
            had_neighbours = true;
        } else if had_neighbours
            || (began.elapsed() >= SEARCH_WHILE_CUT_OFF && !local.roster.devices().is_empty())
        {
            return;
        }
    }
}

/// Tries an announced device until it is in the roster, where the mesh takes over.
async fn probe(dialler: Dialler, topic: Topic, addresses: Vec<SocketAddr>, mut rng: fastrand::Rng) {
    let (local, mut backoff) = (&dialler.local, Backoff::SHORTEST);
    while local.may_dial()
        && let Err(problem) = dialler
            .meet(&addresses, Effort::new(backoff.is_long_shot()))
            .await
        && local.roster.device_at(&addresses).is_none()
        && !matches!(
            problem,
            super::Problem::Revoked | super::Problem::KeyReplaced | super::Problem::LeftOut
        )
    {
        dialler.note_failure(&topic, addresses[0].to_string(), problem);
        sleep(backoff.next_wait(&mut rng)).await;
    }
    local.withdraw(&topic);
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

//! Which interfaces mDNS runs on, and where it fails.

use std::{collections::HashSet, fs, net::SocketAddr, sync::Arc, time::Duration};

use if_addrs::Interface;
use mdns_sd::{DaemonStatus, EnabledIntf, IfKind, IfPredicate, RunningState, ServiceDaemon};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Notice, diagnosis::Topic, local::Local};
use crate::trust::interfaces::{self, Reach};

/// How often, in seconds, to look for changed interfaces.
const INTERFACE_CHECK: u32 = 2;
/// Linux's limit on the interfaces on which one socket hears IPv4 multicast, and its usual value.
const LIMIT_FILE: &str = "/proc/sys/net/ipv4/igmp_max_memberships";
const USUAL_LIMIT: usize = 20;
/// Those that probably lead to containers are taken only up to here. That leaves room for a LAN that
/// comes up later, and the daemon falls seconds behind on dozens of link-local addresses.
const CONTAINER_LIMIT: usize = 8;

/// An address on an interface that can carry multicast.
#[derive(Clone)]
struct Candidate {
    interface: Interface,
    reach: Reach,
    has_room: bool,
}

/// Keeps the daemon on the likeliest interfaces, as many as the system allows.
pub(super) struct Multicast {
    daemon: ServiceDaemon,
    /// A socket on one address uses that interface alone.
    is_on_all: bool,
    /// The daemon reads it at each of its checks.
    choice: Arc<Mutex<Vec<Candidate>>>,
}

impl Multicast {
    pub fn new(daemon: &ServiceDaemon, listen: SocketAddr) -> Result<Self, mdns_sd::Error> {
        let multicast = Self {
            daemon: daemon.clone(),
            is_on_all: listen.ip().is_unspecified(),
            choice: Arc::default(),
        };
        daemon.set_ip_check_interval(INTERFACE_CHECK)?;
        if multicast.is_on_all {
            let choice = multicast.choice.clone();
            let is_left_out = IfPredicate::new(move |each| {
                let is_it = |known: &Candidate| {
                    (known.interface.index, known.interface.ip()) == (each.index, each.ip())
                };
                let mut choice = choice.lock();
                if !each.is_loopback() && !choice.iter().any(is_it) {
                    *choice = choose();
                }
                !choice.iter().any(|known| known.has_room && is_it(known))
            });
            daemon.disable_interface(IfKind::Predicate(is_left_out))?;
            // Each call tries the failed interfaces again, and the one above has made room.
            daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
            if listen.is_ipv4() {
                daemon.disable_interface(IfKind::IPv6)?;
            }
        } else {
            daemon.disable_interface(IfKind::All)?;
            daemon.enable_interface(IfKind::Addr(listen.ip()))?;
        }
        Ok(multicast)
    }

    /// Follows the interfaces, and keeps a notice up while mDNS fails on one that may lead to
    /// another machine. Returns if the daemon ends.
    pub async fn watch(&self, local: &Local) -> mdns_sd::Error {
        loop {
            sleep(Duration::from_secs(INTERFACE_CHECK.into())).await;
            let choice = choose();
            self.choice.lock().clone_from(&choice);
            let status = match self.daemon.status() {
                Ok(answer) => answer.recv_async().await,
                Err(mdns_sd::Error::Again) => continue,
                Err(error) => return error,
            };
            let Ok(DaemonStatus::Running(state)) = status else {
                return mdns_sd::Error::DaemonShutdown;
            };
            let mut outward = choice.iter().filter(|each| each.reach != Reach::ThisHost);
            match outward.find_map(|each| self.failure_on(each, &state)) {
                Some(reason) => local.post(Topic::Discovery, Notice::DiscoveryFailed { reason }),
                None => local.withdraw(&Topic::Discovery),
            }
        }
    }

    fn failure_on(&self, candidate: &Candidate, state: &RunningState) -> Option<String> {
        let interface = &candidate.interface;
        let (name, is_ipv4) = (&interface.name, interface.ip().is_ipv4());
        if self.is_on_all && is_ipv4 && !candidate.has_room {
            return Some(format!(
                "{name} is past the limit on interfaces, which on Linux is net.ipv4.igmp_max_memberships"
            ));
        }
        let (socket, membership): (_, fn(_) -> _) = match is_ipv4 {
            true => (state.ipv4_socket(), EnabledIntf::ipv4),
            false => (state.ipv6_socket(), EnabledIntf::ipv6),
        };
        let mut enabled = state.enabled_intfs().iter();
        let enabled = enabled.find(|each| Some(each.index()) == interface.index);
        let error = (socket.bind_error()).or_else(|| membership(enabled?)?.join_error())?;
        Some(format!("{name}: {error}"))
    }
}

/// The likeliest first.
fn choose() -> Vec<Candidate> {
    let limit = fs::read_to_string(LIMIT_FILE).unwrap_or_default();
    let limit = limit.trim().parse().unwrap_or(USUAL_LIMIT);
    let (mut ipv4, mut ipv6) = (HashSet::new(), HashSet::new());
    let candidate = |(interface, reach): (Interface, Reach)| {
        let is_ipv4 = interface.ip().is_ipv4();
        let limit = match (reach, is_ipv4) {
            // The host's end of a container's cable often has only a link-local IPv6 address.
            (Reach::ThisHost, _) | (Reach::Unknown, false) => CONTAINER_LIMIT.min(limit),
            (_, true) => limit,
            (_, false) => usize::MAX,
        };
        let chosen = if is_ipv4 { &mut ipv4 } else { &mut ipv6 };
        if chosen.len() < limit {
            chosen.insert(interface.index);
        }
        Candidate {
            has_room: chosen.contains(&interface.index),
            interface,
            reach,
        }
    };
    let all = interfaces::ranked().into_iter();
    let usable = all.filter(|(each, _)| each.is_oper_up() && !each.is_p2p());
    usable.map(candidate).collect()
}

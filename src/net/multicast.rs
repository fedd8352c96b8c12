//! Which interfaces mDNS runs on, and where it fails.

use std::{
    collections::HashSet,
    fs,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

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
/// Each container's cable has an IPv6 address, and on 70 of them the daemon falls behind for seconds.
const IPV6_LIMIT: usize = 20;
/// Those that stay within this host are taken up to here, which leaves room for a LAN that comes up later.
const INWARD_LIMIT: usize = 8;

/// Keeps the daemon on the likeliest interfaces, as many as the system allows.
pub(super) struct Multicast {
    daemon: ServiceDaemon,
    /// A socket on one address uses that interface alone.
    is_on_all: bool,
    /// The addresses that there is no room for, by interface. The daemon reads them at each check.
    left_out: Arc<Mutex<HashSet<(Option<u32>, IpAddr)>>>,
}

impl Multicast {
    pub fn new(daemon: &ServiceDaemon, listen: SocketAddr) -> Result<Self, mdns_sd::Error> {
        let multicast = Self {
            daemon: daemon.clone(),
            is_on_all: listen.ip().is_unspecified(),
            left_out: Arc::default(),
        };
        daemon.set_ip_check_interval(INTERFACE_CHECK)?;
        if multicast.is_on_all {
            multicast.choose_interfaces();
            let left_out = multicast.left_out.clone();
            let is_left_out =
                IfPredicate::new(move |each| left_out.lock().contains(&(each.index, each.ip())));
            daemon.disable_interface(IfKind::Predicate(is_left_out))?;
            // After the above has made room, since each call tries the failed interfaces again.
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
            let interfaces = self.choose_interfaces();
            let status = match self.daemon.status() {
                Ok(answer) => answer.recv_async().await,
                Err(mdns_sd::Error::Again) => continue,
                Err(error) => return error,
            };
            let Ok(DaemonStatus::Running(state)) = status else {
                return mdns_sd::Error::DaemonShutdown;
            };
            let mut outward = (interfaces.iter()).filter(|(_, reach)| *reach != Reach::ThisHost);
            match outward.find_map(|(interface, _)| self.failure_on(interface, &state)) {
                Some(reason) => local.post(Topic::Discovery, Notice::DiscoveryFailed { reason }),
                None => local.withdraw(&Topic::Discovery),
            }
        }
    }

    /// Yields all that can carry multicast, the likeliest first.
    fn choose_interfaces(&self) -> Vec<(Interface, Reach)> {
        let mut usable = interfaces::ranked();
        usable.retain(|(each, _)| each.is_oper_up() && !each.is_p2p());
        let limit = fs::read_to_string(LIMIT_FILE).unwrap_or_default();
        let limit = limit.trim().parse().unwrap_or(USUAL_LIMIT);
        let (mut ipv4, mut ipv6) = (HashSet::new(), HashSet::new());
        let is_left_out = |(each, reach): &&(Interface, Reach)| {
            let (chosen, limit) = match each.ip().is_ipv4() {
                true => (&mut ipv4, limit),
                false => (&mut ipv6, IPV6_LIMIT),
            };
            if chosen.len() < limit && (*reach != Reach::ThisHost || chosen.len() < INWARD_LIMIT) {
                chosen.insert(each.index);
            }
            self.is_on_all && !chosen.contains(&each.index)
        };
        let left_out = usable.iter().filter(is_left_out);
        *self.left_out.lock() = left_out.map(|(each, _)| (each.index, each.ip())).collect();
        usable
    }

    fn failure_on(&self, interface: &Interface, state: &RunningState) -> Option<String> {
        let (name, is_ipv4) = (&interface.name, interface.ip().is_ipv4());
        if is_ipv4
            && self
                .left_out
                .lock()
                .contains(&(interface.index, interface.ip()))
        {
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

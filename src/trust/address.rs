//! Where devices are. An address is only ever a hint: TLS decides who is there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::interfaces;
use crate::device::DeviceName;

pub(crate) const DEFAULT_PORT: u16 = 7380;
pub(crate) const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), DEFAULT_PORT);
/// The most addresses that are taken from any one source.
pub(crate) const MAX_ADDRESSES: usize = 8;

/// Where a device said that it listens. Of two contacts for one name the greater wins, so gossip
/// comes to rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub name: DeviceName,
    pub version: u64,
    pub addresses: Vec<SocketAddr>,
}

/// The addresses at which other machines may find a socket bound to `listen`, the likeliest first.
pub(crate) fn advertised(listen: SocketAddr) -> Vec<SocketAddr> {
    if !listen.ip().is_unspecified() {
        return shareable(vec![listen]);
    }
    let addresses = (interfaces::ranked().into_iter())
        .map(|(interface, _)| SocketAddr::new(interface.ip(), listen.port()))
        .filter(|address| can_reach(listen, *address));
    shareable(addresses.collect())
}

/// Like [`advertised`], and also for a device on this same machine.
pub(crate) fn for_invite(listen: SocketAddr) -> Vec<SocketAddr> {
    let mut addresses = advertised(listen);
    if listen.ip().is_unspecified() {
        addresses.truncate(MAX_ADDRESSES - 1);
        addresses.push((Ipv4Addr::LOCALHOST, listen.port()).into());
    }
    shareable(addresses)
}

/// Keeps a few addresses that mean the same on any machine, as a link-local one does not.
pub(crate) fn shareable(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let is_link_local = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    (addresses.into_iter().map(canonical))
        .filter(|address| is_one_host(*address) && !is_link_local(address.ip()))
        .take(MAX_ADDRESSES)
        .collect()
}

/// A dual-stack socket reports IPv4 addresses as IPv6 ones.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Whether a socket bound to `listen` may dial `target`. One on loopback stays there.
pub(crate) fn can_reach(listen: SocketAddr, target: SocketAddr) -> bool {
    let dual_stack = listen.ip() == Ipv6Addr::UNSPECIFIED;
    is_one_host(target)
        && (dual_stack || listen.is_ipv4() == target.is_ipv4())
        && (target.ip().is_loopback() || !listen.ip().is_loopback())
}

fn is_one_host(address: SocketAddr) -> bool {
    let ip = address.ip();
    address.port() != 0 && !ip.is_unspecified() && !ip.is_multicast() && ip != Ipv4Addr::BROADCAST
}

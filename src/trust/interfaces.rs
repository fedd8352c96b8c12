//! Which of this host's addresses other machines are likeliest to reach.
//!
//! Routes and kinds of interface are read from Linux's `/proc` and `/sys`. Where those are missing,
//! every interface is [`Reach::Unknown`].

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    net::IpAddr,
    path::Path,
};

use if_addrs::Interface;

/// A router may have a million routes, and they are read every few seconds.
const MAX_ROUTES: usize = 1024;

/// Where an interface leads. The order is that of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    DefaultRoute,
    /// A network card, or a bridge, bond or VLAN on top of one.
    Hardware,
    /// Such as a tunnel, or a container's end of a virtual cable.
    Unknown,
    /// A bridge with no network card, or a port of one. Only containers and virtual machines are there.
    ThisHost,
}

/// One entry for each address other than loopback, the likeliest first.
pub(crate) fn ranked() -> Vec<(Interface, Reach)> {
    let routed = with_default_route();
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|interface| !interface.is_loopback());
    let with_reach = |interface: Interface| {
        // `eth0:1` labels a further address of `eth0`.
        let name = interface.name.split(':').next().unwrap_or_default();
        let reach = match routed.contains(name) {
            true => Reach::DefaultRoute,
            false => reach_by_kind(&Path::new("/sys/class/net").join(name)),
        };
        (interface, reach)
    };
    let mut ranked: Vec<_> = interfaces.into_iter().map(with_reach).collect();
    ranked.sort_by_key(|(interface, _)| interface.ip());
    let mut counts = BTreeMap::new();
    ranked.sort_by_cached_key(|(interface, reach)| {
        // Interfaces take turns, so that one with many addresses does not crowd out the next.
        let ip = interface.ip();
        let turn = counts.entry((interface.index, ip.is_ipv4())).or_insert(0);
        *turn += 1;
        // A host usually has the first address of a network that it made itself.
        let ends_in_one = matches!(ip, IpAddr::V4(ip) if ip.octets()[3] == 1);
        let (is_down, is_inward) = (!interface.is_oper_up(), *reach == Reach::ThisHost);
        (is_down, is_inward, *turn, *reach, ends_in_one)
    });
    ranked
}

/// `interface` is its folder in `/sys`.
fn reach_by_kind(interface: &Path) -> Reach {
    if has_hardware(interface) {
        Reach::Hardware
    } else if interface.join("bridge").exists() || interface.join("brport").exists() {
        Reach::ThisHost
    } else {
        Reach::Unknown
    }
}

/// The kernel links to each interface that this one is built on, and allows no circle.
fn has_hardware(interface: &Path) -> bool {
    let mut entries = fs::read_dir(interface).into_iter().flatten().flatten();
    entries.any(|entry| {
        let name = entry.file_name();
        let is_lower = name.as_encoded_bytes().starts_with(b"lower_");
        name == "device" || (is_lower && has_hardware(&entry.path()))
    })
}

fn with_default_route() -> BTreeSet<String> {
    let tables = ["/proc/self/net/route", "/proc/self/net/ipv6_route"];
    let files = tables.into_iter().filter_map(|path| File::open(path).ok());
    let routes = |file| BufReader::new(file).lines().take(MAX_ROUTES).flatten();
    let interface_if_default = |route: String| {
        match route.split_whitespace().collect::<Vec<_>>()[..] {
            // An IPv4 route has its mask in the eighth column, and an IPv6 one its prefix's length in the second.
            [name, _, _, _, _, _, _, "00000000", _, _, _]
            | [_, "00", _, _, _, _, _, _, _, name] => Some(name.to_owned()),
            _ => None,
        }
    };
    (files.flat_map(routes).filter_map(interface_if_default)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network namespace can have no network card, so this lays out what `/sys` shows of one.
    #[test]
    fn a_bridge_leads_off_the_host_if_a_network_card_is_under_it() {
        let sys = tempfile::tempdir().unwrap();
        for folder in [
            "card/device",
            "card/brport",
            "lan/bridge",
            "lan/lower_cable/brport",
            "lan/lower_vlan/lower_card/device",
            "pods/bridge",
            "pods/lower_cable/brport",
            "cable/brport",
            "tunnel",
        ] {
            fs::create_dir_all(sys.path().join(folder)).unwrap();
        }
        for (name, reach) in [
            ("card", Reach::Hardware),
            ("lan", Reach::Hardware),
            ("pods", Reach::ThisHost),
            ("cable", Reach::ThisHost),
            ("tunnel", Reach::Unknown),
            ("missing", Reach::Unknown),
        ] {
            assert_eq!(reach_by_kind(&sys.path().join(name)), reach, "{name}");
        }
    }
}

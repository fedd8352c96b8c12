//! Hosts that are set up in ways that real ones are.

use std::{thread, time::Duration, time::Instant};

use crate::{
    machine::{BINARY, Machine, group, start_all, until, until_meshed, within},
    network::{Addressing, Lan},
    support::Serving,
};

/// More bridges than an invite has addresses, and than a socket may join multicast groups on.
/// Their names say nothing, and their addresses sort before the LAN's.
fn add_container_bridges(machine: &Machine) {
    machine.host.sh("for n in $(seq 17 46); do
             ip link add name br$n type bridge
             ip address add 172.$n.0.1/16 dev br$n
             ip link add name veth$n type veth peer name inner$n
             ip link set dev veth$n master br$n up
             if [ $n -gt 22 ]; then ip link set dev br$n up; ip link set dev inner$n up; fi
         done");
}

#[test]
#[ignore = "needs root"]
fn container_bridges_do_not_crowd_the_lan_out_of_invites_and_gossip() {
    let lan = Lan::new(Addressing::Ipv4);
    let a = Machine::found(&lan, "a");
    add_container_bridges(&a);
    let (b, c) = (a.invite(&lan, "b"), a.invite(&lan, "c"));
    add_container_bridges(&b);
    add_container_bridges(&c);
    let mut trio = [a, b, c];
    start_all(&mut trio, &["--no-discovery"]);
    within(5, "meshed beside 30 bridges", until_meshed(&trio));
}

#[test]
#[ignore = "needs root"]
fn container_bridges_do_not_crowd_the_lan_out_of_discovery() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut pair = group(&lan, ["a", "b"]);
    pair[0].host.change_address();
    for machine in &pair {
        add_container_bridges(machine);
        // So the bridges come first, as they do before a laptop's Wi-Fi.
        machine.host.unplug();
    }
    start_all(&mut pair, &[]);
    pair.iter().for_each(|machine| machine.host.plug_in());
    within(15, "found beside 30 bridges", until_meshed(&pair));
    assert!(!pair.iter().any(|each| each.has_notice("discovery_failed")));
}

/// Interfaces that are of the same kind as the LAN's, with addresses that sort before its own.
fn add_cables(machine: &Machine) {
    machine.host.sh("for n in $(seq 17 46); do
             ip link add name cable$n type veth peer name inner$n
             ip address add 172.$n.0.2/16 dev cable$n
             ip link set dev cable$n up; ip link set dev inner$n up
         done");
}

#[test]
#[ignore = "needs root"]
fn the_default_route_leads_the_invite_and_discovery() {
    for (flags, is_invite_stale) in [(&["--no-discovery"][..], false), (&[], true)] {
        let lan = Lan::new(Addressing::Ipv4);
        let mut a = Machine::found(&lan, "a");
        add_cables(&a);
        a.host.sh("ip route add default dev eth0");
        let b = a.invite(&lan, "b");
        if is_invite_stale {
            a.host.change_address();
            a.host.sh("ip route replace default dev eth0");
        }
        let mut pair = [a, b];
        start_all(&mut pair, flags);
        within(5, "met beside 30 cables", until_meshed(&pair));
    }
}

#[test]
#[ignore = "needs root"]
fn a_gateway_keeps_its_lan_in_the_invite_beside_an_uplink_with_many_addresses() {
    let lan = Lan::new(Addressing::Ipv4);
    let gateway = Machine::found(&lan, "gateway");
    add_container_bridges(&gateway);
    gateway
        .host
        .sh("ip link add name wan type veth peer name modem
         ip link set dev wan up; ip link set dev modem up
         for n in $(seq 2 12); do ip address add 10.9.0.$n/24 dev wan; done
         ip route add default dev wan");
    let b = gateway.invite(&lan, "b");
    let mut pair = [gateway, b];
    start_all(&mut pair, &["--no-discovery"]);
    within(5, "met a gateway", until_meshed(&pair));
}

#[test]
#[ignore = "needs root"]
fn status_names_an_interface_that_mdns_has_no_room_for_until_there_is_room() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut a = Machine::found(&lan, "a");
    add_cables(&a);
    a.start(&[]);
    until("status blames the limit", [&a], |a| {
        a.has_notice("discovery_failed") && a.ok(&["status"]).contains("igmp_max_memberships")
    });
    (a.host).sh("echo 40 > /proc/sys/net/ipv4/igmp_max_memberships");
    until("the notice is gone", [&a], |a| {
        !a.has_notice("discovery_failed")
    });
    // The kernel lists 224.0.0.251 under each interface that has joined it.
    until("all 31 have joined", [&a], |a| {
        a.host.sh("cat /proc/net/igmp").matches("FB0000E0").count() == 31
    });
}

#[test]
#[ignore = "needs root"]
fn status_names_an_mtu_that_is_too_small_and_the_least_one_works() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut pair = group(&lan, ["a", "b"]);
    pair[1].host.sh("ip link set dev eth0 mtu 1200");
    start_all(&mut pair, &[]);
    until("status blames the MTU", [&pair[1]], |b| {
        b.problem_with("a") == "mtu_too_small"
    });
    for machine in &pair {
        machine.host.sh("ip link set dev eth0 mtu 1228");
    }
    until_meshed(&pair);
    pair[0].add(&"x".repeat(10_000));
    pair[0].ok(&["wait"]);
}

#[test]
#[ignore = "needs root"]
fn a_peer_stops_at_once_while_dns_is_silent() {
    let lan = Lan::new(Addressing::Ipv4);
    let (mut a, server) = (Machine::found(&lan, "a"), lan.host());
    lan.filter("udp dport 53 counter drop");
    let resolver = format!("nameserver {}\noptions timeout:20\n", server.ipv4());
    let resolver = a.device.file("resolv.conf", resolver);
    let script = r#"mount --bind "$1" /etc/resolv.conf; exec "$2" --dir "$3" serve --peer b.test"#;
    let mut serve = a.host.command("sh");
    serve.args(["-ec", script, "sh", &resolver, BINARY]);
    a.peer = Some(Serving::start(serve.arg(&a.device.dir)));
    until("it has asked", [&a], |_| lan.counters()[0] > 0);

    let asked_to_stop = Instant::now();
    a.stop();
    within(2, "stopped while DNS is silent", asked_to_stop.elapsed());
}

#[test]
#[ignore = "needs root"]
fn a_lone_peer_falls_quiet() {
    let lan = Lan::new(Addressing::DualStack);
    let (mut a, _listener) = (Machine::found(&lan, "a"), lan.host());
    a.start(&[]);
    // Its searches come 15, 31 and 63 seconds after the start.
    thread::sleep(Duration::from_secs(20));
    lan.filter("udp dport 5353 counter");
    thread::sleep(Duration::from_secs(30));
    let packets = lan.counters()[0];
    println!("a lone peer sent {packets} mDNS packets in 30 s");
    assert!((1..=4).contains(&packets));
}

//! Lost packets, cut cables and dead hosts.

use std::{fs, time::Instant};

use serde_json::{Value, json};

use crate::{
    machine::{Machine, group, start_all, until, until_all_have, until_meshed, within},
    network::{Addressing, Lan},
};

#[test]
#[ignore = "needs root"]
fn peers_meet_and_converge_through_20_percent_loss() {
    let lan = Lan::new(Addressing::DualStack);
    lan.filter("counter\nnumgen random mod 100 < 20 counter drop");
    let mut trio = group(&lan, ["a", "b", "c"]);
    trio[0].host.change_address();
    start_all(&mut trio, &[]);
    let mut expected = Vec::new();
    for machine in &trio {
        let members: Vec<_> = (0..2000)
            .map(|n| format!("{}-{n:0100}", machine.name))
            .collect();
        let file = machine.device.file("members", members.join("\n"));
        machine.ok(&["add", "set", "--from", &file]);
        machine.ok(&["remove", "set", &members[0]]);
        expected.extend(members.into_iter().skip(1));
    }
    let took = until_all_have(&trio, &expected);

    let [sent, lost] = lan.counters()[..] else {
        panic!("the filter has two counters")
    };
    println!("converged in {took:.2?}, with {lost} of {sent} packets lost");
    assert!(
        lost * 10 > sent,
        "too few packets were lost to prove anything"
    );
}

#[test]
#[ignore = "needs root"]
fn both_sides_of_a_partition_keep_their_writes() {
    let lan = Lan::new(Addressing::DualStack);
    let mut all = group(&lan, ["a", "b", "c", "d"]);
    start_all(&mut all, &[]);
    let [a, b, c, d] = &all;
    a.ok(&["add", "set", "contested", "doomed"]);
    until_all_have(&all, &["contested", "doomed"]);
    until_meshed(&all);

    lan.allow_only(&[(&a.host, &b.host), (&c.host, &d.host)]);
    a.add("left");
    b.ok(&["remove", "set", "contested", "doomed"]);
    c.add("right");
    d.add("contested");
    // Until the connections are gone, QUIC alone would deliver the writes.
    until("the sides give each other up", &all, |machine| {
        machine.neighbours().len() == 1
    });
    until_all_have([a, b], &["left"]);
    until_all_have([c, d], &["contested", "doomed", "right"]);

    lan.heal();
    let took = until_all_have(&all, &["contested", "left", "right"]);
    println!("converged after a partition: {took:.2?}");
}

#[test]
#[ignore = "needs root"]
fn a_host_that_is_powered_off_shows_as_disconnected_and_catches_up_later() {
    let lan = Lan::new(Addressing::DualStack);
    let mut trio = group(&lan, ["a", "b", "c"]);
    start_all(&mut trio, &[]);
    until_meshed(&trio);

    let [a, b, c] = &mut trio;
    c.power_off();
    let took = until("c is missed", [&*a, b], |machine| {
        machine.neighbours().len() == 1
    });
    within(15, "a dead host shows as disconnected", took);
    until("status says why", [&*a, b], |machine| {
        machine.problem_with("c") == "unreachable"
    });

    a.add("meanwhile");
    c.host.plug_in();
    c.start(&[]);
    within(5, "it catches up", until_all_have(&trio, &["meanwhile"]));
}

#[test]
#[ignore = "needs root"]
fn a_group_outlives_its_founder_without_mdns() {
    const QUIET: &[&str] = &["--no-discovery"];
    let lan = Lan::new(Addressing::Ipv4);
    let [mut founder, mut member] = group(&lan, ["founder", "member"]);
    let mut admin = Machine::join(&lan, "admin", &founder.ok(&["invite", "admin", "--admin"]));
    for machine in [&mut founder, &mut member, &mut admin] {
        machine.start(QUIET);
    }
    founder.add("legacy");
    founder.ok(&["wait", "--peers", "2"]);
    until_meshed([&founder, &member, &admin]);
    member.stop();
    admin.stop();
    drop(founder);

    // Their invites named the founder alone, so these two must remember each other.
    member.start(QUIET);
    admin.start(QUIET);
    until_meshed([&member, &admin]);
    member.run(&["invite", "newcomer"]).fails_with("admin");
    let mut newcomer = admin.invite(&lan, "newcomer");
    newcomer.start(QUIET);
    until_all_have([&newcomer], &["legacy"]);
    // The founder invited the member, so this admin cannot vouch for its key.
    admin.run(&["revoke", "founder"]).fails_with("rotate");
    admin.ok(&["rotate", "--keep", "member"]);
    until(
        "the founder is revoked",
        [&member, &admin, &newcomer],
        |machine| machine.problem_with("founder") == "revoked",
    );
}

fn roster_of(machine: &Machine) -> Value {
    serde_json::from_slice(&fs::read(machine.device.dir.join("roster.json")).unwrap()).unwrap()
}

fn store_roster(machine: &Machine, roster: &Value) {
    fs::write(machine.device.dir.join("roster.json"), roster.to_string()).unwrap();
}

/// Makes a stopped machine remember devices at addresses of its network where no host is.
fn remember_departed(machine: &Machine, count: u8) {
    let mut roster = roster_of(machine);
    for number in 50..50 + count {
        let at = [
            format!("192.0.2.{number}:7380"),
            format!("[2001:db8::{number}]:7380"),
        ];
        roster["devices"][format!("gone{number}")] =
            json!({ "version": 1, "advertised": at, "seen": [at[0]] });
    }
    store_roster(machine, &roster);
}

#[test]
#[ignore = "needs root"]
fn two_devices_that_are_not_latest_neighbours_meet_soon_although_120_have_left() {
    const QUIET: &[&str] = &["--no-discovery"];
    let lan = Lan::new(Addressing::Ipv4);
    let mut trio = group(&lan, ["hub", "a", "b"]);
    let [hub, a, b] = &trio;
    lan.allow_only(&[(&hub.host, &a.host), (&hub.host, &b.host)]);
    start_all(&mut trio, QUIET);
    until("each has noted the other", &trio[1..], |machine| {
        let heard = roster_of(machine)["last_heard"].clone();
        heard.as_array().is_some_and(|names| names.len() == 2)
    });
    trio.iter_mut().for_each(|machine| machine.peer = None);
    lan.heal();

    let pair = &mut trio[1..];
    for machine in &*pair {
        remember_departed(machine, 120);
        let mut roster = roster_of(machine);
        assert_eq!(roster["latest_neighbours"], json!(["hub"]));
        roster["latest_neighbours"] = (50..58).map(|number| format!("gone{number}")).collect();
        store_roster(machine, &roster);
    }
    start_all(pair, QUIET);
    within(2, "met among 120 departed devices", until_meshed(&*pair));
}

#[test]
#[ignore = "needs root"]
fn two_devices_meet_soon_after_a_restart_although_200_have_left() {
    const QUIET: &[&str] = &["--no-discovery"];
    let lan = Lan::new(Addressing::DualStack);
    let mut pair = group(&lan, ["a", "b"]);
    start_all(&mut pair, QUIET);
    until_meshed(&pair);
    pair.iter_mut().for_each(Machine::stop);
    pair.iter().for_each(|each| remember_departed(each, 200));

    for round in 0..6 {
        pair.reverse();
        pair[0].start(QUIET);
        let restarted = Instant::now();
        pair[1].start(QUIET);
        until_meshed(&pair);
        within(2, "met among 200 departed devices", restarted.elapsed());
        assert_eq!(pair[0].status()["peers"].as_array().unwrap().len(), 201);
        for machine in &mut pair {
            match round % 3 {
                0 => machine.stop(),
                _ => machine.peer = None,
            }
        }
    }
}

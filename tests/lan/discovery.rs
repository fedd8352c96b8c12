//! Finding each other, and only each other.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::{
    machine::{BINARY, Machine, group, start_all, until, until_all_have, until_meshed, within},
    network::{Addressing, Lan},
    support::Serving,
};

/// Three devices, each with a member of its own, whose invites lead nowhere.
fn trio_with_stale_invites(lan: &Lan) -> [Machine; 3] {
    let mut trio = group(lan, ["a", "b", "c"]);
    trio[0].host.change_address();
    trio.iter().for_each(|machine| machine.add(&machine.name));
    trio
}

fn find_each_other_and_follow_a_move(addressing: Addressing) {
    let lan = Lan::new(addressing);
    let mut trio = trio_with_stale_invites(&lan);
    start_all(&mut trio, &[]);
    let took = until_all_have(&trio, &["a", "b", "c"]) + until_meshed(&trio);
    within(5, &format!("{addressing:?}: found and in sync"), took);

    trio[1].host.change_address();
    let moved = Instant::now();
    trio[1].add("from the mover");
    trio[2].add("to the mover");
    until_all_have(&trio, &["a", "b", "c", "from the mover", "to the mover"]);
    until("every link works again", &trio, |machine| {
        machine
            .run(&["wait", "--peers", "2", "--timeout", "1s"])
            .code
            == Some(0)
    });
    within(
        15,
        &format!("{addressing:?}: back in sync at a new address"),
        moved.elapsed(),
    );
}

#[test]
#[ignore = "needs root"]
fn stale_invites_and_a_move_are_overcome_on_ipv4() {
    find_each_other_and_follow_a_move(Addressing::Ipv4);
}

#[test]
#[ignore = "needs root"]
fn stale_invites_and_a_move_are_overcome_on_ipv6() {
    find_each_other_and_follow_a_move(Addressing::Ipv6);
}

#[test]
#[ignore = "needs root"]
fn stale_invites_and_a_move_are_overcome_on_link_local_addresses() {
    find_each_other_and_follow_a_move(Addressing::LinkLocal);
}

#[test]
#[ignore = "needs root"]
fn peers_that_start_before_their_network_find_each_other() {
    let lan = Lan::new(Addressing::DualStack);
    let mut trio = trio_with_stale_invites(&lan);
    trio.iter().for_each(|machine| machine.host.unplug());
    start_all(&mut trio, &[]);
    trio.iter().for_each(|machine| machine.host.plug_in());
    within(
        15,
        "in sync once plugged in",
        until_all_have(&trio, &["a", "b", "c"]),
    );
}

#[test]
#[ignore = "needs root"]
fn peers_that_moved_while_cut_off_find_each_other_again() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut pair = group(&lan, ["a", "b"]);
    start_all(&mut pair, &[]);
    let started = Instant::now();
    until_meshed(&pair);
    lan.filter("drop");
    for machine in &mut pair {
        machine.host.change_address();
        machine.add(&machine.name);
    }
    // The first search asks 15 seconds after its start, and next at 31. The outage ends early in
    // that gap, so only a new search finds the other in time.
    thread::sleep(Duration::from_secs(17).saturating_sub(started.elapsed()));
    until("they give each other up", &pair, |machine| {
        machine.neighbours().is_empty()
    });
    lan.heal();
    within(
        12,
        "in sync after moving unheard",
        until_all_have(&pair, &["a", "b"]),
    );
}

#[test]
#[ignore = "needs root"]
fn a_second_group_stays_apart_even_when_dialled() {
    let lan = Lan::new(Addressing::DualStack);
    // The same names, so that only the certificates differ.
    let (mut ours, mut theirs) = (group(&lan, ["a", "b"]), group(&lan, ["a", "b"]));
    ours[0].add("ours");
    theirs[0].add("theirs");
    start_all(&mut ours, &[]);
    start_all(&mut theirs, &["--peer", &ours[0].host.ipv4()]);

    until("the other group is turned down", &theirs, |machine| {
        machine.ok(&["status"]).contains("belongs to another group")
    });
    for (pair, member) in [(&ours, "ours"), (&theirs, "theirs")] {
        until("the other group is seen", pair, |machine| {
            machine.has_notice("another_group_nearby")
        });
        pair[0].ok(&["wait"]);
        assert_eq!(pair[0].members(), [member]);
        assert_eq!(pair[1].members(), [member]);
    }
}

#[test]
#[ignore = "needs root"]
fn two_lone_founders_are_told_so_and_the_advice_works() {
    let lan = Lan::new(Addressing::DualStack);
    let mut founders = ["a", "b"].map(|name| Machine::blank(&lan, name));
    for founder in &mut founders {
        founder.start(&["--name", &founder.name.clone()]);
        founder.add(&founder.name);
    }
    let took = until("status names the mistake", &founders, |machine| {
        machine
            .ok(&["status"])
            .contains("two machines each founded a group")
    });
    println!("two founders are told so: {took:.2?}");

    let [a, b] = &mut founders;
    let sets = b.device.file("sets.jsonl", b.ok(&["export"]));
    b.stop();
    fs::remove_dir_all(&b.device.dir).unwrap();
    b.start(&["--join", a.ok(&["invite", "b"]).trim()]);
    b.ok(&["import", &sets]);
    until_all_have(&founders, &["a", "b"]);
    let took = until("the warning is gone", &founders, |machine| {
        !machine.has_notice("another_group_nearby")
    });
    within(15, "the warning goes once it is mended", took);
}

#[test]
#[ignore = "needs root"]
fn a_host_name_is_resolved_afresh_where_multicast_does_not_reach() {
    let lan = Lan::new(Addressing::Ipv4);
    lan.filter("meta pkttype multicast drop");
    let [mut a, mut b, mut c] = trio_with_stale_invites(&lan);
    a.start(&[]);
    let hosts = b.device.file("hosts", "");
    let lookup = b.device.file("nsswitch.conf", "hosts: files\n");
    let script = r#"mount --bind "$1" /etc/hosts; mount --bind "$2" /etc/nsswitch.conf
                    exec "$3" --dir "$4" serve --peer a.test"#;
    let mut serve = b.host.command("sh");
    serve
        .args(["-ec", script, "sh", &hosts, &lookup, BINARY])
        .arg(&b.device.dir);
    b.peer = Some(Serving::start(&mut serve));
    until("status blames the name", [&b], |b| {
        b.ok(&["status"]).contains("does not resolve")
    });
    assert_eq!(b.members(), ["b"]);

    fs::write(&hosts, format!("{} a.test\n", a.host.ipv4())).unwrap();
    until_all_have([&a, &b], &["a", "b"]);

    // With both at new addresses, only the name can bring them together.
    a.stop();
    a.host.change_address();
    b.host.change_address();
    fs::write(&hosts, format!("{} a.test\n", a.host.ipv4())).unwrap();
    a.start(&[]);
    a.add("moved");
    let took = until_all_have([&a, &b], &["a", "b", "moved"]);
    println!("a host name is followed to a new address: {took:.2?}");

    // One address is enough: b tells c where a is.
    c.start(&["--peer", &b.host.ipv4()]);
    until_meshed([&a, &b, &c]);
}

//! This release beside release 1, whose binary `.ci/release1 build` makes.

use std::collections::BTreeSet;

use crate::{
    hosts, lines,
    support::{Device, eventually},
};

const ROUGH: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";

/// Picks the release that runs a device's commands.
type Release = fn(&Device) -> Device;

const BOTH_WAYS: [[Release; 2]; 2] = [
    [Device::under_release1, Device::under_this_release],
    [Device::under_this_release, Device::under_release1],
];

fn found(release: Release, name: &str) -> Device {
    let device = release(&Device::blank());
    device.ok(&["init", "--name", name]);
    device
}

fn join(release: Release, inviter: &Device, invite: &[&str]) -> Device {
    release(&Device::blank()).join(&inviter.ok(&[&["invite"], invite].concat()))
}

fn wait_for(device: &Device, peers: usize) {
    device.ok(&["wait", "--peers", &peers.to_string(), "--timeout", "55s"]);
}

fn write_all(device: &Device, command: &str, members: &[String]) {
    device
        .run_with_input(&[command, "hosts", "--from", "-"], lines(members))
        .ok();
}

/// Leaves entries of every kind that release 1 has.
fn write_every_kind(device: &Device) {
    write_all(device, "add", &hosts(0..3000));
    write_all(device, "remove", &hosts(1000..1100));
    device.ok(&["add", "bans", "203.0.113.7", "--ttl", "30d"]);
    device.ok(&["add", "large", &"x".repeat(16 << 10)]);
    device.ok(&["add", "seen:grow-only", "x"]);
    for set in ["admins:remove-wins", "ids:two-phase"] {
        device.ok(&["add", set, "kept", "gone"]);
        device.ok(&["remove", set, "gone"]);
    }
}

fn exported(device: &Device) -> BTreeSet<String> {
    device.ok(&["export"]).lines().map(String::from).collect()
}

fn known_devices(device: &Device) -> Vec<String> {
    let status = device.status();
    let peers = status["peers"].as_array().unwrap().iter();
    peers
        .map(|peer| peer["name"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn assert_same_state(a: &Device, b: &Device) {
    assert_eq!(a.status()["digest"], b.status()["digest"]);
    assert_eq!(exported(a), exported(b));
}

#[test]
#[ignore = "needs release 1"]
fn each_release_opens_the_directory_of_the_other() {
    for [first, second] in BOTH_WAYS {
        let maker = found(first, "a");
        let peer = maker.serve(&[]);
        let neighbour = join(first, &maker, &["b"]);
        let neighbours_peer = neighbour.serve(&[]);
        maker.ok(&["invite", "c"]);
        maker.ok(&["revoke", "c"]);
        write_every_kind(&maker);
        wait_for(&maker, 1);
        // Killed, so that the other release also has to recover the store.
        drop(peer);

        let opener = second(&maker);
        assert_same_state(&opener, &neighbour);
        assert_eq!(opener.status()["group"], neighbour.status()["group"]);
        assert_eq!(known_devices(&opener), ["b", "c"]);
        opener.run(&["invite", "c"]).fails_with("revoked");
        write_all(&opener, "remove", &hosts(0..1000));

        // Only the roster tells it where its neighbour is.
        let peer = opener.serve(&[]);
        write_all(&opener, "add", &hosts(3000..3100));
        wait_for(&opener, 1);
        peer.stop();
        neighbours_peer.stop();
        assert_eq!(maker.list("hosts"), hosts(1100..3100));
        assert_same_state(&maker, &neighbour);
    }
}

#[test]
#[ignore = "needs release 1"]
fn each_release_commands_a_peer_of_the_other_and_imports_its_export() {
    for [first, second] in BOTH_WAYS {
        let served = found(first, "a");
        let _peer = served.serve(&[]);
        let client = second(&served);
        let watch = client.spawn(&["watch", "bans"]);
        write_every_kind(&client);
        assert_eq!(watch.line(), "+203.0.113.7");
        assert_eq!(client.list("admins:remove-wins"), ["kept"]);
        assert_eq!(client.ok(&["sets"]), served.ok(&["sets"]));
        client.ok(&["inspect", "bans", "203.0.113.7"]);
        assert_same_state(&client, &served);

        let importer = found(second, "b");
        importer.ok(&["import", &served.file("export", served.ok(&["export"]))]);
        assert_eq!(exported(&importer), exported(&served));
    }
}

#[test]
#[ignore = "needs release 1"]
fn a_mixed_group_converges_through_faults_a_partition_and_kills() {
    let [old, new] = BOTH_WAYS[0];
    let serve = |device: &Device| device.serve(&["--faults", ROUGH]);
    let mut group = vec![found(old, "a")];
    let mut peers = vec![serve(&group[0])];
    for (release, name) in [(new, "b"), (old, "c"), (new, "d")] {
        let device = join(release, &group[0], &[name]);
        peers.push(serve(&device));
        group.push(device);
    }
    let [a, b, c, d] = &group[..] else {
        unreachable!()
    };
    let settle = || group.iter().for_each(|device| wait_for(device, 3));
    write_every_kind(b);
    settle();

    // Each side has both releases.
    for device in [a, b] {
        device.ok(&["faults", &format!("{ROUGH},block=c,block=d")]);
    }
    write_all(a, "remove", &hosts(0..500));
    write_all(b, "add", &hosts(3000..5000));
    write_all(c, "add", &hosts(0..10));
    write_all(d, "remove", &hosts(500..1000));
    a.ok(&["add", "admins:remove-wins", "kept"]);
    d.ok(&["remove", "admins:remove-wins", "kept"]);
    assert_eq!(
        c.run(&["contains", "hosts", &hosts(499..500)[0]]).code,
        Some(0)
    );
    peers.truncate(2);
    peers.extend([c, d].map(serve));
    for device in [a, b] {
        device.ok(&["faults", ROUGH]);
    }
    settle();

    for device in &group {
        assert_eq!(
            device.list("hosts"),
            [hosts(0..10), hosts(1100..5000)].concat()
        );
        assert!(device.list("admins:remove-wins").is_empty());
        assert_same_state(device, a);
        assert_eq!(device.status()["conflicts"], 0);
    }
}

#[test]
#[ignore = "needs release 1"]
fn invites_and_revocations_cross_both_ways() {
    for [first, second] in BOTH_WAYS {
        let founder = found(first, "founder");
        let _founder = founder.serve(&[]);
        let admin = join(second, &founder, &["admin", "--admin"]);
        let _admin = admin.serve(&[]);
        // Each invites a device of the other release, and later revokes it.
        let (x, y) = (join(second, &founder, &["x"]), join(first, &admin, &["y"]));
        let _members = [x.serve(&[]), y.serve(&[])];
        x.ok(&["add", "set", "x"]);
        y.ok(&["add", "set", "y"]);
        for device in [&x, &y] {
            wait_for(device, 3);
        }

        for (revoker, other, revoked, name) in
            [(&admin, &founder, &y, "y"), (&founder, &admin, &x, "x")]
        {
            revoker.ok(&["revoke", name]);
            eventually("the other release hears of the revocation", || {
                let status = other.status();
                let mut peers = status["peers"].as_array().unwrap().iter();
                peers.any(|peer| peer["name"] == name && peer["problem"]["code"] == "revoked")
            });
            eventually("the revoked device is told", || {
                revoked.ok(&["status"]).contains("this device was revoked")
            });
            revoked.run(&["add", "set", "late"]);
        }
        wait_for(&founder, 1);
        assert_eq!([founder.list("set"), admin.list("set")], [["x", "y"]; 2]);
    }
}

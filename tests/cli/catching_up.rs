//! A device's first sync, and what `status` says of writes that are on their way.

use std::fs;

use serde_json::Value;

use crate::{
    hosts, lines,
    support::{Device, Process, Serving, eventually},
};

/// Two members that have joined, and have met while the founder is away.
fn newcomers(founder: &Device) -> ([Device; 2], [Serving; 2]) {
    let [b, c] = ["b", "c"].map(|name| founder.invite_with(name, &["--offline"]));
    let first = b.serve(&[]);
    let second = c.serve(&["--peer", &first.address.to_string()]);
    b.ok(&["add", "other", "x"]);
    for device in [&b, &c] {
        device.ok(&["wait", "--peers", "1"]);
        eventually("status names the way out", || {
            device.ok(&["status"]).contains("dotset assume-caught-up")
        });
        assert_eq!(device.status()["catching_up"], true);
    }
    ([b, c], [first, second])
}

fn waiting_mirror(device: &Device) -> Process {
    let file = device.file("file", "old\n");
    let mirror = device.spawn(&["mirror", "keys", &file, "--exec", "cat $DOTSET_FILE"]);
    eventually("it says so", || {
        mirror.stderr().contains("until it has caught up")
    });
    assert_eq!(fs::read_to_string(&file).unwrap(), "old\n");
    mirror
}

#[test]
fn two_newcomers_that_meet_have_not_caught_up() {
    let hub = Device::found("hub");
    hub.ok(&["add", "keys", "founding"]);
    let ([b, c], peers) = newcomers(&hub);
    let mirror = waiting_mirror(&c);

    let _hub = hub.serve(&["--peer", &peers[0].address.to_string()]);
    assert_eq!(mirror.line(), "founding");
    for device in [&b, &c] {
        eventually("it has caught up", || {
            device.status()["catching_up"] == false
        });
        let undone = device.json(&["undo", "--since", "1h", "--by", "hub"]);
        assert_eq!(
            (&undone["retired"], &undone["from_first_sync"]),
            (&0.into(), &1.into())
        );
        assert_eq!(device.list("keys"), ["founding"]);
    }
}

#[test]
fn a_group_in_which_nobody_has_caught_up_can_be_told_to_go_on() {
    let ([b, c], [first, _second]) = newcomers(&Device::found("gone"));
    b.ok(&["add", "keys", "new"]);
    let mirror = waiting_mirror(&c);

    b.ok(&["assume-caught-up"]);
    assert_eq!(mirror.line(), "new");
    first.stop();
    assert_eq!(b.status()["catching_up"], false);
}

#[test]
fn writes_are_unsent_until_another_device_has_them() {
    let a = Device::found("a");
    assert_eq!(a.status()["unsent"], false);
    a.ok(&["add", "set", "x"]);
    let peer = a.serve(&["--metrics", "127.0.0.1:0"]);
    assert_eq!(a.status()["unsent"], true);
    assert!(a.ok(&["status"]).contains("unsent"));
    assert!(peer.metrics().contains("dotset_unsent 1"));

    let b = a.invite("b");
    let _b = b.serve(&[]);
    eventually("they are sent", || a.status()["unsent"] == false);
    assert_eq!(b.list("set"), ["x"]);
    assert!(peer.metrics().contains("dotset_unsent 0"));
    peer.stop();
    assert_eq!(a.status()["unsent"], false);
}

#[test]
fn a_large_catch_up_shows_its_progress_and_no_members() {
    let a = Device::found("a");
    a.run_with_input(&["add", "set", "--from", "-"], lines(&hosts(0..100_000)))
        .ok();
    let _a = a.serve(&["--faults", "rate=50kB/s"]);
    let b = a.invite("b");
    let _b = b.serve(&[]);
    let fetched = |status: &Value| status["peers"][0]["fetched_entries"].as_u64();
    eventually("some have come", || fetched(&b.status()) > Some(0));
    assert!(b.ok(&["status"]).contains("catching up with a: "));
    assert!(b.list("set").is_empty());

    a.ok(&["faults", "off"]);
    b.ok(&["wait", "--timeout", "60s"]);
    let status = b.status();
    assert_eq!(
        (fetched(&status), &status["entries"]),
        (None, &100_000.into())
    );
}

//! What `status` knows of devices elsewhere.

use std::fs;

use serde_json::Value;

use crate::{
    keys::{entry, has_notice},
    support::{Device, eventually},
};

#[track_caller]
fn until_field(at: &Device, name: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{name}'s {field} is {value}"), || {
        entry(at, name).is_some_and(|device| device[field] == value)
    });
}

#[track_caller]
fn until_check(device: &Device, code: i32) {
    eventually(&format!("the check exits with {code}"), || {
        device.run(&["status", "--check"]).code == Some(code)
    });
}

#[test]
fn a_device_that_stops_needs_attention_until_it_is_revoked() {
    let a = Device::found("a");
    assert_eq!(a.run(&["status", "--check"]).code, Some(1), "nothing runs");
    let peer = a.serve(&["--metrics", "127.0.0.1:0"]);
    let b = a.invite("b");
    let other = b.serve(&[]);
    until_field(&a, "b", "version", env!("CARGO_PKG_VERSION"));
    until_field(&a, "b", "disk_failing", false);
    until_check(&a, 0);
    assert!(peer.metrics().contains("dotset_peer_reached{peer=\"b\"} 1"));

    other.stop();
    until_check(&a, 1);
    assert!(a.ok(&["status"]).contains("not heard from since 20"));
    let gone = entry(&a, "b").unwrap();
    assert!(gone["last_seen_ms"].is_u64() && gone["disk_failing"].is_null());
    assert!(peer.metrics().contains("\ndotset_needs_attention 1"));

    a.ok(&["revoke", "b"]);
    until_check(&a, 0);
    assert!(!peer.metrics().contains("peer=\"b\""));
}

#[test]
fn a_failing_hook_on_a_guest_shows_there_and_at_a_member_that_it_does_not_reach() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let far = hub.invite("far");
    let fars_peer = far.serve(&["--metrics", "127.0.0.1:0"]);
    let guest = Device::blank().join(&hub.ok(&["invite", "guest", "--read", "bans"]));
    let guests_peer = guest.serve(&["--faults", "block=far"]);
    until_field(&far, "guest", "via", "hub");

    let (file, mended) = (guest.file("file", ""), guest.scratch().join("mended"));
    let hook = format!("test -e {}", mended.display());
    let _mirror = guest.spawn(&["mirror", "bans", &file, "--exec", &hook, "--every", "1s"]);
    until_field(&far, "guest", "hook_failing", true);
    assert!(guest.ok(&["status"]).contains("the mirror of bans to "));
    assert!(far.ok(&["status"]).contains("! guest: a mirror or another"));
    let failing = "dotset_peer_hook_failing{peer=\"guest\"} 1";
    assert!(fars_peer.metrics().contains(failing));

    guests_peer.stop();
    until_field(&far, "guest", "via", Value::Null);
    let _guests_peer = guest.serve(&[]);
    eventually("it is told again", || has_notice(&guest, "hook_failing"));
    fs::write(mended, "").unwrap();
    until_field(&far, "guest", "hook_failing", false);
    until_check(&far, 0);
}

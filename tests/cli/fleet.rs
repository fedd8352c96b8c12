//! What `status` knows of devices elsewhere.

use serde_json::Value;

use crate::{
    keys::entry,
    support::{Device, eventually},
};

#[track_caller]
pub fn until_field(at: &Device, name: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{name}'s {field} is {value}"), || {
        entry(at, name).is_some_and(|device| device[field] == value)
    });
}

#[track_caller]
pub fn until_check(device: &Device, code: i32) {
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

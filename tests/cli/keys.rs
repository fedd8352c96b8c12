//! Replacing a key, revoking a name that never connected, and forgetting a device.

use serde_json::Value;

use crate::support::{Device, eventually};

pub fn entry(at: &Device, name: &str) -> Option<Value> {
    let status = at.status();
    let mut devices = status["peers"].as_array().unwrap().iter();
    devices.find(|device| device["name"] == name).cloned()
}

fn is_connected(at: &Device, name: &str) -> bool {
    entry(at, name).is_some_and(|device| device["connected"] == true)
}

pub fn has_notice(at: &Device, code: &str) -> bool {
    let status = at.status();
    let mut notices = status["notices"].as_array().unwrap().iter();
    notices.any(|notice| notice["code"] == code)
}

#[test]
fn a_member_that_heard_second_hand_refuses_the_old_invite_and_takes_the_new() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let (relay, far) = (
        admin.invite("relay"),
        admin.invite_with("far", &["--offline"]),
    );
    let old = Device::blank().join(&admin.ok(&["invite", "web", "--offline"]));
    let new_invite = admin.ok(&["invite", "web", "--replace", "--offline"]);
    let relays_peer = relay.serve(&[]);
    admin.ok(&["wait", "--peers", "1"]);
    admins_peer.stop();

    // The relay alone tells this one, which must remember it across a restart.
    let fars_peer = far.serve(&["--peer", &relays_peer.address.to_string()]);
    far.ok(&["wait", "--peers", "1"]);
    relays_peer.stop();
    fars_peer.stop();
    far.ok(&["add", "secret", "x"]);
    let fars_peer = far.serve(&[]);
    let at_far = ["--peer", &fars_peer.address.to_string()];

    old.ok(&["add", "own", "written under the old key"]);
    let olds_peer = old.serve(&at_far);
    eventually("the old key is told", || has_notice(&old, "key_replaced"));
    eventually("status says why", || {
        entry(&far, "web").unwrap()["problem"]["code"] == "key_replaced"
    });
    assert!(old.list("secret").is_empty() && far.list("own").is_empty());
    olds_peer.stop();

    // The same directory takes the new invite, and keeps its sets.
    let outcome = old.run(&["init", "--join", new_invite.trim()]);
    assert!(outcome.stderr.contains("has a new key"), "{outcome:?}");
    let _olds_peer = old.serve(&at_far);
    old.ok(&["wait", "--peers", "1"]);
    assert_eq!((old.list("secret").len(), far.list("own").len()), (1, 1));
    assert!(!has_notice(&old, "key_replaced"));
}

#[test]
fn a_replacement_ends_a_live_link_and_a_later_plain_invite_works() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let old_invite = admin.ok(&["invite", "web", "--admin"]);
    let stolen = Device::blank().join(&old_invite);
    let _stolen_peer = stolen.serve(&[]);
    admin.ok(&["wait", "--peers", "1"]);

    admin.ok(&["invite", "web", "--replace"]);
    eventually("the old key is told", || {
        has_notice(&stolen, "key_replaced")
    });
    stolen.run(&["invite", "x"]).fails_with("key was replaced");
    admin.ok(&["add", "later", "x"]);

    let rebuilt = admin.invite("web");
    let outcome = rebuilt.run(&["init", "--join", old_invite.trim()]);
    assert!(outcome.stderr.contains("nothing changed"), "{outcome:?}");
    let _rebuilts_peer = rebuilt.serve(&[]);
    rebuilt.ok(&["wait", "--peers", "1"]);
    assert_eq!(
        (rebuilt.list("later").len(), stolen.list("later").len()),
        (1, 0)
    );
}

#[test]
fn a_name_that_never_connected_is_revoked_only_on_request() {
    let first = Device::found("first");
    let _firsts_peer = first.serve(&[]);
    let second = Device::blank().join(&first.ok(&["invite", "second", "--admin", "--offline"]));
    // The second admin is offline, so the first has not heard of this name.
    let lost = second.invite_with("lost", &["--offline"]);
    first.run(&["revoke", "lost"]).fails_with("--unseen");
    first.ok(&["revoke", "lost", "--unseen"]);

    let _losts_peer = lost.serve(&[]);
    eventually("it is refused", || has_notice(&lost, "revoked"));
}

#[test]
fn the_group_forgets_a_device_until_it_connects_again() {
    let a = Device::found("a");
    let _as_peer = a.serve(&[]);
    let (b, gone) = (a.invite("b"), a.invite("gone"));
    let (bs_peer, gones_peer) = (b.serve(&[]), gone.serve(&[]));
    b.ok(&["wait", "--peers", "2"]);
    b.run(&["forget", "gone"]).fails_with("is connected");
    b.run(&["forget", "typo"]).fails_with("no device is named");
    gones_peer.stop();
    bs_peer.stop();

    // This one is away when the device is forgotten, and still gossips its address.
    eventually("it is missed", || !is_connected(&a, "gone"));
    a.ok(&["forget", "gone"]);
    assert!(entry(&a, "gone").is_none() && entry(&b, "gone").is_some());
    let _bs_peer = b.serve(&[]);
    eventually("both forget", || entry(&b, "gone").is_none());
    b.ok(&["wait", "--peers", "1"]);
    assert!(entry(&a, "gone").is_none());

    let _gones_peer = gone.serve(&[]);
    eventually("it is back", || {
        is_connected(&a, "gone") && is_connected(&b, "gone")
    });

    a.ok(&["revoke", "gone"]);
    eventually("it is revoked", || !is_connected(&b, "gone"));
    b.ok(&["forget", "gone"]);
    eventually("neither lists it", || entry(&a, "gone").is_none());
    a.run(&["invite", "gone"]).fails_with("revoked");
}

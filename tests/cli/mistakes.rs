//! What people type in place of what they mean.

use crate::support::Device;

#[test]
fn an_invite_in_the_wrong_place_is_not_repeated_and_its_place_is_named() {
    let invite = Device::found("a").ok(&["invite", "b"]);
    for args in [
        &["init", invite.trim()][..],
        &[invite.trim()],
        &["join", invite.trim()],
    ] {
        let refused = Device::blank().run(args);
        refused.fails_with("dotset serve --join INVITE");
        assert!(!refused.stderr.contains("dotset1-"), "{refused:?}");
    }
}

#[test]
fn an_invite_from_a_stopped_peer_says_to_start_it() {
    let device = Device::found("a");
    let warns = |name| {
        device
            .run(&["invite", name])
            .stderr
            .contains("no peer runs here")
    };
    assert!(warns("b"));
    let _peer = device.serve(&[]);
    assert!(!warns("c"));
}

#[test]
fn a_capital_m_is_not_taken_for_months() {
    let device = Device::found("a");
    for ttl in ["30M", "1h30M", "1M 2d"] {
        device
            .run(&["add", "set", "x", "--ttl", ttl])
            .fails_with("minutes or months");
    }
    assert!(device.list("set").is_empty());
    for ttl in ["30m", "2months"] {
        device.ok(&["add", "set", "x", "--ttl", ttl]);
    }
}

#[test]
fn a_file_that_is_given_as_a_member_is_one_and_stderr_points_to_from() {
    let device = Device::found("a");
    let file = device.file("list", "x\n");
    for member in ["-", &file] {
        let added = device.run(&["add", "set", member]);
        assert!(added.stderr.contains("use --from"), "{added:?}");
    }
    assert_eq!(device.list("set"), ["-", &file]);
    assert_eq!(device.run(&["add", "set", "plain"]).stderr, "");
}

#[test]
fn an_address_that_is_only_a_port_is_shown_its_form() {
    let device = Device::blank();
    device
        .run(&["serve", "--listen", "7380"])
        .fails_with("IP:PORT");
    device
        .run(&["serve", "--listen", "127.0.0.1:0", "--metrics", ":9100"])
        .fails_with("IP:PORT");
}

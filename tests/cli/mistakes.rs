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
        refused.fails_with("dotset serve --join -");
        assert!(!refused.stderr.contains("dotset3-"), "{refused:?}");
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
fn a_file_that_is_given_as_a_member_is_refused_unless_that_is_meant() {
    let device = Device::found("a");
    let file = device.file("list", "x\n");
    for command in ["add", "remove"] {
        for member in ["-", &file] {
            device
                .run(&[command, "set", member])
                .fails_with("use --from");
        }
    }
    device.ok(&["add", "set", &file, "-"]);
    device.ok(&["remove", "set", "-"]);
    device.ok(&["add", "paths", &file, "--as", "text"]);
    assert_eq!([device.list("set"), device.list("paths")], [[&*file]; 2]);
}

#[test]
fn a_name_with_white_space_at_an_end_starts_no_set() {
    let device = Device::found("a");
    for args in [
        &["add", " bans", "x"][..],
        &["put", "roles ", "k", "v"],
        &["replace", "bans ", "--from", "-"],
        &["kind", "bans ", "ip"],
    ] {
        device.run(args).fails_with("white space at an end");
    }
    assert_eq!(device.ok(&["export"]), "");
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

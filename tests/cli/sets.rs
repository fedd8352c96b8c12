//! One device's sets.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Stdio};

use serde_json::json;

use dotset::{
    Peer,
    crdt::{Replica, Timestamp, Write, Writer},
};

use crate::{
    hosts, lines,
    support::{Device, Process, eventually, without_authors},
};

#[test]
fn commands_do_the_same_with_and_without_a_peer() {
    for running in [false, true] {
        let device = Device::found("a");
        let _peer = running.then(|| device.serve(&[]));
        assert_eq!(device.ok(&["add", "set", "b", "a", "c"]), "");
        device.ok(&["remove", "set", "c", "absent"]);
        assert_eq!(device.ok(&["list", "set"]), "a\nb\n");
        assert_eq!(
            ["a", "c"].map(|member| device.run(&["contains", "set", member]).code),
            [Some(0), Some(1)]
        );
        assert_eq!(device.ok(&["sets"]), "set  2\n");

        let replaced = device.run_with_input(&["replace", "set", "--from", "-"], "b\nd\ne\n");
        assert_eq!(replaced.stderr, "added 2 members and removed 1 member\n");
        assert_eq!(device.json(&["list", "set"]), json!(["b", "d", "e"]));
        device.ok(&["clear", "set"]);
        assert_eq!(device.ok(&["list", "set"]), "");
        assert_eq!(
            device.ok(&["status"]).contains("no peer is running"),
            !running
        );
    }
}

#[test]
fn a_bare_name_that_exists_only_under_another_policy_is_refused() {
    let device = Device::found("a");
    device.ok(&["add", "admins:remove-wins", "ada"]);
    device
        .run(&["remove", "admins", "ada"])
        .fails_with("admins:remove-wins, or admins:add-wins");
    device
        .run(&["contains", "admins", "ada"])
        .fails_with("another policy");
    device.ok(&["add", "admins:add-wins", "bob"]);
    assert_eq!(device.list("admins"), ["bob"]);
}

#[test]
fn a_refused_write_writes_nothing_and_inspect_says_why() {
    let device = Device::found("a");
    device.ok(&["remove", "ids:two-phase", "gone"]);
    device
        .run(&["add", "ids:two-phase", "new", "gone"])
        .fails_with("never be added again");
    device
        .run(&["add", "ids:two-phase", "new", "--ttl", "1h"])
        .fails_with("cannot expire");
    device
        .run(&["add", "ids:two-phase", "new", ""])
        .fails_with("empty");
    assert!(device.list("ids:two-phase").is_empty());
    assert!(
        device
            .ok(&["inspect", "ids:two-phase", "gone"])
            .starts_with("gone is not in ids:two-phase: it has a live remove")
    );
}

#[test]
fn the_longest_times_overflow_nothing() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "x", "--ttl", "500000000000y"]);
    assert!(
        device
            .ok(&["inspect", "set", "x"])
            .contains("after the year 9999")
    );
    device.ok(&["wait", "--peers", "0", "--timeout", "500000000000y"]);
}

#[test]
fn an_empty_file_replaces_a_set_only_when_that_is_meant() {
    let device = Device::found("a");
    device.ok(&["add", "set", "x"]);
    device
        .run(&["replace", "set", "--from", "-"])
        .fails_with("--allow-empty");
    assert_eq!(device.list("set"), ["x"]);
    device.ok(&["replace", "set", "--from", "-", "--allow-empty"]);
    assert!(device.list("set").is_empty());
}

#[test]
fn export_and_import_keep_deadlines_and_remove_marks() {
    let (old, new) = (Device::found("old"), Device::found("new"));
    old.ok(&["add", "bans", "x", "--ttl", "1h"]);
    old.ok(&["remove", "ids:two-phase", "gone"]);
    let export = old.ok(&["export"]);
    let deadline = &old.json(&["inspect", "bans", "x"])["marks"][0]["expires_ms"];
    let expected = [
        format!(r#"{{"set":"bans","member":"x","expires_ms":{deadline}}}"#),
        r#"{"set":"ids:two-phase","member":"gone","removed":true}"#.into(),
    ];
    assert_eq!(without_authors(&export), lines(&expected));
    new.run_with_input(&["import", "-"], &*export).ok();
    assert_eq!(without_authors(&new.ok(&["export"])), lines(&expected));
}

#[test]
fn hostile_members_stay_data_everywhere() {
    let members: [(&[u8], &str); 7] = [
        (b"\x1b[2J", r"$'\x1b[2J'"),
        (b" padded", "$' padded'"),
        (b"$(touch ran)", "$(touch ran)"),
        (b"a\n+forged", r"$'a\n+forged'"),
        (br"back\slash", r"back\slash"),
        (b"\xc2\x9b2J", r"$'\xc2\x9b2J'"),
        (b"\xff\xfe", r"$'\xff\xfe'"),
    ];
    let (device, other) = (Device::found("a"), Device::found("b"));
    let _peer = device.serve(&[]);
    Process::spawn(
        device
            .command(&["add", "set"])
            .args(members.map(|(member, _)| OsStr::from_bytes(member))),
    )
    .finish()
    .ok();
    let listing = lines(&members.map(|(_, line)| line.into()));
    assert_eq!(device.ok(&["list", "set"]), listing);

    let watch = device.spawn(&["watch", "set"]);
    members
        .iter()
        .for_each(|(_, line)| assert_eq!(watch.line(), format!("+{line}")));
    let mut mirror = device.command(&["mirror", "set", "file", "--exec", "echo done"]);
    assert_eq!(
        Process::spawn(mirror.current_dir(device.scratch())).line(),
        "done"
    );
    assert_eq!(
        fs::read_to_string(device.scratch().join("file")).unwrap(),
        listing
    );
    assert!(!device.scratch().join("ran").exists());

    let export = device.ok(&["export"]);
    assert!(
        !export.contains(|c: char| c.is_control() && c != '\n'),
        "{export:?}"
    );
    other.run_with_input(&["import", "-"], export).ok();
    other
        .run_with_input(&["add", "copy", "--from", "-"], &*listing)
        .ok();
    assert_eq!(
        [other.ok(&["list", "set"]), other.ok(&["list", "copy"])],
        [&*listing; 2]
    );
}

#[test]
fn a_write_of_many_lines_arrives_whole() {
    let (device, members) = (Device::found("a"), hosts(0..60_000));
    let _peer = device.serve(&[]);
    device
        .run_with_input(&["add", "set", "--from", "-"], lines(&members))
        .ok();
    assert!(device.list("set") == members);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "x"]);
    for args in [
        &["list", "set"][..],
        &["watch", "set"],
        &["export"],
        &["status"],
        &["sets"],
        &["completions", "bash"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child = device
            .command(args)
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        eventually("the command ends", || child.try_wait().unwrap().is_some());
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &output.stderr[..]),
            (Some(0), &[][..]),
            "{args:?}"
        );
    }
}

#[test]
fn a_closed_pipe_does_not_turn_a_no_into_a_yes() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for args in [["contains", "set", "absent"], ["wait", "--timeout", "0s"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = device.command(&args);
        command.arg("--json").stdout(writer).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        eventually("the command ends", || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(1), "{args:?}");
    }
}

#[test]
fn status_points_a_lone_device_to_sweep_which_retires_what_has_expired() {
    let device = Device::found("a");
    device.ok(&["add", "set", "kept"]);
    let mut elsewhere = Replica::new(Writer::new(1));
    let old = Write::add_until(&"set".parse().unwrap(), "old", Timestamp::from_millis(1000));
    let (delta, _) = elsewhere.write(&old).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let peer = Peer::builder().dir(&device.dir).offline().start();
        let peer = peer.await.unwrap();
        peer.merge(&delta).await.unwrap();
        peer.shutdown().await.unwrap();
    });
    assert!(device.ok(&["status"]).contains("`dotset sweep`"));
    assert_eq!(device.run(&["sweep"]).stderr, "retired 1 expired entry\n");
    assert!(!device.ok(&["status"]).contains("sweep"));
    assert_eq!(device.status()["entries"], 1);
}

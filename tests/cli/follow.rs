//! `watch` and `mirror`.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::SystemTime,
};

use nix::sys::signal::Signal;

use crate::{
    group::pair,
    hosts, lines,
    support::{Device, Process, eventually},
};

#[test]
fn two_bans_in_either_order_give_one_add_and_one_remove_at_the_later_deadline() {
    let ([a, b], _peers) = pair(&[]);
    let sets = ["short-first", "long-first"];
    sets.iter()
        .for_each(|set| drop(a.ok(&["add", set, "start"])));
    let watches: Vec<_> = sets
        .iter()
        .flat_map(|set| [&a, &b].map(|device| device.spawn(&["watch", set])))
        .collect();
    watches
        .iter()
        .for_each(|watch| assert_eq!(watch.line(), "+start"));

    let started = SystemTime::now();
    for (set, [first, second]) in sets.into_iter().zip([["2s", "4s"], ["4s", "2s"]]) {
        a.ok(&["add", set, "x", "--ttl", first]);
        b.ok(&["add", set, "x", "--ttl", second]);
    }
    std::thread::scope(|scope| {
        for watch in watches {
            let a = &a;
            scope.spawn(move || {
                assert_eq!([watch.line(), watch.line()], ["+x", "-x"]);
                assert!(started.elapsed().unwrap().as_millis() >= 3999);
                eventually("both bans have expired", || {
                    sets.iter().all(|set| !a.list(set).contains(&"x".into()))
                });
                sets.iter().for_each(|set| drop(a.ok(&["add", set, "end"])));
                assert_eq!(watch.line(), "+end");
            });
        }
    });
}

#[test]
fn watch_reports_only_the_difference_after_a_restart() {
    let device = Device::blank();
    let peer = device.serve(&[]);
    device.ok(&["add", "set", "kept", "old"]);
    let (watch, json) = (
        device.spawn(&["watch", "set"]),
        device.spawn(&["watch", "set", "--json"]),
    );
    assert_eq!([watch.line(), watch.line()], ["+kept", "+old"]);
    assert_eq!(json.line(), r#"{"added":"kept"}"#);

    peer.stop();
    device
        .run_with_input(&["replace", "set", "--from", "-"], "kept\nnew\n")
        .ok();
    let _peer = device.serve(&[]);
    assert_eq!([watch.line(), watch.line()], ["-old", "+new"]);
    device.ok(&["remove", "set", "kept"]);
    assert_eq!(watch.line(), "-kept");
}

#[test]
fn a_watcher_that_was_paused_through_more_than_its_queue_ends_with_the_right_set() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "start"]);
    let watch = device.spawn(&["watch", "set"]);
    assert_eq!(watch.line(), "+start");

    watch.signal(Signal::SIGSTOP);
    let padded = |numbers| {
        hosts(numbers)
            .into_iter()
            .map(|host| host + &"x".repeat(4000))
            .collect::<Vec<_>>()
    };
    for members in [padded(0..2000), padded(1000..3000)] {
        device
            .run_with_input(&["replace", "set", "--from", "-"], lines(&members))
            .ok();
    }
    device.ok(&["add", "set", "zenith"]);
    watch.signal(Signal::SIGCONT);

    let mut seen = BTreeSet::from(["start".to_owned()]);
    while !seen.contains("zenith") {
        match watch.line().split_at(1) {
            ("+", member) => assert!(seen.insert(member.into())),
            (_, member) => assert!(seen.remove(member)),
        }
    }
    assert!(seen.into_iter().eq(device.list("set")));
}

#[test]
fn mirror_keeps_its_file_while_the_peer_is_down_and_catches_up_after() {
    let device = Device::blank();
    let peer = device.serve(&[]);
    device.ok(&["add", "set", "a"]);
    let (file, link) = (
        device.file("file", "stale\n"),
        device.scratch().join("link"),
    );
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let mirror = device.spawn(&[
        "mirror",
        "set",
        link.to_str().unwrap(),
        "--exec",
        r#"echo $DOTSET_SET $(cat "$DOTSET_FILE")"#,
    ]);
    assert_eq!(mirror.line(), "set a");

    drop(peer);
    eventually("mirror notices", || {
        mirror.stderr().contains("lost the peer")
    });
    device.ok(&["add", "set", "b"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "a\n");

    let _peer = device.serve(&[]);
    assert_eq!(mirror.line(), "set a b");
    device.ok(&["remove", "set", "a"]);
    assert_eq!(mirror.line(), "set b");
    assert!(link.is_symlink());
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn mirror_keeps_a_link_to_a_file_that_is_yet_to_be_made() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "a"]);
    let link = device.scratch().join("link");
    symlink("file", &link).unwrap();
    let mirror = device.spawn(&[
        "mirror",
        "set",
        link.to_str().unwrap(),
        "--exec",
        "echo done",
    ]);
    assert_eq!(mirror.line(), "done");
    assert!(link.is_symlink());
    assert_eq!(
        fs::read_to_string(device.scratch().join("file")).unwrap(),
        "a\n"
    );
}

#[test]
fn mirror_retries_a_failed_command_with_no_further_change() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let mut mirror = device.command(&[
        "mirror",
        "set",
        "file",
        "--exec",
        "test -e mended && echo done",
    ]);
    let mirror = Process::spawn(mirror.current_dir(device.scratch()));
    eventually("the failure is told", || {
        mirror.stderr().contains("trying again")
    });
    device.file("mended", "");
    assert_eq!(mirror.line(), "done");
}

#[test]
fn mirror_refuses_a_path_that_cannot_be_its_file() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    device
        .run(&["mirror", "set", device.scratch().to_str().unwrap()])
        .fails_with("not a regular file");
    device
        .run(&[
            "mirror",
            "set",
            device.scratch().join("no/file").to_str().unwrap(),
        ])
        .fails_with("cannot write");
}

#[test]
fn mirror_leaves_its_file_until_a_new_or_emptied_device_has_caught_up() {
    let a = Device::found("a");
    let _a = a.serve(&[]);
    a.ok(&["add", "keys", "new"]);
    let b = a.invite("b");
    let file = b.file("file", "old\n");
    let mirror = || {
        b.spawn(&[
            "mirror",
            "keys",
            &file,
            "--exec",
            r#"paste -s "$DOTSET_FILE""#,
        ])
    };
    let cut_off = || b.serve(&["--faults", "block=all"]);
    let assert_held = |mirror: &Process, times, contents| {
        eventually("it says so", || {
            mirror.stderr().matches("until it has caught up").count() == times
        });
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    };

    // A write of its own, in an earlier run, is no catching up.
    b.ok(&["add", "other", "x"]);
    let (peer, first) = (cut_off(), mirror());
    assert_held(&first, 1, "old\n");
    b.ok(&["faults", "off"]);
    assert_eq!(first.line(), "new");
    peer.stop();

    let peer = cut_off();
    let other = b.file("other", "");
    let second = b.spawn(&["mirror", "keys", &other, "--exec", "cat $DOTSET_FILE"]);
    assert_eq!(second.line(), "new");
    peer.stop();

    fs::remove_file(b.dir.join("store")).unwrap();
    let _peer = cut_off();
    assert_held(&first, 2, "new\n");
    assert!(b.ok(&["status"]).contains("not yet caught up"));
}

#[test]
fn a_lone_founder_that_lost_its_store_mirrors_only_when_told_to() {
    let device = Device::found("a");
    fs::remove_file(device.dir.join("store")).unwrap();
    device.ok(&["add", "set", "x"]);
    let _peer = device.serve(&[]);
    assert_eq!(device.status()["catching_up"], true);
    let file = device.file("file", "");
    let mirror = device.spawn(&[
        "mirror",
        "set",
        &file,
        "--at-once",
        "--exec",
        "cat $DOTSET_FILE",
    ]);
    assert_eq!(mirror.line(), "x");
}

//! Several peers.

use std::{
    io::Read,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use serde_json::json;

use crate::{
    hosts, lines,
    support::{DEADLINE, Device, Serving, eventually},
};

const ROUGH: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";

/// Two connected peers, called a and b.
pub fn pair(args: &[&str]) -> ([Device; 2], [Serving; 2]) {
    let a = Device::found("a");
    let serving = a.serve(args);
    let b = a.invite("b");
    let peers = [serving, b.serve(args)];
    a.ok(&["wait", "--peers", "1"]);
    ([a, b], peers)
}

fn wait_everywhere(devices: [&Device; 3]) {
    for wait in devices.map(|device| device.spawn(&["wait", "--peers", "2", "--timeout", "55s"])) {
        wait.finish().ok();
    }
}

#[test]
fn three_peers_agree_through_faults_a_partition_and_a_restart() {
    let ([a, b], [peer_a, peer_b]) = pair(&["--faults", ROUGH]);
    let c = a.invite("c");
    let peer_c = c.serve(&["--faults", ROUGH]);
    a.ok(&[
        "add",
        "list",
        "--from",
        &a.file("old", lines(&hosts(0..1000))),
    ]);
    wait_everywhere([&a, &b, &c]);

    b.ok(&["faults", &format!("{ROUGH},block=all")]);
    a.ok(&[
        "remove",
        "list",
        "--from",
        &a.file("left", lines(&hosts(0..100))),
    ]);
    a.ok(&[
        "add",
        "list",
        "--from",
        &a.file("new", lines(&hosts(1000..3000))),
    ]);
    b.run_with_input(&["add", "list", "--from", "-"], lines(&hosts(0..10)))
        .ok();
    assert_eq!(b.list("list"), hosts(0..1000));
    b.ok(&["faults", ROUGH]);
    wait_everywhere([&a, &b, &c]);

    let expected = [hosts(0..10), hosts(100..3000)].concat();
    let all_agree = || {
        [&a, &b, &c].iter().all(|device| {
            device.list("list") == expected && device.status()["digest"] == a.status()["digest"]
        })
    };
    assert!(all_agree());
    assert!(a.status()["faults"]["delayed"].as_u64().unwrap() > 0);
    drop([peer_a, peer_b, peer_c]);
    let _restarted = [&a, &b, &c].map(|device| device.serve(&[]));
    assert!(all_agree());
}

#[test]
fn with_every_push_lost_wait_returns_amid_writes_and_never_before_a_remove() {
    let ([a, b], _peers) = pair(&["--faults", "drop=1,only=push"]);
    let (done, started) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            for member in hosts(0..10_000)
                .iter()
                .take_while(|_| !done.load(Ordering::Relaxed) && started.elapsed() < DEADLINE)
            {
                a.ok(&["add", "noise", member]);
            }
        });
        for _ in 0..3 {
            for (command, code) in [("add", 0), ("remove", 1)] {
                a.ok(&[command, "set", "x"]);
                a.ok(&["wait"]);
                assert_eq!(b.run(&["contains", "set", "x"]).code, Some(code));
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    assert!(a.status()["faults"]["dropped"].as_u64().unwrap() >= 6);
}

#[test]
fn a_device_of_another_group_exchanges_nothing_and_its_status_says_why() {
    let (ours, theirs) = (Device::found("ours"), Device::found("theirs"));
    ours.ok(&["add", "set", "ours"]);
    theirs.ok(&["add", "set", "theirs"]);
    let peer = ours.serve(&[]);
    let _stranger = theirs.serve(&["--peer", &peer.address.to_string()]);
    eventually("status names the cause", || {
        theirs.ok(&["status"]).contains("another group")
    });
    let wait = theirs.run(&["wait", "--timeout", "100ms"]);
    assert!(
        wait.code == Some(1) && wait.stderr.contains("another group"),
        "{wait:?}"
    );
    assert_eq!(
        [ours.list("set"), theirs.list("set")],
        [["ours"], ["theirs"]]
    );
    assert_eq!(theirs.status()["bytes_received"], 0);
}

#[test]
fn a_wait_that_times_out_names_who_is_behind() {
    let ([a, _b], _peers) = pair(&[]);
    a.ok(&["faults", "drop=1"]);
    a.ok(&["add", "set", "x"]);
    let wait = a.run(&["wait", "--timeout", "200ms", "--json"]);
    assert!(
        wait.code == Some(1) && wait.stderr.contains("b behind") && wait.stderr.contains("drop=1"),
        "{wait:?}"
    );
    assert_eq!(
        wait.stdout.parse::<serde_json::Value>().unwrap(),
        json!({ "timed_out": true, "synced": [], "behind": ["b"], "disk_error": null })
    );
}

#[test]
fn a_block_shows_in_status_and_a_misspelt_one_gets_a_hint() {
    let ([a, _b], _peers) = pair(&[]);
    assert!(
        a.run(&["faults", "block=bee"])
            .stderr
            .contains("no device called bee")
    );
    assert_eq!(a.run(&["faults", "block=b"]).stderr, "");
    assert!(a.ok(&["status"]).contains("b: a fault cuts the link"));
    assert_eq!(a.status()["peers"][0]["connected"], false);
    a.run(&["faults", "drop=30"]).fails_with("from 0 to 1");
}

#[test]
fn only_an_admin_invites_and_a_revoked_device_is_cut_off() {
    let ([a, b], _peers) = pair(&[]);
    assert_eq!(b.run(&["invite", "c"]).code, Some(2));
    a.ok(&["revoke", "b"]);
    eventually("b is told why", || b.ok(&["status"]).contains("revoked"));
    b.ok(&["add", "set", "late"]);
    assert_eq!(b.run(&["wait", "--timeout", "200ms"]).code, Some(1));
    assert!(a.list("set").is_empty());
}

#[test]
fn an_invite_works_from_a_file_or_the_environment_and_stays_out_of_stderr() {
    let (a, b) = (Device::found("a"), Device::blank());
    let invited = a.run(&["invite", "b", "--admin", "--offline"]);
    let invite = invited.stdout.trim();
    assert!(invited.stderr.contains("dotset serve --join") && !invited.stderr.contains(invite));
    let cut = b.run(&["init", "--join", &invite[..invite.len() - 9]]);
    assert!(
        cut.code == Some(2) && !cut.stderr.contains(&invite[100..140]),
        "{cut:?}"
    );

    b.serve(&[
        "--join",
        &format!("@{}", b.file("invite", format!("\u{feff}{invite}\r\n"))),
    ])
    .stop();
    let _peer = Serving::start(
        b.command(&["serve", "--listen", "127.0.0.1:0"])
            .env("DOTSET_INVITE", invite),
    );
    let status = b.status();
    assert_eq!(
        [&status["name"], &status["admin"], &status["group"]],
        [&json!("b"), &json!(true), &a.status()["group"]]
    );
}

#[test]
fn metrics_tell_of_sets_and_peers() {
    let ([a, _b], [peer, _]) = &pair(&["--metrics", "127.0.0.1:0"]);
    a.ok(&["add", r#"odd"na\me"#, "x", "y"]);
    a.ok(&["put", "roles", "k", "v"]);
    let address = peer.metrics_address();
    let idle: Vec<_> = (0..40)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    idle[0].set_read_timeout(Some(DEADLINE)).unwrap();
    assert_eq!(
        (&idle[0]).read(&mut [0]).unwrap(),
        0,
        "idle connections do not pile up"
    );

    let page = peer.metrics();
    for line in [
        "dotset_entries 3",
        "dotset_peers_connected 1",
        r#"dotset_set_members{set="odd\"na\\me"} 2"#,
        r#"dotset_map_keys{map="roles"} 1"#,
        r#"dotset_peer_connected{peer="b"} 1"#,
        r#"dotset_faults_total{fault="dropped"} 0"#,
        "dotset_conflicts_total 0",
        "# TYPE dotset_conflicts_total counter",
        "# TYPE dotset_entries gauge",
    ] {
        assert!(
            page.lines().any(|present| present == line),
            "{line} is not in {page}"
        );
    }
    // promtool looks for help under the sample's whole name, `_total` included.
    for sample in page.lines().filter(|line| line.starts_with("dotset_")) {
        let name = sample.split(['{', ' ']).next().unwrap();
        let has_help = page.contains(&format!("# HELP {name} "));
        assert!(has_help, "{name} has no help in {page}");
    }
}

#[test]
fn a_later_admin_invite_is_taken_and_an_older_one_changes_nothing() {
    let (a, b) = (Device::found("a"), Device::blank());
    let (plain, admin) = (
        a.ok(&["invite", "b", "--offline"]),
        a.ok(&["invite", "b", "--admin", "--offline"]),
    );
    let join = |invite: &str| b.run(&["init", "--join", invite.trim()]).stderr;
    assert!(join(&plain).contains("is set up as b"));
    assert_eq!(b.status()["admin"], false);
    assert!(join(&admin).contains("may now invite"));
    assert!(join(&plain).contains("nothing changed"));
    b.ok(&["invite", "c"]);
}

#[test]
fn a_wait_for_more_devices_than_a_peer_has_neighbours_says_so() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let wait = |peers| device.run(&["wait", "--peers", peers, "--timeout", "10ms"]);
    assert!(wait("29").stderr.contains("at most 16"));
    assert!(!wait("2").stderr.contains("at most 16"));
}

#[test]
fn a_revoked_device_warns_of_each_write_and_does_not_wait() {
    let ([a, b], _peers) = pair(&[]);
    b.run(&["invite", "c"]).fails_with("--admin");
    a.ok(&["revoke", "b"]);
    let waited = b.run(&["wait", "--peers", "2", "--timeout", "1h"]);
    assert!(waited.code == Some(1) && waited.stderr.contains("was revoked"));
    let added = b.run(&["add", "set", "x"]);
    assert!(added.code == Some(0) && added.stderr.contains("reach no other device"));
}

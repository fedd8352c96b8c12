//! `log` and `undo`, after a device has gone wrong.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    hosts, lines,
    support::{Device, Serving},
};

/// `honest`, `culprit` and `witness`. In a chain, the witness hears of the culprit only by relay.
fn three(is_chain: bool) -> ([Device; 3], [Serving; 3]) {
    let honest = Device::found("honest");
    let first = honest.serve(&[]);
    let [culprit, witness] = ["culprit", "witness"].map(|name| honest.invite(name));
    let faults = if is_chain { "block=witness" } else { "off" };
    let peers = [
        first,
        culprit.serve(&["--faults", faults]),
        witness.serve(&[]),
    ];
    ([honest, culprit, witness], peers)
}

/// Brings all that anyone holds to everyone, through the first.
fn sync(devices: &[Device; 3]) {
    for _ in 0..2 {
        devices[0].ok(&["wait", "--peers", "2"]);
    }
}

fn load(device: &Device, args: &[&str], file: String) {
    device
        .run_with_input(&[args, &["--from", "-"]].concat(), file)
        .ok();
}

fn log(device: &Device, args: &[&str]) -> Vec<Value> {
    let lines = device.ok(&[&["log", "--json"], args].concat());
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

/// Each member's latest deadline and its value.
fn state(device: &Device, set: &str) -> BTreeMap<String, (u64, Value)> {
    let rows: Vec<Value> = serde_json::from_value(device.json(&["list", set, "--long"])).unwrap();
    let mut rows: Vec<_> = (rows.into_iter())
        .map(|row| {
            (
                row["member"].to_string(),
                (
                    row["expires_ms"].as_u64().unwrap_or(u64::MAX),
                    row["value"].clone(),
                ),
            )
        })
        .collect();
    rows.sort_by_key(|(_, (deadline, _))| *deadline);
    rows.into_iter().collect()
}

fn a_culprit_is_named_and_undone(is_chain: bool) {
    let (devices, [_first, _second, third]) = three(is_chain);
    let [honest, culprit, witness] = &devices;
    let pairs = |value: &str| (0..50).map(|key| format!("{key}\t{value}\n")).collect();
    sync(&devices);
    load(
        honest,
        &["add", "bans", "--ttl", "30d"],
        lines(&hosts(0..2000)),
    );
    load(honest, &["put", "roles", "--ttl", "7d"], pairs("honest"));
    sync(&devices);
    let (mut bans, roles) = (state(honest, "bans"), state(honest, "roles:map"));

    culprit.ok(&["clear", "bans"]);
    load(culprit, &["add", "bans"], lines(&hosts(10_000..15_000)));
    load(culprit, &["put", "roles"], pairs("evil"));
    culprit.ok(&["remove", "roles:map", "7"]);
    culprit.ok(&["put", "roles", "new", "evil"]);
    sync(&devices);
    // The last of these is the culprit's too.
    load(
        honest,
        &["add", "bans", "--ttl", "1h"],
        lines(&hosts(9_990..10_001)),
    );
    let later: Vec<Value> =
        serde_json::from_value(honest.json(&["list", "bans", "--long", "--by", "honest"])).unwrap();
    bans.extend(later.iter().map(|row| {
        (
            row["member"].to_string(),
            (row["expires_ms"].as_u64().unwrap(), Value::Null),
        )
    }));
    assert_eq!(bans.len(), 2011);
    sync(&devices);

    third.stop();
    let _third = witness.serve(&[]);
    let summary = witness.ok(&["log", "bans", "--since", "1h", "--summary"]);
    let rows: Vec<_> = summary
        .lines()
        .map(|row| Vec::from_iter(row.split_whitespace().take(4)).join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "by culprit added 5000",
            "by culprit removed 2000",
            "by honest added 2011"
        ]
    );

    let undo = |more: &[&str]| {
        witness.json(&[&["undo", "--since", "1h", "--by", "culprit"], more].concat())
    };
    let (digest, plan) = (
        witness.status()["digest"].clone(),
        undo(&["bans", "--dry-run"]),
    );
    assert_eq!(
        [&plan["retired"], &plan["restored"], &plan["unattributed"]],
        [5000, 2000, 0]
    );
    assert_eq!(witness.status()["digest"], digest);
    undo(&[]);
    let again = undo(&[]);
    assert_eq!([&again["retired"], &again["restored"]], [0, 0]);
    sync(&devices);
    for device in &devices {
        assert!(state(device, "bans") == bans);
        assert_eq!(state(device, "roles:map"), roles);
    }
}

#[test]
fn a_culprit_is_named_and_undone_from_a_neighbour_after_a_restart() {
    a_culprit_is_named_and_undone(false);
}

#[test]
fn a_culprit_is_named_and_undone_from_the_far_end_of_a_chain() {
    a_culprit_is_named_and_undone(true);
}

#[test]
fn a_device_that_slept_knows_who_added_and_takes_removes_back_by_their_way_in() {
    let (devices, [_first, second, third]) = three(false);
    let [honest, culprit, witness] = &devices;
    honest.ok(&["add", "bans", "good", "--note", "ssh"]);
    sync(&devices);
    third.stop();
    culprit.ok(&["clear", "bans"]);
    culprit.ok(&["add", "bans", "bad"]);
    culprit.ok(&["wait"]);
    second.stop();
    let _third = witness.serve(&[]);
    witness.ok(&["wait"]);

    let told = |row: &Value| {
        json!([
            row["change"],
            row["member"],
            row["by"],
            row["via"],
            row["note"]
        ])
    };
    let mut changes: Vec<_> = log(witness, &[]).iter().map(told).collect();
    changes.sort_by_key(Value::to_string);
    let expected = [
        json!(["added", "bad", "culprit", null, null]),
        json!(["added", "good", "honest", null, "ssh"]),
        json!(["removed", "good", null, "honest", null]),
    ];
    assert_eq!(changes, expected);

    let undone = witness.run(&["undo", "--since", "1h", "--by", "culprit"]);
    assert!(
        undone.stderr.contains("1 change of unknown author"),
        "{undone:?}"
    );
    assert!(witness.list("bans").is_empty());
    witness.ok(&["undo", "--since", "1h", "--via", "honest"]);
    witness.ok(&["wait"]);
    assert_eq!(honest.list("bans"), ["good"]);
}

#[test]
fn log_follows_keeps_text_harmless_and_goes_on_without_a_peer() {
    let device = Device::blank();
    let peer = device.serve(&["--name", "a"]);
    let follow = device.spawn(&["log", "--follow"]);
    device.ok(&["put", "m", "k\n", "v", "--note", "\x1b[2J"]);
    let line = follow.line();
    let (at, rest) = line.split_once('\t').unwrap();
    assert_eq!(rest, "by a\tput\tm:map\t$'k\\n'\tv\tnote: $'\\x1b[2J'");
    peer.stop();
    follow.finish().fails_with("lost the peer");

    device.ok(&["add", "set", "x"]);
    for since in [at, &at[..10], &at[..16], "100years"] {
        assert_eq!(log(&device, &["--since", since]).len(), 2, "{since}");
    }
    device
        .run(&["log", "--since", "9999-01-01"])
        .fails_with("in the future");
    assert!(
        device
            .run(&["log", "--by", "b"])
            .stderr
            .contains("no such changes")
    );

    device.serve(&["--history", "off"]).stop();
    device
        .run(&["undo", "--since", "1h", "--everyone"])
        .fails_with("--history off");
}

#[test]
fn a_plain_serve_keeps_the_historys_limits() {
    let device = Device::found("a");
    let flags = ["--history", "90d", "--history-size", "1GB"];
    device.serve(&flags).stop();
    device.serve(&[]).stop();
    let kept = dotset::Retention::in_dir(&device.dir);
    assert_eq!(
        (kept.max_age.as_secs(), kept.max_bytes),
        (90 * 86_400, 1_000_000_000)
    );
    let tiny = ["serve", "--listen", "127.0.0.1:0", "--history-size", "256"];
    device.run(&tiny).fails_with("from 1MB");
}

#[test]
fn a_bare_name_covers_its_map_and_a_mistyped_one_is_named() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    device.ok(&["put", "roles", "k", "v"]);
    let stderr = |args: &[&str]| {
        device
            .run(&[&["undo", "--since", "1h"], args].concat())
            .stderr
    };
    assert!(stderr(&["--by", "aa"]).contains("no device called aa"));
    assert!(stderr(&["rolse", "--everyone"]).contains("nothing matches"));
    assert!(stderr(&["roles", "--everyone"]).contains("retired 1 entry"));
}

#[test]
fn log_and_undo_take_several_devices_an_end_and_a_member() {
    let (devices, _peers) = three(false);
    let [honest, culprit, witness] = &devices;
    sync(&devices);
    for (device, member) in [
        (honest, "a"),
        (culprit, "b"),
        (witness, "c"),
        (culprit, "d"),
    ] {
        device.ok(&["add", "bans", member]);
        sync(&devices);
    }
    let members =
        |args: &[&str]| Vec::from_iter(log(witness, args).iter().map(|it| it["member"].clone()));
    let both = ["--by", "honest", "--by", "culprit"];
    assert_eq!(members(&both), ["a", "b", "d"]);
    assert_eq!(members(&["--member", "b"]), ["b"]);
    let last = log(witness, &["--member", "d"])[0]["at_ms"]
        .as_u64()
        .unwrap();
    let last = std::time::UNIX_EPOCH + std::time::Duration::from_millis(last);
    let last = humantime::format_rfc3339_millis(last).to_string();
    assert_eq!(members(&["--until", &last]), ["a", "b", "c"]);

    witness.ok(&[&["undo", "--since", "1h", "--until", &last], &both[..]].concat());
    assert_eq!(witness.list("bans"), ["c", "d"]);
    let backwards = ["undo", "--since", "1h", "--until", "2h", "--everyone"];
    witness.run(&backwards).fails_with("later than --since");
}

#[test]
fn an_undo_that_names_nobody_is_refused() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "x"]);
    device
        .run(&["undo", "--since", "1h"])
        .fails_with("--everyone");
    assert_eq!(device.list("set"), ["x"]);
    device.ok(&["undo", "--since", "1h", "--everyone"]);
    assert!(device.list("set").is_empty());
}

//! Who added a member, when and why.

use std::time::SystemTime;

use dotset::crdt::Timestamp;
use serde_json::{Value, json};

use crate::support::Device;

const BAN: &str = "203.0.113.7";

fn entries(device: &Device, set: &str) -> Vec<Value> {
    let mut rows: Vec<Value> =
        serde_json::from_value(device.json(&["list", set, "--long"])).unwrap();
    rows.sort_by_key(|row| row["by"].to_string());
    rows
}

#[test]
fn four_devices_ban_one_address_and_each_lifts_only_its_own_after_a_restart() {
    let a = Device::found("d0");
    let mut peers = vec![a.serve(&[])];
    let others = ["d1", "d2", "d3"].map(|name| a.invite(name));
    peers.extend(others.iter().map(|device| device.serve(&[])));
    let devices: Vec<_> = [&a].into_iter().chain(&others).collect();
    let started = Timestamp::from(SystemTime::now()).as_millis();
    for (number, device) in devices.iter().enumerate() {
        let (ttl, note) = (
            ["8m", "1h", "30d", "forever"][number],
            format!("jail {number}"),
        );
        device.ok(&["add", "bans", BAN, "--ttl", ttl, "--note", &note]);
        device.ok(&["wait", "--peers", "3"]);
    }
    let rows = entries(&a, "bans");
    assert_eq!(rows.len(), 4);
    for (number, (row, minutes)) in rows
        .iter()
        .zip([Some(8), Some(60), Some(43_200), None])
        .enumerate()
    {
        assert_eq!(
            [&row["member"], &row["by"], &row["note"]],
            [BAN, &format!("d{number}"), &format!("jail {number}")]
        );
        let at = row["at_ms"].as_u64().unwrap();
        assert!(at >= started);
        assert_eq!(
            row["expires_ms"]
                .as_u64()
                .map(|deadline| (deadline - at + 30_000) / 60_000),
            minutes
        );
    }
    assert_eq!(a.ok(&["list", "bans", "--long"]).lines().count(), 4);
    assert_eq!(
        a.json(&["list", "bans", "--long", "--by", "d2"]),
        json!([rows[2]])
    );
    let why = a.ok(&["inspect", "bans", BAN]);
    assert!(
        why.contains("added by d2") && why.contains("note: jail 2") && !why.contains("first"),
        "{why}"
    );

    for (number, device) in devices.iter().enumerate() {
        peers.remove(0).stop();
        let address = peers[0].address.to_string();
        peers.push(device.serve(&["--peer", &address]));
        let lifted = device.run(&["remove", "bans", BAN, "--mine"]);
        assert_eq!(
            lifted.stderr.contains("through other adds"),
            number < 3,
            "{lifted:?}"
        );
        device.ok(&["wait", "--peers", "3"]);
        assert_eq!(entries(devices[3 - number], "bans"), rows[number + 1..]);
        assert!(
            device
                .run(&["remove", "bans", BAN, "--mine"])
                .stderr
                .contains("had not added")
        );
    }
}

#[test]
fn a_note_stays_text_and_has_a_limit_and_no_listing_shows_bookkeeping() {
    let device = Device::found("a");
    device.ok(&["put", "m", "k", "v", "--note", "-\x1b[2J\nforged"]);
    for shown in [
        device.ok(&["list", "m:map", "--long"]),
        device.ok(&["inspect", "m:map", "k"]),
    ] {
        assert!(shown.ends_with("$'-\\x1b[2J\\nforged'\n"), "{shown}");
    }
    assert_eq!(entries(&device, "m:map")[0]["value"], "v");
    device
        .run(&["add", "set", "x", "--note", &"n".repeat(1025)])
        .fails_with("at most 1024 bytes");
    device
        .run_with_input(&["replace", "set", "--from", "-", "--note", "daily"], "x\n")
        .ok();
    assert_eq!(entries(&device, "set")[0]["note"], "daily");
    assert_eq!(device.ok(&["sets"]), "m:map  1\nset    1\n");
    assert_eq!(
        (
            device.ok(&["export"]).lines().count(),
            &device.status()["entries"]
        ),
        (2, &json!(2))
    );
}

#[test]
fn drop_frees_a_name_from_a_set_that_was_made_by_mistake() {
    let device = Device::found("a");
    device.ok(&["add", "bans:grow-only", "x"]);
    device
        .run(&["add", "bans", "y"])
        .fails_with("`dotset drop`");
    device
        .run(&["drop", "bans:grow-only"])
        .fails_with("--force");
    assert_eq!(
        device.run(&["drop", "bans:grow-only", "--force"]).stderr,
        "retired 1 entry of bans:grow-only\n"
    );
    device.ok(&["add", "bans", "y"]);
    assert_eq!(device.ok(&["sets"]), "bans  1\n");
}

/// A hub that has what `web` and it each added to `bans`, unaware of the other.
fn hub_and_web() -> Device {
    let hub = Device::found("hub");
    let peer = hub.serve(&[]);
    let web = hub.invite("web");
    web.ok(&["add", "bans", "both", "bad", "--note", "ssh"]);
    hub.ok(&["add", "bans", "both", "--ttl", "1h"]);
    let _webs_peer = web.serve(&["--peer", &peer.address.to_string()]);
    web.ok(&["wait", "--peers", "1"]);
    peer.stop();
    hub
}

#[test]
fn remove_by_takes_one_devices_entries_and_no_members() {
    let hub = hub_and_web();
    hub.run(&["remove", "bans"]).fails_with("MEMBER");
    hub.run(&["remove", "bans", "both", "--by", "web"])
        .fails_with("cannot be used with");
    let misspelt = hub.run(&["remove", "bans", "--by", "wbe"]).stderr;
    assert!(misspelt.contains("no device called wbe") && misspelt.contains("no entries by wbe"));
    let removed = hub.run(&["remove", "bans", "--by", "web"]);
    assert_eq!(removed.stderr, "retired 2 entries by web\n");
    assert_eq!(hub.list("bans"), ["both"]);
}

#[test]
fn an_import_keeps_each_exported_author_time_and_note_in_its_note() {
    let (hub, new) = (hub_and_web(), Device::found("new"));
    let export = hub.ok(&["export"]);
    let records: Vec<Value> = export.lines().map(|line| line.parse().unwrap()).collect();
    let fields = |it: &Value| json!([it["member"], it["by"], it["note"]]);
    assert_eq!(
        Value::from_iter(records.iter().map(fields)),
        json!([
            ["bad", "web", "ssh"],
            ["both", "hub", null],
            ["both", "web", "ssh"]
        ])
    );
    let at = |line: usize| Timestamp::from_millis(records[line]["at_ms"].as_u64().unwrap());
    let long = json!({"set": "long", "member": "x", "by": "a", "note": "é".repeat(512)});
    let old = json!({"set": "old", "member": "x"});
    new.run_with_input(&["import", "-"], format!("{export}{long}\n{old}"))
        .ok();

    let (by_web, rows) = (format!("by web at {}: ssh", at(0)), entries(&new, "bans"));
    assert_eq!(
        Value::from_iter(rows.iter().map(fields)),
        json!([
            ["bad", "new", by_web],
            ["both", "new", format!("by hub at {}; {by_web}", at(1))]
        ])
    );
    assert_eq!(rows[1]["expires_ms"], Value::Null);
    assert_eq!(
        entries(&new, "long")[0]["note"],
        format!("by a: {}", "é".repeat(509))
    );
    assert_eq!(entries(&new, "old")[0]["note"], Value::Null);
}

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

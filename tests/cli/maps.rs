//! Maps, through the commands.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use dotset::{
    Peer,
    crdt::{Replica, Timestamp, Writer},
};
use serde_json::json;

use crate::{
    group::pair,
    support::{Device, eventually, without_authors},
};

#[test]
fn the_commands_for_sets_take_maps() {
    let device = Device::found("a");
    device.ok(&["put", "roles", "eu/web", "old"]);
    let _peer = device.serve(&[]);
    device.ok(&["put", "roles:map", "eu/web", "front"]);
    device.ok(&["put", "roles", "us/db", "primary", "--ttl", "1h"]);
    assert_eq!(device.ok(&["get", "roles", "eu/web", "--all"]), "front\n");
    assert_eq!(device.run(&["get", "roles", "eu"]).code, Some(1));
    assert_eq!(
        device.list("roles:map"),
        ["eu/web\tfront", "us/db\tprimary"]
    );
    assert_eq!(
        device.json(&["list", "roles:map", "--prefix", "us/"]),
        json!([{ "key": "us/db", "value": "primary" }])
    );
    assert_eq!(device.ok(&["sets"]), "roles:map  2\n");
    device.ok(&["contains", "roles:map", "us/db"]);
    let why = device.ok(&["inspect", "roles:map", "us/db"]);
    assert!(
        why.contains("primary") && why.contains("expires in"),
        "{why}"
    );
    device.run(&["list", "roles"]).fails_with("say roles:map");
    device
        .run(&["add", "roles:map", "x"])
        .fails_with("dotset put");
    device
        .run(&["put", "roles:two-phase", "k", "v"])
        .fails_with("NAME:map");

    let replaced = device.run_with_input(
        &["replace", "roles:map", "--from", "-"],
        "eu/web\tback\nnew\tx\n",
    );
    assert!(
        replaced.stderr.contains("added 2 members and removed 1"),
        "{replaced:?}"
    );
    assert_eq!(device.run(&["remove", "roles:map", "new"]).stderr, "");
    assert_eq!(device.list("roles:map"), ["eu/web\tback"]);
    device.ok(&["clear", "roles:map"]);
    assert_eq!(device.ok(&["sets"]), "");
}

#[test]
fn any_key_and_value_survive_a_listing_and_an_export() {
    let (device, other) = (Device::found("a"), Device::found("b"));
    let file = "$' k\\t'\t$'\\x1b[2J\\n\\xff'\n#k\t$''\nk\ta # b\n";
    device
        .run_with_input(&["put", "m", "--from", "-"], file)
        .ok();
    assert_eq!(device.ok(&["list", "m:map"]), file);
    assert_eq!(device.ok(&["get", "m", " k\t"]), "$'\\x1b[2J\\n\\xff'\n");
    device.ok(&[
        "put",
        "m",
        &"k".repeat(1024),
        &"v".repeat(30 << 10),
        "--ttl",
        "1h",
    ]);

    let export = device.ok(&["export"]);
    assert!(without_authors(&export).contains(r#"{"set":"m:map","member":"k","value":"a # b"}"#));
    assert!(
        other
            .run_with_input(&["import", "-"], &*export)
            .stderr
            .contains("added 4 members")
    );
    assert_eq!(
        without_authors(&other.ok(&["export"])),
        without_authors(&export)
    );
    for record in [
        r#"{"set":"m:map","member":"k"}"#,
        r#"{"set":"m","member":"k","value":"v"}"#,
    ] {
        other
            .run_with_input(&["import", "-"], record)
            .fails_with("has a value exactly when");
    }
}

#[test]
fn a_file_of_pairs_reads_the_same_from_windows_and_a_bad_line_is_named() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let put =
        |file: &str| device.run_with_input(&["put", "m", "--from", "-", "--comment", "#"], file);
    for (line, cause) in [
        ("k,v".into(), "it has no tab"),
        ("k\tv\tw".into(), "it has more than two columns"),
        ("Title\t".into(), "it has no value"),
        ("\tv".into(), "its key is empty"),
        (format!("{}\tv", "k".repeat(1025)), "a key has at most 1024"),
        (
            format!("k\t{}", "v".repeat(30_721)),
            "a value has at most 30720",
        ),
    ] {
        put(&format!("a\tb\n{line}\n")).fails_with(&format!("line 2: {cause}"));
    }
    assert!(device.list("m:map").is_empty());
    device
        .run_with_input(&["put", "m", "--from", "-"], "# key\tvalue\na\t1\n")
        .fails_with("line 1: it is a comment");
    let windows = put("\u{feff}# title\r\na\told\r\n\t\t\r\nb \t two words\t\r\nc\t$''\r\na\t1");
    assert!(
        windows
            .stderr
            .contains("1 line with a key that came before")
    );
    assert_eq!(device.list("m:map"), ["a\t1", "b\ttwo words", "c\t$''"]);
}

#[test]
fn watch_and_mirror_follow_values_also_across_a_restart() {
    let device = Device::blank();
    let peer = device.serve(&[]);
    device
        .run_with_input(&["put", "m", "--from", "-"], "a\t1\nb\t1\n")
        .ok();
    let (file, watch) = (device.file("file", ""), device.spawn(&["watch", "m:map"]));
    let (json, _mirror) = (
        device.spawn(&["watch", "m:map", "--json"]),
        device.spawn(&["mirror", "m:map", &file]),
    );
    assert_eq!([watch.line(), watch.line()], ["+a\t1", "+b\t1"]);
    assert_eq!(json.line(), r#"{"put":{"key":"a","value":"1"}}"#);
    device.ok(&["put", "m", "a", "2"]);
    assert_eq!(watch.line(), "+a\t2");
    eventually("the file follows", || {
        fs::read_to_string(&file).unwrap() == "a\t2\nb\t1\n"
    });

    peer.stop();
    device.ok(&["put", "m", "b", "2"]);
    let _peer = device.serve(&[]);
    assert_eq!(watch.line(), "+b\t2");
    device.ok(&["remove", "m:map", "a"]);
    assert_eq!(watch.line(), "-a");
    eventually("the file follows", || {
        fs::read_to_string(&file).unwrap() == "b\t2\n"
    });
}

#[test]
fn concurrent_puts_have_one_winner_and_a_clock_a_year_fast_blocks_no_later_put() {
    let ([a, b], [_peer_a, peer_b]) = pair(&[]);
    peer_b.stop();
    let mut fast = Replica::new(Writer::new(1));
    fast.set_time(Timestamp::from(
        SystemTime::now() + Duration::from_secs(365 * 86_400),
    ));
    let delta = fast.put(&"m".parse().unwrap(), "k", "fast").unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let peer = Peer::builder().dir(&b.dir).offline().start().await.unwrap();
        peer.merge(&delta).await.unwrap();
        peer.shutdown().await.unwrap();
    });
    a.ok(&["put", "m", "k", "concurrent"]);
    let _peer_b = b.serve(&[]);
    let assert_values = |values: &str| {
        a.ok(&["wait"]);
        for device in [&a, &b] {
            assert_eq!(device.ok(&["get", "m", "k", "--all"]), values);
            assert!(values.starts_with(&device.ok(&["get", "m", "k"])));
        }
    };
    assert_values("fast\nconcurrent\n");
    a.ok(&["put", "m", "k", "later"]);
    assert_values("later\n");
}

fn overwrite_across_partitions(keys: usize) {
    const STORM: [&str; 2] = ["--faults", "drop=0.3,duplicate=0.2,delay=0ms..200ms"];
    let ([a, b], _peers) = pair(&STORM);
    let c = a.invite("c");
    let _third = c.serve(&STORM);
    let devices = [&a, &b, &c];
    let put_all = |device: &Device, value: &str| {
        let pairs: String = (0..keys).map(|key| format!("{key}\t{value}\n")).collect();
        device
            .run_with_input(&["put", "m", "--from", "-"], pairs)
            .ok();
    };
    let sync = || {
        drop(
            devices
                .map(|device| device.spawn(&["wait", "--peers", "2", "--timeout", "55s"]))
                .map(|wait| wait.finish().ok()),
        )
    };
    let watches = devices.map(|device| device.spawn(&["watch", "m:map"]));
    put_all(&a, "first");
    sync();
    for round in 0..3 {
        let (alone, other) = (devices[round], devices[(round + 1) % 3]);
        alone.ok(&["faults", &format!("{},block=all", STORM[1])]);
        put_all(alone, &format!("alone-{round}"));
        put_all(other, &format!("other-{round}"));
        alone.ok(&["faults", STORM[1]]);
        put_all(other, &format!("healing-{round}"));
    }
    sync();
    let pairs = a.list("m:map");
    assert!(pairs.len() == keys && b.list("m:map") == pairs && c.list("m:map") == pairs);
    for (device, watch) in devices.into_iter().zip(watches) {
        let last = format!("end-{}", watch.id());
        device.ok(&["put", "m", &last, "x"]);
        let lines =
            std::iter::repeat_with(|| watch.line()).take_while(|line| !line.contains(&last));
        let (removals, puts): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('-'));
        assert!(
            removals.is_empty() && puts.len() >= keys,
            "{} removals",
            removals.len()
        );
    }
}

#[test]
fn a_watcher_hears_of_no_removal_while_keys_are_overwritten_across_partitions() {
    overwrite_across_partitions(300);
}

#[test]
#[ignore = "needs a minute in a debug build"]
fn nor_with_twenty_thousand_keys() {
    overwrite_across_partitions(20_000);
}

#[test]
fn an_expired_record_is_skipped_and_leaves_the_present_value() {
    let device = Device::found("a");
    device.ok(&["put", "m", "k", "present"]);
    let record = r#"{"set":"m:map","member":"k","value":"old","expires_ms":1000}"#;
    let export = device.ok(&["export", "other"]) + record;
    let imported = device.run_with_input(&["import", "-"], export);
    assert!(
        imported.stderr.contains("skipped 1 expired record"),
        "{imported:?}"
    );
    assert_eq!(device.ok(&["get", "m", "k"]), "present\n");
}

#[test]
fn a_map_does_not_stop_an_add_to_the_set_of_its_name() {
    let device = Device::found("a");
    device.ok(&["put", "bans", "k", "v"]);
    assert!(
        device
            .run(&["add", "bans", "x"])
            .stderr
            .contains("bans:map")
    );
    assert_eq!(device.list("bans"), ["x"]);
}

#[test]
fn watch_tells_of_a_conflict_on_the_winners_device_and_of_its_end() {
    let a = Device::found("a");
    let peer = a.serve(&[]);
    let b = a.invite("b");
    b.ok(&["put", "m", "k", "loses"]);
    a.ok(&["put", "m", "k", "wins"]);
    let (text, json) = (
        a.spawn(&["watch", "m:map"]),
        a.spawn(&["watch", "m:map", "--json"]),
    );
    let put = r#"{"put":{"key":"k","value":"wins"}}"#;
    assert_eq!([text.line(), json.line()], ["+k\twins", put]);

    let _bs_peer = b.serve(&["--peer", &peer.address.to_string()]);
    let rivals = r#"{"rivals":{"key":"k","values":["loses"]}}"#;
    assert_eq!(json.line(), rivals);
    let late = a.spawn(&["watch", "m:map", "--json"]);
    assert_eq!([late.line(), late.line()], [put, rivals]);

    a.run_with_input(&["replace", "m:map", "--from", "-"], "k\twins\n")
        .ok();
    assert_eq!(json.line(), r#"{"rivals":{"key":"k","values":[]}}"#);
    eventually("both are told in words", || {
        let notes = text.stderr();
        notes.contains("left k with 1 other value") && notes.contains("over k has ended")
    });
}

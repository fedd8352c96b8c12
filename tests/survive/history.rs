//! The history through kills and on a full disk.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    thread,
    time::{Duration, SystemTime},
};

use dotset::{Filter, LogItem, LoggedChange, Peer, Retention};
use serde_json::json;

use crate::{
    full_disk::{device_on, fill, long_list, on_a_small_disk},
    kills::{at_random_moments, kill_after},
    support::Device,
};

/// Opens the directory with a history that has small segments, and returns its log.
fn log(device: &Device, filter: Filter) -> Vec<LogItem> {
    let retention = Retention::default().max_bytes(3_000_000);
    let builder = Peer::builder()
        .dir(&device.dir)
        .offline()
        .history(retention);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let peer = builder.start().await.unwrap();
        let (mut log, mut items) = (peer.log(filter).await.unwrap(), Vec::new());
        while let Some(item) = log.next().await {
            items.push(item);
        }
        peer.shutdown().await.unwrap();
        items
    })
}

/// Add 0, add 1, remove 0, add 2, remove 1, and so on. No two steps leave the same set.
fn steps() -> impl Iterator<Item = (LoggedChange, String)> {
    let pair = |n: u32| [(LoggedChange::Added, n + 1), (LoggedChange::Removed, n)];
    let steps = [(LoggedChange::Added, 0)]
        .into_iter()
        .chain((0..).flat_map(pair));
    steps.map(|(change, number)| (change, number.to_string()))
}

fn write_until_cut(device: &Device, set: &str) -> Option<()> {
    let mut socket = BufReader::new(dotset::socket::connect(&device.dir).ok()?);
    steps().try_for_each(|(change, member)| {
        let op = if change == LoggedChange::Added {
            "add"
        } else {
            "remove"
        };
        let request = json!({ "op": op, "set": set, "members": [member] }).to_string();
        writeln!(socket.get_mut(), "{request}").ok()?;
        socket.read_line(&mut String::new()).ok().map(drop)
    })
}

/// How many steps it takes to leave `members`.
fn steps_to(members: &BTreeSet<String>) -> usize {
    let mut so_far = BTreeSet::new();
    let taken = steps().take(1 << 20).position(|(change, member)| {
        let is_reached = so_far == *members;
        match change {
            LoggedChange::Added => so_far.insert(member),
            _ => so_far.remove(&member),
        };
        is_reached
    });
    taken.expect("some number of steps leaves this set")
}

#[test]
fn after_a_kill_the_history_has_only_what_the_store_has_and_admits_the_rest() {
    let (device, mut round) = (Device::found("a"), 0);
    log(&device, Filter::since(SystemTime::now()));
    at_random_moments(Duration::from_millis(200), |moment| {
        round += 1;
        let (set, peer) = (format!("set-{round}"), device.serve(&[]));
        let filter = Filter::since(SystemTime::now()).set(set.parse().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| kill_after(moment, peer.process));
            write_until_cut(&device, &set)
        });
        let saved = steps_to(&device.list(&set).into_iter().collect());
        let (mut logged, mut ends_in_a_gap) = (Vec::new(), false);
        for item in log(&device, filter) {
            ends_in_a_gap = matches!(item, LogItem::Gap(_));
            if let LogItem::Change(change) = item {
                logged.push((
                    change.change,
                    String::from_utf8_lossy(&change.member).into(),
                ));
            }
        }
        assert_eq!(
            logged,
            Vec::from_iter(steps().take(saved.min(logged.len())))
        );
        assert!(logged.len() == saved || ends_in_a_gap);
        !logged.is_empty()
    });
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_the_history_gives_way_and_the_write_succeeds() {
    on_a_small_disk(|disk| {
        let (device, filter) = (device_on(disk), Filter::since(SystemTime::now()));
        device.ok(&["init", "--name", "a"]);
        log(&device, filter.clone());
        let add = |set: &str| {
            device
                .run_with_input(&["add", set, "--from", "-"], long_list(set))
                .ok()
        };
        for _ in 0..4 {
            add("old");
            device.ok(&["clear", "old"]);
        }
        assert_eq!(log(&device, filter.clone()).len(), 8000);

        // Each is about a quarter of a megabyte, so the store must grow.
        fill(disk);
        for set in ["a", "b", "c", "d"] {
            add(set);
            assert!(device.ok(&["list", set]) == long_list(set));
        }
        assert!(matches!(log(&device, filter)[0], LogItem::Gap(_)));
    });
}

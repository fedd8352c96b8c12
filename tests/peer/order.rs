//! On its way to the others' state, a device shows only whole batches, each with its past.

use std::collections::BTreeMap;

use dotset::{FeedItem, MapEvent, crdt::Member};

use super::*;
use crate::{
    board::{assert_whole, board, write_rounds},
    streams::{founder, invited, link},
};

const DEMO_FAULTS: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";

async fn check_reads_and_snapshots(reader: &Peer) {
    let map = board(reader);
    loop {
        assert_whole("a read", map.pairs());
        let Some(MapEvent::Snapshot(pairs)) = map.watch().next().await else {
            panic!("the snapshot comes first");
        };
        assert_whole("a watcher's snapshot", pairs);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Checks the state after each item of the feed, until that has the key `end/title`.
async fn check_feed(reader: &Peer) {
    let text = |member: &Member| String::from_utf8(member.to_vec()).unwrap();
    let (mut feed, mut shown) = (reader.changes(), BTreeMap::new());
    while !shown.contains_key("end/title") {
        match feed.next().await.unwrap() {
            FeedItem::Snapshot(all) => {
                let pairs = all.maps.values().flatten();
                shown = pairs.map(|(key, value)| (text(key), text(value))).collect();
            }
            FeedItem::Batch(batch) => {
                for change in &batch.keys {
                    match &change.value {
                        Some(value) => shown.insert(text(&change.key), text(value)),
                        None => shown.remove(&text(&change.key)),
                    };
                }
            }
            other => panic!("{other:?}"),
        }
        assert_whole("the feed", shown.clone());
    }
}

/// Runs `story`, and checks all that `reader` shows until it has caught up with the writers.
async fn observe(reader: &Peer, [a, b]: [&Peer; 2], story: impl Future<Output = ()>) {
    let story = async {
        story.await;
        until("the writers agree", || a.digest() == b.digest()).await;
        let last = ["end/body", "end/date", "end/title"].map(|key| (key, "end "));
        board(a).put_all::<&str, &str>(last).await.unwrap();
    };
    let checked = tokio::time::timeout(DEADLINE, async { tokio::join!(check_feed(reader), story) });
    tokio::select! {
        biased;
        () = check_reads_and_snapshots(reader) => {}
        ended = checked => drop(ended.expect("the reader never caught up")),
    }
    // The last batch came after all the others, so they must be here with it.
    let pairs = board(reader).pairs();
    assert!(pairs == board(a).pairs());
    assert!(assert_whole("the end", pairs) > 0, "nobody commented");
}

fn set_faults<'a>(peers: impl IntoIterator<Item = &'a Peer>, spec: &str) {
    for peer in peers {
        peer.set_faults(spec.parse().unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_that_returns_over_a_slow_link_shows_whole_batches_in_order() {
    let [a, b, reader] = group().await;
    write_rounds([&a, &b], 0..20).await;
    a.wait_for(2, DEADLINE).await.unwrap();
    set_faults([&reader], "block=all");
    write_rounds([&a, &b], 20..300).await;
    observe(&reader, [&a, &b], async {
        set_faults([&a, &b], "rate=200kB/s");
        set_faults([&reader], "off");
        write_rounds([&a, &b], 300..330).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_under_the_demos_faults_shows_whole_batches_in_order() {
    let [a, b, reader] = group().await;
    set_faults([&a, &b, &reader], DEMO_FAULTS);
    observe(&reader, [&a, &b], write_in_spells([&a, &b])).await;
    assert!(a.status().faults.dropped > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_end_of_a_chain_shows_whole_batches_in_order() {
    let a = founder().await;
    let (b, relay) = (invited(&a, "b").await, invited(&a, "relay").await);
    let reader = invited(&a, "reader").await;
    let mut links = Vec::new();
    for (from, to) in [(&a, &b), (&b, &relay), (&relay, &reader)] {
        links.extend(link(from, to).await.map(Result::unwrap));
    }
    observe(&reader, [&a, &b], async {
        // The relay gets these by a pass, and must hand them on whole.
        set_faults([&relay], "block=b");
        write_rounds([&a, &b], 100..250).await;
        set_faults([&b, &relay], DEMO_FAULTS);
        write_in_spells([&a, &b]).await;
    })
    .await;
}

/// Between spells each writer waits for the other's items, so that it has some to comment on.
async fn write_in_spells(writers: [&Peer; 2]) {
    for start in [0, 25, 50] {
        write_rounds(writers, start..start + 25).await;
        until("the writers agree", || {
            writers[0].digest() == writers[1].digest()
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_stays_in_sync_while_another_writes_steadily() {
    let [writer, reader] = group().await;
    let in_sync = || [&writer, &reader].map(|peer| peer.status().peers[0].in_sync);
    until("both are in sync", || in_sync() == [true; 2]).await;
    // Pushes are then in flight at every moment.
    set_faults([&writer, &reader], "delay=30ms");
    let (set, mut differed) = (writer.strings("s").unwrap(), 0);
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    for member in numbered(0..300) {
        ticks.tick().await;
        set.add(&member).await.unwrap();
        differed += usize::from(writer.digest() != reader.digest());
        assert_eq!(in_sync(), [true; 2], "at {member}");
    }
    assert!(differed > 0);
}

//! Watchers hear everything, at their own pace.

use std::{collections::BTreeSet, time::Instant};

use dotset::{Event, Watch};

use super::*;

async fn next(watch: &mut Watch<str>) -> Event<String> {
    tokio::time::timeout(DEADLINE, watch.next())
        .await
        .unwrap()
        .unwrap()
}

/// Follows `watch` until it shows the member `end`. Returns the set, and how many snapshots came.
async fn follow(watch: &mut Watch<str>) -> (BTreeSet<String>, usize) {
    let (mut members, mut snapshots) = (BTreeSet::new(), 0);
    while !members.contains("end") {
        match next(watch).await {
            Event::Snapshot(all) => {
                (members, snapshots) = (all.into_iter().collect(), snapshots + 1)
            }
            Event::Added(member) => assert!(members.insert(member)),
            Event::Removed(member) => assert!(members.remove(&member)),
            other => panic!("{other:?}"),
        }
    }
    (members, snapshots)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_begun_amid_writes_has_no_gap_after_its_snapshot() {
    let [a, b] = group().await;
    let set = a.strings("s").unwrap();
    let writing = tokio::spawn(async move {
        for member in numbered(0..3000).chain(["end".into()]) {
            set.add(&member).await.unwrap();
        }
    });
    let watched = b.strings("s").unwrap();
    until("the writes are under way", || !watched.is_empty()).await;
    assert_eq!(follow(&mut watched.watch()).await.0.len(), 3001);
    writing.await.unwrap();
}

#[tokio::test]
async fn a_paused_watcher_is_brought_up_to_date() {
    let [peer] = group().await;
    let set = peer.strings("s").unwrap();
    let mut watch = set.watch();
    set.add_all(numbered(0..50_000)).await.unwrap();
    set.remove_all(numbered(10..50_000)).await.unwrap();
    set.add("end").await.unwrap();
    assert_eq!(
        follow(&mut watch).await,
        (set.members().into_iter().collect(), 2)
    );
    set.remove("end").await.unwrap();
    assert_eq!(next(&mut watch).await, Event::Removed("end".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_bans_give_one_add_and_one_expiry_at_the_longer_deadline() {
    let [a, b] = group().await;
    let (short, long) = (Duration::from_secs(2), Duration::from_secs(4));
    let story = async |name, first, second| {
        let sets = [a.strings(name).unwrap(), b.strings(name).unwrap()];
        let (watches, started) = (sets.each_ref().map(|set| set.watch()), Instant::now());
        sets[0].add_for("x", first).await.unwrap();
        sets[1].add_for("x", second).await.unwrap();
        for (mut watch, set) in watches.into_iter().zip(sets) {
            assert_eq!(next(&mut watch).await, Event::Snapshot(vec![]));
            assert_eq!(next(&mut watch).await, Event::Added("x".into()));
            assert_eq!(next(&mut watch).await, Event::Removed("x".into()));
            assert!(started.elapsed() + Duration::from_millis(2) >= long);
            set.add("end").await.unwrap();
            assert_eq!(next(&mut watch).await, Event::Added("end".into()));
        }
    };
    tokio::join!(
        story("short-first", short, long),
        story("long-first", long, short)
    );
}

#[tokio::test]
async fn a_member_that_expired_before_the_snapshot_is_never_mentioned() {
    let peer = Peer::builder().offline().start().await.unwrap();
    let set = peer.strings("s").unwrap();
    let ttl = Duration::from_millis(50);
    set.add_for("brief", ttl).await.unwrap();
    // Blocks the runtime past the deadline, so that the watcher comes before the peer's timer.
    std::thread::sleep(2 * ttl);
    let mut watch = set.watch();
    set.add("next").await.unwrap();
    assert_eq!(next(&mut watch).await, Event::Snapshot(vec![]));
    assert_eq!(next(&mut watch).await, Event::Added("next".into()));
}

#[tokio::test]
async fn a_watcher_neither_hears_of_other_sets_nor_falls_behind_on_them() {
    let peer = Peer::builder().offline().start().await.unwrap();
    let [quiet, busy] = ["quiet", "busy"].map(|name| peer.strings(name).unwrap());
    let mut watch = quiet.watch();
    let mut batch = peer.batch().add(&quiet, "before");
    // More than the 4 MiB that a watcher may fall behind.
    for number in 0..400 {
        batch = batch.add(&busy, &format!("{number:16000}"));
    }
    batch.add(&quiet, "after").commit().await.unwrap();

    assert_eq!(next(&mut watch).await, Event::Snapshot(vec![]));
    assert_eq!(next(&mut watch).await, Event::Added("before".into()));
    assert_eq!(next(&mut watch).await, Event::Added("after".into()));
}

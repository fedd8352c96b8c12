//! The feed of all changes, and a watched status.

use std::{sync::Arc, time::SystemTime};

use dotset::{
    DeviceStatus, Feed, FeedItem, StatusWatch,
    crdt::{ChangeKind, Member, Timestamp},
    engine::{Changes, Origin},
};

use super::*;

async fn next(feed: &mut Feed) -> FeedItem {
    tokio::time::timeout(DEADLINE, feed.next())
        .await
        .unwrap()
        .unwrap()
}

async fn next_batch(feed: &mut Feed) -> Arc<Changes> {
    match next(feed).await {
        FeedItem::Batch(batch) => batch,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_neighbours_feed_shows_no_batch_half_applied() {
    let [a, b] = group().await;
    let (todo, done) = (a.strings("todo").unwrap(), a.strings("done").unwrap());
    todo.add_all(numbered(0..1000)).await.unwrap();
    a.wait_for(1, DEADLINE).await.unwrap();
    let mut feed = b.changes();
    let FeedItem::Snapshot(at_first) = next(&mut feed).await else {
        panic!("the snapshot comes first");
    };
    assert_eq!(at_first.sets[todo.id()].len(), 1000);

    for item in numbered(0..1000) {
        a.batch()
            .remove(&todo, &item)
            .add(&done, &item)
            .commit()
            .await
            .unwrap();
    }
    let mut moved = 0;
    while moved < 1000 {
        let batch = next_batch(&mut feed).await;
        let members = |set, kind| -> Vec<_> {
            let changes = batch
                .members
                .iter()
                .filter(|change| (&change.set, change.kind) == (set, kind));
            let mut members: Vec<_> = changes.map(|change| &change.member).collect();
            members.sort();
            members
        };
        let added = members(done.id(), ChangeKind::Added);
        assert_eq!(added, members(todo.id(), ChangeKind::Removed));
        moved += added.len();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_names_its_origin_and_covers_maps() {
    let [a, b] = group().await;
    let (set, map) = (a.strings("s").unwrap(), a.string_map("m").unwrap());
    let (mut here, mut there) = (a.changes(), b.changes());
    let batch = a.batch().add_for(&set, "x", Duration::from_secs(2));
    batch.put(&map, "key", "value").commit().await.unwrap();
    for (feed, origin) in [
        (&mut here, Origin::Local),
        (&mut there, Origin::Device(a.name().clone())),
    ] {
        assert_eq!(next(feed).await, FeedItem::Snapshot(Default::default()));
        let batch = next_batch(feed).await;
        assert_eq!((&batch.origin, batch.members.len()), (&origin, 1));
        assert_eq!(batch.keys[0].value, Some(Member::new("value")));
        let expiry = next_batch(feed).await;
        assert_eq!(
            (&expiry.origin, expiry.members[0].kind),
            (&Origin::Expiry, ChangeKind::Removed)
        );
    }
}

#[tokio::test]
async fn a_paused_feed_gets_a_new_snapshot_and_ends_with_its_peer() {
    let [peer] = group().await;
    let (set, map) = (peer.strings("s").unwrap(), peer.string_map("m").unwrap());
    let mut feed = peer.changes();
    next(&mut feed).await;
    map.put("key", "value").await.unwrap();
    set.add_all((0..300).map(|number| format!("{number:016000}")))
        .await
        .unwrap();
    let FeedItem::Snapshot(all) = next(&mut feed).await else {
        panic!("over 4 MiB were queued");
    };
    assert_eq!(all.sets[set.id()].len(), 300);
    assert_eq!(
        all.maps[map.id()],
        [(Member::new("key"), Member::new("value"))]
    );
    set.add("last").await.unwrap();
    peer.shutdown().await.unwrap();
    assert_eq!(
        next_batch(&mut feed).await.members[0].member,
        Member::new("last")
    );
    assert_eq!(feed.next().await, None);
}

async fn neighbour_once(
    watch: &mut StatusWatch,
    holds: impl Fn(&DeviceStatus) -> bool,
) -> DeviceStatus {
    loop {
        let status = tokio::time::timeout(DEADLINE, watch.next()).await.unwrap();
        if let Some(device) = status.unwrap().peers.pop().filter(&holds) {
            return device;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watched_status_says_when_a_device_was_last_in_sync() {
    let now = || Timestamp::from(SystemTime::now());
    let ([a], started) = (group().await, now());
    let mut watch = a.watch_status();
    assert!(watch.next().await.unwrap().peers.is_empty());
    let invite = crate::offline_invite(&a, "b").await;
    assert_eq!(
        neighbour_once(&mut watch, |_| true).await.last_in_sync,
        None
    );

    let b = on_loopback().join(invite).start().await.unwrap();
    neighbour_once(&mut watch, |b| b.in_sync).await;
    b.shutdown().await.unwrap();
    let last = neighbour_once(&mut watch, |b| !b.connected)
        .await
        .last_in_sync
        .unwrap();
    assert!((started..=now()).contains(&last));
    let later = last.saturating_add(Duration::from_millis(300));
    until("time passes", || now() > later).await;
    assert!(a.status().peers[0].last_in_sync.unwrap() < later);

    a.shutdown().await.unwrap();
    assert!(watch.next().await.is_none());
}

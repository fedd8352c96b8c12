//! Maps, through the library.

use std::time::Duration;

use dotset::{Error, FeedItem, MapEvent, MapId, Peer, crdt::Member};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use crate::{DEADLINE, group, numbered, settle};

async fn alone() -> Peer {
    Peer::builder().offline().start().await.unwrap()
}

async fn exchange(a: &Peer, b: &Peer) {
    a.merge(&b.state()).await.unwrap();
    b.merge(&a.state()).await.unwrap();
}

fn pair(key: &str, value: &str) -> (String, String) {
    (key.into(), value.into())
}

#[tokio::test]
async fn a_neighbours_watcher_hears_each_new_value_and_no_removal_in_between() {
    let [a, b] = group().await;
    let (roles, hosts) = (a.string_map("roles").unwrap(), a.strings("roles").unwrap());
    let mut watch = b.string_map("roles:map").unwrap().watch();
    let mut next = async || {
        tokio::time::timeout(DEADLINE, watch.next())
            .await
            .unwrap()
            .unwrap()
    };
    assert_eq!(next().await, MapEvent::Snapshot(vec![]));
    let put = |value: &str| MapEvent::Put("web-1".into(), value.into());

    a.batch()
        .add(&hosts, "web-1")
        .put(&roles, "web-1", "front")
        .commit()
        .await
        .unwrap();
    assert_eq!(next().await, put("front"));
    assert!(b.strings("roles").unwrap().contains("web-1"));
    roles.put("web-1", "front").await.unwrap();
    roles.put("web-1", "back").await.unwrap();
    assert_eq!(next().await, put("back"));
    roles.remove("web-1").await.unwrap();
    assert_eq!(next().await, MapEvent::Removed("web-1".into()));
    assert!(b.maps().is_empty() && b.sets().len() == 1);
}

#[tokio::test]
async fn a_key_that_expires_is_reported_and_a_slow_watcher_gets_a_snapshot() {
    let map = alone().await.string_map("m").unwrap();
    let mut watch = map.watch();
    map.put_for("k", "v", Duration::from_millis(500))
        .await
        .unwrap();
    let expiry = async { while watch.next().await != Some(MapEvent::Removed("k".into())) {} };
    tokio::time::timeout(DEADLINE, expiry).await.unwrap();
    assert!(map.is_empty());

    let value = "v".repeat(30 * 1024);
    map.put_all(numbered(0..200).map(|key| (key, &*value)))
        .await
        .unwrap();
    assert!(matches!(watch.next().await, Some(MapEvent::Snapshot(all)) if all.len() == 200));
}

#[tokio::test]
async fn concurrent_puts_have_one_winner_everywhere_and_both_can_be_read() {
    let (a, b) = (alone().await, alone().await);
    let [at_a, at_b] = [&a, &b].map(|peer| peer.string_map("m").unwrap());
    at_a.put("k", "from a").await.unwrap();
    at_b.put("k", "from b").await.unwrap();
    exchange(&a, &b).await;
    let all = at_a.get_all("k");
    assert_eq!((all.len(), &all), (2, &at_b.get_all("k")));
    assert_eq!(at_b.get("k").as_ref(), all.first());
}

#[tokio::test]
async fn an_older_app_reads_a_record_with_a_new_field() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Host {
        port: u16,
    }
    let peer = alone().await;
    let (old, text) = (
        peer.typed_map::<Host>("m").unwrap(),
        peer.string_map("m").unwrap(),
    );
    text.put("new", r#"{ "zone": "eu", "port": 80 }"#)
        .await
        .unwrap();
    text.put("wrong", "[]").await.unwrap();
    assert_eq!(old.pairs(), [("new".into(), Host { port: 80 })]);
    assert!(old.get("wrong").is_none() && old.contains_key("wrong"));
    assert_eq!(old.undecodable()[0].member.as_str(), Some("wrong"));
    let nan = peer
        .typed_map::<f64>("m")
        .unwrap()
        .put("k", &f64::NAN)
        .await;
    assert!(matches!(nan, Err(Error::Unencodable(_))));
}

#[tokio::test]
async fn replace_writes_only_what_differs_and_a_neighbour_follows() {
    let peers = group::<2>().await;
    let map = peers[0].string_map("m").unwrap();
    map.put_all([("a/1", "same"), ("a/2", "old"), ("b", "gone")])
        .await
        .unwrap();
    let kept = map.inspect("a/1");
    let wanted = [
        ("c", "new"),
        ("a/2", "lost"),
        ("a/1", "same"),
        ("a/2", "later"),
    ];
    let replaced = map.replace(wanted).await.unwrap();
    assert_eq!(
        (replaced.added, replaced.removed, map.inspect("a/1")),
        (2, 1, kept)
    );
    settle(&peers).await;
    let theirs = peers[1].string_map("m").unwrap();
    assert_eq!(
        theirs.with_prefix("a/"),
        [pair("a/1", "same"), pair("a/2", "later")]
    );
    assert_eq!(theirs.clear().await.unwrap(), 3);
}

/// Two peers that have each put a value for `k` in the map `m`. The first will win.
async fn in_conflict(values: [&str; 2]) -> [Peer; 2] {
    let peers = [alone().await, alone().await];
    for (peer, value) in peers.iter().zip(values).rev() {
        let earlier = peer.now();
        crate::until("the clock moves", || peer.now() > earlier).await;
        peer.string_map("m").unwrap().put("k", value).await.unwrap();
    }
    peers
}

#[tokio::test]
async fn the_winners_watcher_and_feed_hear_of_a_conflict_and_of_its_end() {
    let [a, b] = in_conflict(["wins", "loses"]).await;
    let map = a.string_map("m").unwrap();
    let (mut watch, mut feed) = (map.watch(), a.changes());
    let rivals = |values: &[&str]| {
        MapEvent::Rivals("k".into(), values.iter().map(|&it| it.into()).collect())
    };
    let snapshot = MapEvent::Snapshot(vec![pair("k", "wins")]);
    assert_eq!(watch.next().await.as_ref(), Some(&snapshot));
    feed.next().await.unwrap();

    exchange(&a, &b).await;
    assert_eq!(watch.next().now_or_never(), Some(Some(rivals(&["loses"]))));
    let Some(Some(FeedItem::Batch(batch))) = feed.next().now_or_never() else {
        panic!("the feed is silent");
    };
    assert!(batch.keys[0].keeps_value() && batch.keys[0].rivals() == [Member::new("loses")]);

    let mut late = map.watch();
    assert_eq!(late.next().await, Some(snapshot));
    assert_eq!(late.next().now_or_never(), Some(Some(rivals(&["loses"]))));
    let Some(FeedItem::Snapshot(all)) = a.changes().next().await else {
        panic!("a feed starts with a snapshot");
    };
    assert_eq!(
        all.rivals[&(map.id().clone(), Member::new("k"))],
        [Member::new("loses")]
    );

    map.put("k", "wins").await.unwrap();
    assert_eq!(watch.next().now_or_never(), Some(Some(rivals(&[]))));
    assert_eq!(watch.next().now_or_never(), None);
}

#[tokio::test]
async fn a_conflict_that_comes_in_a_large_catch_up_is_heard() {
    let [a, b] = group().await;
    let [at_a, at_b] = [&a, &b].map(|peer| peer.string_map("m").unwrap());
    for peer in [&a, &b] {
        peer.set_faults("drop=1".parse().unwrap());
    }
    at_b.put("k", "from b").await.unwrap();
    at_a.put("k", "from a").await.unwrap();
    b.strings("s")
        .unwrap()
        .add_all(numbered(0..30_000))
        .await
        .unwrap();
    let mut watch = at_a.watch();
    for peer in [&a, &b] {
        peer.set_faults(Default::default());
    }
    let conflict = async {
        loop {
            if let MapEvent::Rivals(_, rivals) = watch.next().await.unwrap() {
                return rivals;
            }
        }
    };
    let rivals = tokio::time::timeout(DEADLINE, conflict).await.unwrap();
    assert_eq!((rivals.len(), &rivals[..]), (1, &at_a.get_all("k")[1..]));
}

#[tokio::test]
async fn replace_leaves_a_key_in_conflict_with_only_the_wanted_value() {
    for wanted in ["wins", "loses", "new"] {
        let [a, b] = in_conflict(["wins", "loses"]).await;
        exchange(&a, &b).await;
        let map = a.string_map("m").unwrap();
        assert_eq!(map.replace([("k", wanted)]).await.unwrap().added, 1);
        exchange(&a, &b).await;
        assert_eq!(b.string_map("m").unwrap().get_all("k"), [wanted]);
        assert_eq!(map.replace([("k", wanted)]).await.unwrap().added, 0);
    }
}

#[tokio::test]
async fn an_older_app_that_replaces_all_with_what_it_reads_changes_nothing() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Host {
        port: u16,
    }
    let [peer, other] = in_conflict([r#"{"port":80,"zone":"eu"}"#, "unreadable"]).await;
    exchange(&peer, &other).await;
    let (map, set) = (
        peer.typed_map::<Host>("m").unwrap(),
        peer.typed::<u16>("s").unwrap(),
    );
    let stored: [(&[u8], &[u8]); 2] = [(b"list", b"[]"), (b"\xff", br#"{"port":1}"#)];
    map.as_bytes().put_all(stored).await.unwrap();
    peer.strings("s")
        .unwrap()
        .add_all(["80", "http"])
        .await
        .unwrap();

    let before = peer.digest();
    map.replace(map.pairs()).await.unwrap();
    set.replace(set.members()).await.unwrap();
    assert_eq!(peer.digest(), before);
    assert_eq!(map.replace::<String, Host>([]).await.unwrap().removed, 1);
    assert_eq!(
        (map.clear().await.unwrap(), set.clear().await.unwrap()),
        (2, 2)
    );
}

#[tokio::test]
async fn any_title_names_a_map() {
    let (peer, id) = (alone().await, MapId::from_text("Shop: Lidl").unwrap());
    peer.typed_map_by_id::<u8>(&id)
        .put("eggs", &6)
        .await
        .unwrap();
    let listed = peer.maps().remove(0).id;
    assert_eq!(listed.text(), "Shop: Lidl");
    assert_eq!(peer.string_map_by_id(&listed).pairs(), [pair("eggs", "6")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow in a debug build"]
async fn overwrites_across_partitions_and_faults_never_show_as_a_removal() {
    const KEYS: usize = 20_000;
    const ROUGH: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";
    let peers = group::<3>().await;
    let maps = peers.each_ref().map(|peer| peer.string_map("m").unwrap());
    maps[0]
        .put_all(numbered(0..KEYS).map(|key| (key, "first")))
        .await
        .unwrap();
    settle(&peers).await;
    let watchers = maps.each_ref().map(|map| {
        let mut watch = map.watch();
        tokio::spawn(async move {
            while let Some(event) = watch.next().await {
                match event {
                    MapEvent::Snapshot(all) => assert_eq!(all.len(), KEYS),
                    other => assert!(
                        matches!(other, MapEvent::Put(..) | MapEvent::Rivals(..)),
                        "{other:?}"
                    ),
                }
            }
        })
    });
    for (cut_off, peer) in peers.iter().enumerate() {
        peers
            .iter()
            .for_each(|peer| peer.set_faults(ROUGH.parse().unwrap()));
        peer.set_faults("drop=1".parse().unwrap());
        for writer in [cut_off, (cut_off + 1) % 3] {
            let value = format!("{cut_off} {writer}");
            maps[writer]
                .put_all(numbered(0..KEYS).map(|key| (key, &*value)))
                .await
                .unwrap();
        }
    }
    peers[2].set_faults(ROUGH.parse().unwrap());
    settle(&peers).await;
    assert!(maps.iter().all(|map| map.pairs() == maps[0].pairs()));
    for (peer, watcher) in peers.iter().zip(watchers) {
        peer.shutdown().await.unwrap();
        watcher.await.unwrap();
    }
}

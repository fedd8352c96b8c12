//! Who made each entry, when and why.

use std::time::{Duration, SystemTime};

use dotset::{Error, Peer, crdt::Timestamp};

use crate::{DEADLINE, group, numbered, on_loopback, settle};

fn stamps(peer: &Peer) -> usize {
    let state = peer.state();
    state
        .live()
        .filter(|(dot, entry)| entry.stamp(*dot).is_some())
        .count()
}

fn rows(peer: &Peer) -> Vec<String> {
    let row = |add: dotset::Authored<String>| {
        format!(
            "{}: {}",
            add.by.unwrap().name,
            add.stamp.unwrap().note().unwrap()
        )
    };
    let mut rows: Vec<_> = peer
        .strings("bans")
        .unwrap()
        .entries()
        .into_iter()
        .map(row)
        .collect();
    rows.sort();
    rows
}

#[tokio::test]
async fn four_devices_ban_one_address_and_each_lifts_only_its_own_after_a_restart() {
    let (hub, dirs) = (
        on_loopback().start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let (names, began) = (["a", "b", "c", "d"], Timestamp::from(SystemTime::now()));
    let at = |name| on_loopback().dir(dirs.path().join(name));
    for (hours, name) in (1..).zip(names) {
        let peer = at(name)
            .join(hub.invite(name).await.unwrap())
            .start()
            .await
            .unwrap();
        peer.wait_for(1, DEADLINE).await.unwrap();
        let (bans, ttl) = (
            peer.strings("bans").unwrap(),
            Duration::from_secs(3600 * hours),
        );
        let ban = peer.batch().add_for(&bans, "203.0.113.7", ttl);
        ban.note(&format!("{hours}h")).commit().await.unwrap();
        peer.wait_for(1, DEADLINE).await.unwrap();
        peer.shutdown().await.unwrap();
    }
    let all = ["a: 1h", "b: 2h", "c: 3h", "d: 4h"];
    assert_eq!(rows(&hub), all);
    let bans = hub.strings("bans").unwrap();
    assert!(
        bans.entries()
            .iter()
            .all(|add| add.stamp.as_ref().unwrap().at() >= began)
    );
    assert_eq!(hub.status().entries, 4);

    for (lifted, name) in (1..).zip(names) {
        let peer = at(name).start().await.unwrap();
        peer.strings("bans")
            .unwrap()
            .remove_mine("203.0.113.7")
            .await
            .unwrap();
        peer.wait_for(1, DEADLINE).await.unwrap();
        peer.shutdown().await.unwrap();
        assert_eq!(rows(&hub), all[lifted..]);
        assert_eq!(bans.contains("203.0.113.7"), lifted < 4);
    }
    assert_eq!((stamps(&hub), hub.sets().len()), (0, 0));
}

#[tokio::test]
async fn many_adds_share_a_stamp_which_goes_with_the_last_of_them() {
    let peers = group::<2>().await;
    let [ours, theirs] = [0, 1].map(|at| peers[at].strings("s").unwrap());
    let map = peers[0].string_map("s").unwrap();
    let batch = numbered(0..100).fold(peers[0].batch(), |batch, member| batch.add(&ours, &member));
    batch.put(&map, "k", "v").stamped().commit().await.unwrap();
    ours.add("plain").await.unwrap();
    settle(&peers).await;
    assert_eq!(
        theirs
            .entries()
            .iter()
            .filter(|add| add.stamp.is_some())
            .count(),
        100
    );
    assert_eq!(&*map.entries()[0].by.as_ref().unwrap().name, "p0");

    for (removed, left) in [(0..99, 2), (99..100, 1)] {
        theirs.remove_all(numbered(removed)).await.unwrap();
        settle(&peers).await;
        assert_eq!(peers.each_ref().map(stamps), [left; 2]);
    }
    let long = peers[0].batch().add(&ours, "x").note(&"n".repeat(1025));
    assert!(matches!(long.commit().await, Err(Error::Refused(_))) && !ours.contains("x"));
}

#[tokio::test]
async fn a_dropped_set_is_gone_everywhere_whatever_its_policy() {
    let peers = group::<2>().await;
    for name in ["s:grow-only", "s:two-phase", "s:remove-wins"] {
        let set = peers[0].strings(name).unwrap();
        set.add_all(numbered(0..1500)).await.unwrap();
        let marks = usize::from(set.remove("never added").await.is_ok());
        assert_eq!(peers[0].drop_set(set.id()).await.unwrap(), 1500 + marks);
    }
    settle(&peers).await;
    assert!(peers.iter().all(|peer| peer.sets().is_empty()));
}

#[tokio::test]
async fn remove_by_retires_one_devices_entries_under_every_policy() {
    let alone = async |name| Peer::builder().name(name).offline().start().await.unwrap();
    let (hub, web) = (alone("hub").await, alone("web").await);
    let names = ["s", "s:remove-wins", "s:two-phase", "s:grow-only"];
    for (peer, own) in [(&hub, "good"), (&web, "bad")] {
        for name in names {
            peer.strings(name)
                .unwrap()
                .add_all([own, "both"])
                .await
                .unwrap();
        }
        peer.string_map("m")
            .unwrap()
            .put_all([(own, own), ("both", own)])
            .await
            .unwrap();
    }
    for name in &names[1..3] {
        web.strings(name).unwrap().remove("good").await.unwrap();
    }
    hub.merge(&web.state()).await.unwrap();

    for (name, entries) in names.into_iter().zip([2, 3, 3, 2]) {
        let set = hub.strings(name).unwrap();
        assert_eq!(hub.remove_by(set.id(), "web").await.unwrap(), entries);
        assert_eq!(hub.remove_by(set.id(), "web").await.unwrap(), 0);
        web.merge(&hub.state()).await.unwrap();
        assert_eq!(web.strings(name).unwrap().members(), ["both", "good"]);
    }
    let map = hub.string_map("m").unwrap();
    assert_eq!(hub.remove_by(map.id().as_ref(), "web").await.unwrap(), 2);
    assert!(map.get_all("both") == ["good"] && map.len() == 2);
    let refused = hub.remove_by(map.id().as_ref(), "").await;
    assert!(matches!(refused, Err(Error::InvalidName(_))));
}

#[tokio::test]
async fn remove_by_picks_a_devices_entries_from_a_large_set() {
    let alone = async |name| Peer::builder().name(name).offline().start().await.unwrap();
    let (hub, web) = (alone("hub").await, alone("web").await);
    let set = hub.strings("s").unwrap();
    set.add_all(numbered(0..1000)).await.unwrap();
    web.strings("s")
        .unwrap()
        .add_all(numbered(500..12_000))
        .await
        .unwrap();
    hub.merge(&web.state()).await.unwrap();
    assert_eq!(hub.remove_by(set.id(), "web").await.unwrap(), 11_500);
    assert!(set.members().into_iter().eq(numbered(0..1000)));
}

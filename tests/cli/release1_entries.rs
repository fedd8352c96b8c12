//! Maps, births and stamps beside release 1, which stores and relays them without knowing them.

use std::time::Duration;

use dotset::Peer;

use crate::support::Device;

const DEADLINE: Duration = Duration::from_secs(60);

/// A peer of this release, which `old` invites.
async fn join(old: &Device, name: &str) -> Peer {
    let invite = old.ok(&["invite", name]).trim().parse().unwrap();
    let builder = Peer::builder().listen(([127, 0, 0, 1], 0).into());
    let peer = builder.join(invite).start().await.unwrap();
    peer.wait_for(1, DEADLINE).await.unwrap();
    peer
}

fn found_under_release1() -> Device {
    let old = Device::blank().under_release1();
    old.ok(&["init", "--name", "old"]);
    old
}

fn stamps(peer: &Peer) -> usize {
    let state = peer.state();
    state
        .live()
        .filter(|(dot, entry)| entry.stamp(*dot).is_some())
        .count()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 1"]
async fn release_1_keeps_a_map_across_its_restart_and_relays_it_whole() {
    let old = found_under_release1();
    let serving = old.serve(&[]);
    let first = join(&old, "first").await;
    let map = first.string_map("roles").unwrap();
    for value in ["stale".into(), "long".repeat(400)] {
        map.put_all((0..2000).map(|key| (key.to_string(), &*value)))
            .await
            .unwrap();
    }
    map.put_for("largest", &"v".repeat(30 * 1024), 10 * DEADLINE)
        .await
        .unwrap();
    first.wait_for(1, DEADLINE).await.unwrap();
    first.shutdown().await.unwrap();
    serving.stop();

    // It rewrites pages that this release would have cut into several rows.
    old.under_this_release().ok(&[
        "add",
        "large",
        &"x".repeat(5000),
        "small",
        &"y".repeat(5000),
    ]);
    old.ok(&["remove", "large", "small"]);
    assert_eq!(old.under_this_release().list("large").len(), 2);

    let _serving = old.serve(&[]);
    let second = join(&old, "second").await;
    assert!(second.string_map("roles").unwrap().pairs() == map.pairs());
    assert_eq!(map.len(), 2001);
    assert!(!old.ok(&["sets"]).contains("roles"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 1"]
async fn release_1_shows_noted_members_has_no_author_and_leaves_no_stamp() {
    let old = found_under_release1();
    let _serving = old.serve(&[]);
    let new = join(&old, "new").await;
    let bans = new.strings("bans").unwrap();
    new.batch()
        .add(&bans, "noted")
        .note("why")
        .commit()
        .await
        .unwrap();
    old.ok(&["add", "bans", "plain"]);
    new.wait_for(1, DEADLINE).await.unwrap();
    assert_eq!(old.list("bans"), ["noted", "plain"]);
    assert_eq!(old.ok(&["export"]).lines().count(), 2);
    assert!(
        bans.entries()
            .iter()
            .map(|add| add.by.is_some())
            .eq([true, false])
    );
    assert_eq!(
        (stamps(&new), new.status().entries, new.sets().len()),
        (1, 2, 1)
    );

    old.ok(&["remove", "bans", "noted"]);
    // The first wait brings the removal, and the second takes the stamp's retirement back.
    for _ in 0..2 {
        new.wait_for(1, DEADLINE).await.unwrap();
    }
    assert_eq!((stamps(&new), bans.members()), (0, vec!["plain".into()]));
    assert_eq!(old.status()["digest"], new.digest().to_string());
}

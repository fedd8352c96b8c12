//! Typed sets and batches.

use std::collections::HashMap;

use dotset::{Error, Event};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Host {
    port: u16,
    name: String,
}

#[tokio::test]
async fn a_member_that_does_not_decode_is_reported_and_harms_nothing_else() {
    let [peer] = group().await;
    let hosts = peer.typed::<Host>("hosts").unwrap();
    let host = Host {
        port: 22,
        name: "gate".into(),
    };
    hosts.add(&host).await.unwrap();
    assert_eq!(
        peer.strings("hosts").unwrap().members(),
        [r#"{"name":"gate","port":22}"#]
    );

    let mut watch = hosts.watch();
    let strays: [&[u8]; 2] = [br#"{"port": 1, "name": "spaced"}"#, b"\xff"];
    hosts.as_bytes().add_all(strays).await.unwrap();
    assert_eq!(
        watch.next().await,
        Some(Event::Snapshot(vec![host.clone()]))
    );
    for stray in strays {
        assert!(
            matches!(watch.next().await, Some(Event::Undecodable(bad)) if *bad.member == *stray)
        );
    }
    assert_eq!(
        (hosts.members(), hosts.undecodable().len()),
        (vec![host], 2)
    );
}

#[tokio::test]
async fn equal_maps_are_one_member_whatever_their_order() {
    let [peer] = group().await;
    let maps = peer.typed::<HashMap<String, u8>>("maps").unwrap();
    let map = || numbered(0..20).zip(0..).collect::<HashMap<_, _>>();
    maps.add_all([map(), map()]).await.unwrap();
    assert_eq!(maps.members(), [map()]);
    let pairs = peer.typed::<HashMap<(u8, u8), u8>>("pairs").unwrap();
    assert!(matches!(
        pairs.add(&HashMap::from([((1, 2), 3)])).await,
        Err(Error::Unencodable(_))
    ));
}

#[tokio::test]
async fn a_batch_with_one_refused_write_makes_none() {
    let [peer] = group().await;
    let (open, retired) = (
        peer.strings("open").unwrap(),
        peer.strings("retired:two-phase").unwrap(),
    );
    for size in [1, 25_000] {
        let batch = numbered(0..size).fold(peer.batch(), |batch, member| batch.add(&open, &member));
        let refused = batch
            .remove(&retired, "x")
            .add(&retired, "x")
            .commit()
            .await;
        assert!(matches!(refused, Err(Error::Refused(_))));
        assert_eq!(peer.sets(), []);
    }
}

#[tokio::test]
async fn replace_writes_only_the_difference() {
    let [peer] = group().await;
    let set = peer.strings("s").unwrap();
    set.add_all(["a", "b", "d"]).await.unwrap();
    let untouched = set.inspect("b");
    let replaced = set.replace(["c", "b", "c"]).await.unwrap();
    assert_eq!((replaced.added, replaced.removed), (1, 2));
    assert_eq!(
        (set.members(), set.inspect("b")),
        (vec!["b".into(), "c".into()], untouched)
    );
}

#[tokio::test]
async fn a_float_reads_back_as_it_was_written_or_is_refused() {
    let [peer] = group().await;
    let set = peer.typed::<(f64, f32)>("roots").unwrap();
    let roots = (1..=1000u16).map(|number| (f64::from(number).sqrt(), f32::from(number).sqrt()));
    set.add_all(roots.clone()).await.unwrap();
    assert!(matches!(
        set.add(&(f64::NAN, 0.0)).await,
        Err(Error::Unencodable(_))
    ));
    let mut members = set.members();
    members.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert_eq!(members, roots.collect::<Vec<_>>());
    assert_eq!(set.undecodable(), []);
}

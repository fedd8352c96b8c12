//! Many writes at once.

use dotset::{Error, Peer};

use crate::{numbered, on_loopback};

#[tokio::test]
async fn a_batch_with_a_set_of_another_peer_writes_nothing() {
    let work = on_loopback().start().await.unwrap();
    let home = on_loopback().start().await.unwrap();
    let [ours, theirs] = [&work, &home].map(|peer| peer.strings("notes").unwrap());
    let refused = work
        .batch()
        .add(&ours, "a")
        .add(&theirs, "b")
        .commit()
        .await;
    assert!(matches!(refused, Err(Error::OtherPeer(set)) if set == *theirs.id()));
    assert!(ours.is_empty() && theirs.is_empty());
}

#[tokio::test]
async fn a_refusal_late_in_a_batch_leaves_its_first_slices_unwritten() {
    let peer = on_loopback().start().await.unwrap();
    let (plain, ids) = (
        peer.strings("s").unwrap(),
        peer.strings("ids:two-phase").unwrap(),
    );
    ids.remove("used").await.unwrap();
    let batch = numbered(0..5000).fold(peer.batch(), |batch, member| batch.add(&plain, &member));
    assert!(matches!(
        batch.add(&ids, "used").commit().await,
        Err(Error::Refused(_))
    ));
    assert!(plain.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn overlapping_large_batches_and_a_clear_all_reach_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let start = async || {
        Peer::builder()
            .dir(dir.path())
            .offline()
            .start()
            .await
            .unwrap()
    };
    let peer = start().await;
    let writers = ["a", "b", "c"].map(|name| {
        let set = peer.strings(name).unwrap();
        tokio::spawn(async move { set.add_all(numbered(0..12_000)).await.unwrap() })
    });
    for writer in writers {
        writer.await.unwrap();
    }
    assert_eq!(peer.strings("b").unwrap().clear().await.unwrap(), 12_000);
    let digest = peer.digest();
    peer.shutdown().await.unwrap();
    assert_eq!(start().await.digest(), digest);
}

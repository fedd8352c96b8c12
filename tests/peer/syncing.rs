//! Peers converge, and say so truthfully.

use dotset::{Error, FaultSpec, crdt::Delta};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_block_disconnects_both_ends_and_a_concurrent_add_survives_it() {
    let [a, b] = group().await;
    let (at_a, at_b) = (a.strings("s").unwrap(), b.strings("s").unwrap());
    at_a.add_all(["kept", "gone"]).await.unwrap();
    a.wait_for_all(DEADLINE).await.unwrap();
    a.set_faults("block=p1".parse().unwrap());
    until("b sees the block", || {
        b.status().peers.iter().all(|a| a.blocked && !a.connected)
    })
    .await;
    at_a.clear().await.unwrap();
    at_b.add("kept").await.unwrap();
    assert!(matches!(
        b.wait_for(1, Duration::from_millis(300)).await,
        Err(Error::TimedOut { .. })
    ));
    a.set_faults(FaultSpec::default());
    b.wait_for(1, DEADLINE).await.unwrap();
    assert_eq!([at_a.members(), at_b.members()], [["kept"], ["kept"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_that_times_out_names_who_is_behind() {
    let [a, b, c] = group().await;
    c.set_faults("drop=1".parse().unwrap());
    a.strings("s").unwrap().add("x").await.unwrap();
    assert_eq!(a.wait_for(1, DEADLINE).await.unwrap(), [b.name().clone()]);
    let Err(Error::TimedOut { behind, .. }) = a.wait_for_all(Duration::from_millis(500)).await
    else {
        panic!()
    };
    assert!(behind.contains(c.name()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newcomer_to_a_mesh_downloads_about_one_copy_and_a_write_arrives_about_once() {
    const MEMBERS: usize = 50_000;
    let mut peers = group::<4>().await.to_vec();
    peers[0]
        .strings("s")
        .unwrap()
        .add_all(numbered(0..MEMBERS))
        .await
        .unwrap();
    settle(&peers).await;
    let one_copy = peers[0].state().to_bytes().len() as u64;
    peers.push(
        on_loopback()
            .join(peers[0].invite("p4").await.unwrap())
            .start()
            .await
            .unwrap(),
    );
    settle(&peers).await;
    let downloaded = peers[4].status().bytes_received;
    println!(
        "a newcomer downloaded {:.3} copies",
        downloaded as f64 / one_copy as f64
    );
    assert!(downloaded <= one_copy * 13 / 10 && downloaded <= 32 * MEMBERS as u64);

    let received = || {
        peers[1..]
            .iter()
            .map(|peer| peer.status().bytes_received)
            .sum::<u64>()
    };
    let before = received();
    for member in numbered(0..200) {
        peers[0]
            .strings("t")
            .unwrap()
            .add(&member.repeat(100))
            .await
            .unwrap();
        tokio::task::yield_now().await;
    }
    until("all have the writes", || {
        peers.iter().all(|peer| peer.digest() == peers[0].digest())
    })
    .await;
    settle(&peers).await;
    let copies = (received() - before) as f64 / (4.0 * 200.0 * 2400.0);
    println!("each write arrived {copies:.3} times");
    assert!(copies <= 1.3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entry_of_an_unknown_kind_passes_through_a_peer_and_its_disk_unchanged() {
    let unknown = [
        1, 1, b's', 0, 1, 7, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1, 3, 0x40, b'k', b'v', 0,
    ];
    let dir = tempfile::tempdir().unwrap();
    let [first] = group().await;
    let invites = (
        crate::offline_invite(&first, "middle").await,
        crate::offline_invite(&first, "last").await,
    );
    first
        .merge(&Delta::from_bytes(&unknown).unwrap())
        .await
        .unwrap();
    let middle = on_loopback()
        .dir(dir.path())
        .join(invites.0)
        .start()
        .await
        .unwrap();
    first.wait_for(1, DEADLINE).await.unwrap();
    first.shutdown().await.unwrap();
    middle.shutdown().await.unwrap();

    let middle = on_loopback().dir(dir.path()).start().await.unwrap();
    let last = on_loopback()
        .join(invites.1)
        .connect(middle.local_addr().unwrap().to_string())
        .start()
        .await
        .unwrap();
    last.wait_for(1, DEADLINE).await.unwrap();
    let sent = Delta::from_bytes(&unknown).unwrap();
    assert!(last.state().live().eq(sent.live()));
    assert_eq!(last.digest(), first.digest());
    assert!(last.bytes("s").unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn expired_entries_are_reclaimed_on_every_peer() {
    let a = on_loopback()
        .expiry_grace(Duration::ZERO)
        .start()
        .await
        .unwrap();
    let b = on_loopback()
        .join(a.invite("other").await.unwrap())
        .start()
        .await
        .unwrap();
    a.wait_for(1, DEADLINE).await.unwrap();
    a.strings("s").unwrap().add("lasting").await.unwrap();
    a.strings("s")
        .unwrap()
        .add_for("brief", Duration::from_millis(200))
        .await
        .unwrap();
    until("one entry is left", || {
        a.status().entries == 1 && b.digest() == a.digest()
    })
    .await;
    assert_eq!(b.strings("s").unwrap().members(), ["lasting"]);
}

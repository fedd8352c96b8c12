//! More real peers than a full mesh holds.

use super::*;

const PEERS: usize = 40;
const WRITES: usize = 400;
/// Large enough that all other messages are a small part of what a peer receives.
const MEMBER_BYTES: usize = 4000;

/// `cargo test --test peer forty -- --ignored --nocapture` prints the figures.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "runs forty peers for half a minute"]
async fn forty_peers_get_few_copies_of_each_write() {
    let mut peers = vec![on_loopback().name("p0").start().await.unwrap()];
    for number in 1..PEERS {
        let invite = peers[0].invite(&format!("p{number}")).await.unwrap();
        peers.push(on_loopback().join(invite).start().await.unwrap());
    }
    let neighbours = |peer: &Peer| peer.status().peers.iter().filter(|it| it.in_sync).count();
    until("each has its neighbours", || {
        peers.iter().all(|peer| neighbours(peer) >= 8)
    })
    .await;

    let sets: Vec<_> = peers
        .iter()
        .map(|peer| peer.strings("s").unwrap())
        .collect();
    let mut pace = tokio::time::interval(Duration::from_millis(50));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for number in 0..WRITES {
        pace.tick().await;
        let member = format!("{number:0MEMBER_BYTES$}");
        sets[7 * number % PEERS].add(&member).await.unwrap();
    }
    until("all have every write", || {
        sets.iter().all(|set| set.len() == WRITES)
    })
    .await;

    let statuses: Vec<_> = peers.iter().map(Peer::status).collect();
    let one_copy = (WRITES * MEMBER_BYTES * (PEERS - 1)) as f64;
    let copies = statuses.iter().map(|it| it.bytes_sent).sum::<u64>() as f64 / one_copy;
    let others = statuses.iter().map(|it| it.repair_bytes).sum::<u64>() as f64 / one_copy;
    println!(
        "all sync traffic comes to {copies:.2} copies of each write, {others:.2} of it control and repair"
    );
    // Each peer has eight neighbours or more. A busy machine delays pushes, and so adds some grafts.
    assert!((1.0..4.0).contains(&copies));
}

//! Real peers over loopback, through the library's API.
#![cfg(feature = "peer-base")]

mod authors;
mod batches;
#[path = "../support/board.rs"]
mod board;
mod embedding;
mod feed;
mod history;
mod interrupted;
mod joining;
mod large_group;
mod lifecycle;
mod maps;
mod order;
mod streams;
mod syncing;
mod threads;
mod typed;
mod watching;

use std::time::Duration;

use dotset::{Builder, Invite, InviteOptions, Peer};

const DEADLINE: Duration = Duration::from_secs(60);

fn on_loopback() -> Builder {
    Peer::builder().listen(([127, 0, 0, 1], 0).into())
}

/// An invite that works with its maker away.
async fn offline_invite(admin: &Peer, name: &str) -> Invite {
    let options = InviteOptions::default().offline();
    admin.invite_with(name, options).await.unwrap()
}

/// Peers in memory, named `p0`, `p1` and so on, each connected to all the others.
async fn group<const N: usize>() -> [Peer; N] {
    let mut peers = vec![on_loopback().name("p0").start().await.unwrap()];
    for number in 1..N {
        let invite = peers[0].invite(&format!("p{number}")).await.unwrap();
        peers.push(on_loopback().join(invite).start().await.unwrap());
    }
    settle(&peers).await;
    peers.try_into().unwrap()
}

async fn settle(peers: &[Peer]) {
    for peer in peers {
        peer.wait_for(peers.len() - 1, DEADLINE).await.unwrap();
    }
}

async fn until(claim: &str, mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, poll)
        .await
        .unwrap_or_else(|_| panic!("never came true: {claim}"));
}

fn numbered(numbers: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("{number:024}"))
}

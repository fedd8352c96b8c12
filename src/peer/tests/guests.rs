//! What a guest keeps of its own removals.

use tempfile::TempDir;

use crate::{Grant, InviteOptions, Peer, Right, crdt::Span, net::testing::LOOPBACK};

#[tokio::test]
async fn a_guests_store_records_its_removals_only_until_a_member_has_them() {
    let admin = Peer::builder().name("admin").listen(LOOPBACK);
    let admin = admin.start().await.unwrap();
    let grant = Grant::default().with(Right::Write, "bans").unwrap();
    let invite = admin.invite_with("g", InviteOptions::default().guest(grant));
    let dir = TempDir::new().unwrap();
    let builder = Peer::builder().dir(dir.path()).join(invite.await.unwrap());
    let recorded = async || {
        let guest = builder.clone().offline().start().await.unwrap();
        let runs = guest.read(|replica| replica.own_removals().within(Span::ALL).count());
        guest.shutdown().await.unwrap();
        runs
    };

    let guest = builder.clone().offline().start().await.unwrap();
    for value in ["first", "second"] {
        let map = guest.string_map("bans").unwrap();
        map.put("k", value).await.unwrap();
    }
    guest.shutdown().await.unwrap();
    assert!(recorded().await > 0);

    let guest = builder.clone().listen(LOOPBACK).start().await.unwrap();
    guest.wait_for(1, super::DEADLINE).await.unwrap();
    guest.shutdown().await.unwrap();
    assert_eq!(recorded().await, 0);
}

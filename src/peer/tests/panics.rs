//! A panic under the lock stops the peer before its state can spread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::{Error, crdt::Write};

#[tokio::test]
async fn a_half_done_change_is_neither_saved_nor_sent() {
    let Group {
        victim,
        honest,
        dir,
    } = Group::start().await;
    let bans = victim.strings("bans").unwrap();
    bans.add("kept").await.unwrap();
    victim.wait_for_all(DEADLINE).await.unwrap();

    let unwound = catch_unwind(AssertUnwindSafe(|| {
        victim.shared.with(|core, now| {
            core.engine
                .write(&[Write::remove(bans.id(), "kept")], now)
                .unwrap();
            panic!("half done");
        })
    }));
    assert!(unwound.is_err());
    tokio::time::timeout(DEADLINE, victim.stopped())
        .await
        .unwrap();
    assert!(matches!(bans.add("more").await, Err(Error::ShutDown)));
    assert!(matches!(victim.shutdown().await, Err(Error::Panicked)));
    assert!(victim.state().is_empty());

    until("the link closes", || !honest.status().peers[0].connected).await;
    let reopened = Peer::builder()
        .dir(dir.path())
        .offline()
        .start()
        .await
        .unwrap();
    for peer in [honest, reopened] {
        assert_eq!(peer.strings("bans").unwrap().members(), ["kept"]);
    }
}

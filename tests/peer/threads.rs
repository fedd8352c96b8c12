//! What may cross threads. The compiler checks these claims.

use std::{fmt::Debug, path::Path};

use dotset::{Batch, Error, Invite, Set, Status, Watch, chaos, crdt, faults, lab};

use super::*;

const fn is_shareable<T: Debug + Send + Sync + 'static>() {}
const fn is_sendable<T: Debug + Send + 'static>() {}

const _: () = {
    is_shareable::<(Peer, Builder, Batch, Invite, Status, Error)>();
    is_shareable::<(Set<str>, Set<[u8]>, Set<u32>, Watch<str>, Watch<u32>)>();
    is_shareable::<(crdt::Replica, crdt::Delta, faults::Faults<u32>)>();
    is_shareable::<(lab::Lab, lab::Script, lab::Exploration)>();
    is_shareable::<(chaos::Plan, chaos::Schedule, chaos::Outcome)>();
    is_shareable::<chaos::QuicError>();
    is_sendable::<chaos::Group>();
};

async fn use_a_peer(dir: &Path) -> Result<Vec<String>, Error> {
    let peer = on_loopback().name("desk").dir(dir).start().await?;
    peer.open_socket().await?;
    peer.invite("laptop").await?;
    peer.invite_admin("nas").await?;
    peer.revoke("laptop").await?;
    let set = peer.strings("s")?;
    set.add("a").await?;
    set.add_for("b", DEADLINE).await?;
    set.add_all(["c", "d"]).await?;
    set.remove("a").await?;
    set.remove_all(vec![String::from("b")]).await?;
    set.clear().await?;
    set.replace(["e"]).await?;
    peer.batch().add(&set, "f").commit().await?;
    peer.merge(&peer.state()).await?;
    peer.wait_for(0, DEADLINE).await?;
    set.watch().next().await;
    peer.shutdown().await?;
    Ok(set.members())
}

#[tokio::test]
async fn a_peer_s_futures_run_in_a_spawned_task() {
    let dir = tempfile::tempdir().unwrap();
    let task = tokio::spawn(async move { use_a_peer(dir.path()).await });
    assert_eq!(task.await.unwrap().unwrap(), ["e", "f"]);
}

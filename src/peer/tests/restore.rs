//! A restore that was killed, and a directory that only looks like one.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::{
    Backup, Error, Peer,
    crdt::Writer,
    store::{Owner, Store, backup::BackupError},
};

async fn start(dir: &Path) -> Peer {
    Peer::builder().dir(dir).offline().start().await.unwrap()
}

async fn back_up() -> Backup {
    let peer = Peer::builder().offline().start().await.unwrap();
    peer.strings("bans").unwrap().add("x").await.unwrap();
    peer.backup().await.unwrap()
}

fn lose_identity(dir: &Path) {
    fs::remove_file(dir.join("keys/identity.json")).unwrap();
}

fn make_empty_store(dir: &Path, group: [u8; 16]) {
    Store::open(dir, Owner { group, guest: None }, Writer::new(1)).unwrap();
}

#[tokio::test]
async fn a_restore_that_was_killed_at_any_step_can_be_run_again() {
    let backup = back_up().await;
    let kills: [&dyn Fn(&Path); 4] = [
        &|dir| fs::write(dir.join("store.new"), "half").unwrap(),
        &|dir| make_empty_store(dir, backup.group().to_bytes()),
        &|dir| {
            backup.restore(dir).unwrap();
            fs::remove_dir_all(dir.join("keys")).unwrap();
        },
        &|dir| {
            backup.restore(dir).unwrap();
            lose_identity(dir);
        },
    ];
    for kill in kills {
        let dir = TempDir::new().unwrap();
        kill(dir.path());
        backup.restore(dir.path()).unwrap();
        let peer = start(dir.path()).await;
        assert!(peer.name() == backup.name() && peer.strings("bans").unwrap().contains("x"));
        peer.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_restore_refuses_a_device_and_a_store_with_other_sets() {
    let (backup, dir) = (back_up().await, TempDir::new().unwrap());
    let dir = dir.path();
    let assert_refused = |backup: &Backup| {
        let before = fs::read(dir.join("store")).unwrap();
        let outcome = backup.restore(dir);
        assert!(matches!(
            outcome,
            Err(Error::Backup(BackupError::NotEmpty(_)))
        ));
        assert!(fs::read(dir.join("store")).unwrap() == before);
    };
    backup.restore(dir).unwrap();
    assert_refused(&backup);

    let peer = start(dir).await;
    peer.strings("bans").unwrap().add("later").await.unwrap();
    peer.shutdown().await.unwrap();
    lose_identity(dir);
    assert_refused(&backup);
    assert_refused(&back_up().await);
}

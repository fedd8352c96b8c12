//! The data directory, on the real file system.

use std::{fs, io::ErrorKind};

use tempfile::tempdir;

use super::{
    super::{DRAFT_NAME, DirLock, FILE_NAME},
    *,
};

#[test]
fn a_directory_has_one_holder_at_a_time() {
    let dir = tempdir().unwrap();
    let lock = DirLock::try_acquire(dir.path()).unwrap();
    let path = dir.path().to_owned();
    let refusal = DirLock::try_acquire(dir.path()).unwrap_err();
    assert_eq!(refusal, Error::Locked { path });
    drop(lock);
    DirLock::try_acquire(dir.path()).unwrap();
}

#[test]
fn a_store_can_move_to_its_own_thread_and_reopens_with_its_members() {
    let (dir, mut author) = (tempdir().unwrap(), Author::new());
    let (mut store, _) = Store::open(dir.path(), GROUP, READER).unwrap();
    let commit = author.add(0..200).remove(50..150).commit();
    let saving = std::thread::spawn(move || store.commit(&commit));
    saving.join().unwrap().unwrap();
    let (_, replica) = Store::open(dir.path(), GROUP, READER).unwrap();
    assert_eq!(replica.state(), author.replica.state());
    assert_eq!(replica.writer(), READER);
}

#[test]
fn a_kill_during_creation_leaves_nothing_in_the_way() {
    let whole = new_disk().state().bytes.clone();
    for len in [0, 20, 4096, 5000, whole.len()] {
        let dir = tempdir().unwrap();
        fs::write(dir.path().join(DRAFT_NAME), &whole[..len]).unwrap();
        let (_, replica) = Store::open(
            dir.path(),
            Owner {
                group: [9; 16],
                ..GROUP
            },
            READER,
        )
        .unwrap();
        assert!(replica.state().is_empty());
        assert!(!dir.path().join(DRAFT_NAME).exists());
    }
}

#[test]
fn another_groups_store_is_refused_and_unchanged() {
    let dir = tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    Store::open(dir.path(), GROUP, READER).unwrap();
    let bytes = fs::read(&path).unwrap();
    let refusal = Store::open(
        dir.path(),
        Owner {
            group: [9; 16],
            ..GROUP
        },
        READER,
    )
    .err();
    assert!(fs::read(&path).unwrap() == bytes);
    assert_eq!(refusal, Some(Error::OtherGroup { path }));
}

#[test]
fn an_emptied_store_is_refused_and_moving_it_away_is_the_way_out() {
    let dir = tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    fs::write(&path, "").unwrap();
    let refusal = Store::open(dir.path(), GROUP, READER).err().unwrap();
    let message = refusal.to_string();
    assert!(message.starts_with(&format!("{} is damaged: it is empty", path.display())));
    assert!(message.contains("move it away"));
    assert_eq!(fs::read(&path).unwrap(), b"");

    fs::rename(&path, dir.path().join("store.damaged")).unwrap();
    Store::open(dir.path(), GROUP, READER).unwrap();
}

#[test]
fn a_missing_directory_keeps_its_kind_of_error() {
    let missing = tempdir().unwrap().path().join("missing");
    let errors = [
        Store::open(&missing, GROUP, READER).err(),
        DirLock::try_acquire(&missing).err(),
    ];
    for error in errors {
        assert!(matches!(error, Some(Error::Io { kind, .. }) if kind == ErrorKind::NotFound));
    }
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_a_store() {
    use std::os::unix::fs::PermissionsExt;

    let dir = tempdir().unwrap();
    Store::open(dir.path(), GROUP, READER).unwrap();
    let metadata = fs::metadata(dir.path().join(FILE_NAME)).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
}

#[cfg(unix)]
#[test]
fn a_link_to_a_store_that_is_not_mounted_is_not_replaced() {
    let dir = tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    std::os::unix::fs::symlink(dir.path().join("elsewhere/store"), &path).unwrap();
    assert!(Store::open(dir.path(), GROUP, READER).is_err());
    assert!(path.is_symlink());
}

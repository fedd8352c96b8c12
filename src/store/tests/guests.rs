//! A guest's store.

use super::*;
use crate::{
    Grant, Right,
    crdt::Span,
    store::{GuestKey, header},
};

fn guest(key: u8, grant: &Grant) -> Owner {
    Owner {
        guest: Some(GuestKey::new([key; 32], grant)),
        ..GROUP
    }
}

#[test]
fn a_store_opens_only_for_its_role_key_and_grant() {
    let (none, some) = (
        Grant::default(),
        Grant::default().with(Right::Read, "dns").unwrap(),
    );
    let owners = [GROUP, guest(1, &none), guest(2, &none), guest(1, &some)];
    for maker in owners {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(Store::owner(dir.path(), GROUP.group), Ok(None));
        Store::open(dir.path(), maker, READER).unwrap();
        assert_eq!(Store::owner(dir.path(), GROUP.group), Ok(Some(maker)));
        for opener in owners {
            match Store::open(dir.path(), opener, READER) {
                Ok(_) => assert_eq!(opener, maker),
                Err(error) => assert!(opener != maker && matches!(error, Error::OtherGrant { .. })),
            }
        }
    }
}

#[test]
fn a_guests_header_keeps_its_bytes() {
    let disk = TestDisk::holding(Vec::new());
    initialise(
        disk.clone(),
        guest(7, &Grant::default()),
        &Commit::default(),
    )
    .unwrap();
    let bytes = disk.state().bytes.clone();
    assert_eq!(bytes[..36], header::identity(4, GROUP.group));
    assert_eq!(bytes[36..68], [7; 32]);
    assert_eq!(
        data_encoding::HEXLOWER.encode(&bytes[68..100]),
        "7d980681a410650db4f48ee097d8fef4f6cd67b10b43c1ddba3817b1433c7802"
    );
    assert_eq!(
        bytes[100..108],
        xxhash_rust::xxh3::xxh3_64(&bytes[36..100]).to_le_bytes()
    );
}

#[test]
fn a_guests_own_removals_are_kept_apart_from_those_that_it_was_told_of() {
    let (dir, owner) = (tempfile::tempdir().unwrap(), guest(1, &Grant::default()));
    let (mut store, _) = Store::open(dir.path(), owner, READER).unwrap();
    let mut author = Author::new();
    store
        .commit(&author.add(0..100).remove(50..60).commit())
        .unwrap();
    for numbers in [0..3, 6..9, 3..6, 20..21] {
        let removed = author.remove(numbers).take_unsaved();
        removed
            .runs()
            .iter()
            .for_each(|&run| author.replica.note_own_removal(run));
        store
            .commit(&Commit::of(&author.replica, &removed))
            .unwrap();
    }
    drop(store);
    let (_, replica) = Store::open(dir.path(), owner, READER).unwrap();
    let own = replica.own_removals().within(Span::ALL);
    assert!(own.map(|run| run.start..run.end).eq([1..10, 21..22]));
    assert_eq!(replica.state(), author.replica.state());
}

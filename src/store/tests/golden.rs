//! Format version 1, for ever. The golden file is never to be made again.

use std::fs;

use super::{super::FILE_NAME, *};
use crate::crdt::{Policy, Timestamp};

const VERSION_1: &[u8] = include_bytes!("../../../tests/golden/store-v1");

/// Writer 7's dots 1 and 2: an entry of an unknown kind, and an add to a set of an unknown policy.
const FROM_A_LATER_RELEASE: &[u8] = b"\x02\x07beacons\x00\x03map\xc8\
    \x01\x07\0\0\0\0\0\0\0\x02\x01\x00\x01\x04\x80new\x00\x01\x01\x04\x00key\x00";

fn set(policy: Policy) -> SetId {
    SetId::new("beacons", policy).unwrap()
}

/// Every policy and kind of mark, two pages, removed dots, a gap and entries from the future.
fn history() -> Author {
    let mut author = Author::new();
    author.add(0..70).remove(2..68).add(0..1);
    for policy in [Policy::RemoveWins, Policy::TwoPhase] {
        author.write(&Write::add(&set(policy), "kept"));
        author.write(&Write::add(&set(policy), "gone"));
        author.write(&Write::remove(&set(policy), "gone"));
    }
    author.write(&Write::add(&set(Policy::GrowOnly), "kept"));
    let deadline = Timestamp::from_millis(4_000_000_000_000);
    author.write(&Write::add_until(&beacons(), "lease", deadline));

    let mut neighbour = Replica::new(Writer::new(0x0123_4567_89ab_cdef));
    let deltas = ["one", "lost", "three"].map(|name| neighbour.add(&beacons(), name).unwrap());
    author.merge(&deltas[0]);
    author.merge(&deltas[2]);
    author.merge(&Delta::from_bytes(FROM_A_LATER_RELEASE).unwrap());
    author
}

#[test]
fn a_version_1_store_opens_and_takes_writes() {
    let (dir, mut author) = (tempfile::tempdir().unwrap(), history());
    fs::write(dir.path().join(FILE_NAME), VERSION_1).unwrap();
    let (mut store, replica) = Store::open(dir.path(), GROUP, READER).unwrap();
    assert_eq!(replica.state(), author.replica.state());
    assert_eq!((replica.entry_count(), replica.seen().count()), (15, 4));
    for (name, visible) in [("lease", true), ("three", true), ("lost", false)] {
        assert_eq!(replica.contains(&beacons(), name), visible);
    }

    author.take_unsaved();
    store.commit(&author.remove(0..1).commit()).unwrap();
    drop(store);
    let (_, replica) = Store::open(dir.path(), GROUP, READER).unwrap();
    assert_eq!(replica.state(), author.replica.state());
}

#[test]
fn this_release_writes_the_header_and_rows_of_version_1() {
    let disk = new_disk();
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&history().commit()).unwrap();
    let (golden, _) = open(&TestDisk::holding(VERSION_1.to_vec())).unwrap();
    assert_eq!(disk.state().bytes[..4096], VERSION_1[..4096]);
    assert_eq!(store.saved, golden.saved);
}

#[test]
fn entries_of_an_unknown_kind_and_policy_survive() {
    let (mut author, disk) = (Author::new(), new_disk());
    author.merge(&Delta::from_bytes(FROM_A_LATER_RELEASE).unwrap());
    open(&disk).unwrap().0.commit(&author.commit()).unwrap();

    let (_, replica) = open(&disk).unwrap();
    assert_eq!(replica.state().to_bytes(), FROM_A_LATER_RELEASE);
    let entries: Vec<_> = replica.entries().map(|(_, entry)| entry).collect();
    assert_eq!((entries[0].mark(), entries[1].set().policy()), (None, None));
}

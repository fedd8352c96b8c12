//! The stored bytes, for ever. The golden files are never to be made again.

use std::fs;

use data_encoding::HEXLOWER;
use redb::{ReadableDatabase, ReadableTable, TableHandle};

use super::{
    super::{FILE_NAME, header},
    test_disk::Fault,
    *,
};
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
fn a_new_store_has_the_header_and_rows_of_an_upgraded_one() {
    let (disk, golden) = (new_disk(), TestDisk::holding(VERSION_1.to_vec()));
    let (mut store, _) = open(&disk).unwrap();
    let (mut upgraded, _) = open(&golden).unwrap();
    store.commit(&history().commit()).unwrap();
    for store in [&mut store, &mut upgraded] {
        store.commit(&Commit::default()).unwrap();
    }
    assert_eq!(disk.state().bytes[..36], header::identity(3, GROUP.group));
    assert_eq!(disk.state().bytes[..4096], golden.state().bytes[..4096]);
    assert_eq!(store.saved, upgraded.saved);
}

/// Each row of each table but `tally`, in hex.
fn rows_of(store: &Store) -> Vec<String> {
    let transaction = store.database.as_ref().unwrap().begin_read().unwrap();
    let mut lines = Vec::new();
    for name in transaction
        .list_tables()
        .unwrap()
        .map(|it| it.name().to_owned())
    {
        let table = transaction.open_table(redb::TableDefinition::<&[u8; 16], &[u8]>::new(&name));
        for row in table.iter().flat_map(|table| table.iter().unwrap()) {
            let (key, value) = row.unwrap();
            let [key, value] = [&key.value()[..], value.value()].map(|it| HEXLOWER.encode(it));
            lines.push(format!("{name} {key} {value}"));
        }
    }
    lines
}

#[test]
fn the_rows_of_versions_3_and_4_keep_their_bytes() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..4).commit()).unwrap();
    let removed = author.remove(1..2).remove(2..3).take_unsaved();
    let replica = &mut author.replica;
    replica.note_own_removal(removed.runs()[0].last().into());
    replica.name_batch();
    replica.ledger.readable = vec!["b*".into()];
    replica.ledger.unsent = true;
    replica.ledger.carried_after = Some(replica.heads().clone());
    replica.former_views = replica.views_so_far();
    store.commit(&Commit::of_all(replica)).unwrap();
    store.commit(&author.add(4..40).commit()).unwrap();
    store.commit(&author.remove(0..1).commit()).unwrap();

    let golden = include_str!("../../../tests/golden/store-v4-rows.txt");
    assert_eq!(rows_of(&store).join("\n"), golden.trim_end());
    let (_, loaded) = open(&disk.after_kill()).unwrap();
    assert_eq!(loaded.state(), author.replica.state());
    assert_eq!(loaded.ledger, author.replica.ledger);
    assert_eq!(loaded.former_views, author.replica.former_views);
}

#[test]
fn an_upgrade_survives_a_failure_a_kill_or_a_power_cut_at_any_step() {
    let (mut author, mut rng) = (history(), fastrand::Rng::with_seed(6));
    let before = author.replica.fingerprint();
    author.take_unsaved();
    let commit = author.remove(0..1).commit();
    let after = author.replica.fingerprint();
    let version_1 = header::identity(1, GROUP.group);
    let mut torn_headers = 0;
    for fault in [Fault::Once, Fault::From] {
        for step in 0.. {
            let disk = TestDisk::holding(VERSION_1.to_vec());
            let (mut store, _) = open(&disk).unwrap();
            assert_eq!(disk.state().edits, 0);
            disk.state().steps = 0;
            disk.state().fault = fault(step);
            if store.commit(&commit).is_ok() {
                break;
            }
            let torn = [(); 16].map(|()| disk.after_torn_power_cut(&mut rng));
            for remains in torn
                .into_iter()
                .chain([disk.after_kill(), disk.after_power_cut()])
            {
                let found = remains.state().bytes[..36].to_vec();
                torn_headers +=
                    usize::from(found != version_1 && found != header::identity(3, GROUP.group));
                let (mut store, replica) = open(&remains).unwrap();
                let state = replica.fingerprint();
                // An earlier release would take the new rows under its own version for damage.
                assert!(state == before || (state == after && found != version_1));
                store.commit(&commit).unwrap();
                assert_eq!(
                    remains.state().bytes[..36],
                    header::identity(3, GROUP.group)
                );
            }
            disk.state().fault = Fault::None;
            store.commit(&commit).unwrap();
            let remains = disk.after_power_cut();
            assert_eq!(open(&remains).unwrap().1.fingerprint(), after);
            assert_eq!(remains.state().bytes[8], 3);
        }
    }
    assert!(torn_headers > 0);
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

//! Whatever a replica goes through, its store gives it back, at a steady cost.

use fastrand::Rng;

use super::*;
use crate::crdt::{Dot, Entry, Policy, Run, Timestamp};

fn random_write(rng: &mut Rng) -> Write {
    let set = SetId::new("things", *rng.choice(Policy::ALL).unwrap()).unwrap();
    let member = member(rng.u32(..60));
    match rng.u8(..6) {
        0 | 1 => Write::remove(&set, member),
        2 => Write::add_until(&set, member, Timestamp::from_millis(rng.u64(1..1000))),
        _ => Write::add(&set, member),
    }
}

/// A counter near the start, the middle or the end of those that entries may have. Names come after.
fn random_counter(rng: &mut Rng) -> u64 {
    rng.choice([1, 1 << 40, (1 << 63) - 200]).unwrap() + rng.u64(..200)
}

/// A stray entry or a removed range of any size, at the edges of the dot space.
fn random_oddity(rng: &mut Rng) -> Delta {
    let writer = Writer::new(rng.choice([0, u64::MAX]).unwrap());
    let start = random_counter(rng);
    if rng.u8(..8) > 0 {
        let entry = Entry::plain(&beacons(), &rng.u64(..).to_le_bytes());
        return Delta::new([(Dot::new(writer, start), entry)], DotSet::default());
    }
    let end = random_counter(rng).max(start) + 1;
    Delta::new([], [Run { writer, start, end }].into_iter().collect())
}

#[test]
fn random_histories_reopen_to_the_same_state() {
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let (mut author, disk) = (Author::new(), new_disk());
        let (mut store, _) = open(&disk).unwrap();
        let (mut neighbour, mut in_flight) = (Replica::new(Writer::new(2)), Vec::new());
        for _ in 0..800 {
            match rng.u8(..100) {
                0..30 => {
                    // A policy may refuse the write.
                    if let Ok((delta, merged)) = author.replica.write(&random_write(rng)) {
                        author.unsaved.push(merged.new_dots().clone());
                        neighbour.merge(&delta);
                    }
                }
                30..60 => in_flight.extend(neighbour.write(&random_write(rng)).map(|done| done.0)),
                60..80 if !in_flight.is_empty() => {
                    author.merge(&in_flight.swap_remove(rng.usize(..in_flight.len())));
                }
                60..90 => author.merge(&random_oddity(rng)),
                90..99 => store.commit(&author.commit()).unwrap(),
                _ => {
                    store.commit(&author.commit()).unwrap();
                    drop(store);
                    let before = author.replica.state();
                    (store, author.replica) = open(&disk).unwrap();
                    assert_eq!(author.replica.state(), before, "seed {seed}");
                    author.replica.set_writer(Writer::new(rng.u64(..)));
                }
            }
        }
        store.commit(&author.commit()).unwrap();
        let (_, replica) = open(&disk.after_power_cut()).unwrap();
        assert_eq!(replica.state(), author.replica.state(), "seed {seed}");
        assert_eq!(replica.fingerprint(), author.replica.fingerprint());
    }
}

#[test]
fn a_commit_of_one_entry_costs_one_sync() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..1000).commit()).unwrap();
    disk.state().syncs = 0;
    for number in 1000..1200 {
        let commit = author.add(number..number + 1).commit();
        store.commit(&commit).unwrap();
    }
    // Doubling the file takes one more.
    let syncs = disk.state().syncs;
    assert!((200..=202).contains(&syncs), "{syncs}");
}

#[test]
fn a_store_without_commits_writes_nothing() {
    let disk = new_disk();
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&Author::new().add(0..100).commit()).unwrap();
    let killed = disk.after_kill();
    drop(store);
    for disk in [killed, disk.after_kill()] {
        drop(open(&disk).unwrap());
        assert_eq!(disk.state().edits, 0);
    }
}

#[test]
fn the_file_levels_off_under_churn() {
    const LIVE: u32 = 1000;
    const BATCH: u32 = 100;
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..LIVE).commit()).unwrap();
    let mut cycle = |oldest| {
        author.add(oldest + LIVE..oldest + LIVE + BATCH);
        let commit = author.remove(oldest..oldest + BATCH).commit();
        store.commit(&commit).unwrap();
        disk.state().bytes.len()
    };
    let lens: Vec<_> = (0..300).map(|batch| cycle(batch * BATCH)).collect();
    let (early, late) = lens.split_at(50);
    assert!(late.iter().max() <= early.iter().max(), "{lens:?}");
}

#[test]
fn a_large_member_does_not_store_its_neighbours_again() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    let mut add = |number: u8| {
        author.write(&Write::add(&beacons(), [number; 16 * 1024]));
        disk.state().written = 0;
        store.commit(&author.commit()).unwrap();
        disk.state().written
    };
    let most = (0..60).map(&mut add).skip(1).max().unwrap();
    println!("at most {most} bytes for an add");
    assert!(most <= 128 * 1024, "{most}");
    author.write(&Write::remove(&beacons(), [0; 16 * 1024]));
    store.commit(&author.add(0..3).commit()).unwrap();
    let (_, replica) = open(&disk.after_power_cut()).unwrap();
    assert_eq!(replica.state(), author.replica.state());
}

#[test]
fn scattered_removes_rewrite_a_page_only_once_half_of_it_is_dead() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..32_000).commit()).unwrap();
    let mut remove = |offsets: Range<u32>| {
        for page in (0..32_000).step_by(64) {
            author.remove(page + offsets.start..page + offsets.end);
        }
        disk.state().written = 0;
        store.commit(&author.commit()).unwrap();
        let (_, replica) = open(&disk.after_power_cut()).unwrap();
        assert_eq!(replica.fingerprint(), author.replica.fingerprint());
        disk.state().written
    };
    // The pages hold 800 KB.
    let written = [0..1, 1..20, 20..40, 40..41].map(&mut remove);
    assert_eq!(written.map(|it| it > 200_000), [false, false, true, true]);
}

#[test]
fn a_removed_large_member_frees_its_room_among_small_ones() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    for round in 0..100 {
        author.write(&Write::add(&beacons(), [round as u8; 16 * 1024]));
        store
            .commit(&author.add(63 * round..63 * round + 63).commit())
            .unwrap();
        author.write(&Write::remove(&beacons(), [round as u8; 16 * 1024]));
        store.commit(&author.commit()).unwrap();
    }
    let len = disk.state().bytes.len();
    assert!(len < 100 * 16 * 1024, "{len}");
}

#[test]
fn the_first_commit_does_not_verify_the_store_again() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..30_000).commit()).unwrap();
    drop(store);
    disk.state().steps = 0;
    let (mut store, _) = open(&disk).unwrap();
    let loading = std::mem::take(&mut disk.state().steps);
    store.commit(&author.add(0..1).commit()).unwrap();
    let committing = disk.state().steps;
    // Loading reads every page twice, and a debug build of redb reads each once on opening.
    assert!(committing < loading * 2 / 3, "{committing} of {loading}");
}

#[test]
fn a_stored_stamp_without_entries_is_retired_on_loading() {
    let (mut author, disk) = (Author::new(), new_disk());
    let stamp = crate::crdt::Stamp::new(Timestamp::default(), Some("why")).unwrap();
    author.write(&Write::add(&beacons(), "x").stamped(&stamp));
    let state = author.replica.state();
    let (dot, entry) = state.live().last().unwrap();
    // A replica that has not seen the add keeps its stamp, so this is how to store one.
    let mut stamp_alone = Replica::new(READER);
    stamp_alone.merge(&Delta::new([(dot, entry.clone())], DotSet::default()));
    let mut commit = Commit::of(&stamp_alone, &[dot].into_iter().collect());
    commit.seen = author.replica.seen().collect();
    open(&disk).unwrap().0.commit(&commit).unwrap();

    author.write(&Write::remove(&beacons(), "x"));
    assert_eq!(author.replica.state().live().len(), 0);
    assert_eq!(open(&disk).unwrap().1.state(), author.replica.state());
}

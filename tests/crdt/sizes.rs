//! Byte counts, with members of 24 bytes. `docs/speed.md` has them at full size.

use dotset::{
    crdt::{Replica, SetId, Writer},
    internals::repair,
};

use crate::{replica, set};

fn member(number: usize) -> String {
    format!("{number:024}")
}

/// `count` members, written in equal shares by `writers` writers.
fn filled(set: &SetId, count: usize, writers: usize) -> Replica {
    let (mut rng, mut replica) = (fastrand::Rng::with_seed(1), replica(0));
    for number in 0..count {
        if number % (count / writers) == 0 {
            replica.set_writer(Writer::new(rng.u64(..)));
        }
        replica.add(set, member(number)).unwrap();
    }
    replica
}

/// `count` different numbers below `end`.
fn sample(end: usize, count: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..end).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut numbers);
    numbers.split_off(end - count)
}

/// The bytes that it takes `behind` to catch up with `ahead`.
fn catch_up(mut behind: Replica, ahead: &Replica) -> usize {
    let cost = repair(&mut behind, &mut ahead.clone());
    assert_eq!(behind.fingerprint(), ahead.fingerprint());
    cost.bytes
}

#[test]
fn a_write_costs_the_same_few_bytes_in_a_small_set_and_a_large_one() {
    let s = set("blocklist");
    for count in [1000, 100_000] {
        let mut replica = filled(&s, count, 1);
        assert!(
            replica.add(&s, member(count)).unwrap().to_bytes().len() <= 24 + "blocklist".len() + 24
        );
        assert!(replica.remove(&s, member(count)).unwrap().to_bytes().len() <= 20);
    }
}

#[test]
fn repair_costs_what_changed() {
    let s = set("blocklist");
    let base = filled(&s, 100_000, 5);
    assert!(catch_up(base.clone(), &base) <= 32);
    assert!(catch_up(replica(1), &base) <= 32 * 100_000);
    for (changes, most) in [(1_usize, 260), (100, 2000), (10_000, 171_000)] {
        let mut ahead = base.clone();
        for number in 0..changes.div_ceil(2) {
            ahead.add(&s, member(100_000 + number)).unwrap();
        }
        for number in sample(100_000, changes / 2) {
            ahead.remove(&s, member(number)).unwrap();
        }
        let bytes = catch_up(base.clone(), &ahead);
        assert!(bytes <= most, "{changes} changes took {bytes} bytes");
    }
}

#[test]
fn one_change_is_cheap_behind_scattered_removes_or_many_writers() {
    let s = set("blocklist");
    let mut scattered = filled(&s, 200_000, 5);
    for number in sample(200_000, 100_000) {
        scattered.remove(&s, member(number)).unwrap();
    }
    for base in [scattered, filled(&s, 100_000, 100_000)] {
        let mut ahead = base.clone();
        ahead.add(&s, "one more, of 24 bytes...").unwrap();
        let bytes = catch_up(base, &ahead);
        assert!(bytes <= 2050, "{bytes} bytes");
    }
}

#[test]
fn churn_leaves_nothing_behind() {
    let s = set("blocklist");
    let (mut rng, mut replica) = (fastrand::Rng::with_seed(3), filled(&s, 1000, 1));
    let mut live: Vec<_> = (0..1000).collect();
    for number in 1000..100_000 {
        replica.add(&s, member(number)).unwrap();
        replica
            .remove(
                &s,
                member(std::mem::replace(&mut live[rng.usize(..1000)], number)),
            )
            .unwrap();
    }
    assert_eq!(replica.entry_count(), 1000);
    assert!(replica.state().to_bytes().len() <= 38_000);
}

#[test]
fn pieces_keep_to_their_size() {
    let (mut rng, mut replica) = (fastrand::Rng::with_seed(4), replica(u64::MAX));
    let sets = ["a", "b:remove-wins", &"long".repeat(60)].map(set);
    for number in 0..5000 {
        if rng.u8(..) < 20 {
            replica.set_writer(Writer::new(rng.u64(..)));
        }
        let set = &sets[if rng.bool() { 0 } else { rng.usize(..3) }];
        let member = member(number % 700).repeat(number % 700 % 9);
        if rng.bool() {
            replica.add(set, member)
        } else {
            replica.remove(set, member)
        }
        .unwrap();
    }
    for max_bytes in [600, 4096, 65_535] {
        assert!(
            replica
                .state()
                .split(max_bytes)
                .iter()
                .all(|piece| piece.to_bytes().len() <= max_bytes)
        );
    }
}

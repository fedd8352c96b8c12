//! Stories told by hand.

use std::time::Duration;

use dotset::{
    chaos::Group,
    crdt::{SetId, WriteError},
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn set(name: &str) -> SetId {
    name.parse().unwrap()
}

#[test]
fn the_policy_settles_a_race_across_a_partition() {
    for (set, survives) in [(set("s"), true), (set("s:remove-wins"), false)] {
        let mut group = Group::new(3, 1);
        group.add(0, &set, "x").unwrap();
        group.assert_converged();
        group.partition(&[0]);
        group.remove(0, &set, "x").unwrap();
        group.add(1, &set, "x").unwrap();
        group.run_for(5 * SECOND);
        assert!(!group.contains(0, &set, "x") && group.contains(2, &set, "x"));
        group.assert_converged();
        assert!((0..3).all(|peer| group.contains(peer, &set, "x") == survives));
    }
}

#[test]
fn a_crash_keeps_what_was_committed_and_loses_what_was_not() {
    let (mut group, s) = (Group::new(2, 1), set("s"));
    group.partition(&[0]);
    group.add(0, &s, "committed").unwrap();
    group.run_for(SECOND);
    group.add(0, &s, "being committed").unwrap();
    group.add(0, &s, "queued").unwrap();
    group.crash(0);
    group.assert_converged();
    assert!(group.contains(1, &s, "committed") && !group.contains(1, &s, "queued"));
}

#[test]
fn a_refused_write_says_why() {
    let (mut group, s) = (Group::new(2, 1), set("s:grow-only"));
    assert_eq!(group.remove(0, &s, "x"), Err(WriteError::GrowOnly(s)));
    group.assert_converged();
}

#[test]
fn a_clock_a_year_ahead_erases_nothing_connected_or_cut_off_first() {
    for cut_off in [false, true] {
        let (mut group, bans) = (Group::new(3, 1), set("bans"));
        group.add_for(1, &bans, "x", HOUR).unwrap();
        group.assert_converged();
        if cut_off {
            group.partition(&[0]);
            group.run_for(10 * SECOND);
        }
        group.set_clock_ahead(0, YEAR);
        group.run_for(600 * SECOND);
        group.assert_converged();
        assert!(!group.contains(0, &bans, "x"));
        assert!(group.contains(1, &bans, "x") && group.contains(2, &bans, "x"));
        assert_eq!(group.stats().expired, 0);

        group.set_clock_ahead(0, Duration::ZERO);
        assert!(group.contains(0, &bans, "x"));
    }
}

#[test]
fn an_expired_entry_is_retired_after_the_grace_period() {
    let (mut group, bans) = (Group::new(2, 1), set("bans"));
    group.add_for(0, &bans, "x", SECOND).unwrap();
    group.run_for(290 * SECOND);
    assert!(!group.contains(1, &bans, "x"));
    assert_eq!(group.stats().expired, 0);
    group.run_for(20 * SECOND);
    assert!(group.stats().expired > 0);
    group.assert_converged();
}

#[test]
#[should_panic(expected = "before it truly expired")]
fn a_broken_invariant_fails_the_assertion() {
    let mut group = Group::new(2, 1);
    group.add_for(0, &set("bans"), "x", HOUR).unwrap();
    group.set_clock_ahead(0, YEAR);
    group.set_clock_ahead(1, YEAR);
    group.assert_converged();
}

#[test]
fn halves_of_a_large_group_that_were_long_apart_find_each_other() {
    let (mut group, s) = (Group::new(30, 1), set("s"));
    group.partition(&Vec::from_iter(0..15));
    group.run_for(30 * SECOND);
    group.add(0, &s, "west").unwrap();
    group.add(29, &s, "east").unwrap();
    group.assert_converged();
    assert_eq!(group.members(7, &s).len(), 2);
}

//! The same schedules on real peers.

use dotset::chaos::{Invariant, Mishap, Schedule};

use crate::plan;

#[test]
fn real_peers_converge_when_half_is_dropped_and_half_duplicated() {
    let lossy = plan(|plan| {
        plan.peers = Some(3);
        plan.ops = Some(60);
        plan.faults = "drop=0.5,duplicate=0.5".parse().ok();
        plan.mishaps = Some(Vec::new());
    });
    let outcome = lossy.schedule(1).unwrap().run_over_quic().unwrap();
    assert_eq!(outcome.violation, None);
    assert_eq!(outcome.stats.operations, 60);
    assert!(outcome.stats.faults.dropped > 0 && outcome.stats.faults.duplicated > 0);
}

#[test]
fn real_peers_come_through_every_mishap_that_they_can_have() {
    let schedule = "dotset-chaos 1
        peers 4
        topology chain
        0ms A add s a b c
        0ms A put k a b old
        200ms B backup
        300ms partition A
        300ms A remove s a
        300ms B note why add s a d
        300ms A put k a left
        300ms C put k a right
        300ms D remove k:map b
        400ms B restore
        400ms B add-for 100ms s e
        500ms C mute B
        500ms C add s:remove-wins f
        600ms C crash
        700ms D clone B
        700ms D add s g
        700ms D remove-mine s g
        800ms B wipe
        900ms D kill";
    let outcome = schedule
        .parse::<Schedule>()
        .unwrap()
        .run_over_quic()
        .unwrap();
    assert_eq!(outcome.violation, None);
    assert_eq!(
        (
            outcome.stats.mishaps.len(),
            outcome.stats.mishaps[&Mishap::Restore]
        ),
        (7, 1)
    );
    assert_eq!(outcome.stats.waits, 1);
}

#[test]
fn a_wait_is_held_to_what_the_real_disk_has() {
    let schedule: Schedule = "dotset-chaos 1\npeers 2\nflaw no-disk\n0ms A add s x"
        .parse()
        .unwrap();
    let violation = schedule.run_over_quic().unwrap().violation.unwrap();
    assert_eq!(violation.invariant, Invariant::TruthfulWait);
    assert!(violation.detail.contains("on its disk"), "{violation}");
}

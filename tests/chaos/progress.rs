//! Progress, clocks and the history of calls, with the lease of the example.

#[allow(dead_code, reason = "the example has a `main`")]
#[path = "../../examples/lease.rs"]
mod lease;

use std::{collections::BTreeSet, fs, time::Duration};

use dotset::chaos::{Invariant, Io, Mishap, Protocol, Report, Rules, Ticket, Trial};
use lease::{LIVELOCKS, SOUND, TRUSTS_TWO_CLOCKS};

fn replay<P: Protocol>(trial: Trial<Rules<P>>, schedule: &str) -> Report {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, schedule).unwrap();
    trial.replay(&file).run()
}

#[track_caller]
fn assert_fails(report: &Report, invariant: Invariant, detail: &str) {
    let violation = report.violation();
    assert!(
        violation.is_some_and(|it| it.invariant == invariant && it.detail.contains(detail)),
        "{report}"
    );
}

#[track_caller]
fn assert_passes(report: &Report) {
    assert_eq!(report.violation(), None, "{report}");
}

/// The example runs 1,000 seeds.
#[test]
fn a_sound_lease_passes_with_crashes_and_kills() {
    let report = lease::trial::<SOUND>().run();
    assert_passes(&report);
    assert!(report.stats().mishaps[&Mishap::Crash] > 50, "{report}");
    let kills = lease::trial::<SOUND>().mishaps([Mishap::Kill]);
    assert_passes(&kills.seeds(0..20).run());
}

#[test]
fn a_livelock_is_caught_and_shrunk_to_a_run_that_a_sound_lease_passes() {
    let report = lease::trial::<LIVELOCKS>().run();
    assert_fails(&report, Invariant::Progress, "nobody leads");
    assert!(report.step_count() <= 3, "{report}");
    assert_passes(&replay(lease::trial::<SOUND>(), &report.schedule()));
}

#[test]
fn a_lease_that_trusts_two_clocks_is_caught_and_the_clock_stays_in_the_schedule() {
    let report = lease::trial::<TRUSTS_TWO_CLOCKS>().run();
    assert_fails(&report, Invariant::Check, "lead at once");
    assert!(report.to_string().contains("  monotonic "), "{report}");
    assert_passes(&replay(lease::trial::<SOUND>(), &report.schedule()));
}

#[test]
fn a_lease_needs_a_margin_for_as_much_as_its_clocks_drift() {
    let report = lease::trial::<SOUND>().drift(0.3).seeds(0..1000).run();
    assert_fails(&report, Invariant::Check, "lead at once");
}

#[test]
fn no_progress_is_owed_once_kills_leave_no_majority() {
    let schedule = "dotset-chaos 1\npeers 2\n0ms B kill\nhealed A do null";
    assert_passes(&replay(lease::trial::<SOUND>(), schedule));
}

const PROMPT: u8 = 0;
const MUTE: u8 = 1;
const STUCK_AFTER_CRASH: u8 = 2;
const FORGETFUL: u8 = 3;

/// Gossips a set of numbers, and replies to an add with the size of the set.
struct Numbers<const MISTAKE: u8> {
    all: BTreeSet<u32>,
    is_stuck: bool,
}

impl<const MISTAKE: u8> Protocol for Numbers<MISTAKE> {
    type Op = u32;
    type Message = BTreeSet<u32>;
    type Disk = BTreeSet<u32>;
    type Read = BTreeSet<u32>;

    fn start(all: Self::Disk, _: &mut Io<Self>) -> Self {
        let is_stuck = MISTAKE == MUTE || MISTAKE == STUCK_AFTER_CRASH && !all.is_empty();
        Self { all, is_stuck }
    }

    fn operate(&mut self, number: u32, ticket: Ticket, io: &mut Io<Self>) {
        self.all.extend((MISTAKE != FORGETFUL).then_some(number));
        io.save(self.all.clone());
        if !self.is_stuck {
            io.reply(ticket, self.all.len());
        }
    }

    fn receive(&mut self, _from: usize, numbers: Self::Message, _: &mut Io<Self>) {
        self.all.extend(numbers);
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        io.broadcast(self.all.clone());
    }

    fn read(&self) -> Self::Read {
        self.all.clone()
    }
}

fn numbers<const MISTAKE: u8>() -> Trial<Rules<Numbers<MISTAKE>>> {
    Numbers::trial(|rng| rng.u32(..1000)).ops(15).seeds(0..30)
}

#[test]
fn a_protocol_that_never_acknowledges_fails_unless_it_says_so() {
    let report = numbers::<MUTE>().run();
    assert_fails(&report, Invariant::Progress, "no operation of the run");
    assert_eq!(report.step_count(), 1, "{report}");
    assert_passes(&replay(numbers::<PROMPT>(), &report.schedule()));

    let crashed = "dotset-chaos 1\npeers 2\n0ms A do 7\n0ms A crash";
    let report = replay(numbers::<MUTE>(), crashed);
    assert_fails(&report, Invariant::Progress, "never acknowledges 7");
    assert_passes(&replay(numbers::<PROMPT>(), crashed));

    let killed = "dotset-chaos 1\npeers 3\n0ms A do 7\n1ms A kill\nhealed A do 8";
    let report = replay(numbers::<MUTE>(), killed).to_string();
    assert!(report.contains("B never acknowledges 7"), "{report}");

    assert_passes(&numbers::<MUTE>().must_acknowledge(|_| false).run());
}

#[test]
fn a_peer_that_is_stuck_after_a_crash_is_caught_by_an_operation_after_healing() {
    let report = numbers::<STUCK_AFTER_CRASH>().run();
    assert_fails(
        &report,
        Invariant::Progress,
        "made after the faults stopped",
    );
    assert!(report.schedule().contains("\nhealed "), "{report}");
    assert!(report.step_count() <= 4, "{report}");
    assert_passes(&replay(numbers::<PROMPT>(), &report.schedule()));
}

#[test]
fn the_history_excuses_exactly_what_crashes_and_lost_disks_take() {
    let mishaps = [Mishap::Crash, Mishap::Restore, Mishap::Wipe, Mishap::Kill];
    let trial = || numbers::<PROMPT>().mishaps(mishaps);
    let excused = trial().check(|all, history| {
        let mut calls = history.calls().iter();
        assert!(calls.all(|call| call.acknowledged_at.is_some() != call.crashed_at.is_some()));
        assert!(history.durable().all(|number| all.contains(number)));
    });
    assert_passes(&excused.run());
    let strict = trial().check(|all, history| {
        assert!(history.acknowledged().all(|it| all.contains(it)), "lost");
    });
    assert_fails(&strict.run(), Invariant::Check, "lost");
}

#[test]
fn a_call_has_its_times_its_result_and_its_peers_fate() {
    let schedule = "dotset-chaos 1\npeers 2\nmonotonic B 90s -100000ppm\n\
                    0ms A do 7\n20ms A do 8\n21ms A crash\n30ms A wipe\n40ms B do 9";
    let trial = numbers::<PROMPT>().check(|_, history| {
        let millis = |time: Option<Duration>| time.map(|it| it.as_millis());
        let calls = history.calls().iter().map(|call| {
            let times = [
                Some(call.at),
                call.acknowledged_at,
                call.crashed_at,
                call.disk_lost_at,
            ];
            (times.map(millis), call.result::<usize>())
        });
        let expected = [
            ([Some(0), Some(10), None, Some(30)], Some(1)),
            ([Some(20), None, Some(21), Some(30)], None),
            ([Some(40), Some(50), None, None], Some(1)),
        ];
        assert_eq!(calls.collect::<Vec<_>>(), expected);
        assert_eq!(history.clock(0), history.now());
        let slow = Duration::from_secs(90) + history.now() * 9 / 10;
        assert_eq!(history.clock(1), slow);
    });
    assert_passes(&replay(trial, schedule));
}

#[test]
fn a_failed_check_shows_what_the_other_peers_read() {
    let schedule = "dotset-chaos 1\npeers 5\ntopology chain\n0ms C kill\n1ms A do 1\n1ms E do 2";
    let trial = numbers::<PROMPT>().check(|all, _| assert!(!all.contains(&1), "a one"));
    let report = replay(trial, schedule).to_string();
    let found = "A reads {1} in the end: a one (B reads {1}; D, E read {2})";
    assert!(report.contains(found), "{report}");
}

/// With no operation at all, a correct protocol would miss this goal too.
#[test]
fn a_missed_goal_is_not_shrunk_to_a_run_that_asks_nothing() {
    fn trial<const MISTAKE: u8>() -> Trial<Rules<Numbers<MISTAKE>>> {
        numbers().eventually(|all, _| assert!(!all.is_empty(), "empty"))
    }
    let report = trial::<FORGETFUL>().run();
    assert_fails(&report, Invariant::Progress, "empty");
    assert_eq!(report.step_count(), 1, "{report}");
    assert_passes(&replay(trial::<PROMPT>(), &report.schedule()));
}

/// The reads agree, and stay the same, long before the goal is met.
#[test]
fn a_goal_has_the_whole_budget_and_no_more() {
    let reached_at = |seconds| {
        let trial = numbers::<PROMPT>().eventually(move |_, history| {
            assert!(history.now() > Duration::from_secs(seconds), "not yet");
        });
        replay(trial, "dotset-chaos 1\npeers 2")
    };
    assert_passes(&reached_at(59));
    assert_fails(&reached_at(61), Invariant::Progress, "not yet");
}

/// With no operation at all the second check fails too, and that run is the shorter.
#[test]
fn a_shrunk_schedule_fails_the_same_check() {
    let trial = numbers::<PROMPT>()
        .check(|all, _| assert!(all.len() < 3, "three or more"))
        .check(|all, _| assert!(!all.is_empty(), "none"));
    let report = trial.run();
    assert_fails(&report, Invariant::Check, "three or more");
    assert_eq!(report.step_count(), 3, "{report}");
}

//! A failure's way from a seed to a regression test, with the counter of the example.

#[allow(dead_code, reason = "the example has a `main`")]
#[path = "../../examples/own_protocol.rs"]
mod counter;

use std::{
    cell::Cell,
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use counter::trial;
use dotset::chaos::{Invariant, Mishap, Schedule};

fn panic_of(test: impl FnOnce()) -> String {
    let payload = catch_unwind(AssertUnwindSafe(test)).expect_err("it should panic");
    *payload.downcast().unwrap()
}

#[test]
fn a_counter_that_acknowledges_before_it_saves_is_caught_shrunk_and_drawn() {
    let report = trial::<false>().run();
    let violation = report.violation().unwrap();
    assert_eq!(violation.invariant, Invariant::Check);
    assert!(violation.detail.contains("was acknowledged"), "{report}");
    assert_eq!(report.step_count(), 2, "{report}");
    for part in [
        "id=\"chart\"",
        "id=\"diagram\"",
        "acknowledges",
        "was acknowledged",
    ] {
        assert!(report.html().contains(part), "{part}");
    }

    let again = trial::<false>()
        .seeds(report.seed()..report.seed() + 1)
        .run();
    assert_eq!(again.schedule(), report.schedule());
}

/// The example runs 1,000 seeds.
#[test]
fn the_mended_counter_passes() {
    let report = trial::<true>().run();
    assert_eq!(report.violation(), None, "{report}");
    let stats = report.stats();
    assert!(
        (1..stats.operations).contains(&stats.acknowledged),
        "{report}"
    );
    assert_eq!(stats.converged_runs, 100);
}

#[test]
fn a_failure_names_its_seed_its_steps_and_a_file_that_replays_it() {
    let dir = tempfile::tempdir().unwrap();
    let message = panic_of(|| trial::<false>().output_dir(&dir).assert());
    let seed = trial::<false>().run().seed();
    let name = "trial-a_failure_names_its_seed_its_steps_and_a_file_that_replays_it";
    for part in [&format!("seed {seed} fails"), " do {\"Add\":", name] {
        assert!(message.contains(part), "{message}");
    }
    let file = dir.path().join(name).with_extension("chaos");
    assert!(file.with_extension("html").exists());

    let replayed = panic_of(|| trial::<false>().replay(&file).output_dir(&dir).assert());
    assert!(replayed.contains("was acknowledged"), "{replayed}");
    trial::<true>().replay(&file).assert();

    let refusal = fs::read_to_string(&file).unwrap().parse::<Schedule>();
    assert!(refusal.unwrap_err().to_string().contains("Trial::replay"));

    let unwritable = panic_of(|| trial::<false>().output_dir(file.join("x")).assert());
    assert!(unwritable.contains("cannot write") && unwritable.contains("dotset-chaos 1"));
}

#[test]
fn a_schedule_that_was_saved_earlier_still_fails() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/chaos/lost-add.chaos");
    let report = trial::<false>().replay(&file).run();
    assert_eq!(report.violation().unwrap().invariant, Invariant::Check);
    trial::<true>().replay(&file).assert();
}

#[test]
fn a_file_is_read_as_people_write_it_or_refused_with_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("by-hand.chaos");
    let replay = |lines: &str| {
        fs::write(
            &file,
            format!("\u{feff}dotset-chaos 1\r\npeers 2\r\n{lines}\r\n"),
        )
        .unwrap();
        trial::<true>().replay(&file).run()
    };
    let spaced = replay("0ms A do { \"Add\": 3 }  # what to do");
    assert_eq!(spaced.stats().acknowledged, 1);
    for (line, cause) in [
        ("0ms A do {\"Take\":3}", "unknown variant `Take`"),
        ("0ms A do {\"Add\":3} 4", "one JSON value"),
        ("0ms A do", "no operation"),
        ("0ms A add s x", "`do JSON`"),
        ("0ms A jump", "use do JSON, faults"),
        ("flaw early-ack", "no setting of a protocol"),
        ("monotonic C 1s +1ppm", "is no peer"),
        ("monotonic A 1s", "as in `monotonic B"),
        ("monotonic A 1s -1000000ppm", "from -500000 to 500000"),
        ("1ms healed A do 1", "has no time"),
        ("healed A crash", "`healed A do JSON`"),
        ("tests app", "your own app"),
    ] {
        let message = panic_of(|| drop(replay(line)));
        assert!(
            message.contains("by-hand.chaos: line 3: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_trial_that_could_test_nothing_is_refused() {
    for (message, cause) in [
        (
            panic_of(|| trial::<true>().seeds(5..5).assert()),
            "no seeds",
        ),
        (panic_of(|| trial::<true>().peers(1).assert()), "not 1"),
        (
            panic_of(|| trial::<true>().faults("lose=1").assert()),
            "lose",
        ),
        (
            panic_of(|| trial::<true>().mishaps([Mishap::Lie]).assert()),
            "cannot strike",
        ),
        (
            panic_of(|| trial::<true>().replay("missing.chaos").assert()),
            "missing.chaos",
        ),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_failure_that_does_not_repeat_says_so() {
    let has_run = Cell::new(false);
    let report = trial::<true>()
        .check(move |_, _| assert!(has_run.replace(true)))
        .run();
    assert!(report.violation().is_some());
    assert!(
        report.to_string().contains("did not happen again"),
        "{report}"
    );
}

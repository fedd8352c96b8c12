//! The chart of a whole run, and the conditions under it.

use std::collections::BTreeSet;

use dotset::chaos::Flaw;

use super::{Report, flaws::schedule};
use crate::engine::{Engine, in_both_browsers};

in_both_browsers!(
    a_green_chart_ends_at_zero_or_says_why_not,
    large_figures_and_narrow_bands_fit_a_phone
);

fn a_green_chart_ends_at_zero_or_says_why_not(engine: Engine) {
    for (victim, lasts, ending, verdict) in [
        (
            "D",
            ["ends 0", "ends 0", "ends 0", "down"],
            "all 3 running peers agreed",
            "converged:",
        ),
        (
            "B",
            ["ends 0", "down", "ends 2", "ends 2"],
            "cannot reach each other: A | C D.",
            "split:",
        ),
    ] {
        let saved =
            format!("peers 4\ntopology chain\n0s A add s x\n1s {victim} kill\n2s A add s y z");
        let report = Report::replay(engine, &saved);
        let browser = &report.browser;
        browser.screenshot(&format!("chaos-kill-{victim}"));
        assert_eq!(browser.texts("#chart .last"), lasts);
        assert!(browser.texts("#ending")[0].contains(ending));
        assert_eq!(browser.texts("header .ending"), [verdict]);
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn each_kind_of_mishap_has_its_own_mark_and_a_partition_names_its_sides() {
    let saved = "peers 4\nlatency 5ms\n0s faults drop=0.25\n100ms A add s x\n\
        200ms partition A C\n300ms B add s y\n1s heal\n1100ms A mute B\n1200ms B faults rate=300\n\
        1300ms C crash\n1400ms D restore\n1500ms A clone B\n1600ms B wipe\n1700ms D fail-commit\n\
        1800ms A clock +1s\n1900ms B lose-roster\n2s D kill";
    let report = Report::replay(Engine::Chromium, saved);
    let browser = &report.browser;
    browser.screenshot("chaos-mishaps");
    assert_eq!(browser.texts("#chart .cut"), ["A C", "B D", "A C", "B D"]);
    let marks = BTreeSet::from_iter(browser.texts("#chart .mishap"));
    assert_eq!(marks.len(), 10);
    assert_eq!(marks, BTreeSet::from_iter(browser.texts(".legend .mishap")));
    let settings = browser.texts(".list code");
    for setting in ["faults drop=0.25", "latency 5ms"] {
        assert!(settings.contains(&setting.into()), "{settings:?}");
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_pass_shows_each_peer_its_partitions_and_crashes_and_the_counts() {
    let report = Report::open(
        Engine::Chromium,
        "--seed 3 --peers 4 --ops 150 --mishaps partition,crash --faults drop=0.3,duplicate=0.2",
    );
    let browser = &report.browser;
    assert_eq!(browser.texts("#verdict"), ["1 run passed"]);
    assert_eq!(browser.texts("#chart .name"), ["A", "B", "C", "D"]);
    assert_eq!(
        report.count("#chart [data-mishap=crash]"),
        report.found["mishaps"]["crash"]
    );
    assert!(report.count("#chart .cut") > 0);
    assert_eq!(report.count("#diagram"), 0);
    let lines = "[...document.querySelectorAll('#chart .line')]";
    assert_eq!(
        browser.eval(&format!("{lines}.every(line => line.getBBox().height > 0)")),
        true
    );

    let names = browser.texts("#messages th");
    let numbers = browser.texts("#messages .number");
    for (name, field) in [
        ("sent", "messages"),
        ("dropped", "dropped"),
        ("duplicated", "duplicated"),
        ("merged to no effect", "merged_to_no_effect"),
    ] {
        let row = names.iter().position(|shown| shown == name).unwrap();
        assert_eq!(
            numbers[row].replace(',', ""),
            report.found[field].to_string()
        );
    }
    report.assert_self_contained_and_fitting("passed");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn after_a_kill_among_64_peers_most_rows_are_survivors() {
    let args = "--seed 3 --peers 64 --mishaps kill --ops 20 --faults off";
    let report = Report::open(Engine::Chromium, args);
    let lasts = report.browser.texts("#chart .last");
    let count = |last| lasts.iter().filter(|it| *it == last).count();
    assert_eq!((count("ends 0"), count("down")), (14, 3));
    report.assert_says(
        "#selection",
        "14 of 43 members that were not killed, 3 of 21 that were killed",
    );
    report.assert_self_contained_and_fitting("survivors");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn guests_are_marked_counted_apart_and_all_listed() {
    let mut report = Report::replay(Engine::Chromium, "peers 4; guest add=s; 10ms E add s x");
    assert_eq!(report.browser.texts("#chart .guest + .name"), ["E"]);
    report.assert_says("#run", "4 members and 1 guest");
    report.assert_says("#guests", "E: guest add=s");
    report.assert_says("#ending", "all 4 running members agreed. 1 guest held just");
    assert!(!report.text("main").contains("peers 4"));

    report.replay_next(&format!(
        "peers 2{}; latency 7ms",
        "; guest read=s".repeat(45)
    ));
    assert_eq!(report.count("#guests code"), 45);
    report.assert_says("#guests summary", "and 29 more");
    report.assert_says("#settings", "latency 7ms");
    report.assert_says(
        "#selection",
        "2 of 2 members that were not killed, 15 of 45 guests",
    );
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_guest_that_holds_what_no_member_does_is_not_said_to_agree() {
    let schedule =
        "peers 2; guest read=s; 10ms A add s x; 1s partition C; 1s A crash; 1s B wipe; 1s A wipe";
    let report = Report::replay(Engine::Chromium, schedule);
    assert_eq!(report.found["guests_ahead"], 1);
    assert_eq!(report.browser.texts(".peer:has(.ahead) .name"), ["C"]);
    report.assert_says(
        "#ending",
        "all 2 running members agreed. Of the guests, C also held",
    );
    report.assert_says("#finding", "1 guest ended with what a member lacks");
    report.assert_self_contained_and_fitting("ahead");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn faults_losses_and_rules_are_called_what_they_are() {
    let lossy = "peers 2; 0s A faults drop=0.9; 10ms B add s x; 10ms A crash; 1s A start";
    let mut report = Report::replay(Engine::Chromium, lossy);
    assert_eq!(report.browser.texts("#faults code"), ["A faults drop=0.9"]);
    report.assert_says("#blocked", "a peer that was down");
    assert!(!report.text("#messages").contains("cut"));

    report.replay_next(&schedule(Flaw::NoRepair));
    assert_eq!(report.browser.texts("#faults code"), ["faults off"]);
    assert_eq!(report.text("#chart .violation"), "convergence is violated");
}

fn large_figures_and_narrow_bands_fit_a_phone(engine: Engine) {
    let members: String = (0..1200).map(|number| format!(" m{number}")).collect();
    let schedule = format!(
        "peers 6; guest read=s; 0s partition A B; 10ms A add s{members}; 100ms heal; 1s partition C; 2s heal"
    );
    let report = Report::replay(engine, &schedule);
    report.assert_says("#chart", "peak 1,201");
    report.assert_self_contained_and_fitting("peaks");
}

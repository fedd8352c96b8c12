//! The verdict, the finding and the commands, and the page of real peers.

use super::{Report, save};
use crate::engine::Engine;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_header_uses_the_names_of_the_drawing() {
    let schedule = "peers 5; flaw borrow-name; 10ms E wipe; 15ms E add s x";
    let report = Report::replay(Engine::Chromium, schedule);
    let failure = &report.found["failure"];
    assert_ne!(failure["dot"], failure["shrunk"]["dot"]);
    report.assert_says("#finding", failure["shrunk"]["detail"].as_str().unwrap());
    report.assert_says("#unshrunk", failure["detail"].as_str().unwrap());
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_page_of_many_runs_repeats_all_of_them_or_the_one_that_it_shows() {
    let report = Report::open(Engine::Chromium, "--seed 4 --runs 3 --ops 5");
    assert_eq!(
        report.text("#repeat-all"),
        "dotset chaos --seed 4 --runs 3 --ops 5"
    );
    assert_eq!(report.text("#repeat"), "dotset chaos --seed 4 --ops 5");
    report.assert_self_contained_and_fitting("many");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_flaw_that_is_not_caught_is_not_green() {
    let mut report = Report::replay(Engine::Chromium, "peers 2; flaw no-quota; 0s A add s x");
    report.assert_says("header.partial", "not caught: the planted flaw no-quota");
    report.replay_next("peers 2; 0s A add s x");
    assert_eq!(report.count("header.passed"), 1);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_on_real_peers_says_what_ran_and_what_was_left_out() {
    let schedule = "peers 2; guest read=s; flaw no-disk; latency 9ms; 0ms A add s x; 1ms A clock +1s; 2ms A mute C";
    let report = Report::of(Engine::Chromium, |dir| save(dir, schedule) + " --quic");
    assert_eq!(report.text("header.failed #invariant"), "truthful-wait");
    report.assert_says(
        "#finding",
        report.found["failure"]["detail"].as_str().unwrap(),
    );
    report.assert_says("#run", "2 peers with real stores, over QUIC");
    report.assert_says("#left-out", "1 guest and 2 of 3 steps");
    report.assert_says("#schedule", "0ms A add s x");
    assert_eq!(
        report.browser.texts("#settings code"),
        ["grace 300s", "flaw no-disk"]
    );
    assert_eq!(report.count("#chart, #diagram"), 0);
    report.assert_no_debug_text();
    report.assert_self_contained_and_fitting("quic");
}

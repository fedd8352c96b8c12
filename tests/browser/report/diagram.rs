//! The drawing of a shrunk failure.

use dotset::chaos::Flaw;

use super::{Report, flaws::schedule};
use crate::engine::{Engine, in_both_browsers};

in_both_browsers!(the_violation_is_in_view_on_a_phone_and_with_64_peers);

fn the_violation_is_in_view_on_a_phone_and_with_64_peers(engine: Engine) {
    // Only a peer that the chart has no room for in alphabetical order goes wrong.
    let saved = "peers 64\ntopology mesh\nflaw early-ack\n\
        300ms BK add s x\n305ms BK clock +1s\n306ms BK crash\n307ms BK start\n\
        308ms BK add s y\n309ms BK crash";
    let report = Report::replay(engine, saved);
    let browser = &report.browser;
    assert_eq!(browser.texts("#chart .blamed .name"), ["BK"]);
    assert!(
        browser
            .texts("#diagram .names small")
            .contains(&"was BK".into())
    );
    assert!(report.count("#diagram .life") <= 4);
    for row in ["did-write", "acknowledged", "commit"] {
        let marked = browser.texts(&format!("#diagram .{row} mark"));
        assert_eq!(
            marked[0].strip_prefix('+').unwrap(),
            report.found["failure"]["shrunk"]["dot"],
            "{row}"
        );
    }
    for width in [1200, 390] {
        browser.resize(width, 900);
        browser.screenshot(&format!("chaos-64-{width}"));
        for selector in ["#diagram .violation span", "#chart .violation span"] {
            let top =
                format!("scrollY + document.querySelector('{selector}').getBoundingClientRect().y");
            browser.eval(&format!("scrollTo(0, {top} - 100)"));
            assert!(browser.is_in_view(selector), "{selector} at {width}");
        }
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_shows_its_shrunk_history() {
    let report = Report::open(
        Engine::Chromium,
        "--runs 20 --ops 60 --guests 0 --flaw reuse-writer",
    );
    let (browser, failure) = (&report.browser, &report.found["failure"]);
    assert_eq!(browser.texts("#invariant"), ["unique-dots"]);
    assert_eq!(browser.texts("#repeat")[0], failure["repeat"]);
    assert_eq!(browser.texts("#schedule")[0], failure["shrunk"]["schedule"]);
    assert!(report.count("#diagram .did-write") >= 2 && report.count("#diagram .did-mishap") >= 1);
    assert_eq!(
        browser.texts("#diagram .violation span"),
        ["unique-dots is violated"]
    );
    report.assert_self_contained_and_fitting("failed");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn markup_in_a_schedule_stays_text() {
    let saved =
        "peers 2\nflaw early-ack\n0s A add <u>s <u>x\n1s A add <u>s </svg><u>&amp;\n1s A crash";
    let report = Report::replay(Engine::Chromium, saved);
    assert_eq!(report.count("u"), 0);
    assert!(report.browser.texts("#finding")[0].contains("<u>s"));
    assert!(report.browser.texts("#diagram .did-write span")[0].starts_with("A add <u>s <"));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_parked_push_and_a_whole_pass_are_drawn() {
    let parked = "seed 2; peers 3; flaw names-from-digests; 10ms C put k m2 v18; 20ms B put k m2 v20; 20ms C wipe";
    let mut report = Report::replay(Engine::Chromium, parked);
    report.assert_says("#diagram li.set-aside", "parks that push");
    report.assert_says("#diagram li.applied", "applies 1 parked push");
    report.assert_self_contained_and_fitting("parked");

    report.replay_next(&schedule(Flaw::NoSnapshot));
    report.assert_says("#diagram li.set-aside", "C stages that repair");
    let passes = report.browser.texts("#diagram li.applied > span");
    let torn = "C applies the whole pass, and gains +A:2 −A:1";
    assert_eq!(passes.last().unwrap(), torn);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_birth_is_explained_and_repeats_are_folded() {
    let mut report = Report::replay(Engine::Chromium, &schedule(Flaw::EarlyAck));
    report.assert_says("#finding", r#"A:1 (an add of "x" in s)"#);
    report.assert_says("#key", ":0 is a birth");

    report.replay_next(&schedule(Flaw::KeepFirstEntry));
    assert!(report.count("#diagram li") < 50);
    report.replay_next(&schedule(Flaw::NoRepair));
    assert!(report.count("#diagram li") < 30);
    report.assert_says("#diagram .gap", "repeats of the rows above are left out");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_guest_is_marked_in_the_drawing() {
    let report = Report::replay(Engine::Chromium, &schedule(Flaw::NoQuota));
    assert_eq!(report.browser.texts("#diagram .guest + .name"), ["C"]);
    report.assert_says("#shrunk-guests", "C: guest add=s,quota=1");
}

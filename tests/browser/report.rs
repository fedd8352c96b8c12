//! `dotset chaos --report`.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    driver::Browser,
    engine::{Engine, in_both_browsers},
};

in_both_browsers!(
    a_green_chart_ends_at_zero_or_says_why_not,
    the_violation_is_in_view_on_a_phone_and_with_64_peers,
);

struct Report {
    browser: Browser,
    /// What the same command printed with `--json`.
    found: Value,
    _dir: TempDir,
}

impl Report {
    /// `saved` is put in the file `saved`, for `--replay`.
    fn open(engine: Engine, args: &str, saved: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("saved"), saved).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
        command
            .current_dir(&dir)
            .args(["chaos", "--json", "--report", "report.html"]);
        let output = command.args(args.split(' ')).output().unwrap();
        let found = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let browser = Browser::open(
            engine,
            &format!("file://{}", dir.path().join("report.html").display()),
        );
        Self {
            browser,
            found,
            _dir: dir,
        }
    }

    fn count(&self, selector: &str) -> usize {
        self.browser.texts(selector).len()
    }

    fn assert_self_contained_and_fitting(&self) {
        let browser = &self.browser;
        browser.assert_no_errors();
        assert_eq!(
            browser.eval("performance.getEntriesByType('resource').length"),
            0
        );
        for width in [1200, 390] {
            browser.resize(width, 900);
            assert!(browser.fits_its_window());
        }
    }
}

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
        let saved = format!(
            "dotset-chaos 1\npeers 4\ntopology chain\n0s A add s x\n1s {victim} kill\n2s A add s y z"
        );
        let report = Report::open(engine, "--replay saved", &saved);
        let browser = &report.browser;
        browser.screenshot(&format!("chaos-kill-{victim}"));
        assert_eq!(browser.texts("#chart .last"), lasts);
        assert!(browser.texts("#ending")[0].contains(ending));
        assert_eq!(browser.texts("header .ending"), [verdict]);
    }
}

fn the_violation_is_in_view_on_a_phone_and_with_64_peers(engine: Engine) {
    // Only a peer that the chart has no room for in alphabetical order goes wrong.
    let saved = "dotset-chaos 1\npeers 64\ntopology mesh\nflaw early-ack\n\
        300ms BK add s x\n305ms BK clock +1s\n306ms BK crash\n307ms BK start\n\
        308ms BK add s y\n309ms BK crash";
    let report = Report::open(engine, "--replay saved", saved);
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
            &marked[0][1..],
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
fn each_kind_of_mishap_has_its_own_mark_and_a_partition_names_its_sides() {
    let saved = "dotset-chaos 1\npeers 4\nlatency 5ms\n0s faults drop=0.25\n100ms A add s x\n\
        200ms partition A C\n300ms B add s y\n1s heal\n1100ms A mute B\n1200ms B faults rate=300\n\
        1300ms C crash\n1400ms D restore\n1500ms A clone B\n1600ms B wipe\n1700ms D fail-commit\n\
        1800ms A clock +1s\n1900ms B lose-roster\n2s D kill";
    let report = Report::open(Engine::Chromium, "--replay saved", saved);
    let browser = &report.browser;
    browser.screenshot("chaos-mishaps");
    assert_eq!(browser.texts("#chart .cut"), ["A C", "B D", "A C", "B D"]);
    let marks = BTreeSet::from_iter(browser.texts("#chart .mishap"));
    assert_eq!(marks.len(), 10);
    assert_eq!(marks, BTreeSet::from_iter(browser.texts(".legend .mishap")));
    let settings = browser.texts("#settings code");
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
        "",
    );
    let browser = &report.browser;
    browser.screenshot("chaos-passed");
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
    report.assert_self_contained_and_fitting();
    browser.screenshot("chaos-passed-phone");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_shows_its_shrunk_history() {
    let report = Report::open(
        Engine::Chromium,
        "--runs 20 --ops 60 --guests 0 --flaw reuse-writer",
        "",
    );
    let (browser, failure) = (&report.browser, &report.found["failure"]);
    browser.screenshot("chaos-failed");
    assert_eq!(browser.texts("#invariant"), ["unique-dots"]);
    assert_eq!(browser.texts("#repeat")[0], failure["repeat"]);
    assert_eq!(browser.texts("#schedule")[0], failure["shrunk"]["schedule"]);
    assert!(report.count("#diagram .did-write") >= 2 && report.count("#diagram .did-mishap") >= 1);
    assert_eq!(
        browser.texts("#diagram .violation span"),
        ["unique-dots is violated"]
    );
    report.assert_self_contained_and_fitting();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn markup_in_a_schedule_stays_text() {
    let saved = "dotset-chaos 1\npeers 2\nflaw early-ack\n0s A add <u>s <u>x\n1s A add <u>s </svg><u>&amp;\n1s A crash";
    let report = Report::open(Engine::Chromium, "--replay saved", saved);
    assert_eq!(report.count("u"), 0);
    assert!(report.browser.texts("header p")[1].contains("<u>s"));
    assert!(report.browser.texts("#diagram .did-write span")[0].starts_with("A add <u>s <"));
}

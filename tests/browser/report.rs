//! `dotset chaos --report`.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::driver::Browser;

struct Report {
    browser: Browser,
    /// What the same command printed with `--json`.
    found: Value,
    _dir: TempDir,
}

impl Report {
    /// `saved` is put in the file `saved`, for `--replay`.
    fn open(args: &str, saved: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("saved"), saved).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
        command
            .current_dir(&dir)
            .args(["chaos", "--json", "--report", "report.html"]);
        let output = command.args(args.split(' ')).output().unwrap();
        let found = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let browser = Browser::open(&format!(
            "file://{}",
            dir.path().join("report.html").display()
        ));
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
        assert_eq!(browser.errors(), [] as [Value; 0]);
        assert_eq!(
            browser.eval("performance.getEntriesByType('resource').length"),
            0
        );
        for width in [1200, 400] {
            browser.resize(width, 900);
            assert_eq!(
                browser.eval("document.documentElement.scrollWidth <= innerWidth"),
                true
            );
        }
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_pass_shows_each_peer_its_partitions_and_crashes_and_the_counts() {
    let report = Report::open(
        "--seed 3 --peers 4 --ops 150 --mishaps partition,crash --faults drop=0.3,duplicate=0.2",
        "",
    );
    let browser = &report.browser;
    browser.screenshot("chaos-passed");
    assert_eq!(browser.texts("#verdict"), ["1 run passed"]);
    assert_eq!(browser.texts("#chart .name"), ["A", "B", "C", "D"]);
    assert_eq!(
        report.count("#chart path.crash"),
        report.found["mishaps"]["crash"]
    );
    assert!(report.count("#chart rect.cut") > 0);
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
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_shows_its_shrunk_history() {
    let report = Report::open("--runs 20 --ops 60 --flaw reuse-writer", "");
    let (browser, failure) = (&report.browser, &report.found["failure"]);
    browser.screenshot("chaos-failed");
    assert_eq!(browser.texts("#invariant"), ["unique-dots"]);
    assert_eq!(browser.texts("#repeat")[0], failure["repeat"]);
    assert_eq!(browser.texts("#schedule")[0], failure["shrunk"]["schedule"]);
    assert!(report.count("#diagram .did-write") >= 2 && report.count("#diagram .did-crash") >= 1);
    assert_eq!(
        browser.texts("#diagram .violation"),
        ["unique-dots is violated"]
    );
    report.assert_self_contained_and_fitting();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn markup_in_a_schedule_stays_text() {
    let saved = "dotset-chaos 1\npeers 2\nflaw early-ack\n0s A add <u>s <u>x\n0s A add <u>s </svg><u>&amp;\n0s A crash";
    let report = Report::open("--replay saved", saved);
    assert_eq!(report.count("u"), 0);
    assert!(report.browser.texts("header p")[1].contains("<u>s"));
    assert!(report.browser.texts("#diagram .did-write text")[0].starts_with("add <u>s <"));
}

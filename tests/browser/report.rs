//! `dotset chaos --report`.

mod chart;
mod diagram;
mod flaws;
mod header;

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{driver::Browser, engine::Engine};

/// Words that leave their box or the window, and boxes of words that lie on each other.
const MISFITS: &str = "(() => {
    const boxOf = node => {
        const range = document.createRange();
        range.selectNodeContents(node);
        return range.getBoundingClientRect();
    };
    const leaves = (a, b) => a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 2 || a.bottom > b.bottom + 2;
    const meets = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
    const all = selector => [...document.querySelectorAll(selector)].filter(node => boxOf(node).width > 0);
    const outside = [
        ['#diagram li > span', 'li'], ['#diagram time', 'time'], ['.figures', '.peer'], ['.who', '.peer'],
        [':is(.calm, .rules .violation) > span', '#chart'], ['.list > code', 'section'],
    ].flatMap(([words, box]) => all(words).filter(node => leaves(boxOf(node), node.closest(box).getBoundingClientRect())));
    const halfShown = all('.band span').filter(node => {
        const [words, band] = [boxOf(node), node.parentNode.getBoundingClientRect()];
        return meets(words, band) && leaves(words, band);
    });
    const labels = all('.figures, .who, .rules span, .names span');
    const piled = labels.filter(a => labels.some(b => a !== b && meets(boxOf(a), boxOf(b))));
    return [...outside, ...halfShown, ...piled].map(node => node.textContent);
})()";

struct Report {
    browser: Browser,
    /// What the same command printed with `--json`.
    found: Value,
    dir: TempDir,
}

/// Returns what the command printed, and its page's address.
fn run(dir: &TempDir, args: &str) -> (Value, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
    command
        .current_dir(dir)
        .args(["chaos", "--json", "--report", "report.html"]);
    let output = command.args(args.split(' ')).output().unwrap();
    let found = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let page = dir.path().join("report.html");
    (found, format!("file://{}", page.display()))
}

/// Saves a schedule that has `; ` between its lines, and returns the arguments that replay it.
fn save(dir: &TempDir, schedule: &str) -> String {
    let text = format!("dotset-chaos 1\n{}", schedule.replace("; ", "\n"));
    fs::write(dir.path().join("saved"), text).unwrap();
    "--replay saved".into()
}

impl Report {
    fn of(engine: Engine, args: impl FnOnce(&TempDir) -> String) -> Self {
        let dir = TempDir::new().unwrap();
        let (found, url) = run(&dir, &args(&dir));
        Self {
            browser: Browser::open(engine, &url),
            found,
            dir,
        }
    }

    fn open(engine: Engine, args: &str) -> Self {
        Self::of(engine, |_| args.into())
    }

    fn replay(engine: Engine, schedule: &str) -> Self {
        Self::of(engine, |dir| save(dir, schedule))
    }

    /// Another page in the same browser, which is slow to start.
    fn replay_next(&mut self, schedule: &str) {
        self.dir = TempDir::new().unwrap();
        let (found, url) = run(&self.dir, &save(&self.dir, schedule));
        self.found = found;
        self.browser.go_to(&url);
    }

    fn count(&self, selector: &str) -> usize {
        self.browser.texts(selector).len()
    }

    fn text(&self, selector: &str) -> String {
        self.browser.texts(selector).join(" ")
    }

    #[track_caller]
    fn assert_says(&self, selector: &str, words: &str) {
        let text = self.text(selector);
        assert!(text.contains(words), "{selector}: {text}");
    }

    #[track_caller]
    fn assert_no_debug_text(&self) {
        let text = self.text("main");
        for debug in ["Some(", "None", "{", "}", "[", "::", "?:"] {
            assert!(!text.contains(debug), "{debug} in {text}");
        }
        let mut numbers = text.split(|c: char| !c.is_ascii_hexdigit());
        assert_eq!(numbers.find(|it| it.len() >= 12), None, "{text}");
    }

    #[track_caller]
    fn assert_nothing_is_cut(&self) {
        assert!(self.browser.fits_its_window(), "{}", self.found);
        assert_eq!(self.browser.eval(MISFITS), json!([]), "{}", self.found);
    }

    /// It also leaves screenshots under `name`, if they are asked for.
    #[track_caller]
    fn assert_self_contained_and_fitting(&self, name: &str) {
        let browser = &self.browser;
        browser.assert_no_errors();
        assert_eq!(
            browser.eval("performance.getEntriesByType('resource').length"),
            0
        );
        for width in [1200, 390] {
            browser.resize(width, 900);
            browser.screenshot(&format!("chaos-{name}-{width}"));
            self.assert_nothing_is_cut();
        }
    }
}

//! What a trial found, as a message and as files.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    thread,
};

use crate::chaos::{Findings, Schedule, Stats, Violation, report::summary};

const UNREPEATABLE: &str = "The failure did not happen again, so it was not shrunk. Something differs between runs: \
                            look for a HashMap's order, a real clock, or randomness that is not from the seed.";

/// What the runs of a [`Trial`](super::Trial) came to. [`Display`](fmt::Display) gives a summary,
/// with the seed and the shrunk steps of a failure.
#[derive(Debug)]
#[must_use = "a failure goes unnoticed unless `violation` is looked at"]
pub struct Report {
    pub(super) findings: Findings,
    /// The call that runs the shown schedule again.
    pub(super) repeat: String,
    pub(super) html: String,
}

impl Report {
    /// What the shrunk failure breaks, or `None` if every run passed.
    pub fn violation(&self) -> Option<&Violation> {
        self.findings.smallest().1
    }

    /// The seed that failed, or else the first.
    pub fn seed(&self) -> u64 {
        self.findings.shown.seed()
    }

    /// The shrunk failure, or else the first run, as a file for [`Trial::replay`](super::Trial::replay).
    pub fn schedule(&self) -> String {
        summary::saved_schedule(&self.findings)
    }

    /// How many steps that [schedule](Self::schedule) has.
    pub fn step_count(&self) -> usize {
        self.findings.smallest().0.step_count()
    }

    /// What all the runs went through.
    pub fn stats(&self) -> &Stats {
        &self.findings.stats
    }

    /// The page that `dotset chaos --report` draws. It has no script and nothing to fetch.
    pub fn html(&self) -> &str {
        &self.html
    }

    pub(super) fn smallest_failure(&self) -> Option<&Schedule> {
        let (schedule, violation) = self.findings.smallest();
        violation.map(|_| schedule)
    }

    /// Writes the schedule and the page, and says where. If it cannot, it gives the schedule itself.
    pub(super) fn keep(&self, dir: Option<&Path>) -> String {
        let program = env::current_exe().unwrap_or_default();
        let dir = dir.map_or_else(|| program.with_file_name("chaos"), PathBuf::from);
        let stem = file_stem(&program);
        let [schedule, page] = ["chaos", "html"].map(|kind| dir.join(format!("{stem}.{kind}")));
        let written = fs::create_dir_all(&dir)
            .and_then(|()| fs::write(&schedule, self.schedule()))
            .and_then(|()| fs::write(&page, &self.html));
        match written {
            Ok(()) => format!("report  {}\nreplay  .replay({schedule:?})", page.display()),
            Err(error) => format!(
                "cannot write in {}: {error}. This is the schedule:\n\n{}",
                dir.display(),
                self.schedule()
            ),
        }
    }
}

/// Cargo's test harness names each thread after its test.
fn file_stem(program: &Path) -> String {
    let thread = thread::current();
    let name = match thread.name() {
        Some("main") | None => program.file_stem().unwrap_or_default().to_string_lossy(),
        Some(test) => test.replace("::", "-").into(),
    };
    name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&summary::lines(&self.findings, &self.repeat).join("\n"))?;
        if self.findings.violation.is_some() && self.findings.shrunk.is_none() {
            write!(f, "\n\n{UNREPEATABLE}")?;
        }
        Ok(())
    }
}

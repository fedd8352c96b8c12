//! What many runs came to: the one tally of seeds, for `dotset chaos` and for a trial.

use super::{Outcome, Schedule, Stats, Violation, shrink::Shrunk};

#[derive(Debug)]
pub(crate) struct Findings {
    pub runs: u64,
    pub violations: u64,
    pub stats: Stats,
    pub over_quic: bool,
    /// The failing run with the lowest seed, or else the first run.
    pub shown: Schedule,
    /// What that run breaks.
    pub violation: Option<Violation>,
    /// `None` for a failure that does not repeat, as one over QUIC may not.
    pub shrunk: Option<Shrunk>,
}

impl Findings {
    pub fn of_one_run(outcome: Outcome, schedule: Schedule) -> Self {
        Self {
            runs: 1,
            violations: outcome.violation.is_some().into(),
            stats: outcome.stats,
            over_quic: false,
            shown: schedule,
            violation: outcome.violation,
            shrunk: None,
        }
    }

    /// The sum does not depend on the order, so runs may end in any.
    pub fn plus(self, other: Self) -> Self {
        let mut both = [self, other];
        both.sort_by_key(|it| (it.violation.is_none(), it.shown.seed()));
        let [mut sum, other] = both;
        sum.runs += other.runs;
        sum.violations += other.violations;
        sum.stats += other.stats;
        sum
    }

    /// Shrinks the shown run, if it failed.
    pub fn shrink(&mut self, run: &dyn Fn(&Schedule) -> Outcome) {
        if self.violation.is_some() {
            self.shrunk = Shrunk::of(&self.shown, run);
        }
    }

    /// The smallest schedule that shows the finding, and what it breaks.
    pub fn smallest(&self) -> (&Schedule, Option<&Violation>) {
        match &self.shrunk {
            Some(shrunk) => (&shrunk.schedule, Some(&shrunk.violation)),
            None => (&self.shown, self.violation.as_ref()),
        }
    }
}

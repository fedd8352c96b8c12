//! What many runs came to: the one tally of seeds, for `dotset chaos` and for a trial.

use std::{collections::BTreeMap, time::Duration};

use super::{Outcome, Schedule, Stats, Violation, shrink::Shrunk};

/// How many seeds are kept of the runs that ended alike.
const MAX_SEEDS: usize = 8;

/// How far the check of convergence got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    Converged,
    Split,
    Uncompared,
}

/// The runs that had one [`Ending`].
#[derive(Debug, Default)]
pub(crate) struct Ended {
    pub runs: u64,
    /// The longest time from the last fault to agreement.
    pub slowest: Duration,
    /// The lowest few, in order.
    pub seeds: Vec<u64>,
}

impl Ended {
    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.slowest = self.slowest.max(other.slowest);
        self.seeds.extend(other.seeds);
        self.seeds.sort();
        self.seeds.truncate(MAX_SEEDS);
    }
}

#[derive(Debug)]
pub(crate) struct Findings {
    pub runs: u64,
    pub violations: u64,
    pub stats: Stats,
    pub endings: BTreeMap<Ending, Ended>,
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
        let stats = &outcome.stats;
        let endings = [
            (Ending::Converged, stats.converged_runs),
            (Ending::Split, stats.split_runs),
            (Ending::Uncompared, stats.uncompared_runs),
        ];
        let ended = |runs| Ended {
            runs,
            slowest: stats.slowest_convergence,
            seeds: vec![schedule.seed()],
        };
        let endings = endings.into_iter().filter(|&(_, runs)| runs > 0);
        Self {
            endings: endings.map(|(how, runs)| (how, ended(runs))).collect(),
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
        for (how, ended) in other.endings {
            sum.endings.entry(how).or_default().add(ended);
        }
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

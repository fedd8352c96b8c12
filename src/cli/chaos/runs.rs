//! Many runs on all cores, summed so that the result does not depend on their order.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::chaos::{
    Plan, Schedule, Stats, Violation,
    report::{Failure, Findings, Shrunk},
};
use anyhow::Result;
use rayon::prelude::*;

use crate::cli::progress::Progress;

/// Runs over QUIC mostly wait for their next step, so several share a core.
const QUIC_RUNS_PER_CORE: usize = 3;

pub enum Source {
    Drawn(Plan, RangeInclusive<u64>),
    Saved(Schedule),
}

#[derive(Default)]
struct Tally {
    stats: Stats,
    violations: u64,
    first: Option<(u64, Violation)>,
}

impl Source {
    fn seeds(&self) -> RangeInclusive<u64> {
        match self {
            Self::Drawn(_, seeds) => seeds.clone(),
            Self::Saved(schedule) => schedule.seed()..=schedule.seed(),
        }
    }

    fn schedule(&self, seed: u64) -> Result<Schedule> {
        match self {
            Self::Drawn(plan, _) => Ok(plan.schedule(seed)?),
            Self::Saved(schedule) => Ok(schedule.clone()),
        }
    }
}

pub fn run_all(source: &Source, over_quic: bool) -> Result<Findings> {
    let seeds = source.seeds();
    let runs = seeds.end() - seeds.start() + 1;
    let (progress, done) = (Progress::new("running"), AtomicU64::new(0));
    let run_one = |seed| {
        let tally = Tally::of(&source.schedule(seed)?, over_quic);
        progress.set(done.fetch_add(1, Ordering::Relaxed) + 1, runs);
        tally
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores * if over_quic { QUIC_RUNS_PER_CORE } else { 1 };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()?;
    let tallies = seeds.clone().par_bridge().map(run_one);
    let tally = pool.install(|| tallies.try_reduce(Tally::default, |a, b| Ok(a.plus(b))))?;
    drop(progress);

    let shown = source.schedule(
        tally
            .first
            .as_ref()
            .map_or(*seeds.start(), |(seed, _)| *seed),
    )?;
    let failure = tally.first.map(|(_, violation)| Failure {
        violation,
        shrunk: (!over_quic).then(|| shrink(&shown)).flatten(),
    });
    Ok(Findings {
        runs,
        violations: tally.violations,
        stats: tally.stats,
        over_quic,
        shown,
        failure,
    })
}

fn shrink(failing: &Schedule) -> Option<Shrunk> {
    let _progress = Progress::new("shrinking");
    Shrunk::of(failing, &Schedule::run)
}

impl Tally {
    fn of(schedule: &Schedule, over_quic: bool) -> Result<Self> {
        let outcome = if over_quic {
            schedule.run_over_quic()?
        } else {
            schedule.run()
        };
        Ok(Self {
            stats: outcome.stats,
            violations: outcome.violation.is_some().into(),
            first: outcome
                .violation
                .map(|violation| (schedule.seed(), violation)),
        })
    }

    fn plus(mut self, other: Self) -> Self {
        self.stats += other.stats;
        self.violations += other.violations;
        self.first = self
            .first
            .into_iter()
            .chain(other.first)
            .min_by_key(|(seed, _)| *seed);
        self
    }
}

//! Many runs on all cores.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::{
    chaos::{Findings, Plan, Schedule},
    cli::progress::Progress,
};

/// Runs over QUIC mostly wait for their next step, so several share a core.
const QUIC_RUNS_PER_CORE: usize = 3;

pub enum Runs {
    Drawn(Plan, RangeInclusive<u64>),
    Saved(Schedule),
}

impl Runs {
    /// Makes every run, and shrinks the first that fails.
    pub fn run(self, over_quic: bool) -> Result<Findings> {
        let run = |schedule: Schedule| {
            let outcome = match over_quic {
                true => schedule.run_over_quic()?,
                false => schedule.run(),
            };
            Ok(Findings::of_one_run(outcome, schedule))
        };
        let progress = Progress::new("running");
        let mut findings = match self {
            Self::Saved(schedule) => run(schedule)?,
            Self::Drawn(plan, seeds) => {
                let (total, done) = (seeds.end() - seeds.start() + 1, AtomicU64::new(0));
                let each = seeds.par_bridge().map(|seed| -> Result<_> {
                    let findings = run(plan.schedule(seed)?);
                    progress.set(done.fetch_add(1, Ordering::Relaxed) + 1, total);
                    findings
                });
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                let threads = cores * if over_quic { QUIC_RUNS_PER_CORE } else { 1 };
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
                let sum = || each.try_reduce_with(|a, b| Ok(a.plus(b)));
                pool.build()?.install(sum).context("there are no seeds")??
            }
        };
        drop(progress);
        findings.over_quic = over_quic;
        if !over_quic {
            let _progress = Progress::new("shrinking");
            findings.shrink(&Schedule::run);
        }
        Ok(findings)
    }
}

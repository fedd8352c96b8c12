//! A user's code through many seeds, inside a test.

mod checks;
mod panics;
mod report;

use std::{
    fmt, fs,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

#[cfg(feature = "sim")]
pub(super) use self::panics::take_unnoticed_panic;
pub use self::report::Report;
pub(super) use self::{
    checks::{Check, Reads, brief, check_read, who_reads_what},
    panics::{checked, place_of_last_panic},
};
use super::{
    Findings, Mishap, Outcome, Plan, Rng, Schedule, Topology, Trace,
    draw::Operations,
    format::ReadOperation,
    kinds::Tested,
    operation::Operation,
    protocol::Monotonic,
    report::{Repeat, page},
};
use crate::{device::Grant, faults::FaultSpec};

/// Runs one schedule on a subject.
type Play<S> = fn(&S, &Schedule, Option<Trace>) -> (Outcome, Trace);

/// A chaos test of your own code. [`Protocol::trial`](super::Protocol::trial) or `sim::App::trial` begins one.
///
/// Each seed draws a run: the peers, the operations, the faults and the mishaps, except what is
/// pinned here. The first run that fails is shrunk to a few steps.
#[must_use = "a trial does nothing until `assert` or `run` is called"]
pub struct Trial<S> {
    pub(super) subject: S,
    pub(super) plan: Plan,
    /// One for each guest.
    pub(super) grants: Vec<Grant>,
    pub(super) drift_ppm: i32,
    tested: Tested,
    draw: Box<dyn Fn(&mut Rng) -> Operation>,
    read: ReadOperation,
    play: Play<S>,
    seeds: Range<u64>,
    saved: Option<PathBuf>,
    output: Option<PathBuf>,
}

impl<S> Trial<S> {
    pub(super) fn new<Op: Serialize + DeserializeOwned>(
        tested: Tested,
        subject: S,
        draw: impl Fn(&mut Rng) -> Op + 'static,
        play: Play<S>,
    ) -> Self {
        Self {
            subject,
            plan: Plan {
                guests: Some(0),
                ..Plan::default()
            },
            grants: Vec::new(),
            drift_ppm: Monotonic::USUAL_DRIFT_PPM,
            tested,
            draw: Box::new(move |rng| Operation::of(&draw(rng))),
            read: Operation::parse::<Op>,
            play,
            seeds: 0..100,
            saved: None,
            output: None,
        }
    }

    /// Which seeds to run. The default is `0..100`.
    pub fn seeds(mut self, seeds: Range<u64>) -> Self {
        self.seeds = seeds;
        self
    }

    /// Pins the number of peers, of which a seed draws 2 to 7.
    pub fn peers(mut self, peers: usize) -> Self {
        self.plan.peers = Some(peers);
        self
    }

    /// Pins the number of operations in a run, of which a seed draws 20 to 200.
    pub fn ops(mut self, ops: usize) -> Self {
        self.plan.ops = Some(ops);
        self
    }

    /// Pins which peers connect.
    pub fn topology(mut self, topology: Topology) -> Self {
        self.plan.topology = Some(topology);
        self
    }

    /// Pins what happens to messages, as a [`FaultSpec`] such as `drop=0.3,delay=0ms..200ms`, or `off`.
    ///
    /// # Panics
    ///
    /// If `spec` is no such thing.
    #[track_caller]
    pub fn faults(mut self, spec: &str) -> Self {
        self.plan.faults = Some(or_panic(spec.parse::<FaultSpec>()));
        self
    }

    /// Pins the mishaps: each of these strikes in every run, and no other does.
    ///
    /// By default a seed draws some of those that leave every disk as it is: partitions, one-way
    /// and slow links, crashes, disk errors and wrong clocks.
    ///
    /// # Panics
    ///
    /// If one of them means nothing to what is tested, as a lying guest does to a protocol.
    #[track_caller]
    pub fn mishaps(mut self, mishaps: impl IntoIterator<Item = Mishap>) -> Self {
        let mishaps: Vec<_> = mishaps.into_iter().collect();
        if let Some(mishap) = mishaps.iter().find(|&&it| !self.tested.can_suffer(it)) {
            panic!("the mishap {mishap} cannot strike your own {}", self.tested);
        }
        self.plan.mishaps = Some(mishaps);
        self
    }

    /// Runs the schedule in this file, in place of the seeds and all that is pinned.
    pub fn replay(mut self, file: impl AsRef<Path>) -> Self {
        self.saved = Some(file.as_ref().into());
        self
    }

    /// Where [`assert`](Self::assert) puts a failure's files. The default is `chaos`, beside the
    /// test's executable in cargo's target directory.
    pub fn output_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.output = Some(dir.as_ref().into());
        self
    }

    /// Calls [`run`](Self::run), and panics if a run failed.
    ///
    /// The message has the seed and the shrunk steps. It also names two files, which are called
    /// after the test: the schedule, for [`replay`](Self::replay), and the report as a page.
    #[track_caller]
    pub fn assert(&self) {
        let report = self.run();
        let Some(smallest) = report.smallest_failure() else {
            let (stats, is_drawn) = (report.stats(), self.saved.is_none());
            let all_failed = stats.operations > 0 && stats.acknowledged == 0;
            assert!(
                !(self.tested == Tested::App && is_drawn && all_failed),
                "no operation succeeded, so nothing was tested; `run().html()` shows the errors"
            );
            return;
        };
        // If the failure is a panic, this shows its place in the user's code.
        let _ = (self.play)(&self.subject, smallest, None);
        let files = report.keep(self.output.as_deref());
        panic!("{report}\n\n{files}\n");
    }

    /// Runs the seeds until one fails, and shrinks that one. It writes no file.
    ///
    /// # Panics
    ///
    /// If there are no seeds, a pinned value is out of range, or the file to replay cannot be read.
    #[track_caller]
    pub fn run(&self) -> Report {
        let play = |schedule: &Schedule, trace| {
            panics::quietly(|| (self.play)(&self.subject, schedule, trace))
        };
        let run = |schedule| Findings::of_one_run(play(&schedule, None).0, schedule);
        let mut findings = run(or_panic(self.first_schedule()));
        for seed in self.seeds.clone().skip(1) {
            if findings.violation.is_some() || self.saved.is_some() {
                break;
            }
            findings = findings.plus(run(or_panic(self.schedule(seed))));
        }
        findings.shrink(&|schedule| play(schedule, None).0);
        let seed = findings.shown.seed();
        let repeat = match &self.saved {
            Some(file) => format!(".replay({file:?})"),
            None => format!(".seeds({seed}..{})", seed + 1),
        };
        Report {
            html: page(
                &findings,
                Repeat {
                    shown: &repeat,
                    all: None,
                },
                &play,
            ),
            findings,
            repeat,
        }
    }

    fn first_schedule(&self) -> Result<Schedule, String> {
        let Some(file) = &self.saved else {
            let seed = self.seeds.clone().next();
            return self.schedule(seed.ok_or(format!("there are no seeds in {:?}", self.seeds))?);
        };
        let text = fs::read_to_string(file).map_err(|error| error.to_string());
        let read = |text: String| {
            Schedule::read(&text, self.tested, self.read).map_err(|error| error.to_string())
        };
        text.and_then(read)
            .map_err(|cause| format!("cannot replay {}: {cause}", file.display()))
    }

    fn schedule(&self, seed: u64) -> Result<Schedule, String> {
        let operations = Operations {
            tested: self.tested,
            grants: &self.grants,
            draw: &self.draw,
            drift_ppm: self.drift_ppm,
        };
        let schedule = self.plan.schedule_of(seed, Some(operations));
        schedule.map_err(|error| error.to_string())
    }
}

/// For a mistake in the test itself.
#[track_caller]
pub(super) fn or_panic<T>(result: Result<T, impl fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl<S> fmt::Debug for Trial<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial")
            .field("plan", &self.plan)
            .field("seeds", &self.seeds)
            .finish_non_exhaustive()
    }
}

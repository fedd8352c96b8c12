//! What a report is made from.

use crate::{
    DeviceName,
    chaos::{Outcome, Schedule, Stats, Trace, Violation},
};

/// Runs a schedule on whatever was tested, and keeps a record.
pub type Tracer<'a> = &'a dyn Fn(&Schedule) -> (Outcome, Trace);

/// What all the runs came to.
#[derive(Debug)]
pub struct Findings {
    pub runs: u64,
    pub violations: u64,
    pub stats: Stats,
    pub over_quic: bool,
    /// The failing run with the lowest seed, or else the first run.
    pub shown: Schedule,
    pub failure: Option<Failure>,
}

#[derive(Debug)]
pub struct Failure {
    pub violation: Violation,
    /// Runs over QUIC do not repeat exactly, so they are not shrunk.
    pub shrunk: Option<Shrunk>,
}

#[derive(Debug)]
pub struct Shrunk {
    pub schedule: Schedule,
    pub violation: Violation,
    /// What each of its peers was called before.
    pub former_names: Vec<DeviceName>,
}

impl Findings {
    /// The smallest schedule that shows the finding, and what it breaks.
    pub fn smallest(&self) -> (&Schedule, Option<&Violation>) {
        match &self.failure {
            None => (&self.shown, None),
            Some(failure) => match &failure.shrunk {
                Some(shrunk) => (&shrunk.schedule, Some(&shrunk.violation)),
                None => (&self.shown, Some(&failure.violation)),
            },
        }
    }
}

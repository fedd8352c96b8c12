//! What a report is made from.

use crate::chaos::{Schedule, Stats, Violation};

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
}

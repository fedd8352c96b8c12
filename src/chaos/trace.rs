//! A record of one run, to draw pictures from. Peers are numbered from zero.

use std::time::Duration;

/// What happened in a run, in order of time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The peers' condition, after each step and at short intervals.
    pub samples: Vec<Sample>,
    /// The steps, and the earliest of the messages that carried dots.
    pub moments: Vec<Moment>,
}

/// Every peer's condition at one time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// When, since the run began.
    pub at: Duration,
    /// One for each peer.
    pub peers: Vec<PeerSample>,
}

/// One peer's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerSample {
    /// Its distance from convergence: the dots of which some other peer knows more.
    pub behind: usize,
    /// Whether it is not running.
    pub down: bool,
    /// Whether a partition cuts one of its links, one way or both.
    pub partitioned: bool,
}

/// One thing that happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Moment {
    /// When, since the run began.
    pub at: Duration,
    /// Where; `None` for the whole group.
    pub peer: Option<usize>,
    /// What kind of thing.
    pub kind: MomentKind,
    /// In a few words.
    pub text: String,
}

/// What kind of thing a [`Moment`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MomentKind {
    /// An add or a remove.
    Write,
    /// A peer stopped, whatever became of its disk.
    Crash,
    /// Any other step.
    Step,
    /// The faults stopped for good.
    Calm,
    /// A message with dots in it left.
    Sent,
    /// A copy of a message arrived.
    Arrived {
        /// The place in [`Trace::moments`] of its sending.
        sent: usize,
    },
    /// A message was lost on its way to this peer.
    Lost {
        /// The place in [`Trace::moments`] of its sending.
        sent: usize,
    },
}

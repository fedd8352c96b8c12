//! A record of one run, to draw pictures from. Peers are numbered from zero.

use std::time::Duration;

use super::{Mishap, step::PeerId};

/// What happened in a run, in order of time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The peers' condition, after each step and at short intervals.
    pub samples: Vec<Sample>,
    /// The steps, and the earliest of the messages that carried dots.
    pub moments: Vec<Moment>,
    /// When the peers were found to agree, if they were.
    pub agreed_at: Option<Duration>,
    /// The running peers at that time, grouped by who could reach whom.
    pub pieces: Vec<Vec<usize>>,
}

impl Trace {
    pub(super) fn agreed(&mut self, at: Duration, pieces: &[Vec<PeerId>]) {
        let numbers = |piece: &Vec<PeerId>| piece.iter().map(|peer| peer.0).collect();
        self.agreed_at = Some(at);
        self.pieces = pieces.iter().map(numbers).collect();
    }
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
    /// Its distance from convergence: the dots of which some surviving member knows more.
    pub behind: usize,
    /// Whether it is not running.
    pub down: bool,
    /// During a partition, the first peer on its side.
    pub side: Option<usize>,
    /// Whether a single link of its own is cut, one way or both.
    pub link_cut: bool,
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
    /// The first few dots that it is about, such as `+A:3` (live) or `-A:2` (removed).
    pub dots: Vec<String>,
}

/// What kind of thing a [`Moment`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MomentKind {
    /// An add or a remove.
    Write,
    /// A peer told its caller that a write had succeeded.
    Acknowledged,
    /// A commit began, reached the disk, or failed.
    Commit,
    /// A mishap struck.
    Mishap(Mishap),
    /// Every peer's faults were replaced.
    Faults,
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

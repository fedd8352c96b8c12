//! A record of one run, to draw pictures from. Peers are numbered from zero, and times count
//! from the start of the run.

use std::time::Duration;

use super::{Mishap, step::PeerId};

/// What happened in a run, in order of time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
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
pub(crate) struct Sample {
    pub at: Duration,
    pub peers: Vec<PeerSample>,
}

/// One peer's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PeerSample {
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
pub(crate) struct Moment {
    pub at: Duration,
    /// Where; `None` for the whole group.
    pub peer: Option<usize>,
    pub kind: MomentKind,
    /// In a few words.
    pub text: String,
    /// The first few dots that it is about, such as `+A:3` (live) or `-A:2` (removed).
    pub dots: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MomentKind {
    /// An add or a remove.
    Write,
    /// A peer told its caller that a write had succeeded.
    Acknowledged,
    /// A commit began, reached the disk, or failed.
    Commit,
    Mishap(Mishap),
    /// Every peer's faults were replaced.
    Faults,
    /// Any other step.
    Step,
    /// The faults stopped for good.
    Calm,
    /// A message with dots in it left.
    Sent,
    /// A copy of a message arrived. `sent` is the place of its sending in [`Trace::moments`].
    Arrived {
        sent: usize,
    },
    /// A message was lost on its way to this peer.
    Lost {
        sent: usize,
    },
}

#[cfg(test)]
mod tests {
    use crate::chaos::{Plan, Trace};

    #[test]
    fn in_a_run_that_converged_every_running_peer_ends_at_distance_zero() {
        let short = Plan {
            ops: Some(15),
            ..Plan::default()
        };
        for seed in 0..60 {
            let (outcome, trace) = short.schedule(seed).unwrap().play(Some(Trace::default()));
            let mut samples = trace.samples.iter();
            let last = samples.rfind(|sample| Some(sample.at) == trace.agreed_at);
            let at_zero = last
                .unwrap()
                .peers
                .iter()
                .all(|peer| peer.down || peer.behind == 0);
            assert!(at_zero || outcome.stats.converged_runs == 0, "seed {seed}");
        }
    }
}

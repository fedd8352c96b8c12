//! A record of one run, to draw pictures from. Peers are numbered from zero, and times count
//! from the start of the run.

use std::time::Duration;

use super::{Mishap, captions::NamedRun, step::PeerId};

const MAX_MOMENTS: usize = 20_000;

/// What happened in a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// The peers' condition, after each step and at short intervals.
    pub samples: Vec<Sample>,
    /// The steps, and the earliest of the messages that carried dots or led to something. They are
    /// in order of time, but for the sending of a message that was noted only when it arrived.
    pub moments: Vec<Moment>,
    /// The place of the first moment of the step or event that is under way. It is left set by
    /// the one that breaks a promise.
    pub input_from: Option<usize>,
    /// When the peers were found to agree, if they were.
    pub agreed_at: Option<Duration>,
    /// The running peers at that time, grouped by who could reach whom.
    pub pieces: Vec<Vec<usize>>,
    /// The guests that ended with more than their views.
    pub guests_ahead: Vec<usize>,
}

impl Trace {
    /// Then it takes only steps, the ends of messages that it has, and a message that breaks a promise.
    pub(super) fn is_full(&self) -> bool {
        self.moments.len() >= MAX_MOMENTS
    }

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
    /// The dots that it is about.
    pub(super) dots: Vec<NamedRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MomentKind {
    /// An add or a remove.
    Write,
    /// A peer told its caller that a write or a wait had succeeded.
    Acknowledged,
    /// A commit began, reached the disk, or failed.
    Commit,
    Mishap(Mishap),
    /// Any other step.
    Step,
    /// The faults stopped for good.
    Calm,
    /// A message left.
    Sent,
    /// A copy of a message arrived. `sent` is the place of its sending in [`Trace::moments`].
    Arrived {
        sent: usize,
    },
    /// A message was lost on its way to this peer.
    Lost {
        sent: usize,
    },
    /// The planted flaw dropped the message that had just arrived, or changed its entries.
    Tampered,
    /// The peer parked a push, or staged an Answer.
    SetAside,
    /// It applied a whole pass, or pushes that it had parked.
    Applied,
}

impl MomentKind {
    /// Whether it is a step of the schedule, or the end of them.
    pub fn is_step(self) -> bool {
        matches!(
            self,
            Self::Write | Self::Mishap(_) | Self::Step | Self::Calm
        )
    }

    /// For a message's arrival or loss, the place of its sending.
    pub fn sent(self) -> Option<usize> {
        match self {
            Self::Arrived { sent } | Self::Lost { sent } => Some(sent),
            _ => None,
        }
    }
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

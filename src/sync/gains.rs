//! Which writers this replica has lately gained entries of.
//!
//! A closing Ask must learn of every entry that came after its walk began. With thousands of
//! writers it cannot list all that it has seen, so the responder names the few that have been busy.
//! Time is the replica's rank, which the asker knows from a digest.

use std::collections::VecDeque;

use crate::crdt::{DotSet, Replica, Writer};

pub(super) const MAX_WRITERS: usize = 128;

pub(super) struct Gains {
    /// Each writer with the rank after its latest gain, the latest last.
    writers: VecDeque<(Writer, u64)>,
    /// Nothing is known of the gains up to this rank.
    known_after: u64,
}

impl Gains {
    pub fn new(rank: u64) -> Self {
        Self {
            writers: VecDeque::new(),
            known_after: rank,
        }
    }

    /// `dots` have just moved in `replica`.
    pub fn record(&mut self, dots: &DotSet, replica: &Replica) {
        for runs in dots.runs().chunk_by(|a, b| a.writer == b.writer) {
            if runs
                .iter()
                .all(|run| replica.live_in(run.span()).next().is_none())
            {
                continue;
            }
            let writer = runs[0].writer;
            if let Some(at) = self.writers.iter().rposition(|&(known, _)| known == writer) {
                self.writers.remove(at);
            } else if self.writers.len() == MAX_WRITERS
                && let Some((_, forgotten)) = self.writers.pop_front()
            {
                self.known_after = forgotten;
            }
            self.writers.push_back((writer, replica.rank()));
        }
    }

    /// The writers that gained after `rank`, in order; `None` if that is too long ago to tell.
    pub fn since(&self, rank: u64, replica: &Replica) -> Option<Vec<Writer>> {
        (self.known_after..=replica.rank())
            .contains(&rank)
            .then(|| {
                let later = self.writers.iter().filter(|&&(_, at)| at > rank);
                let mut writers: Vec<_> = later.map(|&(writer, _)| writer).collect();
                writers.sort_unstable();
                writers
            })
    }
}

//! How dots and sync messages appear in a trace.

use std::collections::BTreeMap;

use super::step::PeerId;
use crate::crdt::{Delta, Dot, Writer};

const MOST_DOTS: usize = 8;

/// Names each dot after the peer that made it.
#[derive(Default)]
pub(super) struct Writers {
    /// Whose each writer is, and which of that peer's, from 1.
    owners: BTreeMap<Writer, (PeerId, usize)>,
    counts: BTreeMap<PeerId, usize>,
}

impl Writers {
    pub fn meet(&mut self, peer: PeerId, writer: Writer) {
        self.owners.entry(writer).or_insert_with(|| {
            let count = self.counts.entry(peer).or_default();
            *count += 1;
            (peer, *count)
        });
    }

    /// Such as `A:3`, or `A2:3` for A's second writer.
    pub fn name(&self, dot: Dot) -> String {
        match self.owners.get(&dot.writer) {
            Some((peer, 1)) => format!("{peer}:{}", dot.counter),
            Some((peer, nth)) => format!("{peer}{nth}:{}", dot.counter),
            None => dot.to_string(),
        }
    }

    /// The first few, as `+A:3` if the dot is live and `-A:2` if not.
    pub fn signed(&self, mut dots: impl Iterator<Item = (Dot, bool)>) -> Vec<String> {
        let name =
            |(dot, is_live)| format!("{}{}", if is_live { '+' } else { '-' }, self.name(dot));
        let mut names: Vec<_> = dots.by_ref().take(MOST_DOTS).map(name).collect();
        names.extend(dots.next().map(|_| "…".into()));
        names
    }

    pub fn of_delta(&self, delta: &Delta) -> Vec<String> {
        let live = delta.live().map(|(dot, _)| (dot, true));
        let removed = delta
            .removed()
            .runs()
            .iter()
            .filter_map(|run| run.without_names())
            .flat_map(|run| run.dots());
        self.signed(live.chain(removed.map(|dot| (dot, false))))
    }
}

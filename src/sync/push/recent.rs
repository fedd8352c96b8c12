//! The pushes that this member has lately applied, for neighbours that missed them.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::OVERHEAD;
use crate::{
    crdt::{Dot, DotSet, Run},
    sync::message::Push,
};

const KEPT_FOR: Duration = Duration::from_secs(30);

struct Kept {
    push: Push,
    /// Those of its names that it was the first to bring.
    names: DotSet,
    bytes: usize,
    at: Duration,
}

#[derive(Default)]
pub(in crate::sync) struct Recent {
    /// In the order in which they were applied.
    pushes: VecDeque<Kept>,
    dropped: usize,
    /// From the last name of each run to the run, and the place of its push among all that were kept.
    places: BTreeMap<Dot, (Run, usize)>,
    bytes: usize,
}

impl Recent {
    /// The oldest go once they take over `max_bytes`.
    pub fn keep(&mut self, push: Push, names: DotSet, max_bytes: usize, now: Duration) {
        let (place, bytes) = (
            self.dropped + self.pushes.len(),
            push.size_bound() + OVERHEAD,
        );
        self.places
            .extend(names.runs().iter().map(|&run| (run.last(), (run, place))));
        self.pushes.push_back(Kept {
            push,
            names,
            bytes,
            at: now,
        });
        self.bytes += bytes;
        while self.bytes > max_bytes {
            self.drop_oldest();
        }
    }

    /// The pushes that bring all of `names`, oldest first; `None` unless each is here.
    pub fn bringing(&self, names: &DotSet) -> Option<Vec<&Push>> {
        let mut places = Vec::new();
        for wanted in names.runs() {
            let (mut next, mut kept) = (wanted.first(), self.places.range(wanted.first()..));
            while next <= wanted.last() {
                let (_, &(run, place)) = kept.next().filter(|(_, (run, _))| run.first() <= next)?;
                next = run.span().end;
                places.push(place);
            }
        }
        places.sort_unstable();
        places.dedup();
        Some(
            places
                .iter()
                .map(|place| &self.pushes[place - self.dropped].push)
                .collect(),
        )
    }

    pub fn drop_old(&mut self, now: Duration) {
        while self
            .pushes
            .front()
            .is_some_and(|kept| kept.at + KEPT_FOR <= now)
        {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.pushes.pop_front() {
            (self.dropped, self.bytes) = (self.dropped + 1, self.bytes - oldest.bytes);
            for run in oldest.names.runs() {
                self.places.remove(&run.last());
            }
        }
    }
}

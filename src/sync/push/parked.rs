//! Pushes that came before something that they come after.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::OVERHEAD;
use crate::{
    crdt::{Dot, DotSet, Run},
    device::DeviceName,
    sync::message::Push,
};

/// What they wait for may have been lost with its writer, so they do not wait for ever.
const KEPT_FOR: Duration = Duration::from_secs(30);

pub(in crate::sync) struct Arrived {
    pub push: Push,
    pub from: DeviceName,
    pub at: Duration,
}

impl Arrived {
    fn bytes(&self) -> usize {
        self.push.size_bound() + OVERHEAD
    }
}

#[derive(Default)]
pub(in crate::sync) struct Parked {
    /// By one unseen name that each needs, and then in the order of their arrival.
    waiting: BTreeMap<(Dot, u64), Arrived>,
    arrivals: u64,
    /// Those whose name has come, and that must be looked at again.
    woken: VecDeque<Arrived>,
    /// The waiting pushes' names, each run by its last.
    names: BTreeMap<Dot, Run>,
    bytes: usize,
}

impl Parked {
    /// Drops `arrived` if it is a copy, or if `max_bytes` are parked already.
    pub fn park(&mut self, arrived: Arrived, needed: Dot, max_bytes: usize) {
        let is_copy = |run: Run| self.names.get(&run.last()) == Some(&run);
        if self.bytes > max_bytes || arrived.push.order.names().all(is_copy) {
            return;
        }
        (self.arrivals, self.bytes) = (self.arrivals + 1, self.bytes + arrived.bytes());
        self.names
            .extend(arrived.push.order.names().map(|run| (run.last(), run)));
        self.waiting.insert((needed, self.arrivals), arrived);
    }

    /// These names are now seen.
    pub fn wake(&mut self, names: Run) {
        let needing = (names.first(), 0)..=(names.last(), u64::MAX);
        for (_, arrived) in self
            .waiting
            .extract_if(needing, |_, _| true)
            .collect::<Vec<_>>()
        {
            self.release(&arrived);
            self.woken.push_back(arrived);
        }
    }

    pub fn pop_woken(&mut self) -> Option<Arrived> {
        self.woken.pop_front()
    }

    /// The parts of `names` that no waiting push brings.
    pub fn lacks(&self, names: Run) -> Vec<Run> {
        let later = self.names.range(names.first()..).map(|(_, &run)| run);
        let here: DotSet = later.map_while(|run| run.clip(names.span())).collect();
        here.missing(names).collect()
    }

    /// Whether a waiting push has `name`, or a later one of its writer.
    pub fn has_from(&self, name: Dot) -> bool {
        self.names
            .range(name..)
            .next()
            .is_some_and(|(last, _)| last.writer == name.writer)
    }

    pub fn pushes(&self) -> impl Iterator<Item = &Push> {
        self.waiting.values().map(|arrived| &arrived.push)
    }

    pub fn drop_old(&mut self, now: Duration) {
        let old = self
            .waiting
            .extract_if(.., |_, arrived| arrived.at + KEPT_FOR <= now);
        for (_, arrived) in old.collect::<Vec<_>>() {
            self.release(&arrived);
        }
    }

    fn release(&mut self, arrived: &Arrived) {
        self.bytes -= arrived.bytes();
        for run in arrived.push.order.names() {
            self.names.remove(&run.last());
        }
    }
}

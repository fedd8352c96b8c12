//! Removed dots that are applied a slice at a time. One run of a few bytes can retire a million
//! entries, and reads would wait for all of it.

use std::collections::VecDeque;

use crate::crdt::{DotSet, Replica, Run};

#[derive(Debug, Default)]
pub(crate) struct Removals(VecDeque<Run>);

impl Removals {
    pub fn extend(&mut self, dots: &DotSet) {
        self.0.extend(dots.runs());
    }

    pub fn run_count(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out the first dots, up to where `limit` of them are live in `replica`. A run counts
    /// as one at least.
    pub fn take_slice(&mut self, replica: &Replica, limit: usize) -> DotSet {
        let (mut slice, mut room) = (Vec::new(), limit as u64);
        while room > 0
            && let Some(mut run) = self.0.pop_front()
        {
            let before = room;
            let last = replica.live_in(run.span()).find_map(|live| {
                let taken = live.len().min(room);
                room -= taken;
                (room == 0).then_some(live.start + taken)
            });
            if let Some(end) = last.filter(|&end| end < run.end) {
                self.0.push_front(Run { start: end, ..run });
                run.end = end;
            }
            room = room.min(before - 1);
            slice.push(run);
        }
        slice.into_iter().collect()
    }
}

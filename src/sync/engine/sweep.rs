//! Retiring expired entries. That removes them everywhere, so one wrong clock must not do it.

use std::time::Duration;

use super::Engine;
use crate::{
    crdt::{Delta, Dot, DotSet, Order, Span, Timestamp},
    sync::{Maker, Now, Origin, message::Push},
};

/// How often an engine looks for expired entries to retire.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How far the search for the present writer's own expired entries has come.
#[derive(Clone, Copy)]
pub(super) struct OwnSweep(Timestamp, Dot);

impl OwnSweep {
    /// For a writer that is drawn at `now`. An entry that had expired by then was never seen to
    /// live, so its deadline may be right and the clock wrong.
    pub fn after(now: Timestamp) -> Self {
        Self(now, Span::ALL.end)
    }
}

impl Engine {
    /// Retires some of the entries that have expired by this clock alone, and says how many.
    /// Call it until that is none. They go on every device, so be sure that the clock is right.
    /// A guest retires none.
    pub fn sweep_by_own_clock(&mut self, now: Now) -> usize {
        self.handle_time(now);
        let count = if self.settings.grant.is_some() {
            0
        } else {
            let (count, delta) = self.retire_expired_by(now.wall);
            if count > 0 {
                self.end_own_batch(Maker::Expiry, Some(delta));
            }
            count
        };
        self.replan();
        count
    }

    /// Whether it holds entries that expired over a grace period ago.
    pub(crate) fn has_overdue(&self) -> bool {
        self.replica
            .expired_by(self.overdue_by(self.now.wall))
            .next()
            .is_some()
    }

    /// Whether a neighbour's clock has lately agreed with this one.
    pub(crate) fn has_second_clock(&self) -> bool {
        self.clock.confirmed(self.now).is_some()
    }

    pub(super) fn sweep(&mut self) {
        let looked_at = match self.clock.confirmed(self.now) {
            _ if self.settings.grant.is_some() => 0,
            Some(time) => {
                let (count, delta) = self.retire_expired_by(self.overdue_by(time));
                self.push_retired(&delta);
                count
            }
            None => self.retire_own_expired(),
        };
        let has_more = looked_at == self.settings.slice_len();
        self.next_sweep = self.now.monotonic
            + if has_more {
                Duration::ZERO
            } else {
                SWEEP_INTERVAL
            };
    }

    fn overdue_by(&self, time: Timestamp) -> Timestamp {
        time.saturating_sub(self.settings.expiry_grace)
    }

    fn retire_expired_by(&mut self, time: Timestamp) -> (usize, Delta) {
        let expired = self.replica.expired_by(time);
        let expired: Vec<_> = expired.take(self.settings.slice_len()).collect();
        (expired.len(), self.retire(expired.into_iter().collect()))
    }

    /// A jump of the wall clock draws a new writer. So for the present writer's entries, it has
    /// kept step with the monotonic clock, however wrong it is.
    fn retire_own_expired(&mut self) -> usize {
        let OwnSweep(deadline, dot) = self.own_sweep;
        let expired = self
            .replica
            .expired_after((deadline, dot), self.overdue_by(self.now.wall));
        let expired: Vec<_> = expired.take(self.settings.slice_len()).collect();
        if let Some(&(deadline, dot)) = expired.last() {
            self.own_sweep = OwnSweep(deadline, dot);
        }
        let writer = self.replica.writer();
        let dots = expired.iter().map(|&(_, dot)| dot);
        let delta = self.retire(dots.filter(|dot| dot.writer == writer).collect());
        self.push_retired(&delta);
        expired.len()
    }

    fn retire(&mut self, dots: DotSet) -> Delta {
        let delta = Delta::new([], dots);
        let merged = self.replica.merge(&delta);
        self.absorb(merged);
        self.publish(|| Origin::Expiry);
        delta
    }

    /// Every member retires them at about the same time, so that takes no name.
    fn push_retired(&mut self, delta: &Delta) {
        for piece in delta.split(self.settings.push_bytes()) {
            let push = Push {
                maker: Maker::Expiry,
                order: Order::default(),
                delta: piece.into(),
            };
            self.spread(push, DotSet::default(), None, &[]);
        }
    }
}

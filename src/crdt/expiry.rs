//! Deadlines. They filter reads, and leave the state and its fingerprint alone.

use std::ops::Bound::{Excluded, Included, Unbounded};

use super::{
    Change, Delta, Dot, DotSet, Member, Replica, Span, Timestamp, replica::note_visibility,
};

/// Sorts after every entry that expires at `moment`.
fn end_of(moment: Timestamp) -> (Timestamp, Dot) {
    (moment, Span::ALL.end)
}

impl Replica {
    /// Tells the replica the time, which reads go by from now on, and returns the members that
    /// expired with it. If the time went back, they are the members that returned.
    ///
    /// A replica reads no clock: until this is called, it is 1970 and nothing has expired.
    pub fn set_time(&mut self, now: Timestamp) -> Vec<Change> {
        let then = std::mem::replace(&mut self.now, now);
        if then == now || self.deadlines.is_empty() {
            return Vec::new();
        }
        let passed = self.deadlines.range((
            Excluded(end_of(then.min(now))),
            Included(end_of(then.max(now))),
        ));
        let mut affected: Vec<_> = passed
            .filter_map(|&(_, dot)| {
                let slot = self.live.slot(self.live.find(dot)?);
                Some((slot.set, Member::new(slot.body.read()?.1)))
            })
            .collect();
        affected.sort_unstable();
        affected.dedup();
        let changes = affected.iter().filter_map(|(set, member)| {
            let visible_at =
                |time| self.sets[*set].is_visible(&self.live, self.sets.key(member), time);
            let (was, is) = (visible_at(then), visible_at(now));
            note_visibility(&mut self.sets[*set], member, was, is)
        });
        changes.collect()
    }

    /// The next moment at which an entry expires, and [`set_time`](Self::set_time) is due.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines
            .range((Excluded(end_of(self.now)), Unbounded))
            .next()
            .map(|&(deadline, _)| deadline)
    }

    /// Retires up to `limit` entries that had expired by `moment`, to free their memory, and
    /// returns the delta for the other replicas. An entry that reads still see is left alone.
    ///
    /// This removes them everywhere, so do it only with a clock that others have confirmed.
    pub fn retire_expired(&mut self, moment: Timestamp, limit: usize) -> Delta {
        let removed: DotSet = self.expired_by(moment).take(limit).collect();
        let delta = Delta {
            removed,
            ..Delta::default()
        };
        self.merge(&delta);
        delta
    }

    pub(crate) fn time(&self) -> Timestamp {
        self.now
    }

    /// The entries after `last`, in the order of their deadlines, that had expired by `moment`.
    pub(crate) fn expired_after(
        &self,
        last: (Timestamp, Dot),
        moment: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, Dot)> {
        let later = self.deadlines.range((Excluded(last), Unbounded)).copied();
        later.take_while(move |&(deadline, _)| deadline <= moment)
    }

    pub(crate) fn expired_by(&self, moment: Timestamp) -> impl Iterator<Item = Dot> {
        self.deadlines
            .range(..=end_of(moment.min(self.now)))
            .map(|&(_, dot)| dot)
    }
}

//! Deadlines. They filter reads, and leave the state and its fingerprint alone.

use std::ops::Bound::{Excluded, Unbounded};

use super::{
    Change, Delta, Dot, DotSet, Merged, Replica, Span, Timestamp, entry::Content, marks::Hashed,
};

/// A point in the order in which entries expire: by deadline, and then by dot. It can fall
/// between two entries with one deadline, so a mass expiry can be taken in steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(Timestamp, Dot);

impl Moment {
    /// The moment at which all that expires by `time` has expired.
    pub fn end_of(time: Timestamp) -> Self {
        Self(time, Span::ALL.end)
    }

    /// Whether the entry `dot` with this deadline has expired.
    #[inline]
    pub fn is_past(self, deadline: Option<Timestamp>, dot: Dot) -> bool {
        deadline.is_some_and(|deadline| Self(deadline, dot) < self)
    }

    fn key(self) -> (Timestamp, Dot) {
        (self.0, self.1)
    }
}

impl Replica {
    /// Tells the replica the time, which reads go by from now on, and returns the members that
    /// expired with it. If the time went back, they are the members that returned.
    ///
    /// A replica reads no clock: until this is called, it is 1970 and nothing has expired.
    pub fn set_time(&mut self, now: Timestamp) -> Vec<Change> {
        self.advance_time(now, usize::MAX).changes.into_vec()
    }

    /// As [`set_time`](Self::set_time), with the changes to maps too, and in steps: it takes at
    /// most `limit` entries past their deadlines. Reads of members and keys go by `now` at once.
    /// Changes and counts catch up over the next calls, which
    /// [`next_deadline`](Self::next_deadline) asks for.
    pub fn advance_time(&mut self, now: Timestamp, limit: usize) -> Merged {
        self.now = now;
        let (goal, mut merged) = (Moment::end_of(now), Merged::default());
        for _ in 0..limit {
            let Some((dot, next)) = self.step_towards(goal) else {
                self.counted = goal;
                break;
            };
            let then = std::mem::replace(&mut self.counted, next);
            self.recount(dot, then, &mut merged);
        }
        self.finish(&mut merged);
        merged
    }

    /// The next moment at which an entry expires, and [`set_time`](Self::set_time) is due.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        if self.counted > Moment::end_of(self.now) {
            return Some(self.now);
        }
        let next = self.deadlines.range(self.counted.key()..).next();
        next.map(|&(deadline, _)| deadline)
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

    /// Only entries whose expiry has been reported, so that retiring them changes nothing visible.
    pub(crate) fn expired_by(&self, moment: Timestamp) -> impl Iterator<Item = Dot> {
        let end = Moment::end_of(moment.min(self.now)).min(self.counted);
        self.deadlines.range(..end.key()).map(|&(_, dot)| dot)
    }

    /// The next entry between `counted` and `goal`, and the moment just beyond it.
    fn step_towards(&self, goal: Moment) -> Option<(Dot, Moment)> {
        let (here, goal) = (self.counted.key(), goal.key());
        if here <= goal {
            let &(deadline, dot) = self.deadlines.range(here..goal).next()?;
            Some((dot, Moment(deadline, dot.next())))
        } else {
            let &(deadline, dot) = self.deadlines.range(goal..here).next_back()?;
            Some((dot, Moment(deadline, dot)))
        }
    }

    /// Notes what became of the member or key of `dot` between `then` and `counted`.
    fn recount(&mut self, dot: Dot, then: Moment, merged: &mut Merged) {
        let Some(entry) = self.live.find(dot).map(|place| self.live.entry(place)) else {
            return;
        };
        let index = self.indexes.entry(&entry.set);
        match entry.content() {
            Content::Mark(_, member) => {
                let key = Hashed::new(member, self.seed);
                let shows = |moment| index.marks.is_visible(&self.live, key, moment);
                let shown = (shows(then), shows(self.counted));
                merged.note_member(index, entry, member, shown);
            }
            Content::Put(put) => {
                let winner = |moment| index.keys.winner(&self.live, put.key, moment);
                let winners = (winner(then), winner(self.counted));
                index.count_key(winners);
                let was = || index.keys.values(&self.live, put.key, then, None);
                merged.touch_key(index, entry.share(put.key), was);
            }
            Content::Other => {}
        }
    }
}

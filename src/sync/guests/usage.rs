//! How much of the replica one guest takes up, under all the keys that it has had.

use std::sync::Arc;

use crate::crdt::{Entry, Replica, Span, Timestamp};

#[derive(Clone, Copy, Default)]
pub(in crate::sync) struct Usage {
    /// The entries of sets and maps that count towards its quota.
    pub unexpired: u64,
    /// Those that have expired and are not yet retired, and its stamps.
    pub expired: u64,
    pub stamps: u64,
    /// The gaps between its seen dots. Each costs as much as an entry.
    pub gaps: u64,
    /// The soonest deadline among the entries that count.
    pub falls_at: Option<Timestamp>,
    /// When it was counted. Since then, only what came on one link has been added.
    pub at: Timestamp,
    /// How many of its dots have moved since then on the word of other members.
    pub relayed: u64,
}

impl Usage {
    pub fn count(replica: &Replica, guest: &Arc<str>, at: Timestamp) -> Self {
        let mut usage = Self {
            at,
            ..Self::default()
        };
        for span in replica.writers_of_guest(guest).map(Span::of_writer) {
            usage.gaps += replica.seen_in(span).skip(1).count() as u64;
            for (_, entry) in replica
                .live_entries(span)
                .filter(|(dot, _)| dot.counter > 0)
            {
                *usage.of(entry, at) += 1;
            }
        }
        usage
    }

    /// The count that `entry` belongs to.
    pub fn of(&mut self, entry: &Entry, now: Timestamp) -> &mut u64 {
        if entry.set().is_bookkeeping() {
            return &mut self.stamps;
        }
        if entry.has_expired(now) {
            return &mut self.expired;
        }
        let deadline = entry.claim().and_then(|claim| claim.deadline);
        self.falls_at = self.falls_at.into_iter().chain(deadline).min();
        &mut self.unexpired
    }
}

//! How much of the replica one guest's key takes up.

use crate::crdt::{Entry, Replica, Span, Timestamp};

#[derive(Clone, Copy, Default)]
pub(in crate::sync) struct Usage {
    /// The entries of sets and maps that count towards its quota.
    pub unexpired: u64,
    /// Those that have expired and are not yet retired, and its stamps.
    pub expired: u64,
    pub stamps: u64,
    pub births: u64,
    /// The gaps between its seen dots. Each costs as much as an entry.
    pub gaps: u64,
    /// When it was counted. Since then, only what came on one link has been added.
    pub at: Timestamp,
    /// How many of its dots have moved since then on the word of other members.
    pub relayed: u64,
}

impl Usage {
    pub fn count(replica: &Replica, key_id: &[u8; 32], at: Timestamp) -> Self {
        let mut usage = Self {
            at,
            ..Self::default()
        };
        for span in replica.writers_of_key(key_id).map(Span::of_writer) {
            usage.gaps += replica.seen_in(span).skip(1).count() as u64;
            for (_, entry) in replica.live_entries(span) {
                *usage.of(entry, at) += 1;
            }
        }
        usage
    }

    /// The count that `entry` belongs to.
    pub fn of(&mut self, entry: &Entry, now: Timestamp) -> &mut u64 {
        match entry.set() {
            set if set.holds_births() => &mut self.births,
            set if set.holds_stamps() => &mut self.stamps,
            _ if entry.has_expired(now) => &mut self.expired,
            _ => &mut self.unexpired,
        }
    }
}

//! A transport's send buffer. It takes a message at once, and lets it out as fast as the wire is,
//! so a sender that has room learns nothing of how slow its link is.

use std::{collections::BTreeMap, num::NonZeroU64, time::Duration};

/// As much as QUIC holds for a stream.
const CAPACITY: usize = 1 << 20;

pub(in crate::chaos) struct SendBuffer {
    bandwidth: NonZeroU64,
    /// When all that it was given has left.
    pub empty_at: Duration,
    /// By the number of its Ask, the latest large Answer's frame, and when that has left.
    answers: BTreeMap<u64, (u64, Duration)>,
}

impl SendBuffer {
    pub fn new(bandwidth: NonZeroU64) -> Self {
        Self {
            bandwidth,
            empty_at: Duration::ZERO,
            answers: BTreeMap::new(),
        }
    }

    pub fn has_room(&self, now: Duration) -> bool {
        self.empty_at < now + time_for(CAPACITY, self.bandwidth)
    }

    /// Takes a frame, and says when it has left.
    pub fn push(&mut self, bytes: usize, now: Duration) -> Duration {
        self.empty_at = self.empty_at.max(now) + time_for(bytes, self.bandwidth);
        self.empty_at
    }

    /// The exchange has begun anew, so an Ask's number no longer names what it did.
    pub fn forget_answers(&mut self) {
        self.answers.clear();
    }

    /// The frame that it took last was a large Answer to `ask`. Says whether it still holds another.
    pub fn is_second_answer(&mut self, ask: u64, frame: u64, now: Duration) -> bool {
        let earlier = self.answers.insert(ask, (frame, self.empty_at));
        earlier.is_some_and(|(other, left)| other != frame && now < left)
    }
}

pub(in crate::chaos) fn time_for(bytes: usize, bandwidth: NonZeroU64) -> Duration {
    Duration::from_micros(bytes as u64 * 1_000_000 / bandwidth)
}

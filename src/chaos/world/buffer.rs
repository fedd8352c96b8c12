//! A transport's send buffer. It takes a message at once, and lets it out as fast as the wire is,
//! so a sender that has room learns nothing of how slow its link is.

use std::{collections::BTreeMap, num::NonZeroU64, time::Duration};

/// As much as QUIC holds for a stream.
const CAPACITY: usize = 1 << 20;

pub(super) struct SendBuffer {
    bandwidth: NonZeroU64,
    /// When all that it was given has left.
    pub empty_at: Duration,
    /// When the latest large Answer to each Ask has left.
    answers: BTreeMap<u64, Duration>,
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

    /// The frame that it took last was a large Answer to the Ask `number`.
    pub fn note_answer(&mut self, number: u64) {
        self.answers.insert(number, self.empty_at);
    }

    pub fn holds_answer(&self, number: u64, now: Duration) -> bool {
        self.answers.get(&number).is_some_and(|&left| now < left)
    }
}

pub(super) fn time_for(bytes: usize, bandwidth: NonZeroU64) -> Duration {
    Duration::from_micros(bytes as u64 * 1_000_000 / bandwidth)
}

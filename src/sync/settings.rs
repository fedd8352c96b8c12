//! The sizes that an engine works with.

use std::time::Duration;

use super::MAX_FRAME;

/// A simulation shrinks the sizes, so that a few members exercise what a million would.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The most that a push or an Answer is filled to.
    pub frame_bytes: usize,
    /// The most that an asker spends on telling one span exactly.
    pub exact_bytes: usize,
    /// A neighbour with more pushes than this waiting loses them, and is caught up by repair.
    pub push_queue_bytes: usize,
    /// How long an expired entry is kept before it is retired.
    pub expiry_grace: Duration,
    /// Whether there is a disk. Without one, everything counts as saved at once.
    pub durable: bool,
    /// Decides what the faults do to each message.
    pub fault_seed: u64,
}

impl Settings {
    /// The most entries that one push retires as it arrives: the largest batch that shares a commit.
    /// It shrinks with the frame.
    pub fn push_removals(&self) -> usize {
        self.frame_bytes / 6
    }

    /// The most entries that a longer job merges or retires before other work gets a turn.
    pub fn slice_len(&self) -> usize {
        self.frame_bytes / 32
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            frame_bytes: MAX_FRAME - 1,
            exact_bytes: 512,
            push_queue_bytes: 4 << 20,
            expiry_grace: Duration::from_secs(300),
            durable: true,
            fault_seed: 0,
        }
    }
}

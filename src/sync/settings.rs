//! The sizes and choices that an engine works with.

use std::{ops::RangeInclusive, time::Duration};

use super::{MAX_FRAME, MAX_NEIGHBOURS};
use crate::device::{DeviceName, Grant};

/// The choices for starting an [`Engine`](super::Engine). Set the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The most bytes in a frame, from 100 to the default of 65,534. A longer message goes in
    /// several frames.
    pub frame_bytes: usize,
    /// The most that an asker spends on telling one span exactly.
    pub(crate) exact_bytes: usize,
    /// A neighbour with more pushes than this waiting loses them, and is caught up by repair.
    /// As many are kept for neighbours that missed them, and twice as many may be parked.
    pub(crate) push_queue_bytes: usize,
    /// A group with more members than this pushes along a tree.
    pub(crate) largest_without_tree: usize,
    /// How long an expired entry is kept before it is retired. The default is five minutes.
    pub expiry_grace: Duration,
    /// Whether the caller stores commits, as by default. If not, there are none, and everything
    /// counts as saved at once.
    pub durable: bool,
    /// Makes the engine a guest's: see [`Engine::open_guest_link`](super::Engine::open_guest_link).
    /// It links to members only, and its [state](crate::crdt::Replica::state) must never be merged
    /// into a member's, where it would remove all that the guest may not read.
    pub grant: Option<Grant>,
    /// Decides what the faults do to each message.
    pub(crate) fault_seed: u64,
}

impl Settings {
    /// A simulation shrinks the frame to this, so that a few members exercise what a million would.
    pub(crate) const FRAME_BYTES: RangeInclusive<usize> = 100..=MAX_FRAME - 1;

    /// What a push is filled to. A neighbour that passes it on adds the name of its maker.
    pub(crate) fn push_bytes(&self) -> usize {
        self.frame_bytes - DeviceName::MAX_LEN.min(self.frame_bytes / 8) - 4
    }

    /// The most entries that a longer job merges or retires before other work gets a turn.
    pub(crate) fn slice_len(&self) -> usize {
        self.frame_bytes / 32
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            frame_bytes: *Self::FRAME_BYTES.end(),
            exact_bytes: 512,
            push_queue_bytes: 4 << 20,
            largest_without_tree: MAX_NEIGHBOURS + 1,
            expiry_grace: Duration::from_secs(300),
            durable: true,
            grant: None,
            fault_seed: 0,
        }
    }
}

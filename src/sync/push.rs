//! The writes that wait to go to one neighbour.

use std::{collections::VecDeque, sync::Arc};

use super::Settings;
use crate::crdt::Delta;

/// Whole writes that fit a frame, shared between the neighbours' queues.
#[derive(Clone)]
pub(super) struct Push {
    delta: Arc<Delta>,
    bytes: usize,
    /// How many dots it removes. A run of any length takes only a few bytes.
    removals: u64,
    /// Relayed frames are never joined. A frame is passed on whole if any of it is new, so
    /// joined ones would snowball, with old writes riding round the group on new ones.
    relayed: bool,
}

impl Push {
    pub fn own(delta: Delta) -> Self {
        Self {
            relayed: false,
            ..Self::relayed(Arc::new(delta))
        }
    }

    pub fn relayed(delta: Arc<Delta>) -> Self {
        let lengths = delta.removed().runs().iter().map(|run| run.len());
        Self {
            bytes: delta.size_bound(),
            removals: lengths.fold(0, u64::saturating_add),
            delta,
            relayed: true,
        }
    }
}

#[derive(Default)]
pub(super) struct PushQueue {
    pushes: VecDeque<Push>,
    bytes: usize,
}

impl PushQueue {
    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty()
    }

    /// A neighbour that falls `limit` bytes behind loses its queue, and is caught up by repair.
    pub fn push(&mut self, push: Push, limit: usize) {
        self.bytes += push.bytes;
        self.pushes.push_back(push);
        if self.bytes > limit {
            *self = Self::default();
        }
    }

    /// The oldest writes, as many as share a frame.
    pub fn pop_frame(&mut self, settings: &Settings) -> Option<Arc<Delta>> {
        let first = self.pushes.pop_front()?;
        let (mut bytes, mut removals) = (first.bytes, first.removals);
        let mut joined = Vec::new();
        while let Some(next) = self.pushes.pop_front_if(|next| {
            !first.relayed
                && !next.relayed
                && bytes + next.bytes <= settings.frame_bytes
                && removals + next.removals <= settings.slice_len() as u64
        }) {
            bytes += next.bytes;
            removals += next.removals;
            joined.push(next.delta);
        }
        self.bytes -= bytes;
        if joined.is_empty() {
            return Some(first.delta);
        }
        Some(Arc::new(
            [first.delta]
                .into_iter()
                .chain(joined)
                .map(Arc::unwrap_or_clone)
                .collect(),
        ))
    }
}

//! The writes that wait to go to one neighbour.

use std::{collections::VecDeque, sync::Arc};

use super::{Settings, message::Maker};
use crate::crdt::{Delta, Packer};

/// Whole writes that fit a frame, shared between the neighbours' queues.
#[derive(Clone)]
pub(super) struct Push {
    delta: Arc<Delta>,
    bytes: usize,
    /// How many dots it removes. A run of any length takes only a few bytes.
    removals: u64,
    source: Maker,
    /// Relayed frames are never joined. A frame is passed on whole if any of it is new, so
    /// joined ones would snowball, with old writes riding round the group on new ones.
    can_join: bool,
}

impl Push {
    pub fn new(source: Maker, delta: Arc<Delta>) -> Self {
        let lengths = delta.removed().runs().iter().map(|run| run.len());
        Self {
            bytes: delta.size_bound(),
            removals: lengths.fold(0, u64::saturating_add),
            can_join: source == Maker::Sender,
            delta,
            source,
        }
    }

    /// Makes it a frame of its own on every link.
    pub fn sealed(self) -> Self {
        Self {
            can_join: false,
            ..self
        }
    }

    pub fn delta(&self) -> &Delta {
        &self.delta
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_expiry(&self) -> bool {
        self.source == Maker::Expiry
    }
}

/// Cuts a batch into frames, between its writes.
pub(super) struct BatchFrames {
    full: Vec<Delta>,
    last: Packer,
    max_bytes: usize,
}

impl BatchFrames {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            full: Vec::new(),
            last: Packer::new(max_bytes),
            max_bytes,
        }
    }

    pub fn push(&mut self, write: &Delta) {
        while !self.last.push_write(write) {
            let next = Packer::new(self.max_bytes);
            self.full
                .push(std::mem::replace(&mut self.last, next).finish());
        }
    }

    /// The packer's estimate is far too high for removals, so a batch that it cut may fit whole.
    pub fn finish(mut self) -> Vec<Delta> {
        self.full.push(self.last.finish());
        let least_bytes = |frames: &[Delta]| -> usize {
            let entries = frames.iter().flat_map(Delta::live);
            entries.map(|(_, entry)| entry.body.bytes().len()).sum()
        };
        if self.full.len() > 1 && least_bytes(&self.full) < self.max_bytes {
            let whole: Delta = self.full.iter().cloned().collect();
            if whole.to_bytes().len() <= self.max_bytes {
                return vec![whole];
            }
        }
        self.full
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
    pub fn pop_frame(&mut self, settings: &Settings) -> Option<(Maker, Arc<Delta>)> {
        let first = self.pushes.pop_front()?;
        let (mut bytes, mut removals) = (first.bytes, first.removals);
        let mut joined = Vec::new();
        while let Some(next) = self.pushes.pop_front_if(|next| {
            first.can_join
                && next.can_join
                && bytes + next.bytes <= settings.push_bytes()
                && removals + next.removals <= settings.slice_len() as u64
        }) {
            bytes += next.bytes;
            removals += next.removals;
            joined.push(next.delta);
        }
        self.bytes -= bytes;
        if joined.is_empty() {
            return Some((first.source, first.delta));
        }
        let deltas = [first.delta].into_iter().chain(joined);
        Some((
            first.source,
            Arc::new(deltas.map(Arc::unwrap_or_clone).collect()),
        ))
    }
}

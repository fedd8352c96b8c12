//! The changes that wait for each watcher, within a fixed budget.

use std::{
    collections::{BTreeMap, VecDeque},
    task::Waker,
};

use crate::crdt::{Change, SetId};

/// A watcher that falls this far behind loses its queue, and gets a new snapshot instead.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WatcherId(u64);

#[derive(Default)]
struct Queue {
    changes: VecDeque<Change>,
    bytes: usize,
    overflowed: bool,
    waker: Option<Waker>,
}

/// What happened since a watcher last asked.
pub(super) enum News {
    Nothing,
    Changes(VecDeque<Change>),
    TooMuch,
}

#[derive(Default)]
pub(super) struct Watchers {
    queues: BTreeMap<SetId, BTreeMap<WatcherId, Queue>>,
    added: u64,
}

impl Watchers {
    pub fn add(&mut self, set: &SetId) -> WatcherId {
        self.added += 1;
        let id = WatcherId(self.added);
        self.queues
            .entry(set.clone())
            .or_default()
            .insert(id, Queue::default());
        id
    }

    pub fn remove(&mut self, set: &SetId, id: WatcherId) {
        if let Some(queues) = self.queues.get_mut(set) {
            queues.remove(&id);
            if queues.is_empty() {
                self.queues.remove(set);
            }
        }
    }

    /// Empties the watcher's queue. If there was nothing, `waker` is woken when there is.
    pub fn take(&mut self, set: &SetId, id: WatcherId, waker: &Waker) -> News {
        let Some(queue) = self
            .queues
            .get_mut(set)
            .and_then(|queues| queues.get_mut(&id))
        else {
            return News::Nothing;
        };
        match std::mem::take(queue) {
            Queue {
                overflowed: true, ..
            } => News::TooMuch,
            Queue { changes, .. } if !changes.is_empty() => News::Changes(changes),
            _ => {
                queue.waker = Some(waker.clone());
                News::Nothing
            }
        }
    }

    pub fn notify(&mut self, changes: &[Change]) {
        for changes in changes.chunk_by(|a, b| a.set == b.set) {
            for queue in self
                .queues
                .get_mut(&changes[0].set)
                .into_iter()
                .flat_map(BTreeMap::values_mut)
            {
                queue.extend(changes);
            }
        }
    }

    pub fn wake_all(&mut self) {
        self.queues
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(Queue::wake);
    }
}

impl Queue {
    fn extend(&mut self, changes: &[Change]) {
        if self.overflowed {
            return;
        }
        self.bytes += changes
            .iter()
            .map(|change| size_of::<Change>() + change.member.len())
            .sum::<usize>();
        if self.bytes > QUEUE_BYTES {
            (self.changes, self.overflowed) = (VecDeque::new(), true);
        } else {
            self.changes.extend(changes.iter().cloned());
        }
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

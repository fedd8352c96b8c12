//! The changes that wait for each watcher, within a fixed budget.

use std::{
    collections::{BTreeMap, VecDeque},
    task::Waker,
};

use crate::crdt::{Change, ChangeKind, MapChange, Member, SetId};

/// A watcher that falls this far behind loses its queue, and gets a new snapshot instead.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WatcherId(u64);

/// One change, as the watchers of its set or map need it.
pub(super) enum Update {
    Added(Member),
    /// A key and its new value, which is boxed to keep the others small.
    Put(Member, Box<Member>),
    Removed(Member),
}

impl Update {
    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Added(member) | Self::Removed(member) => member.len(),
                Self::Put(key, value) => key.len() + size_of::<Member>() + value.len(),
            }
    }
}

#[derive(Default)]
struct Queue {
    updates: VecDeque<Update>,
    bytes: usize,
    overflowed: bool,
    waker: Option<Waker>,
}

/// What happened since a watcher last asked.
pub(super) enum News {
    Nothing,
    Updates(VecDeque<Update>),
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
            Queue { updates, .. } if !updates.is_empty() => News::Updates(updates),
            _ => {
                queue.waker = Some(waker.clone());
                News::Nothing
            }
        }
    }

    pub fn notify(&mut self, members: &[Change], keys: &[MapChange]) {
        for changes in members.chunk_by(|a, b| a.set == b.set) {
            let update = |change: &Change| match change.kind {
                ChangeKind::Added => Update::Added(change.member.clone()),
                ChangeKind::Removed => Update::Removed(change.member.clone()),
            };
            self.queue(&changes[0].set, changes.iter().map(update));
        }
        for changes in keys.chunk_by(|a, b| a.map == b.map) {
            let update = |change: &MapChange| match change.value.clone() {
                Some(value) => Update::Put(change.key.clone(), Box::new(value)),
                None => Update::Removed(change.key.clone()),
            };
            self.queue(changes[0].map.as_ref(), changes.iter().map(update));
        }
    }

    fn queue(&mut self, set: &SetId, updates: impl Iterator<Item = Update> + Clone) {
        let queues = self.queues.get_mut(set).into_iter();
        for queue in queues.flat_map(BTreeMap::values_mut) {
            queue.extend(updates.clone());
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
    fn extend(&mut self, updates: impl Iterator<Item = Update>) {
        if self.overflowed {
            return;
        }
        for update in updates {
            self.bytes += update.size();
            if self.bytes > QUEUE_BYTES {
                (self.updates, self.overflowed) = (VecDeque::new(), true);
                break;
            }
            self.updates.push_back(update);
        }
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

//! The changes that wait for each watcher, within a fixed budget.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::Waker,
};

use crate::{
    crdt::{Change, ChangeKind, MapChange, Member, SetId},
    sync::Changes,
};

/// A watcher that falls this far behind loses its queue, and gets a new snapshot instead.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatcherId(u64);

/// One change, as the watchers of its set or map need it.
pub(crate) enum Update {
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

fn size_of_batch(batch: &Changes) -> usize {
    let members = batch
        .members
        .iter()
        .map(|change| size_of::<Change>() + change.member.len());
    let keys = batch.keys.iter().map(|change| {
        let values = change.value.iter().chain(&change.previous);
        size_of::<MapChange>() + change.key.len() + values.map(|value| value.len()).sum::<usize>()
    });
    size_of::<Changes>() + members.chain(keys).sum::<usize>()
}

struct Queue<T> {
    updates: VecDeque<T>,
    bytes: usize,
    overflowed: bool,
    waker: Option<Waker>,
}

/// What happened since a watcher last asked.
pub(crate) enum News<T> {
    Nothing,
    Updates(VecDeque<T>),
    TooMuch,
}

#[derive(Default)]
pub(crate) struct Watchers {
    queues: BTreeMap<SetId, BTreeMap<WatcherId, Queue<Update>>>,
    feeds: BTreeMap<WatcherId, Queue<Arc<Changes>>>,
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
    pub fn take(&mut self, set: &SetId, id: WatcherId, waker: &Waker) -> News<Update> {
        let queue = self
            .queues
            .get_mut(set)
            .and_then(|queues| queues.get_mut(&id));
        queue.map_or(News::Nothing, |queue| queue.take(waker))
    }

    pub fn add_feed(&mut self) -> WatcherId {
        self.added += 1;
        self.feeds.insert(WatcherId(self.added), Queue::default());
        WatcherId(self.added)
    }

    pub fn remove_feed(&mut self, id: WatcherId) {
        self.feeds.remove(&id);
    }

    /// As [`take`](Self::take), for a feed.
    pub fn take_feed(&mut self, id: WatcherId, waker: &Waker) -> News<Arc<Changes>> {
        let queue = self.feeds.get_mut(&id);
        queue.map_or(News::Nothing, |queue| queue.take(waker))
    }

    pub fn notify(&mut self, batch: Changes) {
        let (members, keys) = (&batch.members, &batch.keys);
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
        let is_visible = !members.is_empty() || !keys.is_empty();
        if is_visible && !self.feeds.is_empty() {
            let sized = (size_of_batch(&batch), Arc::new(batch));
            for feed in self.feeds.values_mut() {
                feed.extend([sized.clone()].into_iter());
            }
        }
    }

    fn queue(&mut self, set: &SetId, updates: impl Iterator<Item = Update> + Clone) {
        let queues = self.queues.get_mut(set).into_iter();
        for queue in queues.flat_map(BTreeMap::values_mut) {
            queue.extend(updates.clone().map(|update| (update.size(), update)));
        }
    }

    pub fn wake_all(&mut self) {
        self.queues
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(Queue::wake);
        self.feeds.values_mut().for_each(Queue::wake);
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            updates: VecDeque::new(),
            bytes: 0,
            overflowed: false,
            waker: None,
        }
    }
}

impl<T> Queue<T> {
    fn take(&mut self, waker: &Waker) -> News<T> {
        match std::mem::take(self) {
            Self {
                overflowed: true, ..
            } => News::TooMuch,
            Self { updates, .. } if !updates.is_empty() => News::Updates(updates),
            _ => {
                self.waker = Some(waker.clone());
                News::Nothing
            }
        }
    }

    /// Takes each update with its size.
    fn extend(&mut self, updates: impl Iterator<Item = (usize, T)>) {
        if self.overflowed {
            return;
        }
        for (size, update) in updates {
            self.bytes += size;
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

//! The batches of changes that wait for each subscriber, within a fixed budget.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    task::Waker,
};

use crate::{
    crdt::{Change, Dot, Entry, MapChange, Moves, SetId, SetPattern},
    sync::Changes,
};

/// A subscriber that falls this far behind loses its queue, and gets a new snapshot instead.
const QUEUE_BYTES: usize = 4 << 20;

/// What a subscriber hears of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::peer) enum Filter {
    /// What readers see of one set or map; with `None`, of all.
    Visible(Option<SetId>),
    /// Also the entries that come and go unseen by readers, as when a deadline is renewed.
    Entries(Arc<[SetPattern]>),
}

/// Names one subscriber's queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::peer) struct QueueId {
    filter: Filter,
    number: u64,
}

#[derive(Default)]
pub(in crate::peer) struct Queues {
    queues: BTreeMap<QueueId, Queue>,
    opened: u64,
}

#[derive(Default)]
pub(in crate::peer) struct Queue {
    /// Empty once it has overflowed.
    pub batches: VecDeque<Arc<Changes>>,
    bytes: usize,
    waker: Option<Waker>,
    /// It takes no more batches, and gets a snapshot once it is released.
    is_held: bool,
}

impl Queues {
    pub fn open(&mut self, filter: Filter) -> QueueId {
        self.opened += 1;
        let id = QueueId {
            filter,
            number: self.opened,
        };
        self.queues.insert(id.clone(), Queue::default());
        id
    }

    pub fn close(&mut self, id: &QueueId) {
        self.queues.remove(id);
    }

    /// Takes all that has come for a subscriber. If nothing has, `waker` is woken when something does.
    pub fn take(&mut self, id: &QueueId, waker: &Waker) -> Option<Queue> {
        let queue = self.queues.get_mut(id)?;
        if queue.bytes == 0 || queue.is_held && queue.has_overflowed() {
            queue.waker = Some(waker.clone());
            return None;
        }
        let taken = std::mem::take(queue);
        queue.is_held = taken.is_held;
        Some(taken)
    }

    /// Tells the subscribers to `sets` of nothing later, since those lack entries that may come back.
    pub fn hold(&mut self, sets: &BTreeSet<&SetId>) {
        for (id, queue) in &mut self.queues {
            queue.is_held |= sets.iter().any(|&set| match &id.filter {
                Filter::Visible(wanted) => wanted.as_ref().is_none_or(|it| it == set),
                Filter::Entries(patterns) => patterns.iter().any(|it| it.covers(set)),
            });
        }
    }

    #[cfg(unix)]
    pub fn is_held(&self, id: &QueueId) -> bool {
        self.queues.get(id).is_some_and(|queue| queue.is_held)
    }

    pub fn release(&mut self) {
        for queue in self.queues.values_mut().filter(|queue| queue.is_held) {
            (queue.is_held, queue.bytes, queue.batches) = (false, usize::MAX, VecDeque::new());
            queue.wake();
        }
    }

    /// Whether a subscriber needs the engine to record which entries move.
    pub fn wants_entries(&self) -> bool {
        let last = self.queues.keys().next_back();
        last.is_some_and(|id| matches!(id.filter, Filter::Entries(_)))
    }

    /// As [`publish`](Self::publish), for the subscribers to entries.
    pub fn publish_entries(&mut self, batch: &Changes) {
        for (id, queue) in self.queues.iter_mut().rev() {
            let Filter::Entries(patterns) = &id.filter else {
                return;
            };
            let covers = |set: &SetId| patterns.iter().any(|pattern| pattern.covers(set));
            let subjects = batch.subjects().filter(|(set, _)| covers(set));
            let mut size = 0;
            for (_, member) in subjects {
                size += size_of::<(Dot, Entry)>() + member.len();
                if size > QUEUE_BYTES {
                    break;
                }
            }
            if size == 0 {
                continue;
            }
            let entries = |moves: &[(Dot, Entry)]| {
                let covered = moves.iter().filter(|(_, entry)| covers(entry.set()));
                covered.cloned().collect()
            };
            queue.push(size, || {
                let (members, keys) = (batch.members.iter(), batch.keys.iter());
                Arc::new(Changes {
                    origin: batch.origin.clone(),
                    members: members.filter(|it| covers(&it.set)).cloned().collect(),
                    keys: keys.filter(|it| covers(it.map.as_ref())).cloned().collect(),
                    moves: Moves {
                        inserted: entries(&batch.moves.inserted),
                        retired: entries(&batch.moves.retired),
                    },
                    removals: Default::default(),
                })
            });
        }
    }

    /// Gives each subscriber the part of `batch` that passes its filter, and returns it unless one keeps it.
    pub fn publish(&mut self, batch: Changes) -> Option<Changes> {
        if self.queues.is_empty() || (batch.members.is_empty() && batch.keys.is_empty()) {
            return Some(batch);
        }
        let mut parts = BTreeMap::new();
        let empty = || Changes {
            origin: batch.origin.clone(),
            members: Vec::new(),
            keys: Vec::new(),
            moves: Moves::default(),
            removals: Default::default(),
        };
        for run in batch.members.chunk_by(|a, b| a.set == b.set) {
            if self.is_wanted(Some(&run[0].set)) {
                let part = parts.entry(&run[0].set).or_insert_with(empty);
                part.members.extend_from_slice(run);
            }
        }
        for run in batch.keys.chunk_by(|a, b| a.map == b.map) {
            if self.is_wanted(Some(run[0].map.as_ref())) {
                let part = parts.entry(run[0].map.as_ref()).or_insert_with(empty);
                // Only a feed tells of previous values, and they would fill a watcher's queue.
                let bare = |change: &MapChange| {
                    let mut bare = change.clone();
                    bare.previous.take_if(|_| !change.keeps_value());
                    bare
                };
                part.keys.extend(run.iter().map(bare));
            }
        }
        for (set, part) in parts {
            self.push(Some(set), part);
        }
        if !self.is_wanted(None) {
            return Some(batch);
        }
        self.push(None, batch);
        None
    }

    pub fn wake_all(&mut self) {
        self.queues.values_mut().for_each(Queue::wake);
    }

    fn is_wanted(&mut self, filter: Option<&SetId>) -> bool {
        self.with_filter(filter).next().is_some()
    }

    fn push(&mut self, filter: Option<&SetId>, batch: Changes) {
        let (size, batch) = (size_of_batch(&batch), Arc::new(batch));
        for queue in self.with_filter(filter) {
            queue.push(size, || batch.clone());
        }
    }

    fn with_filter(&mut self, filter: Option<&SetId>) -> impl Iterator<Item = &mut Queue> {
        let id = |number| QueueId {
            filter: Filter::Visible(filter.cloned()),
            number,
        };
        self.queues
            .range_mut(id(0)..=id(u64::MAX))
            .map(|(_, queue)| queue)
    }
}

impl Queue {
    pub fn has_overflowed(&self) -> bool {
        self.bytes > QUEUE_BYTES
    }

    fn push(&mut self, size: usize, batch: impl FnOnce() -> Arc<Changes>) {
        if self.is_held {
            return;
        }
        self.bytes = self.bytes.saturating_add(size);
        match self.has_overflowed() {
            true => self.batches = VecDeque::new(),
            false => self.batches.push_back(batch()),
        }
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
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
        let rivals = change.rivals().iter().chain(change.previous_rivals());
        let rivals: usize = rivals.map(|it| size_of_val(it) + it.len()).sum();
        size_of::<MapChange>()
            + rivals
            + change.key.len()
            + values.map(|value| value.len()).sum::<usize>()
    });
    size_of::<Changes>() + members.chain(keys).sum::<usize>()
}

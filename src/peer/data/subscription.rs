//! A snapshot and then every change, of one set or map or of all. Each kind of watch decodes this.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;

use crate::{
    crdt::{Replica, SetId, Snapshot},
    peer::{Peer, driver::queues::QueueId},
    sync::Changes,
};

/// It ends when the peer shuts down.
pub(crate) struct Subscription {
    peer: Peer,
    id: QueueId,
    /// Taken from the queue, and not yet yielded.
    batches: VecDeque<Arc<Changes>>,
}

pub(crate) enum Update {
    /// In place of batches that were too many to keep.
    Snapshot(Snapshot),
    Batch(Arc<Changes>),
}

impl Peer {
    /// One set or map, or all of them, and a subscription to the changes that follow.
    pub(crate) fn subscribe(&self, filter: Option<&SetId>) -> (Snapshot, Subscription) {
        self.subscribe_after(filter, |replica| replica.reported_snapshot(filter))
    }

    /// Each of `sets` at one moment, and a subscription. For several sets that has the changes to
    /// all, so that a batch which wrote to more than one stays together.
    #[cfg(unix)]
    pub(crate) fn subscribe_to_each(&self, sets: &[SetId]) -> (Vec<Snapshot>, Subscription) {
        self.subscribe_after(sets.first().filter(|_| sets.len() == 1), |replica| {
            let snapshots = sets.iter().map(|set| replica.reported_snapshot(Some(set)));
            snapshots.collect()
        })
    }

    fn subscribe_after<T>(
        &self,
        filter: Option<&SetId>,
        read: impl FnOnce(&Replica) -> T,
    ) -> (T, Subscription) {
        let (snapshot, id) = self.shared.with(|core, _| {
            (
                read(core.engine.replica()),
                core.queues.open(filter.cloned()),
            )
        });
        let subscription = Subscription {
            peer: self.clone(),
            id,
            batches: VecDeque::new(),
        };
        (snapshot, subscription)
    }
}

impl Stream for Subscription {
    type Item = Update;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Update>> {
        let Self { peer, id, batches } = self.get_mut();
        if let Some(batch) = batches.pop_front() {
            return Poll::Ready(Some(Update::Batch(batch)));
        }
        peer.shared.with(|core, _| {
            Poll::Ready(match core.queues.take(id, context.waker()) {
                Some(queue) if queue.has_overflowed() => {
                    let snapshot = core.engine.replica().reported_snapshot(id.filter.as_ref());
                    Some(Update::Snapshot(snapshot))
                }
                Some(queue) => {
                    *batches = queue.batches;
                    batches.pop_front().map(Update::Batch)
                }
                None if core.is_closed() => None,
                None => return Poll::Pending,
            })
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.peer.shared.with(|core, _| core.queues.close(&self.id));
    }
}

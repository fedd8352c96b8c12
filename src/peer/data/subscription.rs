//! A snapshot and then every change, of one set or map or of all. Each kind of watch decodes this.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;

use crate::{
    crdt::{SetId, Snapshot},
    peer::{
        Peer,
        driver::queues::{Filter, QueueId},
    },
    sync::Changes,
};

/// It ends when the peer shuts down.
pub(crate) struct Subscription {
    peer: Peer,
    id: QueueId,
    /// The one set or map that it hears of; `None` for all.
    filter: Option<SetId>,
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
        let (snapshot, id) = self.shared.with(|core, _| {
            let snapshot = core.engine.replica().reported_snapshot(filter);
            (snapshot, core.open_queue(Filter::Visible(filter.cloned())))
        });
        let subscription = Subscription {
            filter: filter.cloned(),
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
        let Self {
            peer,
            id,
            filter,
            batches,
        } = self.get_mut();
        if let Some(batch) = batches.pop_front() {
            return Poll::Ready(Some(Update::Batch(batch)));
        }
        peer.shared.with(|core, _| {
            Poll::Ready(match core.queues.take(id, context.waker()) {
                Some(queue) if queue.has_overflowed() => {
                    let snapshot = core.engine.replica().reported_snapshot(filter.as_ref());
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
        self.peer.shared.with(|core, _| core.close_queue(&self.id));
    }
}

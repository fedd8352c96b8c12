//! A watcher's place at its peer, whatever it makes of the bytes.

use std::{
    collections::VecDeque,
    task::{Context, Poll},
};

use super::{
    Peer,
    watchers::{News, Update, WatcherId},
};
use crate::crdt::{SetId, Snapshot};

pub(crate) struct Subscription {
    peer: Peer,
    set: SetId,
    id: WatcherId,
}

pub(crate) enum Step {
    Updates(VecDeque<Update>),
    /// In place of updates that were too many to keep.
    Snapshot(Snapshot),
    End,
}

impl Subscription {
    /// Subscribes to the changes that follow the snapshot of this set or map.
    pub fn new(peer: &Peer, set: &SetId) -> (Self, Snapshot) {
        let (id, snapshot) = peer.shared.with(|core, _| {
            let snapshot = core.engine.replica().reported_snapshot(set);
            (core.watchers.add(set), snapshot)
        });
        let subscription = Self {
            peer: peer.clone(),
            set: set.clone(),
            id,
        };
        (subscription, snapshot)
    }

    pub fn poll(&self, context: &mut Context<'_>) -> Poll<Step> {
        self.peer.shared.with(|core, _| {
            Poll::Ready(
                match core.watchers.take(&self.set, self.id, context.waker()) {
                    News::Updates(updates) => Step::Updates(updates),
                    News::TooMuch => {
                        Step::Snapshot(core.engine.replica().reported_snapshot(&self.set))
                    }
                    News::Nothing if core.is_closed() => Step::End,
                    News::Nothing => return Poll::Pending,
                },
            )
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let shared = &self.peer.shared;
        shared.with(|core, _| core.watchers.remove(&self.set, self.id));
    }
}

//! Hearing of a set's changes.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::Stream;

use super::{
    Set, Undecodable,
    subscription::{Step, Subscription},
    watchers::Update,
};
use crate::crdt::Snapshot;

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<M> {
    /// All the members, in the order of their bytes: replace whatever you hold. It comes first,
    /// and again in place of the changes that a slow watcher has fallen too far behind on.
    Snapshot(Vec<M>),
    /// The member became visible.
    Added(M),
    /// The member was removed, or it expired.
    Removed(M),
    /// The set has a member that is not of this type. Other events leave it out.
    Undecodable(Undecodable),
}

/// A snapshot of a set, then its changes, with no gap between them.
///
/// It is a `Stream`, and ends when the peer shuts down. However slowly it is read, the peer
/// neither waits for it nor keeps more than a few megabytes for it.
#[must_use = "a watch does nothing unless it is read"]
pub struct Watch<T: ?Sized + ToOwned> {
    set: Set<T>,
    subscription: Subscription,
    ready: VecDeque<Event<T::Owned>>,
}

impl<T: ?Sized + ToOwned> Watch<T> {
    pub(crate) fn new(set: Set<T>) -> Self {
        let (subscription, snapshot) = Subscription::new(&set.peer, &set.id);
        let mut watch = Self {
            set,
            subscription,
            ready: VecDeque::new(),
        };
        watch.queue_snapshot(&snapshot);
        watch
    }

    /// The next event, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Event<T::Owned>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    fn queue_snapshot(&mut self, snapshot: &Snapshot) {
        let (members, undecodable) = self.set.codec.decode_all(snapshot.members());
        self.ready.push_back(Event::Snapshot(members));
        self.ready
            .extend(undecodable.into_iter().map(Event::Undecodable));
    }

    fn queue_update(&mut self, update: Update) {
        let decode = |member| self.set.codec.decode(&member);
        self.ready.extend(match update {
            Update::Added(member) => {
                Some(decode(member).map_or_else(Event::Undecodable, Event::Added))
            }
            Update::Removed(member) => decode(member).ok().map(Event::Removed),
            Update::Put(..) => None,
        });
    }
}

impl<T: ?Sized + ToOwned> Stream for Watch<T> {
    type Item = Event<T::Owned>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let watch = self.get_mut();
        while watch.ready.is_empty() {
            match ready!(watch.subscription.poll(context)) {
                Step::Snapshot(snapshot) => watch.queue_snapshot(&snapshot),
                Step::Updates(all) => all.into_iter().for_each(|one| watch.queue_update(one)),
                Step::End => break,
            }
        }
        Poll::Ready(watch.ready.pop_front())
    }
}

impl<T: ?Sized + ToOwned> Unpin for Watch<T> {}

impl<T: ?Sized + ToOwned> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.set.id).finish()
    }
}

//! Hearing of a map's changes.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::Stream;

use super::{
    Map, Undecodable,
    subscription::{Step, Subscription},
    watchers::Update,
};
use crate::crdt::Snapshot;

/// What a [`MapWatch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapEvent<K, V> {
    /// All the pairs, in the order of the keys' bytes: replace whatever you hold. It comes first,
    /// and again in place of the changes that a slow watcher has fallen too far behind on.
    Snapshot(Vec<(K, V)>),
    /// The key is new, or another value wins it now.
    Put(K, V),
    /// The key was removed, or it expired. You may never have had it, if its value did not decode.
    Removed(K),
    /// This key, or its present value, is not of the map's type. Reads leave it out, so forget
    /// any earlier value of it.
    Undecodable(Undecodable),
}

/// A snapshot of a map, then its changes, with no gap between them. See [`Watch`](crate::Watch).
#[must_use = "a watch does nothing unless it is read"]
pub struct MapWatch<K: ?Sized + ToOwned, V: ?Sized + ToOwned> {
    map: Map<K, V>,
    subscription: Subscription,
    ready: VecDeque<MapEvent<K::Owned, V::Owned>>,
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> MapWatch<K, V> {
    pub(crate) fn new(map: Map<K, V>) -> Self {
        let (subscription, snapshot) = Subscription::new(&map.peer, map.id().as_ref());
        let mut watch = Self {
            map,
            subscription,
            ready: VecDeque::new(),
        };
        watch.queue_snapshot(&snapshot);
        watch
    }

    /// The next event, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<MapEvent<K::Owned, V::Owned>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    fn queue_snapshot(&mut self, snapshot: &Snapshot) {
        let (pairs, undecodable) = self.map.decode_all(snapshot.pairs());
        self.ready.push_back(MapEvent::Snapshot(pairs));
        self.ready
            .extend(undecodable.into_iter().map(MapEvent::Undecodable));
    }

    fn queue_update(&mut self, update: Update) {
        self.ready.extend(match update {
            Update::Put(key, value) => Some(match self.map.decode(&key, &value) {
                Ok((key, value)) => MapEvent::Put(key, value),
                Err(undecodable) => MapEvent::Undecodable(undecodable),
            }),
            Update::Removed(key) => self.map.keys.decode(&key).ok().map(MapEvent::Removed),
            Update::Added(_) => None,
        });
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Stream for MapWatch<K, V> {
    type Item = MapEvent<K::Owned, V::Owned>;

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

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Unpin for MapWatch<K, V> {}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> fmt::Debug for MapWatch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MapWatch").field(self.map.id()).finish()
    }
}

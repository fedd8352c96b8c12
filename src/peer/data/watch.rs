//! Hearing of changes: to a set, to a map, or to everything.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    iter::once,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};

use super::{
    codec::Undecodable,
    map::Map,
    set::Set,
    subscription::{Subscription, Update},
};
use crate::{
    crdt::{Change, ChangeKind, MapChange, MapId, Member, SetId, Snapshot},
    peer::Peer,
    sync::Changes,
};

/// A subscription whose updates are decoded into events, any number for each.
struct Decoded<E> {
    subscription: Subscription,
    ready: VecDeque<E>,
}

impl<E> Decoded<E> {
    /// The first snapshot is decoded at once, since it keeps old blocks of the replica alive.
    fn new(peer: &Peer, set: &SetId, decode: impl Fn(Update) -> Vec<E>) -> Self {
        let (snapshot, subscription) = peer.subscribe(Some(set));
        let ready = decode(Update::Snapshot(snapshot)).into();
        Self {
            subscription,
            ready,
        }
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
        decode: impl Fn(Update) -> Vec<E>,
    ) -> Poll<Option<E>> {
        while self.ready.is_empty()
            && let Some(update) = ready!(self.subscription.poll_next_unpin(context))
        {
            self.ready = decode(update).into();
        }
        Poll::Ready(self.ready.pop_front())
    }
}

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
    events: Decoded<Event<T::Owned>>,
}

impl<T: ?Sized + ToOwned> Set<T> {
    /// The members as they are now, and then every change to them.
    pub fn watch(&self) -> Watch<T> {
        Watch {
            set: self.clone(),
            events: Decoded::new(&self.peer, &self.id, |update| self.events(update)),
        }
    }

    fn events(&self, update: Update) -> Vec<Event<T::Owned>> {
        let event = |change: &Change| match (change.kind, self.codec.decode(&change.member)) {
            (ChangeKind::Added, member) => {
                Some(member.map_or_else(Event::Undecodable, Event::Added))
            }
            (ChangeKind::Removed, member) => member.ok().map(Event::Removed),
        };
        match update {
            Update::Batch(batch) => batch.members.iter().filter_map(event).collect(),
            Update::Snapshot(snapshot) => {
                let (members, undecodable) = self.codec.decode_all(snapshot.members());
                let undecodable = undecodable.into_iter().map(Event::Undecodable);
                once(Event::Snapshot(members)).chain(undecodable).collect()
            }
        }
    }
}

impl<T: ?Sized + ToOwned> Watch<T> {
    /// The next event, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Event<T::Owned>> {
        StreamExt::next(self).await
    }
}

impl<T: ?Sized + ToOwned> Stream for Watch<T> {
    type Item = Event<T::Owned>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { set, events } = self.get_mut();
        events.poll(context, |update| set.events(update))
    }
}

impl<T: ?Sized + ToOwned> Unpin for Watch<T> {}

impl<T: ?Sized + ToOwned> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.set.id).finish()
    }
}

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
    /// Concurrent puts have left the key with these values beside the one that wins, each once.
    /// It comes whenever they change, and with none when the conflict is over. A snapshot is
    /// followed by one for each key that has any. Values that do not decode are left out.
    Rivals(K, Vec<V>),
}

/// A snapshot of a map, then its changes, with no gap between them. See [`Watch`].
#[must_use = "a watch does nothing unless it is read"]
pub struct MapWatch<K: ?Sized + ToOwned, V: ?Sized + ToOwned> {
    map: Map<K, V>,
    events: Decoded<MapEvent<K::Owned, V::Owned>>,
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Map<K, V> {
    /// The pairs as they are now, and then every change to them.
    pub fn watch(&self) -> MapWatch<K, V> {
        MapWatch {
            map: self.clone(),
            events: Decoded::new(&self.peer, self.id().as_ref(), |update| self.events(update)),
        }
    }

    fn events(&self, update: Update) -> Vec<MapEvent<K::Owned, V::Owned>> {
        let event = |change: &MapChange| match &change.value {
            _ if change.keeps_value() => None,
            Some(value) => Some(match self.decode(&change.key, value) {
                Ok((key, value)) => MapEvent::Put(key, value),
                Err(undecodable) => MapEvent::Undecodable(undecodable),
            }),
            None => self.keys.decode(&change.key).ok().map(MapEvent::Removed),
        };
        let rivals = |key: &Member, values: &[Member]| {
            let values = values.iter().filter_map(|it| self.values.decode(it).ok());
            Some(MapEvent::Rivals(
                self.keys.decode(key).ok()?,
                values.collect(),
            ))
        };
        let events = |change: &MapChange| {
            let rivals = change.new_rivals().and_then(|it| rivals(&change.key, it));
            event(change).into_iter().chain(rivals)
        };
        match update {
            Update::Batch(batch) => batch.keys.iter().flat_map(events).collect(),
            Update::Snapshot(snapshot) => {
                let (pairs, undecodable) = self.decode_all(snapshot.pairs());
                let undecodable = undecodable.into_iter().map(MapEvent::Undecodable);
                let conflicts = snapshot.rivals().into_iter();
                let conflicts = conflicts.filter_map(|(key, values)| rivals(&key, &values));
                once(MapEvent::Snapshot(pairs))
                    .chain(undecodable)
                    .chain(conflicts)
                    .collect()
            }
        }
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> MapWatch<K, V> {
    /// The next event, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<MapEvent<K::Owned, V::Owned>> {
        StreamExt::next(self).await
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Stream for MapWatch<K, V> {
    type Item = MapEvent<K::Owned, V::Owned>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { map, events } = self.get_mut();
        events.poll(context, |update| map.events(update))
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Unpin for MapWatch<K, V> {}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> fmt::Debug for MapWatch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MapWatch").field(self.map.id()).finish()
    }
}

/// What a [`Feed`] yields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FeedItem {
    /// Everything, at one moment: replace whatever you hold. It comes first, and again in place of
    /// the batches that a slow reader has fallen too far behind on.
    Snapshot(Contents),
    /// What one or more whole batches changed, in all sets and maps, and where it came from.
    Batch(Arc<Changes>),
}

/// The sets and maps that are not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// Each set's members, sorted.
    pub sets: BTreeMap<SetId, Vec<Member>>,
    /// Each map's keys, sorted, with their values.
    pub maps: BTreeMap<MapId, Vec<(Member, Member)>>,
    /// The keys that have [rivals](MapChange::rivals), with those.
    pub rivals: BTreeMap<(MapId, Member), Vec<Member>>,
}

/// A snapshot of all sets and maps, then their changes, with no gap between them.
///
/// It is a `Stream`, and ends when the peer shuts down. However slowly it is read, the peer
/// neither waits for it nor keeps more than a few megabytes for it.
#[must_use = "a feed does nothing unless it is read"]
pub struct Feed {
    first: Option<Snapshot>,
    subscription: Subscription,
}

impl Peer {
    /// All sets and maps as they are now, and then each batch of changes to them as one item.
    ///
    /// An item never holds part of a batch, whichever device made that. It may hold several, as
    /// when this peer catches up.
    pub fn changes(&self) -> Feed {
        let (snapshot, subscription) = self.subscribe(None);
        Feed {
            first: Some(snapshot),
            subscription,
        }
    }
}

impl Feed {
    /// The next item, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<FeedItem> {
        StreamExt::next(self).await
    }
}

impl Stream for Feed {
    type Item = FeedItem;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<FeedItem>> {
        let update = match self.first.take() {
            Some(snapshot) => Some(Update::Snapshot(snapshot)),
            None => ready!(self.subscription.poll_next_unpin(context)),
        };
        Poll::Ready(update.map(|update| match update {
            Update::Snapshot(snapshot) => FeedItem::Snapshot(Contents::of(snapshot)),
            Update::Batch(batch) => FeedItem::Batch(batch),
        }))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

impl Contents {
    fn of(whole: Snapshot) -> Self {
        let mut contents = Self::default();
        for (set, snapshot) in whole.by_set() {
            match set.as_map() {
                Some(map) => {
                    for (key, values) in snapshot.rivals() {
                        contents.rivals.insert((map.clone(), key), values);
                    }
                    contents.maps.insert(map, snapshot.pairs());
                }
                None => drop(contents.sets.insert(set, snapshot.members())),
            }
        }
        contents.sets.retain(|_, members| !members.is_empty());
        contents.maps.retain(|_, pairs| !pairs.is_empty());
        contents
    }
}

//! Typed writes to several sets and maps, made together.

use std::{sync::Arc, time::Duration};

use super::{
    map::Map,
    set::Set,
    write::{for_a_while, stamp_all},
};
use crate::{
    crdt::{Action, Stamp, Write},
    history::{Arrival, Committed},
    peer::{Error, Peer},
};

/// Writes to any of a peer's sets and maps, made together by [`commit`](Self::commit).
///
/// If one is refused, none is made. Every device shows a batch whole or not at all, also after a
/// crash, and never before what this peer had seen when it was made. A batch holds up to 10,000
/// writes and 8 MiB: more are made as a series of batches, in order, with other work in between.
#[derive(Debug)]
#[must_use = "a batch does nothing until `commit`"]
pub struct Batch {
    peer: Peer,
    writes: Result<Vec<Write>, Error>,
    stamp: Option<Stamp>,
}

impl Batch {
    /// Adds `member` to `set`.
    pub fn add<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T) -> Self {
        self.with(&set.peer, set.plan(member, Action::Add))
    }

    /// Adds `member` to `set` until `ttl` has passed.
    pub fn add_for<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T, ttl: Duration) -> Self {
        self.with(&set.peer, set.plan(member, for_a_while(&set.peer, ttl)))
    }

    /// Removes `member` from `set`.
    pub fn remove<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T) -> Self {
        self.with(&set.peer, set.plan(member, Action::Remove))
    }

    /// Gives `key` of `map` this value.
    pub fn put<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
        value: &V,
    ) -> Self {
        self.with(&map.peer, map.plan_put(key, value, Action::Add))
    }

    /// Gives `key` of `map` this value until `ttl` has passed.
    pub fn put_for<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
        value: &V,
        ttl: Duration,
    ) -> Self {
        self.with(
            &map.peer,
            map.plan_put(key, value, for_a_while(&map.peer, ttl)),
        )
    }

    /// Removes `key` from `map`.
    pub fn remove_key<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
    ) -> Self {
        self.with(&map.peer, map.plan(key, Action::Remove))
    }

    /// Gives all the batch's adds and puts this note, of up to 1 KiB, and the present time. Both
    /// travel with the entries: see [`Set::entries`].
    pub fn note(self, note: &str) -> Self {
        self.with_stamp(Some(note))
    }

    /// Gives all the batch's adds and puts the present time, and no note.
    pub fn stamped(self) -> Self {
        self.with_stamp(None)
    }

    /// Makes the writes, in order, and returns once they are on disk. If the peer keeps a history,
    /// [`Peer::undo`] takes what it returns, and undoes this batch alone.
    pub async fn commit(self) -> Result<Committed, Error> {
        let writes = stamp_all(self.writes?, self.stamp.as_ref());
        self.peer.commit(&writes, Arrival::Local).await
    }

    fn with_stamp(mut self, note: Option<&str>) -> Self {
        match Stamp::new(self.peer.now(), note) {
            Ok(stamp) => self.stamp = Some(stamp),
            Err(error) => self.writes = Err(error.into()),
        }
        self
    }

    fn with(self, owner: &Peer, write: Result<Write, Error>) -> Self {
        let writes = self.writes.and_then(|mut writes| {
            let write = write?;
            if !Arc::ptr_eq(&owner.shared, &self.peer.shared) {
                return Err(Error::OtherPeer(write.set));
            }
            writes.push(write);
            Ok(writes)
        });
        Self { writes, ..self }
    }
}

impl Peer {
    /// An empty batch of writes.
    pub fn batch(&self) -> Batch {
        Batch {
            peer: self.clone(),
            writes: Ok(Vec::new()),
            stamp: None,
        }
    }
}

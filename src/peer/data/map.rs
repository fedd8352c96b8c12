//! One map, with types for its keys and values.

use std::{borrow::Borrow, fmt, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    codec::{Codec, Undecodable, partition_decoded},
    replace::{Replaced, Replacement},
    write::for_a_while,
};
use crate::{
    crdt::{Action, Item, LiveValue, MapId, MapSummary, Member, Replica, Write},
    peer::{Error, Peer},
};

/// A handle to one of a peer's maps, from [`Peer::string_map`], [`Peer::byte_map`] or
/// [`Peer::typed_map`].
///
/// A put replaces the values that this peer has seen for its key. Concurrent puts all stay until
/// a later one replaces them: [`get`](Self::get) gives the same one on every device, and
/// [`get_all`](Self::get_all) gives each. Reads and writes otherwise behave as a
/// [`Set`](crate::Set)'s do.
pub struct Map<K: ?Sized + ToOwned, V: ?Sized + ToOwned> {
    pub(super) peer: Peer,
    id: MapId,
    pub(super) keys: Codec<K>,
    pub(super) values: Codec<V>,
}

pub(super) type Pair<K, V> = (<K as ToOwned>::Owned, <V as ToOwned>::Owned);

impl Peer {
    /// The map `NAME` or `NAME:map`, with text for keys and values. The command line sees them as
    /// they are. A map needs no creating: one that nobody wrote to is empty.
    pub fn string_map(&self, map: &str) -> Result<Map<str, str>, Error> {
        Ok(self.string_map_by_id(&self.readable_map(map)?))
    }

    /// As [`string_map`](Self::string_map), with any bytes for keys and values.
    pub fn byte_map(&self, map: &str) -> Result<Map<[u8], [u8]>, Error> {
        Ok(self.byte_map_by_id(&self.readable_map(map)?))
    }

    /// As [`string_map`](Self::string_map), with values of a serde type, stored as JSON.
    ///
    /// Any JSON that the type can read will do, so an older app still reads a record that has
    /// gained a field. It drops that field if it puts the record back, and concurrent puts do not
    /// merge field by field. To avoid both, give each field a key of its own.
    pub fn typed_map<V: Clone + Serialize + DeserializeOwned>(
        &self,
        map: &str,
    ) -> Result<Map<str, V>, Error> {
        Ok(self.typed_map_by_id(&self.readable_map(map)?))
    }

    /// As [`string_map`](Self::string_map), for an id from [`maps`](Self::maps) or [`MapId::from_text`].
    pub fn string_map_by_id(&self, id: &MapId) -> Map<str, str> {
        self.map(id.clone(), Codec::TEXT, Codec::TEXT)
    }

    /// As [`byte_map`](Self::byte_map), for an id.
    pub fn byte_map_by_id(&self, id: &MapId) -> Map<[u8], [u8]> {
        self.map(id.clone(), Codec::BYTES, Codec::BYTES)
    }

    /// As [`typed_map`](Self::typed_map), for an id.
    pub fn typed_map_by_id<V: Clone + Serialize + DeserializeOwned>(
        &self,
        id: &MapId,
    ) -> Map<str, V> {
        self.map(id.clone(), Codec::TEXT, Codec::LENIENT_JSON)
    }

    /// The maps that have live entries, sorted.
    pub fn maps(&self) -> Vec<MapSummary> {
        self.read(Replica::maps)
    }

    fn readable_map(&self, map: &str) -> Result<MapId, Error> {
        let map: MapId = map.parse()?;
        self.check_readable(map.as_ref()).map(|()| map)
    }

    fn map<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        &self,
        id: MapId,
        keys: Codec<K>,
        values: Codec<V>,
    ) -> Map<K, V> {
        let peer = self.clone();
        Map {
            peer,
            id,
            keys,
            values,
        }
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Map<K, V> {
    /// The map's name.
    pub fn id(&self) -> &MapId {
        &self.id
    }

    /// The same map, with its keys and values as they are stored.
    pub fn as_bytes(&self) -> Map<[u8], [u8]> {
        self.peer.byte_map_by_id(&self.id)
    }

    /// Gives `key` this value.
    pub async fn put(&self, key: &K, value: &V) -> Result<(), Error> {
        self.peer
            .write([self.plan_put(key, value, Action::Add)?])
            .await
    }

    /// Gives `key` this value until `ttl` has passed. The key then goes: what it replaced is gone.
    pub async fn put_for(&self, key: &K, value: &V, ttl: Duration) -> Result<(), Error> {
        self.peer
            .write([self.plan_put(key, value, for_a_while(&self.peer, ttl))?])
            .await
    }

    /// Removes `key`. It is no error if it is absent. A concurrent put survives.
    pub async fn remove(&self, key: &K) -> Result<(), Error> {
        self.peer.write([self.plan(key, Action::Remove)?]).await
    }

    /// Puts all of `pairs`, as one [`Batch`](crate::Batch).
    pub async fn put_all<A: Borrow<K>, B: Borrow<V>>(
        &self,
        pairs: impl IntoIterator<Item = (A, B)>,
    ) -> Result<(), Error> {
        let plan = |(key, value): (A, B)| self.plan_put(key.borrow(), value.borrow(), Action::Add);
        let writes = pairs.into_iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        self.peer.write(writes).await
    }

    /// Removes all of `keys`, as one [`Batch`](crate::Batch).
    pub async fn remove_all<A: Borrow<K>>(
        &self,
        keys: impl IntoIterator<Item = A>,
    ) -> Result<(), Error> {
        let plan = |key: A| self.plan(key.borrow(), Action::Remove);
        let writes = keys.into_iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        self.peer.write(writes).await
    }

    /// Puts those of `pairs` whose key is missing or has another value, and removes the other
    /// keys, as this peer sees the map. Of two pairs with one key, the later counts.
    ///
    /// A key with concurrent values is left with the wanted one. What does not decode stays, unless
    /// its key gets another value or is removed, and a value that reads as the wanted one is not
    /// written again. So `map.replace(map.pairs())` loses nothing that a later app wrote.
    pub async fn replace<A: Borrow<K>, B: Borrow<V>>(
        &self,
        pairs: impl IntoIterator<Item = (A, B)>,
    ) -> Result<Replaced, Error> {
        self.plan_replace(pairs).await?.commit().await
    }

    /// Works out what [`replace`](Self::replace) would change, so that you can check it first.
    pub async fn plan_replace<A: Borrow<K>, B: Borrow<V>>(
        &self,
        pairs: impl IntoIterator<Item = (A, B)>,
    ) -> Result<Replacement, Error> {
        let item = |(key, value): (A, B)| {
            let key = self.keys.encode(key.borrow())?;
            Ok(Item::pair(key, self.values.encode(value.borrow())?))
        };
        let wanted = pairs.into_iter().map(item).collect::<Result<_, Error>>()?;
        let respell = (self.keys.respell, self.values.respell);
        self.peer
            .plan_replace(self.id.as_ref(), wanted, respell)
            .await
    }

    /// Removes every key that this peer sees, and returns how many that was.
    pub async fn clear(&self) -> Result<usize, Error> {
        Ok(self
            .as_bytes()
            .replace::<Vec<u8>, Vec<u8>>([])
            .await?
            .removed)
    }

    /// The value of `key`. One that does not decode is logged, and counts as absent.
    pub fn get(&self, key: &K) -> Option<V::Owned> {
        let key = self.keys.encode(key).ok()?;
        let value = self.peer.read(|replica| replica.get(&self.id, &key))?;
        self.decode_or_warn(&key, &value)
    }

    /// The concurrent values of `key` that decode, the winner first.
    pub fn get_all(&self, key: &K) -> Vec<V::Owned> {
        let Ok(key) = self.keys.encode(key) else {
            return Vec::new();
        };
        let values = self.peer.read(|replica| replica.get_all(&self.id, &key));
        let decode = |value| self.decode_or_warn(&key, value);
        values.iter().filter_map(decode).collect()
    }

    /// Whether `key` has a value, be it one that does not decode.
    pub fn contains_key(&self, key: &K) -> bool {
        let get = |key| self.peer.read(|replica| replica.get(&self.id, key));
        self.keys.encode(key).ok().and_then(get).is_some()
    }

    /// How many keys there are, with those that do not decode.
    pub fn len(&self) -> usize {
        self.peer.read(|replica| replica.key_count(&self.id))
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each key with its value, in the order of the keys' bytes. A pair that does not decode is
    /// logged and left out; [`undecodable`](Self::undecodable) lists those.
    pub fn pairs(&self) -> Vec<(K::Owned, V::Owned)> {
        self.decoded_pairs(b"")
    }

    /// The [`pairs`](Self::pairs) whose keys start with `prefix`. It costs what it returns.
    pub fn with_prefix(&self, prefix: &K) -> Vec<(K::Owned, V::Owned)> {
        let pairs = |prefix: Member| self.decoded_pairs(&prefix);
        self.keys.encode(prefix).map(pairs).unwrap_or_default()
    }

    /// The keys that are not of this map's type, or whose value is not.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.decode_all(self.stored_pairs(b"")).1
    }

    /// The live entries of `key`, expired ones included, the greatest first.
    pub fn inspect(&self, key: &K) -> Vec<LiveValue> {
        let values = |key| self.peer.read(|replica| replica.values(&self.id, key));
        self.keys.encode(key).map(values).unwrap_or_default()
    }

    pub(super) fn plan(&self, key: &K, action: Action) -> Result<Write, Error> {
        Ok(Write::planned(
            self.id.as_ref(),
            self.keys.encode(key)?,
            action,
        ))
    }

    pub(super) fn plan_put(&self, key: &K, value: &V, action: Action) -> Result<Write, Error> {
        Ok(self
            .plan(key, action)?
            .with_value(self.values.encode(value)?))
    }

    fn stored_pairs(&self, prefix: &[u8]) -> Vec<(Member, Member)> {
        let snapshot = |replica: &Replica| replica.snapshot_with_prefix(self.id.as_ref(), prefix);
        self.peer.read(snapshot).pairs()
    }

    pub(super) fn decode(&self, key: &Member, value: &Member) -> Result<Pair<K, V>, Undecodable> {
        let value = self.values.decode(value).map_err(|error| Undecodable {
            member: key.clone(),
            cause: format!("in its value, {}", error.cause),
        });
        Ok((self.keys.decode(key)?, value?))
    }

    pub(super) fn decode_all(
        &self,
        stored: Vec<(Member, Member)>,
    ) -> (Vec<Pair<K, V>>, Vec<Undecodable>) {
        partition_decoded(stored.iter().map(|(key, value)| self.decode(key, value)))
    }

    fn decoded_pairs(&self, prefix: &[u8]) -> Vec<Pair<K, V>> {
        let (pairs, undecodable) = self.decode_all(self.stored_pairs(prefix));
        if let Some(first) = undecodable.first() {
            tracing::warn!(map = %self.id, count = undecodable.len(), %first, "some keys are left out");
        }
        pairs
    }

    fn decode_or_warn(&self, key: &Member, value: &Member) -> Option<V::Owned> {
        let warn = |error: &_| tracing::warn!(map = %self.id, %error, "a value is left out");
        Some(self.decode(key, value).inspect_err(warn).ok()?.1)
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        self.peer.map(self.id.clone(), self.keys, self.values)
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Map").field(&self.id).finish()
    }
}

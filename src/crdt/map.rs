//! Maps: a multi-value register for each key, on the same dots as sets.
//!
//! A put retires every entry of its key that it observed, and makes one. A remove only retires.

use serde::{Deserialize, Serialize};

use super::{
    Action, Delta, Dot, DotSet, Entry, MapId, Member, Merged, Replica, Timestamp, Write,
    WriteError, entry::Body, expiry::Moment,
};

/// What an entry of a map says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Put<'a> {
    /// The key.
    pub key: &'a [u8],
    /// Its value.
    pub value: &'a [u8],
    /// Among concurrent puts the greatest wins. It is the writer's clock in milliseconds, or one
    /// more than the greatest that the writer had observed for the key.
    pub order: u64,
    /// When it stops counting.
    pub deadline: Option<Timestamp>,
}

/// A put's body, up to its value. `docs/formats.md` has the bytes.
#[derive(Serialize, Deserialize)]
enum Head<'a> {
    Lasting(u64, #[serde(with = "serde_bytes")] &'a [u8]),
    Expiring(u64, Timestamp, #[serde(with = "serde_bytes")] &'a [u8]),
}

impl<'a> Put<'a> {
    /// The longest key, in bytes.
    pub const MAX_KEY_LEN: usize = 1024;
    /// The longest value, in bytes.
    pub const MAX_VALUE_LEN: usize = 30 * 1024;

    /// `None` for a body that this release could not have written.
    #[inline]
    pub(super) fn read(body: &'a Body) -> Option<Self> {
        let (head, value) = postcard::take_from_bytes(body.bytes()).ok()?;
        let (order, deadline, key) = match head {
            Head::Lasting(order, key) => (order, None, key),
            Head::Expiring(order, deadline, key) => (order, Some(deadline), key),
        };
        check_lengths(key, value).ok()?;
        Some(Self {
            key,
            value,
            order,
            deadline,
        })
    }

    fn body(self) -> Body {
        let head = match self.deadline {
            None => Head::Lasting(self.order, self.key),
            Some(deadline) => Head::Expiring(self.order, deadline, self.key),
        };
        let head: smallvec::SmallVec<[u8; 128]> =
            postcard::to_extend(&head, Default::default()).expect("a vector has room");
        Body::concat([&head, self.value])
    }
}

#[inline]
pub(super) fn check_lengths(key: &[u8], value: &[u8]) -> Result<(), WriteError> {
    if key.len() > Put::MAX_KEY_LEN {
        Err(WriteError::KeyTooLong(key.len()))
    } else if value.len() > Put::MAX_VALUE_LEN {
        Err(WriteError::ValueTooLong(value.len()))
    } else {
        Ok(())
    }
}

/// One of a key's live entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveValue {
    /// The entry's name.
    pub dot: Dot,
    /// The value.
    pub value: Member,
    /// See [`Put::order`].
    pub order: u64,
    /// When it stops counting.
    pub deadline: Option<Timestamp>,
}

/// A map that has live entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapSummary {
    /// The map.
    pub id: MapId,
    /// Its keys that have a value.
    pub keys: usize,
    /// Its live entries, with concurrent and expired ones.
    pub entries: usize,
}

impl Replica {
    /// Gives `key` this value, and returns the delta for the other replicas.
    pub fn put(
        &mut self,
        map: &MapId,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<Delta, WriteError> {
        Ok(self.put_entry(map, key.as_ref(), value.as_ref(), None)?.0)
    }

    /// Gives `key` this value until `deadline`. The values that it replaces do not return then.
    pub fn put_until(
        &mut self,
        map: &MapId,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        deadline: Timestamp,
    ) -> Result<Delta, WriteError> {
        Ok((self.put_entry(map, key.as_ref(), value.as_ref(), Some(deadline))?).0)
    }

    /// Removes `key`, and returns the delta for the other replicas. A concurrent put survives.
    pub fn remove_key(&mut self, map: &MapId, key: impl AsRef<[u8]>) -> Result<Delta, WriteError> {
        Ok(self.write(&Write::remove_key(map, key))?.0)
    }

    /// The value of `key`. Among concurrent values, every replica picks the same.
    pub fn get(&self, map: &MapId, key: impl AsRef<[u8]>) -> Option<Member> {
        let keys = &self.indexes.find(map.as_ref())?.keys;
        let winner = keys.winner(&self.live, key.as_ref(), Moment::end_of(self.now))?;
        self.live.entry(winner).shared_value()
    }

    /// The concurrent values of `key`, the one that [`get`](Self::get) gives first.
    pub fn get_all(&self, map: &MapId, key: impl AsRef<[u8]>) -> Vec<Member> {
        let now = Moment::end_of(self.now);
        let values = self.values(map, key).into_iter();
        let unexpired = values.filter(|live| !now.is_past(live.deadline, live.dot));
        unexpired.map(|live| live.value).collect()
    }

    /// The live entries of `key`, expired ones included, the greatest first.
    pub fn values(&self, map: &MapId, key: impl AsRef<[u8]>) -> Vec<LiveValue> {
        let live = |(dot, entry, put): (_, &Entry, Put<'_>)| LiveValue {
            dot,
            value: entry.share(put.value),
            order: put.order,
            deadline: put.deadline,
        };
        self.puts(map, key.as_ref()).map(live).collect()
    }

    /// The keys that start with `prefix`, sorted, each with its value.
    pub fn pairs(&self, map: &MapId, prefix: impl AsRef<[u8]>) -> Vec<(Member, Member)> {
        self.snapshot_with_prefix(map.as_ref(), prefix.as_ref())
            .pairs()
    }

    /// How many keys of `map` have a value.
    pub fn key_count(&self, map: &MapId) -> usize {
        self.member_count(map.as_ref())
    }

    /// The maps that have live entries, sorted.
    pub fn maps(&self) -> Vec<MapSummary> {
        let maps = self.indexes.iter().filter_map(|index| {
            Some(MapSummary {
                id: index.id.as_map()?,
                keys: index.visible,
                entries: index.entries,
            })
        });
        let mut maps: Vec<_> = maps.collect();
        maps.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        maps
    }

    pub(super) fn put_entry(
        &mut self,
        map: &MapId,
        key: &[u8],
        value: &[u8],
        deadline: Option<Timestamp>,
    ) -> Result<(Delta, Merged), WriteError> {
        check_lengths(key, value)?;
        let mut order = self.now.as_millis();
        let observed: DotSet = (self.puts(map, key))
            .inspect(|(_, _, put)| order = order.max(put.order.saturating_add(1)))
            .map(|(dot, ..)| dot)
            .collect();
        let put = Put {
            key,
            value,
            order,
            deadline,
        };
        let entry = Entry {
            set: map.as_ref().clone(),
            body: put.body(),
        };
        self.make(Some(entry), observed)
    }

    fn puts<'a>(
        &'a self,
        map: &MapId,
        key: &'a [u8],
    ) -> impl Iterator<Item = (Dot, &'a Entry, Put<'a>)> + use<'a> {
        let index = self.indexes.find(map.as_ref()).into_iter();
        let places = index.flat_map(move |index| index.keys.of(key));
        places.filter_map(|place| {
            let entry = self.live.entry(place);
            Some((self.live.dot(place), entry, entry.put()?))
        })
    }
}

/// Whether a map can ever take this write.
pub(super) fn check(
    map: &MapId,
    key: &[u8],
    value: Option<&[u8]>,
    action: Action,
) -> Result<(), WriteError> {
    if value.is_none() && matches!(action, Action::Add | Action::AddUntil(_)) {
        return Err(WriteError::NeedsValue(map.clone()));
    }
    check_lengths(key, value.unwrap_or_default())
}

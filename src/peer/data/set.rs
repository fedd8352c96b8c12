//! One set, with a type for its members.

use std::{borrow::Borrow, fmt, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    codec::{Codec, Undecodable},
    replace::{Replaced, Replacement},
    write::for_a_while,
};
use crate::{
    crdt::{Action, Item, LiveMark, Member, Replica, SetId, SetSummary, Write},
    peer::{Error, Peer},
};

/// A handle to one of a peer's sets, from [`Peer::strings`], [`Peer::bytes`] or [`Peer::typed`].
///
/// Reads answer at once from memory. A write is visible here and on its way to the neighbours as
/// soon as it starts, and returns once it is on this peer's disk. Concurrent writes share a commit.
/// A write whose future is dropped before it returns may still take effect.
pub struct Set<T: ?Sized + ToOwned> {
    pub(super) peer: Peer,
    pub(super) id: SetId,
    pub(super) codec: Codec<T>,
}

impl Peer {
    /// The set `NAME` (add-wins) or `NAME:POLICY`, with text for members. The command line sees
    /// them as they are. A set needs no creating: one that nobody wrote to is empty.
    pub fn strings(&self, set: &str) -> Result<Set<str>, Error> {
        Ok(self.strings_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), with any bytes for members.
    pub fn bytes(&self, set: &str) -> Result<Set<[u8]>, Error> {
        Ok(self.bytes_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), with values of a serde type for members.
    ///
    /// A value is stored as compact JSON with sorted keys, and two values are one member when
    /// that text is equal. So avoid fields without a fixed order, such as a `HashSet`, and give a
    /// field that you add later `#[serde(default, skip_serializing_if = "...")]`. A value that
    /// would not read back, such as NaN, is [refused](Error::Unencodable).
    pub fn typed<T: Clone + Serialize + DeserializeOwned>(
        &self,
        set: &str,
    ) -> Result<Set<T>, Error> {
        Ok(self.typed_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), for an id from [`sets`](Self::sets) or [`SetId::from_text`].
    pub fn strings_by_id(&self, id: &SetId) -> Set<str> {
        self.set(id.clone(), Codec::TEXT)
    }

    /// As [`bytes`](Self::bytes), for an id.
    pub fn bytes_by_id(&self, id: &SetId) -> Set<[u8]> {
        self.set(id.clone(), Codec::BYTES)
    }

    /// As [`typed`](Self::typed), for an id.
    pub fn typed_by_id<T: Clone + Serialize + DeserializeOwned>(&self, id: &SetId) -> Set<T> {
        self.set(id.clone(), Codec::JSON)
    }

    /// The sets that have live entries, sorted.
    pub fn sets(&self) -> Vec<SetSummary> {
        self.read(Replica::sets)
    }

    fn set<T: ?Sized + ToOwned>(&self, id: SetId, codec: Codec<T>) -> Set<T> {
        Set {
            peer: self.clone(),
            id,
            codec,
        }
    }

    /// The set with this spelling, if this device may read it.
    fn readable(&self, set: &str) -> Result<SetId, Error> {
        let set = set.parse()?;
        self.check_readable(&set).map(|()| set)
    }
}

impl<T: ?Sized + ToOwned> Set<T> {
    /// The set's name and policy.
    pub fn id(&self) -> &SetId {
        &self.id
    }

    /// The same set, with its members as they are stored.
    pub fn as_bytes(&self) -> Set<[u8]> {
        Set {
            peer: self.peer.clone(),
            id: self.id.clone(),
            codec: Codec::BYTES,
        }
    }

    /// Adds `member`.
    pub async fn add(&self, member: &T) -> Result<(), Error> {
        self.peer.write([self.plan(member, Action::Add)?]).await
    }

    /// Adds `member` until `ttl` has passed. A shorter add never cuts a longer one short.
    pub async fn add_for(&self, member: &T, ttl: Duration) -> Result<(), Error> {
        self.peer
            .write([self.plan(member, for_a_while(&self.peer, ttl))?])
            .await
    }

    /// Removes `member`. It is no error if it is absent.
    pub async fn remove(&self, member: &T) -> Result<(), Error> {
        self.peer.write([self.plan(member, Action::Remove)?]).await
    }

    /// Adds all of `members`, as one [`Batch`](crate::Batch).
    pub async fn add_all<M: Borrow<T>>(
        &self,
        members: impl IntoIterator<Item = M>,
    ) -> Result<(), Error> {
        self.peer.write(self.plan_all(members, Action::Add)?).await
    }

    /// Removes all of `members`, as one [`Batch`](crate::Batch).
    pub async fn remove_all<M: Borrow<T>>(
        &self,
        members: impl IntoIterator<Item = M>,
    ) -> Result<(), Error> {
        self.peer
            .write(self.plan_all(members, Action::Remove)?)
            .await
    }

    /// Adds those of `members` that are missing and removes the rest, as this peer sees the set.
    /// A member that is already there keeps its deadline, if it has one. One that does not decode stays.
    pub async fn replace<M: Borrow<T>>(
        &self,
        members: impl IntoIterator<Item = M>,
    ) -> Result<Replaced, Error> {
        self.plan_replace(members).await?.commit().await
    }

    /// Works out what [`replace`](Self::replace) would change, so that you can check it first.
    pub async fn plan_replace<M: Borrow<T>>(
        &self,
        members: impl IntoIterator<Item = M>,
    ) -> Result<Replacement, Error> {
        let item = |member: M| self.codec.encode(member.borrow()).map(Item::member);
        let wanted = members.into_iter().map(item).collect::<Result<_, _>>()?;
        self.peer
            .plan_replace(&self.id, wanted, (self.codec.respell, Some))
            .await
    }

    /// Removes every member that this peer sees, and returns how many that was.
    pub async fn clear(&self) -> Result<usize, Error> {
        Ok(self.as_bytes().replace::<Vec<u8>>([]).await?.removed)
    }

    /// Whether `member` is in the set.
    pub fn contains(&self, member: &T) -> bool {
        self.codec
            .encode(member)
            .is_ok_and(|member| self.peer.read(|replica| replica.contains(&self.id, member)))
    }

    /// How many members there are, with those that do not decode.
    pub fn len(&self) -> usize {
        self.peer.read(|replica| replica.member_count(&self.id))
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The members, in the order of their bytes. One that does not decode is logged and left
    /// out; [`undecodable`](Self::undecodable) lists those.
    pub fn members(&self) -> Vec<T::Owned> {
        let (members, undecodable) = self.codec.decode_all(self.stored_members());
        if let Some(first) = undecodable.first() {
            tracing::warn!(set = %self.id, count = undecodable.len(), %first, "some members are left out");
        }
        members
    }

    /// The members that are not of this type.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.codec.decode_all(self.stored_members()).1
    }

    /// The live entries of `member`: why it is in the set, or is not.
    pub fn inspect(&self, member: &T) -> Vec<LiveMark> {
        let marks = |member| self.peer.read(|replica| replica.marks(&self.id, member));
        self.codec.encode(member).map(marks).unwrap_or_default()
    }

    pub(super) fn plan(&self, member: &T, action: Action) -> Result<Write, Error> {
        Ok(Write::planned(&self.id, self.codec.encode(member)?, action))
    }

    fn stored_members(&self) -> Vec<Member> {
        self.peer
            .read(|replica| replica.snapshot(&self.id))
            .members()
    }

    fn plan_all<M: Borrow<T>>(
        &self,
        members: impl IntoIterator<Item = M>,
        action: Action,
    ) -> Result<Vec<Write>, Error> {
        members
            .into_iter()
            .map(|member| self.plan(member.borrow(), action))
            .collect()
    }
}

impl<T: ?Sized + ToOwned> Clone for Set<T> {
    fn clone(&self) -> Self {
        Self {
            peer: self.peer.clone(),
            id: self.id.clone(),
            codec: self.codec,
        }
    }
}

impl<T: ?Sized + ToOwned> fmt::Debug for Set<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Set").field(&self.id).finish()
    }
}

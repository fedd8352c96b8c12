//! One set, with a type for its members.

use std::{borrow::Borrow, fmt, time::Duration};

use super::{Error, Peer, Undecodable, Watch, codec::Codec, write::stamp_all};
use crate::crdt::{Action, Dot, LiveMark, Member, SetId, Stamp, Write};

/// A handle to one of a peer's sets, from [`Peer::strings`], [`Peer::bytes`] or [`Peer::typed`].
///
/// Reads answer at once from memory. A write is visible here and on its way to the neighbours as
/// soon as it starts, and returns once it is on this peer's disk. Concurrent writes share a commit.
/// A write whose future is dropped before it returns may still take effect.
pub struct Set<T: ?Sized + ToOwned> {
    pub(crate) peer: Peer,
    pub(crate) id: SetId,
    pub(crate) codec: Codec<T>,
}

/// What [`Set::replace`] or [`Map::replace`](crate::Map::replace) changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replaced {
    /// How many members were missing, or how many keys were missing or had another value.
    pub added: usize,
    /// How many were not wanted.
    pub removed: usize,
}

/// The writes of a [`Set::replace`] or [`Map::replace`](crate::Map::replace) that has not been made yet.
#[derive(Debug)]
#[must_use = "a replacement does nothing until `commit`"]
pub struct Replacement {
    pub(crate) peer: Peer,
    pub(crate) writes: Vec<Write>,
    pub(crate) replaced: Replaced,
}

impl Replacement {
    /// What it would change.
    pub fn changes(&self) -> Replaced {
        self.replaced
    }

    /// Gives its adds or puts this time and note.
    pub fn stamped(mut self, stamp: &Stamp) -> Self {
        self.writes = stamp_all(self.writes, Some(stamp));
        self
    }

    /// Makes the writes, and returns once they are on disk.
    pub async fn commit(self) -> Result<Replaced, Error> {
        self.peer.write(self.writes).await.map(|()| self.replaced)
    }
}

pub(crate) fn for_a_while(peer: &Peer, ttl: Duration) -> Action {
    Action::AddUntil(peer.now().saturating_add(ttl))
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
    /// A member that is already there keeps its deadline, if it has one.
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
        let mut wanted = members
            .into_iter()
            .map(|member| self.codec.encode(member.borrow()))
            .collect::<Result<Vec<_>, _>>()?;
        let set = self.as_bytes();
        let (writes, replaced) = self
            .peer
            .shared
            .compute(move || {
                wanted.sort_unstable();
                wanted.dedup();
                let snapshot = set.peer.read(|replica| replica.snapshot(&set.id));
                let present = snapshot.members_with_dots();
                drop(snapshot);
                let plan =
                    |member: &Member, action| Write::planned(&set.id, member.clone(), action);
                let missing = difference(
                    &wanted,
                    |member| member,
                    present.iter().map(|(member, _)| member),
                );
                let mut writes: Vec<_> = missing.map(|member| plan(member, Action::Add)).collect();
                let added = writes.len();
                let unwanted = in_dot_order(difference(&present, |(member, _)| member, &wanted));
                writes.extend(unwanted.map(|member| plan(member, Action::Remove)));
                let removed = writes.len() - added;
                Ok((writes, Replaced { added, removed }))
            })
            .await?;
        Ok(Replacement {
            peer: self.peer.clone(),
            writes,
            replaced,
        })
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

    /// The members as they are now, and then every change to them.
    pub fn watch(&self) -> Watch<T> {
        Watch::new(self.clone())
    }

    pub(crate) fn plan(&self, member: &T, action: Action) -> Result<Write, Error> {
        Ok(Write::planned(&self.id, self.codec.encode(member)?, action))
    }

    pub(crate) fn stored_members(&self) -> Vec<Member> {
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

/// The items of `these` whose member `those` lacks. Both are sorted by member.
pub(crate) fn difference<'a, T>(
    these: &'a [T],
    member: impl Fn(&T) -> &Member,
    those: impl IntoIterator<Item = &'a Member>,
) -> impl Iterator<Item = &'a T> {
    let mut those = those.into_iter().peekable();
    these.iter().filter(move |item| {
        while those.next_if(|&other| other < member(item)).is_some() {}
        those.peek() != Some(&member(item))
    })
}

/// The disk keeps entries in the order of their dots. Removed in any other, a large set would
/// have each of its pages written again by every commit.
pub(crate) fn in_dot_order<'a>(
    members: impl Iterator<Item = &'a (Member, Dot)>,
) -> impl Iterator<Item = &'a Member> {
    let mut members: Vec<_> = members.map(|(member, dot)| (*dot, member)).collect();
    members.sort_unstable_by_key(|&(dot, _)| dot);
    members.into_iter().map(|(_, member)| member)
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

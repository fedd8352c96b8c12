//! A write as a value, and the reasons to refuse one.

use super::{ClaimKind, Dot, Entry, MapId, Member, Put, Right, SetId, Stamp, Timestamp};

/// What a write does to its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Add it for good.
    Add,
    /// Add it until this moment. A longer add of the same member is not cut short.
    AddUntil(Timestamp),
    /// Remove it.
    Remove,
    /// Retract only the adds or puts that this device made, in any run. It makes no remove mark.
    RemoveMine,
    /// Retire this entry of the set, whatever the policy and the member. It makes no remove mark,
    /// and does nothing unless the entry is live here.
    Retire(Dot),
}

/// One add, put or remove, as a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// The set to write to, or the [map](SetId::as_map).
    pub set: SetId,
    /// The member, or the key.
    pub member: Member,
    /// What to do with it.
    pub action: Action,
    /// Boxed, since most writes have none.
    pub(super) value: Option<Box<Member>>,
    stamp: Option<Stamp>,
    /// The entry to make exactly, in place of what the policy would do.
    pub(super) copy: Option<Box<Entry>>,
}

impl Write {
    /// Does `action` to `member` of `set`.
    pub fn new(set: &SetId, member: impl AsRef<[u8]>, action: Action) -> Self {
        Self::planned(set, Member::new(member), action)
    }

    /// Adds `member` to `set`.
    pub fn add(set: &SetId, member: impl AsRef<[u8]>) -> Self {
        Self::new(set, member, Action::Add)
    }

    /// Adds `member` to `set` until `deadline`.
    pub fn add_until(set: &SetId, member: impl AsRef<[u8]>, deadline: Timestamp) -> Self {
        Self::new(set, member, Action::AddUntil(deadline))
    }

    /// Removes `member` from `set`.
    pub fn remove(set: &SetId, member: impl AsRef<[u8]>) -> Self {
        Self::new(set, member, Action::Remove)
    }

    /// Gives `key` of `map` this value. Its action is [`Action::Add`].
    pub fn put(map: &MapId, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::add(map.as_ref(), key).with_value(Member::new(value))
    }

    /// Gives `key` of `map` this value until `deadline`.
    pub fn put_until(
        map: &MapId,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        deadline: Timestamp,
    ) -> Self {
        Self::add_until(map.as_ref(), key, deadline).with_value(Member::new(value))
    }

    /// Removes `key` from `map`.
    pub fn remove_key(map: &MapId, key: impl AsRef<[u8]>) -> Self {
        Self::remove(map.as_ref(), key)
    }

    /// Retires the entry `dot` of a set or map: see [`Action::Retire`].
    pub fn retire(set: &SetId, dot: Dot) -> Self {
        Self::new(set, [], Action::Retire(dot))
    }

    /// The same write, with a time and perhaps a note for the entry that it makes. In a batch,
    /// consecutive writes to one set with equal stamps share one.
    pub fn stamped(mut self, stamp: &Stamp) -> Self {
        self.stamp = Some(stamp.clone());
        self
    }

    /// Its stamp, if it has one.
    pub fn stamp(&self) -> Option<&Stamp> {
        self.stamp.as_ref()
    }

    /// The write that makes an entry like `entry`; `None` if that is no mark and no put.
    pub(crate) fn repeating(entry: &Entry) -> Option<Self> {
        let claim = entry.claim()?;
        let action = match claim.kind {
            ClaimKind::Remove => Action::Remove,
            _ => claim.deadline.map_or(Action::Add, Action::AddUntil),
        };
        Some(Self {
            value: claim.value().map(|value| Box::new(entry.share(value))),
            ..Self::planned(entry.set(), entry.share(claim.subject), action)
        })
    }

    /// The write that makes `entry` again under a new dot, and retires nothing. A put keeps its
    /// order, so it loses to whatever the old one would have lost to.
    #[cfg(feature = "peer-base")]
    pub(crate) fn copy_of(entry: &Entry) -> Option<Self> {
        Some(Self {
            copy: Some(entry.clone().into()),
            ..Self::repeating(entry)?
        })
    }

    pub(crate) fn shares_stamp(&self, other: &Self) -> bool {
        self.stamp == other.stamp && (self.stamp.is_none() || self.set == other.set)
    }

    /// The value, if this is a put.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref().map(Member::as_bytes)
    }

    pub(crate) fn planned(set: &SetId, member: Member, action: Action) -> Self {
        Self {
            set: set.clone(),
            member,
            action,
            value: None,
            stamp: None,
            copy: None,
        }
    }

    pub(crate) fn with_value(mut self, value: Member) -> Self {
        self.value = Some(Box::new(value));
        self
    }
}

/// A write was refused, and changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The member has this many bytes, more than [`Member::MAX_LEN`].
    #[error("a member has at most {max} bytes, and this one has {0}", max = Member::MAX_LEN)]
    MemberTooLong(usize),
    /// A remove from a grow-only set.
    #[error("nothing can be removed from {0}")]
    GrowOnly(SetId),
    /// An add to a two-phase set, of a member that was removed.
    #[error("{member:?} was removed from {set}, and can never be added again")]
    #[non_exhaustive]
    RemovedForGood {
        /// The two-phase set.
        set: SetId,
        /// The member that was removed.
        member: Member,
    },
    /// A deadline in a two-phase or grow-only set.
    #[error("members of {0} cannot expire: use an add-wins or remove-wins set")]
    CannotExpire(SetId),
    /// The set's policy is from a later release.
    #[error("{0} has a policy that this release does not know: upgrade to write to it")]
    UnknownPolicy(SetId),
    /// See [`Replica::needs_writer`](super::Replica::needs_writer).
    #[error("this replica's writer is spent or in use elsewhere: give it a new one")]
    NeedsWriter,
    /// The key has this many bytes, more than [`Put::MAX_KEY_LEN`].
    #[error("a key has at most {max} bytes, and this one has {0}", max = Put::MAX_KEY_LEN)]
    KeyTooLong(usize),
    /// The value has this many bytes, more than [`Put::MAX_VALUE_LEN`].
    #[error("a value has at most {max} bytes, and this one has {0}", max = Put::MAX_VALUE_LEN)]
    ValueTooLong(usize),
    /// An add to a map.
    #[error("{0} is a map, so each key needs a value")]
    NeedsValue(MapId),
    /// This device is a guest, and its grant lacks that right.
    #[error("this device is a guest, and that needs the right to {needs} {}", set.name())]
    #[non_exhaustive]
    Forbidden {
        /// The set or the map.
        set: SetId,
        /// The right that it lacks.
        needs: Right,
    },
    /// This device is a guest, and no grant allows the write.
    #[error("this device is a guest, and only a member can do that to {0}")]
    MembersOnly(SetId),
    /// This device is a guest, and would have more unexpired entries than this.
    #[error("this device is a guest, and that would take it past its quota of {0} entries")]
    OverQuota(u64),
    /// The note has this many bytes, more than [`Stamp::MAX_NOTE_LEN`].
    #[error("a note has at most {max} bytes, and this one has {0}", max = Stamp::MAX_NOTE_LEN)]
    NoteTooLong(usize),
    /// [`Action::RemoveMine`] in a two-phase set, where only a member's first add makes an entry.
    #[error("{0} keeps one add for all devices, so a device cannot retract only its own")]
    NotByDevice(SetId),
    /// This device is a guest, and the write declares a [kind](super::Kind).
    #[error("this device is a guest, and only a member can declare a set's kind")]
    KindByGuest,
    /// This device is a guest that may only add to the set, and the member is a range of addresses.
    #[error("this device is a guest, and may add only single addresses, or an IPv6 /64: {member:?} needs the right to write {}", set.name())]
    #[non_exhaustive]
    RangeByGuest {
        /// The set.
        set: SetId,
        /// The range.
        member: Member,
    },
    /// This device is a guest, and the set is empty and not add-wins.
    #[error(
        "this device is a guest, and only a member can start {0}: use an add-wins set, or let a member write there first"
    )]
    PolicyByGuest(SetId),
}

//! The four policies. They share one read rule, and differ only in what a write does.

use std::collections::BTreeSet;

use super::{
    Delta, Dot, DotSet, Entry, LiveMark, MapId, Mark, MarkKind, Member, Merged, Policy, Put,
    Replica, SetId, Timestamp,
    entry::Body,
    map,
    marks::{Hashed, Observed},
};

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
    value: Option<Box<Member>>,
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
    /// See [`Replica::needs_writer`].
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
}

impl Replica {
    /// Adds `member` to `set`, and returns the delta for the other replicas.
    pub fn add(&mut self, set: &SetId, member: impl AsRef<[u8]>) -> Result<Delta, WriteError> {
        Ok(self.perform(set, member.as_ref(), Action::Add)?.0)
    }

    /// Adds `member` to `set` until `deadline`. See [`set_time`](Self::set_time).
    pub fn add_until(
        &mut self,
        set: &SetId,
        member: impl AsRef<[u8]>,
        deadline: Timestamp,
    ) -> Result<Delta, WriteError> {
        Ok(self
            .perform(set, member.as_ref(), Action::AddUntil(deadline))?
            .0)
    }

    /// Removes `member` from `set`, and returns the delta for the other replicas.
    pub fn remove(&mut self, set: &SetId, member: impl AsRef<[u8]>) -> Result<Delta, WriteError> {
        Ok(self.perform(set, member.as_ref(), Action::Remove)?.0)
    }

    /// Carries out `write`. Returns the delta for the other replicas, and what changed here.
    pub fn write(&mut self, write: &Write) -> Result<(Delta, Merged), WriteError> {
        match write.set.as_map() {
            Some(map) => self.perform_on_map(&map, &write.member, write.value(), write.action),
            None => self.perform(&write.set, &write.member, write.action),
        }
    }

    /// A refusal that `writes` would meet if they were carried out in order.
    pub(crate) fn check_all(&self, writes: &[Write]) -> Result<(), WriteError> {
        let adds = check_alone(writes)?;
        adds.into_iter().try_for_each(|add| self.check_add(add))
    }

    /// Refuses an add to a two-phase set, of a member that this replica knows to be removed.
    pub(crate) fn check_add(&self, add: &Write) -> Result<(), WriteError> {
        let key = Hashed::new(&add.member, self.seed);
        match self.indexes.find(&add.set) {
            Some(index) if index.marks.is_opposed(&self.live, key) => Err(removed_for_good(add)),
            _ => Ok(()),
        }
    }

    /// Makes a dot for `entry`, if there is one, and retires `retired`, whatever the policy.
    pub(super) fn author(
        &mut self,
        entry: Option<Entry>,
        retired: DotSet,
    ) -> Result<(Delta, Merged), WriteError> {
        let mut delta = Delta {
            removed: retired,
            ..Delta::default()
        };
        if let Some(entry) = entry {
            if self.needs_writer() {
                return Err(WriteError::NeedsWriter);
            }
            delta.live.push((self.next_dot, entry));
            self.next_dot = self.next_dot.next();
        }
        let merged = self.merge(&delta);
        Ok((delta, merged))
    }

    fn perform(
        &mut self,
        set: &SetId,
        member: &[u8],
        action: Action,
    ) -> Result<(Delta, Merged), WriteError> {
        let policy = allowed(set, member, action)?;
        let (kind, deadline) = match action {
            Action::Add => (MarkKind::Add, None),
            Action::AddUntil(deadline) => (MarkKind::Add, Some(deadline)),
            Action::Remove => (MarkKind::Remove, None),
        };
        let mut observed = Observed::new();
        if let Some(index) = self.indexes.find(set) {
            let key = Hashed::new(member, self.seed);
            let write = (kind, deadline.unwrap_or(Timestamp::MAX));
            index.marks.observe(&self.live, key, write, &mut observed);
        }
        let has = |kind| observed.iter().any(|live| live.mark.kind == kind);
        let makes_mark = match (policy, kind) {
            (Policy::AddWins, MarkKind::Remove) => false,
            // A new dot every time, or the write could not outlive a concurrent opposite one.
            (Policy::AddWins | Policy::RemoveWins, _) => true,
            (Policy::TwoPhase, MarkKind::Add) if has(MarkKind::Remove) => {
                return Err(WriteError::RemovedForGood {
                    set: set.clone(),
                    member: Member::new(member),
                });
            }
            (Policy::TwoPhase | Policy::GrowOnly, _) => !has(kind),
        };
        let first = !observed
            .iter()
            .any(|live| live.mark.kind == kind && live.mark.first);
        let mark = makes_mark.then_some(Mark {
            kind,
            first,
            deadline,
        });

        let retired = if observed.is_empty() {
            DotSet::default()
        } else {
            let opposed = observed
                .iter()
                .filter(|live| live.mark.kind != kind)
                .map(|live| live.dot);
            opposed
                .chain(
                    mark.into_iter()
                        .flat_map(|mark| superseded(&observed, mark)),
                )
                .collect()
        };
        self.author(
            mark.map(|mark| Entry {
                set: set.clone(),
                body: Body::new(mark, member),
            }),
            retired,
        )
    }
}

/// The part of [`Replica::check_all`] that needs no replica. Returns the adds that must still pass
/// [`Replica::check_add`].
pub(crate) fn check_alone(writes: &[Write]) -> Result<Vec<&Write>, WriteError> {
    let (mut removed, mut adds) = (BTreeSet::new(), Vec::new());
    for write in writes {
        let Write {
            set,
            member,
            action,
            ..
        } = write;
        if let Some(map) = set.as_map() {
            map::check(&map, member, write.value(), *action)?;
        } else if allowed(set, member, *action)? == Policy::TwoPhase {
            match action {
                Action::Remove => drop(removed.insert((set, member))),
                _ if removed.contains(&(set, member)) => return Err(removed_for_good(write)),
                _ => adds.push(write),
            }
        }
    }
    Ok(adds)
}

fn removed_for_good(add: &Write) -> WriteError {
    WriteError::RemovedForGood {
        set: add.set.clone(),
        member: add.member.clone(),
    }
}

/// The set's policy, if the write is one that it can ever take.
fn allowed(set: &SetId, member: &[u8], action: Action) -> Result<Policy, WriteError> {
    match (set.policy(), action) {
        _ if member.len() > Member::MAX_LEN => Err(WriteError::MemberTooLong(member.len())),
        (None, _) => Err(WriteError::UnknownPolicy(set.clone())),
        (Some(Policy::GrowOnly), Action::Remove) => Err(WriteError::GrowOnly(set.clone())),
        (Some(Policy::GrowOnly | Policy::TwoPhase), Action::AddUntil(_)) => {
            Err(WriteError::CannotExpire(set.clone()))
        }
        (Some(policy), _) => Ok(policy),
    }
}

/// The observed marks of `new`'s own kind that it retires, so that repeats do not pile up.
///
/// Retiring them all would be wrong: repair can bring the retirement before the replacement,
/// and the member would vanish for a while. So the first mark stays, to hold the member up.
/// A first mark that expires holds nothing up, so with deadlines the longest-lived mark stays too.
fn superseded(observed: &[LiveMark], new: Mark) -> impl Iterator<Item = Dot> {
    let own_kind = move || {
        observed
            .iter()
            .filter(move |live| live.mark.kind == new.kind)
    };
    let expires = new.deadline.is_some() || own_kind().any(|live| live.mark.deadline.is_some());
    let longest_lived = own_kind()
        .filter(|_| expires)
        .max_by_key(|live| (live.mark.lifetime(), live.mark.first, live.dot));
    own_kind()
        .filter(move |&live| {
            !live.mark.first
                && Some(live) != longest_lived
                && live.mark.lifetime() <= new.lifetime()
        })
        .map(|live| live.dot)
}

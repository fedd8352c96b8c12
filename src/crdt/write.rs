//! The four policies. They share one read rule, and differ only in what a write does.

use smallvec::SmallVec;

use super::{
    Delta, Dot, DotSet, Entry, LiveMark, Mark, MarkKind, Member, Merged, Policy, Replica, SetId,
    Timestamp, entry::Body,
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

/// One add or remove, as a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// The set to write to.
    pub set: SetId,
    /// The member.
    pub member: Member,
    /// What to do with it.
    pub action: Action,
}

impl Write {
    /// Does `action` to `member` of `set`.
    pub fn new(set: &SetId, member: impl AsRef<[u8]>, action: Action) -> Self {
        Self {
            set: set.clone(),
            member: Member::new(member),
            action,
        }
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
}

type Observed = SmallVec<[LiveMark; 4]>;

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
        self.perform(&write.set, &write.member, write.action)
    }

    /// The first refusal that `writes` would meet if they were carried out in order.
    pub(crate) fn check_all(&self, writes: &[Write]) -> Result<(), WriteError> {
        let mut removed_here = std::collections::BTreeSet::new();
        for Write {
            set,
            member,
            action,
        } in writes
        {
            if allowed(set, member, *action)? != Policy::TwoPhase {
                continue;
            }
            if *action == Action::Remove {
                removed_here.insert((set, member));
            } else if removed_here.contains(&(set, member))
                || self
                    .unsorted_marks(set, member)
                    .any(|live| live.mark.kind == MarkKind::Remove)
            {
                return Err(WriteError::RemovedForGood {
                    set: set.clone(),
                    member: member.clone(),
                });
            }
        }
        Ok(())
    }

    /// Makes a dot for `entry`, if there is one, and retires `retired`, whatever the policy.
    pub(crate) fn author(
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
        let mut observed = Observed::new();
        if self.has_entries(set, member) {
            observed.extend(self.unsorted_marks(set, member));
        }
        let has = |kind| observed.iter().any(|live| live.mark.kind == kind);
        let (kind, deadline) = match action {
            Action::Add => (MarkKind::Add, None),
            Action::AddUntil(deadline) => (MarkKind::Add, Some(deadline)),
            Action::Remove => (MarkKind::Remove, None),
        };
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
    let lifetime = |mark: Mark| mark.deadline.unwrap_or(Timestamp::from_millis(u64::MAX));
    let own_kind = move || {
        observed
            .iter()
            .filter(move |live| live.mark.kind == new.kind)
    };
    let expires = new.deadline.is_some() || own_kind().any(|live| live.mark.deadline.is_some());
    let longest_lived = own_kind()
        .filter(|_| expires)
        .max_by_key(|live| (lifetime(live.mark), live.mark.first, live.dot));
    own_kind()
        .filter(move |&live| {
            !live.mark.first && Some(live) != longest_lived && lifetime(live.mark) <= lifetime(new)
        })
        .map(|live| live.dot)
}

impl Entry {
    /// An add of `member` that no policy planned, for kernels that are built on the same dots.
    pub(crate) fn plain(set: &SetId, member: &[u8]) -> Self {
        let mark = Mark {
            kind: MarkKind::Add,
            first: true,
            deadline: None,
        };
        Self {
            set: set.clone(),
            body: Body::new(mark, member),
        }
    }
}

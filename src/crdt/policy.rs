//! The four policies. They share one read rule, and differ only in what a write does.

use std::collections::BTreeSet;

use super::{
    Action, Delta, Dot, DotSet, Entry, LiveMark, Mark, MarkKind, Member, Merged, Policy, Replica,
    SetId, Timestamp, Write, WriteError,
    entry::Body,
    map,
    marks::{Hashed, Observed},
};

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
        let start = self.next_dot;
        let (delta, merged) = self.write_unstamped(write)?;
        Ok(match self.stamp_since(start, write) {
            None => (delta, merged),
            Some((stamp, stamped)) => (
                [delta, stamp].into_iter().collect(),
                Merged::join(vec![merged, stamped]),
            ),
        })
    }

    /// Leaves the stamp to [`stamp_since`](Self::stamp_since), so that many writes can share one.
    pub(crate) fn write_unstamped(&mut self, write: &Write) -> Result<(Delta, Merged), WriteError> {
        if write.set.holds_kind() {
            return self.declare(write);
        }
        if let Some(entry) = &write.copy {
            return self.make(Some(Entry::clone(entry)), DotSet::default());
        }
        let Some(map) = write.set.as_map() else {
            return self.perform(&write.set, &write.member, write.action);
        };
        let (key, value) = (&write.member, write.value().unwrap_or_default());
        map::check(&map, key, write.value(), write.action)?;
        match write.action {
            Action::Add => self.put_entry(&map, key, value, None),
            Action::AddUntil(deadline) => self.put_entry(&map, key, value, Some(deadline)),
            Action::Remove => self.make(None, self.dots_of(&write.set, key).collect()),
            Action::RemoveMine => self.remove_mine(&write.set, key),
            Action::Retire(dot) => self.retire_dot(&write.set, dot),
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
    pub(super) fn make(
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
            if let Some(birth) = self.pending_birth.take() {
                delta.live.push((Dot::new(self.writer(), 0), birth));
            }
            delta.live.push((self.next_dot, entry));
            self.next_dot = self.next_dot.next();
        }
        let merged = self.merge(&delta);
        Ok((delta, merged))
    }

    fn remove_mine(&mut self, set: &SetId, member: &[u8]) -> Result<(Delta, Merged), WriteError> {
        let is_against = |dot| {
            let mark = self
                .live
                .find(dot)
                .and_then(|place| self.live.entry(place).mark());
            mark.is_some_and(|mark| mark.kind == MarkKind::Remove)
        };
        let dots = self.dots_of(set, member);
        let mine = dots.filter(|&dot| self.is_mine(dot) == Some(true) && !is_against(dot));
        self.make(None, mine.collect())
    }

    fn retire_dot(&mut self, set: &SetId, dot: Dot) -> Result<(Delta, Merged), WriteError> {
        let place = self
            .live
            .find(dot)
            .filter(|&place| self.live.entry(place).set == *set);
        self.make(None, place.map(|_| dot).into_iter().collect())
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
            Action::RemoveMine => return self.remove_mine(set, member),
            Action::Retire(dot) => return self.retire_dot(set, dot),
        };
        let mut observed = Observed::new();
        if let Some(index) = self.indexes.find(set) {
            let key = Hashed::new(member, self.seed);
            let write = (kind, deadline.unwrap_or(Timestamp::MAX));
            // Each device's adds stand by themselves, so that it can retract just its own.
            let by_device =
                kind == MarkKind::Add && matches!(policy, Policy::AddWins | Policy::RemoveWins);
            let is_relevant = |live: &LiveMark| !by_device || self.is_mine(live.dot) != Some(false);
            index
                .marks
                .observe(&self.live, key, write, is_relevant, &mut observed);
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
        self.make(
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
    for write in writes.iter().filter(|write| write.copy.is_none()) {
        let Write {
            set,
            member,
            action,
            ..
        } = write;
        if let Some(map) = set.as_map() {
            map::check(&map, member, write.value(), *action)?;
        } else if !set.holds_kind() && allowed(set, member, *action)? == Policy::TwoPhase {
            match action {
                Action::Remove => drop(removed.insert((set, member))),
                Action::Retire(_) => {}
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
        (Some(Policy::GrowOnly), Action::Remove | Action::RemoveMine) => {
            Err(WriteError::GrowOnly(set.clone()))
        }
        (Some(Policy::TwoPhase), Action::RemoveMine) => Err(WriteError::NotByDevice(set.clone())),
        (Some(Policy::GrowOnly | Policy::TwoPhase), Action::AddUntil(_)) => {
            Err(WriteError::CannotExpire(set.clone()))
        }
        (Some(policy), _) => Ok(policy),
    }
}

/// The observed marks of `new`'s own kind that it retires, so that repeats do not pile up.
///
/// Retiring them all would be wrong: repair can bring the retirement before the replacement,
/// and the member would vanish for a while. So the first mark stays, to keep the member visible.
/// An expired first mark cannot do that, so with deadlines the longest-lived mark stays too.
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

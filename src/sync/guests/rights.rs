//! Which right each entry, removal and write needs. The gate and an honest guest share these rules.

use super::Usage;
use crate::{
    crdt::{
        Action, Author, Dot, Entry, MarkKind, Policy, Replica, Right, Timestamp, Write, WriteError,
    },
    device::Grant,
};

/// The right that making `entry` needs; `None` if no guest may, or no write of this release would.
pub(super) fn to_make(dot: Dot, entry: &Entry) -> Option<Right> {
    if entry.put().is_some() {
        return Some(Right::Write);
    }
    if entry.stamp(dot).is_some() {
        return Some(Right::Add);
    }
    let mark = entry.mark()?;
    match (entry.set().policy()?, mark.kind) {
        (Policy::TwoPhase | Policy::GrowOnly, _) if mark.deadline.is_some() => None,
        (_, MarkKind::Add) => Some(Right::Add),
        (Policy::RemoveWins | Policy::TwoPhase, MarkKind::Remove) => Some(Right::Write),
        (Policy::AddWins | Policy::GrowOnly, MarkKind::Remove) => None,
    }
}

/// The right that `guest` needs to retire the live `entry`; `None` if no guest may.
pub(super) fn to_retire(
    replica: &Replica,
    guest: &Author,
    dot: Dot,
    entry: &Entry,
) -> Option<Right> {
    let is_retirable = match (entry.set().policy(), entry.mark()) {
        (Some(Policy::GrowOnly), _) => false,
        (Some(Policy::TwoPhase), Some(mark)) => mark.kind == MarkKind::Add,
        (policy, mark) => entry.put().is_some() || policy.and(mark).is_some(),
    };
    let is_own = || replica.author_name(dot.writer) == Some(&guest.name);
    is_retirable.then(|| if is_own() { Right::Add } else { Right::Write })
}

impl Grant {
    /// Whether a guest with this grant may make an entry like `entry`.
    pub(crate) fn may_make(&self, dot: Dot, entry: &Entry) -> bool {
        self.allows(entry, to_make(dot, entry))
    }

    pub(super) fn allows(&self, entry: &Entry, needed: Option<Right>) -> bool {
        needed.is_some() && self.right(entry.set().name()) >= needed
    }
}

/// Refuses a write that the gate would.
pub(in crate::sync) fn check_rights(
    replica: &Replica,
    guest: &Author,
    grant: &Grant,
    write: &Write,
) -> Result<(), WriteError> {
    let Write {
        set,
        member,
        action,
        ..
    } = write;
    let retiring = |dot| {
        let entry = replica.live_entry(dot).filter(|entry| entry.set() == set);
        let needs = entry.map_or(Some(Right::Add), |entry| {
            to_retire(replica, guest, dot, entry)
        });
        needs.ok_or_else(|| WriteError::MembersOnly(set.clone()))
    };
    let most = |dots: &mut dyn Iterator<Item = Dot>| {
        dots.map(retiring).try_fold(Right::Add, |most, next| {
            Ok::<_, WriteError>(most.max(next?))
        })
    };
    let needs = match (action, set.policy()) {
        (Action::RemoveMine, _) => Right::Add,
        (Action::Retire(dot), _) => retiring(*dot)?,
        (Action::Remove, Some(Policy::AddWins) | None) => most(&mut replica.dots_of(set, member))?,
        (Action::Remove, _) | (_, None) => Right::Write,
        (_, Some(Policy::RemoveWins)) => {
            let marks = replica.marks(set, member).into_iter();
            most(
                &mut marks
                    .filter(|live| live.mark.kind == MarkKind::Remove)
                    .map(|live| live.dot),
            )?
        }
        _ => Right::Add,
    };
    if grant.right(set.name()) >= Some(needs) {
        return Ok(());
    }
    Err(WriteError::Forbidden {
        set: set.clone(),
        needs,
    })
}

/// By how much `write` would change what counts towards the quota. It cannot tell exactly what a
/// repeated add will retire, so a member may still take an entry back.
pub(in crate::sync) fn growth(
    replica: &Replica,
    guest: &Author,
    write: &Write,
    now: Timestamp,
) -> i64 {
    let counts = |&dot: &Dot| {
        replica.is_of_key(dot.writer, &guest.key_id)
            && (replica.live_entry(dot)).is_some_and(|entry| !entry.has_expired(now))
    };
    let own = || {
        replica
            .dots_of(&write.set, &write.member)
            .filter(counts)
            .count() as i64
    };
    match write.action {
        // A put replaces its key's entries, and from the third on an add replaces the one before.
        Action::Add | Action::AddUntil(_) => {
            i64::from(own() < if write.value().is_some() { 1 } else { 2 })
        }
        Action::Remove
            if matches!(
                write.set.policy(),
                Some(Policy::RemoveWins | Policy::TwoPhase)
            ) =>
        {
            1 - own()
        }
        Action::Remove | Action::RemoveMine => -own(),
        Action::Retire(dot) => -i64::from(counts(&dot)),
    }
}

/// Refuses `growth` if it would take `guest` past its quota.
pub(in crate::sync) fn check_quota(
    replica: &Replica,
    guest: &Author,
    grant: &Grant,
    growth: i64,
    now: Timestamp,
) -> Result<(), WriteError> {
    let fits = |used: u64| used.saturating_add_signed(growth) <= grant.quota();
    // The first two are upper bounds, which spare most writes the count.
    let is_allowed = growth <= 0
        || fits(replica.entry_count() as u64)
        || fits(replica.dots_of_key(&guest.key_id))
        || fits(Usage::count(replica, &guest.key_id, now).unexpired);
    is_allowed
        .then_some(())
        .ok_or(WriteError::OverQuota(grant.quota()))
}

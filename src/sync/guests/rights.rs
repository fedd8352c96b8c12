//! Which right each entry, removal and write needs. The gate and an honest guest share these rules.

use super::Usage;
use crate::{
    addresses::is_range,
    crdt::{
        Action, Author, Delta, Dot, DotSet, Entry, MarkKind, Policy, Replica, Right, SetId,
        Timestamp, Write, WriteError, Writer,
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
        // One range can block a large part of the internet on every host.
        (_, MarkKind::Add) if entry.member().is_some_and(is_range) => Some(Right::Write),
        (_, MarkKind::Add) => Some(Right::Add),
        (Policy::RemoveWins | Policy::TwoPhase, MarkKind::Remove) => Some(Right::Write),
        (Policy::AddWins | Policy::GrowOnly, MarkKind::Remove) => None,
    }
}

/// The right that `guest` needs to retire the live `entry`; `None` if no guest may.
pub(super) fn to_retire(replica: &Replica, guest: &str, dot: Dot, entry: &Entry) -> Option<Right> {
    let is_retirable = match (entry.set().policy(), entry.mark()) {
        (Some(Policy::GrowOnly), _) => false,
        (Some(Policy::TwoPhase), Some(mark)) => mark.kind == MarkKind::Add,
        (policy, mark) => entry.put().is_some() || policy.and(mark).is_some(),
    };
    let is_own = || replica.author_name(dot.writer) == Some(guest);
    is_retirable.then(|| if is_own() { Right::Add } else { Right::Write })
}

impl Grant {
    /// Whether it allows more than reading anywhere.
    pub(super) fn may_add(&self) -> bool {
        self.patterns().any(|(_, right)| right >= Right::Add)
    }

    /// Whether a guest with this grant may make an entry like `entry`.
    pub(crate) fn may_make(&self, dot: Dot, entry: &Entry) -> bool {
        self.allows(entry, to_make(dot, entry))
    }

    /// As [`may_make`](Self::may_make), for births too.
    pub(crate) fn may_offer(&self, dot: Dot, entry: &Entry) -> bool {
        match dot.counter {
            0 => self.may_add(),
            _ => self.may_make(dot, entry),
        }
    }

    /// Whether the entries of `set` are in its holder's view.
    pub(crate) fn shows(&self, set: &SetId) -> bool {
        set.holds_births() || self.right(set.name()).is_some()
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
            to_retire(replica, &guest.name, dot, entry)
        });
        needs.ok_or_else(|| WriteError::MembersOnly(set.clone()))
    };
    let most = |dots: &mut dyn Iterator<Item = Dot>| {
        dots.map(retiring).try_fold(Right::Add, |most, next| {
            Ok::<_, WriteError>(most.max(next?))
        })
    };
    let needs = match (action, set.policy()) {
        _ if set.holds_kind() => return Err(WriteError::KindByGuest),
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
    let (set, right) = (set.clone(), grant.right(set.name()));
    let adds = matches!(action, Action::Add | Action::AddUntil(_));
    if right < Some(needs) {
        Err(WriteError::Forbidden { set, needs })
    } else if right < Some(Right::Write) && adds && is_range(member) {
        let member = member.clone();
        Err(WriteError::RangeByGuest { set, member })
    } else {
        Ok(())
    }
}

/// By how much `writes` would change what counts towards the quota. It makes them on a copy of the
/// entries that they bear on, so it counts just as a member will.
pub(in crate::sync) fn growth(
    replica: &Replica,
    guest: &Author,
    writes: &[Write],
    now: Timestamp,
) -> i64 {
    let dots = writes.iter().flat_map(|write| {
        let retired = match write.action {
            Action::Retire(dot) => Some(dot),
            _ => None,
        };
        replica.dots_of(&write.set, &write.member).chain(retired)
    });
    let with_births = dots.flat_map(|dot| [dot, Dot::new(dot.writer, 0)]);
    let entries = with_births.filter_map(|dot| Some((dot, replica.live_entry(dot)?.clone())));
    let mut copy = Replica::with_seed(Writer::new(0), replica.writer().bits());
    copy.merge(&Delta::new(entries, DotSet::default()));
    copy.set_author(guest, 0);
    let count = |copy: &Replica| Usage::count(copy, &guest.name, now).unexpired as i64;
    let before = count(&copy);
    for write in writes {
        // A write that is refused adds nothing, and the real one will say why.
        copy.write_unstamped(write).ok();
    }
    count(&copy) - before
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
        || fits(replica.dots_of_guest(&guest.name))
        || fits(Usage::count(replica, &guest.name, now).unexpired);
    is_allowed
        .then_some(())
        .ok_or(WriteError::OverQuota(grant.quota()))
}

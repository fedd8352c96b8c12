//! The ordinary writes that undo some changes.

use super::{
    reader::EntryEvent,
    survey::{Subject, Touched, Undone},
};
use crate::{
    crdt::{
        Claim, ClaimKind, Entry, Member, Policy, Replica, SetId, Stamp, Timestamp, Write,
        WriteError,
    },
    device::DeviceName,
};

/// The writes that undo what was done to `subjects`, as two batches to make in order. They are
/// counted in `undone`.
pub(crate) fn plan_undo(
    subjects: &[Subject],
    replica: &Replica,
    now: Timestamp,
    may_restore: &dyn Fn(&Entry, Option<&DeviceName>) -> bool,
    undone: &mut Undone,
) -> Result<[Vec<Write>; 2], WriteError> {
    let mut plan = Plan {
        now,
        may_restore,
        undone,
        retired_first: Vec::new(),
        restored: Vec::new(),
        retired_last: Vec::new(),
    };
    for ((set, member), touched) in subjects {
        plan.add(set, member, touched, replica)?;
    }
    // Writes that stand together share a stamp.
    plan.restored.sort_by(|a, b| {
        let note = |write| Write::stamp(write).and_then(Stamp::note);
        (&a.set, note(a)).cmp(&(&b.set, note(b)))
    });
    plan.restored.append(&mut plan.retired_last);
    Ok([plan.retired_first, plan.restored])
}

struct Plan<'a> {
    now: Timestamp,
    /// Given an entry and its author.
    may_restore: &'a dyn Fn(&Entry, Option<&DeviceName>) -> bool,
    undone: &'a mut Undone,
    /// In a two-phase or grow-only set, an entry must be gone before another can take its place.
    retired_first: Vec<Write>,
    restored: Vec<Write>,
    /// Elsewhere it goes afterwards, so that its member is never missing.
    retired_last: Vec<Write>,
}

impl Plan<'_> {
    fn add(
        &mut self,
        set: &SetId,
        member: &Member,
        touched: &Touched,
        replica: &Replica,
    ) -> Result<(), WriteError> {
        let restorable = (touched.retired.iter())
            .filter(|old| (self.may_restore)(&old.entry, old.author.as_ref()));
        let wanted = prevailing(restorable, self.now);
        let (unwanted, kept): (Vec<_>, Vec<_>) = replica
            .unsorted_entries_of(set, member)
            .partition(|(dot, _)| touched.made.contains(dot));

        self.undone.retired += unwanted.len();
        let retired = match set.policy() {
            Some(Policy::TwoPhase | Policy::GrowOnly) => &mut self.retired_first,
            _ => &mut self.retired_last,
        };
        retired.extend(unwanted.iter().map(|&(dot, _)| Write::retire(set, dot)));

        let mut others = kept
            .iter()
            .filter_map(|(_, entry)| entry.claim())
            .filter(|other| other.lifetime() > self.now);
        match wanted.filter(|&(_, wanted)| others.all(|other| fits_beside(wanted, other))) {
            Some((old, _)) => {
                let stamp = Stamp::new(self.now, Some(&note_for(old)))?;
                self.restored
                    .extend(Write::repeating(&old.entry).map(|write| write.stamped(&stamp)));
                self.undone.restored += 1;
            }
            None => self.undone.left += usize::from(touched.retired_any),
        }
        Ok(())
    }
}

/// The entry that a reader would go by, if all of these were still live.
fn prevailing<'a>(
    retired: impl Iterator<Item = &'a EntryEvent>,
    now: Timestamp,
) -> Option<(&'a EntryEvent, Claim<'a>)> {
    let claims = retired.filter_map(|old| Some((old, old.entry.claim()?)));
    claims
        .filter(|(_, claim)| claim.lifetime() > now)
        .max_by_key(|(old, claim)| {
            let order = old.entry.put().map(|put| (put.order, old.dot));
            (order, claim.kind == ClaimKind::Remove, claim.lifetime())
        })
}

/// Whether writing `wanted` again would add to what `other` says, and overrule nothing.
fn fits_beside(wanted: Claim<'_>, other: Claim<'_>) -> bool {
    (wanted.kind, other.kind) == (ClaimKind::Add, ClaimKind::Add)
        && other.lifetime() < wanted.lifetime()
}

fn note_for(old: &EntryEvent) -> String {
    let author = old
        .author
        .as_ref()
        .map_or("an unknown device", DeviceName::as_str);
    let mut note = match old.stamp.as_ref().and_then(Stamp::note) {
        Some(note) => format!("restored; was by {author}: {note}"),
        None => format!("restored; was by {author}"),
    };
    note.truncate(note.floor_char_boundary(Stamp::MAX_NOTE_LEN));
    note
}

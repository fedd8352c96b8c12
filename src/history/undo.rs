//! The ordinary writes that take the sets to what a survey found.

use std::collections::BTreeSet;

use super::{
    ClockStep, Committed, Gap,
    record::UndoMark,
    survey::{Lost, Survey},
};
use crate::{
    crdt::{Claim, ClaimKind, Dot, Entry, Replica, SetId, Stamp, Timestamp, Write, WriteError},
    device::DeviceName,
};

/// How many members or keys are planned under one hold of the peer's lock.
const STEP: usize = 256;
const RESTORED: &str = "restored; was by ";

/// What an undo did, or would do. The other counts are of what it left alone, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undone {
    /// The entries that the changes had made, and that are now retired.
    pub retired: usize,
    /// The members and keys that are back as they were.
    pub restored: usize,
    /// Those that someone else has removed or put since, and ranges that their author may not add.
    pub left: usize,
    /// The changes that may have been the named device's, but whose author is unknown.
    /// [`Filter::via`](crate::Filter::via) undoes them by the neighbour that brought them.
    pub unattributed: usize,
    /// The members and keys that someone else may have removed too, in a batch that repair brought
    /// and that changed nothing here. [`Filter::via`](crate::Filter::via) restores them.
    pub maybe_removed: usize,
    /// The neighbours that brought those two kinds.
    pub neighbours: BTreeSet<DeviceName>,
    /// The entries of grow-only and two-phase sets. Another device may have made the same write,
    /// which leaves no entry of its own there.
    pub maybe_shared: usize,
    /// The entries that came with this device's first sync, and so may be far older than the
    /// filter's moment.
    pub from_first_sync: usize,
    /// The removed entries that their device may have made during a gap, after the filter's moment.
    pub of_unknown_age: usize,
    /// The named devices' other live entries, if the history lacks the start of their changes.
    /// [`Peer::remove_by`](crate::Peer::remove_by) retires them.
    pub maybe_in_gap: usize,
    /// The times of which the history knows nothing.
    pub gaps: Vec<Gap>,
    /// The steps of the clock since the filter's moment. A change that one of them may have moved
    /// into the filter's times, or out of them, is left.
    pub clock_steps: Vec<ClockStep>,
    /// This undo, to be undone in turn. After a dry run it names nothing.
    pub committed: Committed,
}

/// Given an entry and its author.
type MayRestore<'a> = &'a dyn Fn(&Entry, Option<&DeviceName>) -> bool;

impl Survey {
    /// Counts the entries in `set` that a chosen change may have made during a gap.
    pub fn count_unexplained(&mut self, replica: &Replica, set: &SetId) {
        let UndoMark {
            scope, unsure_of, ..
        } = &self.mark;
        for device in scope
            .by
            .intersection(unsure_of)
            .filter(|_| scope.has_set(set))
        {
            let is_unexplained = |dot: &Dot| {
                let claim = replica.live_entry(*dot).and_then(Entry::claim);
                !self.made.contains(dot)
                    && claim.is_some_and(|it| scope.has_subject(set, it.subject))
            };
            let dots = replica.snapshot_by(set, device.as_str()).dots();
            self.undone.maybe_in_gap += dots.into_iter().filter(is_unexplained).count();
        }
    }

    /// Adds some of the writes to `writes`, and counts them. Says whether there are more.
    pub fn plan_step(
        &mut self,
        replica: &Replica,
        now: Timestamp,
        may_restore: MayRestore<'_>,
        writes: &mut Vec<Write>,
    ) -> Result<bool, WriteError> {
        for _ in 0..STEP {
            if let Some(((set, member), mut lost)) = self.lost.pop_first() {
                let staying = replica.unsorted_entries_of(&set, &member);
                let staying = staying.filter(|(dot, _)| !self.made.contains(dot));
                let staying = Vec::from_iter(staying.filter_map(|(_, entry)| entry.claim()));
                let forbidden =
                    lost.extract_if(.., |it| !may_restore(&it.entry, it.author.as_ref()));
                self.undone.left +=
                    usize::from(forbidden.filter(|it| it.is_chosen_now).count() > 0);
                let wanted = wanted(&lost, staying, now);
                self.undone.restored += usize::from(!wanted.is_empty());
                for old in wanted {
                    let stamp = Stamp::new(now, Some(&note_for(old, replica)))?;
                    writes.extend(Write::copy_of(&old.entry).map(|it| it.stamped(&stamp)));
                }
            } else if let Some(dot) = self.made.pop_first() {
                let retire = (replica.live_entry(dot)).map(|entry| Write::retire(entry.set(), dot));
                self.undone.retired += usize::from(retire.is_some());
                writes.extend(retire);
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Orders writes so that equal notes share a stamp. The retirements go last, so that no member is
/// missing between two batches.
pub(crate) fn order_undo(writes: &mut [Write]) {
    let restores = writes.partition_point(|write| write.stamp().is_some());
    writes[..restores].sort_by(|a, b| {
        let note = |write| Write::stamp(write).and_then(Stamp::note);
        (&a.set, note(a)).cmp(&(&b.set, note(b)))
    });
}

/// The lost entries that would change what a reader sees, beside those that are `staying`.
fn wanted<'a>(lost: &'a [Lost], mut staying: Vec<Claim<'a>>, now: Timestamp) -> Vec<&'a Lost> {
    let claims = lost
        .iter()
        .filter_map(|old| Some((old, old.entry.claim()?)));
    let mut claims = Vec::from_iter(claims.filter(|(_, claim)| claim.lifetime() > now));
    claims.sort_by_key(|(_, claim)| std::cmp::Reverse(claim.lifetime()));
    claims.retain(|&(_, claim)| {
        let covers = |other: &Claim<'_>| match claim.kind {
            ClaimKind::Put(_) => *other == claim,
            kind => other.kind == kind && other.lifetime() >= claim.lifetime(),
        };
        let is_wanted = !staying.iter().any(covers);
        staying.extend(is_wanted.then_some(claim));
        is_wanted
    });
    // New dots break a tie between values as the old ones did.
    claims.sort_by_key(|(old, _)| old.dot);
    claims.into_iter().map(|(old, _)| old).collect()
}

fn note_for(old: &Lost, replica: &Replica) -> String {
    let author = (old.author.as_ref()).map_or("an unknown device", DeviceName::as_str);
    let stamp = replica.stamp_of(old.dot);
    let is_own = replica.is_mine(old.dot) == Some(true);
    let mut note = match old.note.as_deref().or(stamp.as_ref().and_then(Stamp::note)) {
        Some(note) if is_own && note.starts_with(RESTORED) => note.into(),
        Some(note) => format!("{RESTORED}{author}: {note}"),
        None => format!("{RESTORED}{author}"),
    };
    note.truncate(note.floor_char_boundary(Stamp::MAX_NOTE_LEN));
    note
}

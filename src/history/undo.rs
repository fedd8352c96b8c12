//! Taking changes back, with ordinary writes.

use std::collections::BTreeSet;

use super::{
    Filter, Gap, Source,
    reader::{Event, Reader},
    survey::{Survey, Touched},
};
use crate::{
    crdt::{Claim, ClaimKind, Member, Policy, Replica, SetId, Stamp, Timestamp, Write},
    device::DeviceName,
    peer::{Error, Peer, core::Core, setup::blocking},
    sync::Now,
};

/// How many members or keys are put right under one hold of the peer's lock.
const CHUNK: usize = 256;

/// A member or key, and what the changes did to it.
type Subject = ((SetId, Member), Touched);

/// What an undo did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undone {
    /// The entries that the changes had made, and that are now retired.
    pub retired: usize,
    /// The members and keys that are back as they were.
    pub restored: usize,
    /// Those that were not restored, because they have expired, are back already, or were removed
    /// or put by someone else since.
    pub left: usize,
    /// The changes that may have been the named device's, but whose author is unknown.
    /// [`Filter::via`] takes them back by the neighbour that brought them.
    pub unattributed: usize,
    /// The neighbours that brought those.
    pub neighbours: BTreeSet<DeviceName>,
    /// The entries that were left because they came with this device's first sync, and so may be
    /// far older than the filter's moment.
    pub from_first_sync: usize,
    /// The times of which the history knows nothing.
    pub gaps: Vec<Gap>,
}

impl Peer {
    /// Takes back the changes in the [history](crate::Builder::history) that `filter` picks, on
    /// every device, and returns once that is on disk. Repeating it changes nothing, since
    /// it never takes back the writes of an undo that ran on this device.
    ///
    /// It retires the entries that they made, so other devices' adds stay. What they removed or
    /// overwrote is written again by this device, with its deadline, and with its old author and
    /// note in a new note.
    pub async fn undo(&self, filter: Filter) -> Result<Undone, Error> {
        self.take_back(filter, true).await
    }

    /// What [`undo`](Self::undo) would do now. It writes nothing.
    pub async fn plan_undo(&self, filter: Filter) -> Result<Undone, Error> {
        self.take_back(filter, false).await
    }

    async fn take_back(&self, filter: Filter, writes: bool) -> Result<Undone, Error> {
        let reader = Reader::open(self, filter.since).await?;
        let Survey {
            touched,
            mut undone,
        } = blocking(move || Ok(Survey::of(reader, &filter))).await?;
        let touched = Vec::from_iter(touched);
        if self.shared.identity.grant().is_some() {
            self.check_undo(&touched).await?;
        }
        for chunk in touched.chunks(CHUNK) {
            self.shared.with(|core, now| {
                let plan = Plan::of(chunk, core, now, &mut undone)?;
                if writes {
                    plan.carry_out(core, now)
                } else {
                    Ok(())
                }
            })?;
            tokio::task::yield_now().await;
        }
        if writes {
            self.warn_if_revoked();
            self.saved().await?;
        }
        Ok(undone)
    }

    /// A guest's undo is refused as a whole, before any of it is made.
    async fn check_undo(&self, touched: &[Subject]) -> Result<(), Error> {
        let (mut writes, mut uncounted) = (Vec::new(), Undone::default());
        for chunk in touched.chunks(CHUNK) {
            writes.extend(self.shared.with(|core, now| {
                let plan = Plan::of(chunk, core, now, &mut uncounted)?;
                Ok::<_, Error>([plan.retired_first, plan.restored, plan.retired_last].concat())
            })?);
            tokio::task::yield_now().await;
        }
        self.check_grant(&writes)
    }
}

/// The writes for some members and keys.
struct Plan<'a> {
    now: Timestamp,
    undone: &'a mut Undone,
    /// In a two-phase or grow-only set, an entry must be gone before another can take its place.
    retired_first: Vec<Write>,
    restored: Vec<Write>,
    /// Elsewhere it goes afterwards, so that its member is never missing.
    retired_last: Vec<Write>,
}

impl<'a> Plan<'a> {
    fn of(
        subjects: &[Subject],
        core: &Core,
        now: Now,
        undone: &'a mut Undone,
    ) -> Result<Self, Error> {
        let mut plan = Self {
            now: now.wall,
            undone,
            retired_first: Vec::new(),
            restored: Vec::new(),
            retired_last: Vec::new(),
        };
        for ((set, member), touched) in subjects {
            plan.add(set, member, touched, core.engine.replica())?;
        }
        Ok(plan)
    }

    fn add(
        &mut self,
        set: &SetId,
        member: &Member,
        touched: &Touched,
        replica: &Replica,
    ) -> Result<(), Error> {
        let wanted = prevailing(&touched.taken, self.now);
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
            None => self.undone.left += usize::from(touched.took_any),
        }
        Ok(())
    }

    fn carry_out(mut self, core: &mut Core, now: Now) -> Result<(), Error> {
        core.check_writable()?;
        // Writes that stand together share a stamp.
        self.restored.sort_by(|a, b| {
            let note = |write| Write::stamp(write).and_then(Stamp::note);
            (&a.set, note(a)).cmp(&(&b.set, note(b)))
        });
        self.restored.append(&mut self.retired_last);
        let batches = [self.retired_first, self.restored];
        Ok(core.record_as(Source::Undo, now, |engine| {
            (batches.iter()).try_for_each(|writes| engine.write(writes, now).map(drop))
        })?)
    }
}

/// The entry that a reader would go by, if all of these were still live.
fn prevailing(taken: &[Event], now: Timestamp) -> Option<(&Event, Claim<'_>)> {
    let claims = taken
        .iter()
        .filter_map(|old| Some((old, old.entry.claim()?)));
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

fn note_for(old: &Event) -> String {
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

//! What the history says of the changes that are to be undone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    log::Filter,
    reader::{EntryEvent, Found, Gap, Reader, Step},
};
use crate::{
    crdt::{Claim, ClaimKind, Dot, Entry, Member, SetId},
    device::DeviceName,
};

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
    /// [`Filter::via`] undoes them by the neighbour that brought them.
    pub unattributed: usize,
    /// The neighbours that brought those.
    pub neighbours: BTreeSet<DeviceName>,
    /// The entries that were left because they came with this device's first sync, and so may be
    /// far older than the filter's moment.
    pub from_first_sync: usize,
    /// The times of which the history knows nothing.
    pub gaps: Vec<Gap>,
}

/// A member or key, and what the changes did to it.
pub(crate) type Subject = ((SetId, Member), Touched);

#[derive(Default)]
pub(crate) struct Survey {
    pub touched: BTreeMap<(SetId, Member), Touched>,
    pub undone: Undone,
}

/// What the changes did to one member or key.
#[derive(Default)]
pub(crate) struct Touched {
    /// The entries that they made, and did not retire again.
    pub made: BTreeSet<Dot>,
    /// Every entry that they made. A narrower undo may have written one of them again.
    ever_made: Vec<Entry>,
    /// The entries from before them that they retired.
    pub retired: Vec<EntryEvent>,
    /// Whether they retired any such entry, even if someone else has since had the last word.
    pub retired_any: bool,
    /// Whether the latest entry that was made is one of theirs.
    wrote_last: bool,
}

impl Survey {
    pub fn of(reader: Reader, filter: &Filter) -> Self {
        let mut survey = Self::default();
        for found in reader {
            match found {
                Found::Gap(gap) => survey.undone.gaps.push(gap),
                Found::Event(event) if filter.picks_set_of(&event) => survey.note(event, filter),
                Found::Event(_) => {}
            }
        }
        survey
    }

    fn note(&mut self, event: EntryEvent, filter: &Filter) {
        let Some(claim) = event.entry.claim().filter(|_| event.step != Step::Expired) else {
            return;
        };
        let key = (event.entry.set().clone(), Member::new(claim.subject));
        if !event.is_undo && filter.picks_device_of(&event) {
            match event.is_first_sync {
                true => self.undone.from_first_sync += 1,
                false => self.touched.entry(key).or_default().note_picked(event),
            }
            return;
        }
        let touched = self.touched.get_mut(&key);
        // Repair names nobody for an old value. The write that came with its end may have replaced
        // it, or another device may have removed it before.
        let is_suspect =
            event.step != Step::Replaced || touched.as_ref().is_some_and(|it| it.wrote_last);
        if event.by.is_none() && is_suspect && filter.names_an_author() && !event.is_first_sync {
            self.undone.unattributed += 1;
            self.undone.neighbours.extend(event.via.clone());
        }
        if let Some(touched) = touched {
            touched.note_other(&event, claim);
        }
    }
}

impl Touched {
    fn note_other(&mut self, event: &EntryEvent, claim: Claim<'_>) {
        if event.is_undo {
            let says_the_same = |entry: &Entry| entry.claim() == Some(claim);
            if event.step == Step::Inserted
                && self.ever_made.iter().any(says_the_same)
                && !self.retired.iter().any(|old| says_the_same(&old.entry))
            {
                self.made.insert(event.dot);
            }
            return;
        }
        self.wrote_last &= event.step != Step::Inserted;
        // A device that removes its own timed add says nothing about an earlier one of another.
        let removes_own =
            claim.kind == ClaimKind::Add && claim.deadline.is_some() && event.by == event.author;
        let overrules = match event.step {
            Step::Inserted => claim.kind != ClaimKind::Add,
            Step::Removed => !removes_own || event.by.is_none(),
            Step::Replaced | Step::Expired => false,
        };
        if overrules {
            self.retired.clear();
        }
    }

    fn note_picked(&mut self, event: EntryEvent) {
        if event.step == Step::Inserted {
            self.made.insert(event.dot);
            self.ever_made.push(event.entry);
            self.wrote_last = true;
        } else if !self.made.remove(&event.dot) {
            self.retired_any = true;
            self.retired.push(event);
        }
    }
}

//! What the history says of the changes that an undo is to take back.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Filter, Undone,
    reader::{Event, Found, Reader, Step},
};
use crate::crdt::{Claim, ClaimKind, Dot, Entry, Member, SetId};

#[derive(Default)]
pub(super) struct Survey {
    pub touched: BTreeMap<(SetId, Member), Touched>,
    pub undone: Undone,
}

/// What the changes did to one member or key.
#[derive(Default)]
pub(super) struct Touched {
    /// The entries that they made, and did not retire again.
    pub made: BTreeSet<Dot>,
    /// Every entry that they made. A narrower undo may have written one of them again.
    ever_made: Vec<Entry>,
    /// The entries from before them that they retired.
    pub taken: Vec<Event>,
    /// Whether they took any entry, even if someone else has since had the last word.
    pub took_any: bool,
    wrote_last: bool,
}

impl Survey {
    pub fn of(reader: Reader, filter: &Filter) -> Self {
        let mut survey = Self::default();
        for found in reader {
            match found {
                Found::Gap(gap) => survey.undone.gaps.push(gap),
                Found::Event(event) if filter.takes_set_of(&event) => survey.note(event, filter),
                Found::Event(_) => {}
            }
        }
        survey
    }

    fn note(&mut self, event: Event, filter: &Filter) {
        let Some(claim) = event.entry.claim().filter(|_| event.step != Step::Expired) else {
            return;
        };
        let key = (event.entry.set().clone(), Member::new(claim.subject));
        if !event.is_undo && filter.takes_device_of(&event) {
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
    fn note_other(&mut self, event: &Event, claim: Claim<'_>) {
        if event.is_undo {
            let says_the_same = |entry: &Entry| entry.claim() == Some(claim);
            if event.step == Step::Inserted
                && self.ever_made.iter().any(says_the_same)
                && !self.taken.iter().any(|old| says_the_same(&old.entry))
            {
                self.made.insert(event.dot);
            }
            return;
        }
        self.wrote_last &= event.step != Step::Inserted;
        // A device that lifts its own timed add says nothing about an earlier one of another.
        let lifts_own =
            claim.kind == ClaimKind::Add && claim.deadline.is_some() && event.by == event.author;
        let overrules = match event.step {
            Step::Inserted => claim.kind != ClaimKind::Add,
            Step::Removed => !lifts_own || event.by.is_none(),
            Step::Replaced | Step::Expired => false,
        };
        if overrules {
            self.taken.clear();
        }
    }

    fn note_picked(&mut self, event: Event) {
        if event.step == Step::Inserted {
            self.made.insert(event.dot);
            self.ever_made.push(event.entry);
            self.wrote_last = true;
        } else if !self.made.remove(&event.dot) {
            self.took_any = true;
            self.taken.push(event);
        }
    }
}

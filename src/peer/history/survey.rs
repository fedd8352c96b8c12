//! What the history says of the changes that an undo is to take back.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Filter, Undone,
    claim::{Claim, Kind},
    reader::{Event, Found, Reader, Step},
};
use crate::crdt::{Dot, Member, SetId};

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
        let Some(claim) = Claim::of(&event.entry).filter(|_| event.step != Step::Expired) else {
            return;
        };
        let key = (event.entry.set().clone(), Member::new(claim.subject));
        let is_picked = match event.step {
            // Repair names no author for it, but the write that replaced it has one.
            Step::Replaced if event.by.is_none() => self
                .touched
                .get(&key)
                .is_some_and(|touched| touched.wrote_last),
            _ => filter.takes_device_of(&event),
        };
        if is_picked {
            return self.touched.entry(key).or_default().note_picked(event);
        }
        let is_unattributed = event.by.is_none() && event.step != Step::Replaced;
        self.undone.unattributed += usize::from(is_unattributed && filter.names_an_author());
        let Some(touched) = self.touched.get_mut(&key) else {
            return;
        };
        touched.wrote_last &= event.step != Step::Inserted;
        let overrules = match event.step {
            Step::Inserted => claim.kind != Kind::Add,
            Step::Removed => !event.is_undo,
            Step::Replaced | Step::Expired => false,
        };
        if overrules {
            touched.taken.clear();
        }
    }
}

impl Touched {
    fn note_picked(&mut self, event: Event) {
        if event.step == Step::Inserted {
            self.made.insert(event.dot);
            self.wrote_last = true;
        } else if !self.made.remove(&event.dot) {
            self.took_any = true;
            self.taken.push(event);
        }
    }
}

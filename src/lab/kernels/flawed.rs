//! The tombstone kernel, broken in one known way.

use std::collections::BTreeSet;

use super::tombstone::{Tags, Tombstone};
use crate::{
    crdt::{Dot, Writer},
    lab::{Entry, Flaw, Kernel, Kind, Word, Write, Written, kernel::View, script::Quoted},
};

/// Where the two-bit counter of `wrap-counter` returns to zero.
const COUNTER_WRAP: u64 = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Flawed {
    sound: Tombstone,
    flaw: Flaw,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Delta {
    tags: Tags,
    /// The member that a `remove-by-value` erases at the receiver.
    erase: Option<Word>,
}

impl Flawed {
    pub fn new(writer: Writer, flaw: Flaw) -> Self {
        let sound = Tombstone::new(writer);
        Self { sound, flaw }
    }

    fn tags_up_to_maxima(&self) -> BTreeSet<Dot> {
        let up_to = |max: Dot| (1..=max.counter).map(move |n| Dot::new(max.writer, n));
        View::of(self)
            .maxima()
            .into_iter()
            .flat_map(up_to)
            .collect()
    }
}

impl Kernel for Flawed {
    type Delta = Delta;

    fn write(&mut self, write: &Write) -> Written<Delta> {
        let Written { tag, delta: tags } = match (self.flaw, &write.kind) {
            (Flaw::WrapCounter, Kind::Add) => {
                let counter = (self.sound.tags.counter + 1) % COUNTER_WRAP;
                self.sound.add(write, counter)
            }
            (Flaw::RemoveByRange, Kind::Remove) => self.sound.remove(self.tags_up_to_maxima()),
            _ => self.sound.write(write),
        };
        let by_value = self.flaw == Flaw::RemoveByValue && write.kind == Kind::Remove;
        let erase = by_value.then(|| write.member.clone());
        Written::new(tag, Delta { tags, erase })
    }

    fn merge(&mut self, delta: &Delta) {
        let mut tags = delta.tags.clone();
        if let Some(member) = &delta.erase {
            tags.removed.extend(self.sound.tags.live_for(member));
        }
        if self.flaw == Flaw::MaximaAsClock {
            for max in View::of(self).maxima() {
                let is_new = |tag: Dot| tag.writer != max.writer || tag > max;
                tags.live.retain(|entry| is_new(entry.tag));
            }
        }
        self.sound.merge(&tags);
    }

    fn state(&self) -> Delta {
        let tags = self.sound.state();
        Delta { tags, erase: None }
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.sound.live()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.sound.removed()
    }

    fn also_carried(delta: &Delta) -> Option<String> {
        let member = Quoted(delta.erase.as_ref()?);
        Some(format!(
            "the member {member}, and erases every tag for it where it arrives"
        ))
    }

    fn agreed(&mut self) {
        if self.flaw == Flaw::DiscardTombstones {
            self.sound.tags.removed.clear();
        }
    }
}

//! The simplest observed-remove set: two sets that only grow, sent whole with every write.

use std::collections::BTreeSet;

use crate::{
    crdt::{Dot, Writer},
    lab::{Entry, Kernel, Kind, Write, Written},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct State {
    last_tag: Dot,
    added: BTreeSet<Entry>,
    removed: BTreeSet<Dot>,
}

impl State {
    pub fn new(writer: Writer) -> Self {
        Self {
            last_tag: Dot::new(writer, 0),
            added: BTreeSet::new(),
            removed: BTreeSet::new(),
        }
    }
}

impl Kernel for State {
    type Delta = Self;

    const SENDS_STATE: bool = true;

    fn write(&mut self, write: &Write) -> Written<Self> {
        if write.kind == Kind::Add {
            self.last_tag.counter += 1;
            self.added.insert(write.entry(self.last_tag));
            Written::new(Some(self.last_tag), self.state())
        } else {
            let observed = self.added.iter().filter(|add| add.member == write.member);
            self.removed.extend(observed.map(|add| add.tag));
            Written::new(None, self.state())
        }
    }

    fn merge(&mut self, other: &Self) {
        self.added.extend(other.added.iter().cloned());
        self.removed.extend(&other.removed);
    }

    fn state(&self) -> Self {
        self.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        let is_live = |add: &&Entry| !self.removed.contains(&add.tag);
        self.added.iter().filter(is_live).cloned().collect()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.removed.clone()
    }

    fn stored(&self) -> usize {
        self.added.len() + self.removed.len()
    }
}

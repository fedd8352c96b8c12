//! The state, and the delta, of the kernels that these tests make up.

use std::collections::BTreeSet;

use dotset::{crdt::Dot, lab::Entry};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tags {
    pub added: BTreeSet<Entry>,
    pub removed: BTreeSet<Dot>,
}

impl Tags {
    pub fn unite(&mut self, other: &Self) {
        self.added.extend(other.added.iter().cloned());
        self.removed.extend(&other.removed);
    }

    pub fn live(&self) -> BTreeSet<Entry> {
        let is_live = |entry: &&Entry| !self.removed.contains(&entry.tag);
        self.added.iter().filter(is_live).cloned().collect()
    }
}

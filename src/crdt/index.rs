//! The way from a set and a member to the member's live entries.

use std::num::NonZeroU32;

use hashbrown::HashTable;
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Mark, MarkKind, SetId, Timestamp,
    blocks::{Blocks, Place},
    postings::Postings,
};

/// Stands for a set while it has live entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SetNumber(u32);

/// A member, with its hash in this replica's index.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub member: &'a [u8],
    hash: NonZeroU32,
}

/// One set's members. A member has a posting for each of its live entries.
#[derive(Clone)]
pub(super) struct SetIndex {
    pub id: SetId,
    /// Live entries, those of unknown kinds included.
    pub entries: usize,
    /// Visible members.
    pub visible: usize,
    /// The lengths of the members of all marks, summed.
    pub bytes: usize,
    remove_marks: usize,
    postings: Postings,
}

impl SetIndex {
    /// The live marks of one member, in hash order.
    pub fn marks<'a>(
        &'a self,
        blocks: &'a Blocks,
        key: Key<'a>,
    ) -> impl Iterator<Item = (Place, Mark)> {
        self.postings.find(key.hash).filter_map(move |place| {
            let (mark, member) = blocks.slot(place).body.read()?;
            (member == key.member).then_some((place, mark))
        })
    }

    /// The one read rule: a live add that has not expired, and no live remove.
    pub fn is_visible(&self, blocks: &Blocks, key: Key<'_>, now: Timestamp) -> bool {
        self.has_mark(blocks, key, |mark| mark.upholds_at(now))
            && !(self.has_remove_marks()
                && self.has_mark(blocks, key, |mark| mark.kind == MarkKind::Remove))
    }

    pub fn has_mark(&self, blocks: &Blocks, key: Key<'_>, wanted: impl Fn(Mark) -> bool) -> bool {
        self.marks(blocks, key).any(|(_, mark)| wanted(mark))
    }

    pub fn has_remove_marks(&self) -> bool {
        self.remove_marks > 0
    }

    /// The places of all marks, in hash order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.postings.places()
    }

    pub fn insert(&mut self, key: Key<'_>, mark: Mark, place: Place) {
        self.postings.insert(key.hash, place);
        self.bytes += key.member.len();
        self.remove_marks += usize::from(mark.kind == MarkKind::Remove);
    }

    pub fn remove(&mut self, key: Key<'_>, mark: Mark, place: Place) {
        self.postings.remove(key.hash, place);
        self.bytes -= key.member.len();
        self.remove_marks -= usize::from(mark.kind == MarkKind::Remove);
    }
}

/// The sets that have live entries.
#[derive(Clone)]
pub(super) struct Sets {
    indexes: Slab<SetIndex>,
    numbers: HashTable<SetNumber>,
    /// Random, so that whoever supplies members cannot choose ones that collide.
    seed: u64,
}

impl Sets {
    pub fn new(seed: u64) -> Self {
        Self {
            indexes: Slab::new(),
            numbers: HashTable::new(),
            seed,
        }
    }

    pub fn key<'a>(&self, member: &'a [u8]) -> Key<'a> {
        Key {
            member,
            hash: NonZeroU32::new(xxh3_64_with_seed(member, self.seed) as u32)
                .unwrap_or(NonZeroU32::MIN),
        }
    }

    pub fn find(&self, id: &SetId) -> Option<&SetIndex> {
        self.number(id).map(|number| &self[number])
    }

    /// In no meaningful order.
    pub fn iter(&self) -> impl Iterator<Item = &SetIndex> {
        self.indexes.iter().map(|(_, index)| index)
    }

    /// Counts one more entry in the set `id`, which thereby exists.
    pub fn acquire(&mut self, id: &SetId) -> SetNumber {
        let number = self.number(id).unwrap_or_else(|| self.create(id));
        self[number].entries += 1;
        number
    }

    /// Counts one entry less, and forgets the set with its last one.
    pub fn release(&mut self, number: SetNumber) {
        self[number].entries -= 1;
        if self[number].entries == 0 {
            let digest = self.indexes.remove(number.0 as usize).id.digest();
            if let Ok(entry) = self.numbers.find_entry(digest, |other| *other == number) {
                entry.remove();
            }
        }
    }

    fn number(&self, id: &SetId) -> Option<SetNumber> {
        self.numbers
            .find(id.digest(), |&number| self[number].id == *id)
            .copied()
    }

    fn create(&mut self, id: &SetId) -> SetNumber {
        let index = SetIndex {
            id: id.clone(),
            entries: 0,
            visible: 0,
            bytes: 0,
            remove_marks: 0,
            postings: Postings::new(),
        };
        let number = SetNumber(self.indexes.insert(index) as u32);
        self.numbers.insert_unique(id.digest(), number, |other| {
            self.indexes[other.0 as usize].id.digest()
        });
        number
    }
}

impl std::ops::Index<SetNumber> for Sets {
    type Output = SetIndex;

    fn index(&self, number: SetNumber) -> &SetIndex {
        &self.indexes[number.0 as usize]
    }
}

impl std::ops::IndexMut<SetNumber> for Sets {
    fn index_mut(&mut self, number: SetNumber) -> &mut SetIndex {
        &mut self.indexes[number.0 as usize]
    }
}

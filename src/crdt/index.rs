//! What a replica knows of each set and map beyond its entries.

use hashbrown::HashTable;

use super::{
    SetId,
    keys::{Keys, Winners},
    marks::Marks,
};

/// The index of one set or map. It exists for as long as that has a live entry.
#[derive(Clone)]
pub(super) struct Index {
    pub id: SetId,
    /// Live entries, those of unknown kinds included.
    pub entries: usize,
    /// Visible members or keys.
    pub visible: usize,
    /// The lengths of the live entries' bodies, summed.
    pub bytes: usize,
    /// Empty for a map.
    pub marks: Marks,
    /// Empty for a set.
    pub keys: Keys,
}

#[derive(Clone, Default)]
pub(super) struct Indexes(HashTable<Index>);

impl Index {
    /// Keeps a map's size right, when one of its keys goes from the first winner to the second.
    pub fn count_key(&mut self, (was, is): Winners) {
        self.visible = self.visible + usize::from(is.is_some()) - usize::from(was.is_some());
    }
}

impl Indexes {
    #[inline]
    pub fn find(&self, id: &SetId) -> Option<&Index> {
        self.0.find(id.digest(), |index| index.id == *id)
    }

    /// The index of `id`, which thereby exists.
    #[inline]
    pub fn entry(&mut self, id: &SetId) -> &mut Index {
        let is_it = |index: &Index| index.id == *id;
        let entry = self.0.entry(id.digest(), is_it, |index| index.id.digest());
        let empty = || Index {
            id: id.clone(),
            entries: 0,
            visible: 0,
            bytes: 0,
            marks: Marks::default(),
            keys: Keys::default(),
        };
        entry.or_insert_with(empty).into_mut()
    }

    pub fn remove(&mut self, id: &SetId) {
        if let Ok(entry) = self.0.find_entry(id.digest(), |index| index.id == *id) {
            entry.remove();
        }
    }

    /// In no meaningful order.
    pub fn iter(&self) -> impl Iterator<Item = &Index> {
        self.0.iter()
    }
}

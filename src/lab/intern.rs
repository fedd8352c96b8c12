//! Small numbers for large values, so that a search can compare and store its states cheaply.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, Hash, Hasher},
    ops::Index,
};

use hashbrown::{HashTable, hash_table::Entry};

/// A value's place in its [`Interner`]: values are numbered in the order of their first arrival.
pub(super) type Id = u32;

/// A map that is only looked up, so its order cannot leak.
pub(super) type Memo<K, V> = HashMap<K, V, BuildHasherDefault<Mixer>>;

/// Keeps each value once. Values are compared in full, so a hash collision merges nothing.
pub(super) struct Interner<T> {
    values: Vec<T>,
    ids: HashTable<Id>,
}

impl<T: Eq + Hash> Interner<T> {
    pub fn new() -> Self {
        Self {
            values: Vec::new(),
            ids: HashTable::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The value's id, and whether it is new.
    pub fn intern(&mut self, value: T) -> (Id, bool) {
        let hash = |value: &T| BuildHasherDefault::<Mixer>::new().hash_one(value);
        let values = &mut self.values;
        let entry = self.ids.entry(
            hash(&value),
            |&id| values[id as usize] == value,
            |&id| hash(&values[id as usize]),
        );
        match entry {
            Entry::Occupied(known) => (*known.get(), false),
            Entry::Vacant(place) => {
                let id = values.len() as Id;
                place.insert(id);
                values.push(value);
                (id, true)
            }
        }
    }
}

impl<T> Index<Id> for Interner<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.values[id as usize]
    }
}

/// A quick hash for keys that are a few small numbers, and that no adversary picks.
#[derive(Default)]
pub(super) struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.0);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

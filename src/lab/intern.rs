//! Small numbers for large values, so that a search can compare and store its states cheaply.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hash, Hasher},
    ops::Index,
};

use indexmap::IndexSet;

/// A value's place in its [`Interner`]: values are numbered in the order of their first arrival.
pub(super) type Id = u32;

/// A map that is only looked up, so its order cannot leak.
pub(super) type Memo<K, V> = HashMap<K, V, BuildHasherDefault<Mixer>>;

/// Keeps each value once. Values are compared in full, so a hash collision merges nothing.
pub(super) struct Interner<T>(IndexSet<T, BuildHasherDefault<Mixer>>);

impl<T: Eq + Hash> Interner<T> {
    pub fn new() -> Self {
        Self(IndexSet::default())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The value's id, and whether it is new.
    pub fn intern(&mut self, value: T) -> (Id, bool) {
        let (id, is_new) = self.0.insert_full(value);
        (id as Id, is_new)
    }
}

impl<T> Index<Id> for Interner<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.0[id as usize]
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

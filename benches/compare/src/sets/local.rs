//! std's collections, which replicate nothing.

use std::{
    collections::{BTreeMap, HashSet},
    hash::BuildHasher,
};

use anyhow::Result;

use super::Set;

pub type StdSet = HashSet<String>;
pub type FastHashSet = HashSet<String, foldhash::fast::RandomState>;
pub type StdMap = BTreeMap<String, String>;

impl<H: BuildHasher + Default> Set for HashSet<String, H> {
    fn new(_writer: u8) -> Self {
        Self::default()
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.insert(member.to_owned());
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        HashSet::contains(self, member)
    }

    fn count(&self) -> usize {
        self.len()
    }
}

impl Set for StdMap {
    fn new(_writer: u8) -> Self {
        Self::default()
    }

    fn add(&mut self, key: &str) -> Result<()> {
        self.insert(key.to_owned(), key.to_owned());
        Ok(())
    }

    fn contains(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value == key)
    }

    fn count(&self) -> usize {
        self.len()
    }
}

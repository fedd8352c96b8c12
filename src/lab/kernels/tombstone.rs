//! Sparse deltas with explicit tombstones, after the Watershed library's observed-remove set.

use std::collections::BTreeSet;

use crate::{
    crdt::{Dot, Writer},
    lab::{Entry, Kernel, Kind, Write, Written},
};

/// A replica's state and a delta have one shape. A delta just says less.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tags {
    pub live: BTreeSet<Entry>,
    pub removed: BTreeSet<Dot>,
    /// One counter for all writers: once B has merged A:1, its first add is B:2.
    pub counter: u64,
}

impl Tags {
    pub fn live_for(&self, member: &str) -> BTreeSet<Dot> {
        let entries = self.live.iter().filter(|entry| &*entry.member == member);
        entries.map(|entry| entry.tag).collect()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tombstone {
    pub writer: Writer,
    pub tags: Tags,
}

impl Tombstone {
    pub fn new(writer: Writer) -> Self {
        let tags = Tags::default();
        Self { writer, tags }
    }

    pub fn add(&mut self, write: &Write, counter: u64) -> Written<Tags> {
        self.tags.counter = counter;
        let tag = Dot::new(self.writer, counter);
        let delta = Tags {
            live: [write.entry(tag)].into(),
            counter,
            ..Tags::default()
        };
        self.merge(&delta);
        Written::new(Some(tag), delta)
    }

    /// The delta names tags, and not the member, so it cannot touch an add that it never saw.
    pub fn remove(&mut self, removed: BTreeSet<Dot>) -> Written<Tags> {
        let delta = Tags {
            removed,
            counter: self.tags.counter,
            ..Tags::default()
        };
        self.merge(&delta);
        Written::new(None, delta)
    }
}

impl Kernel for Tombstone {
    type Delta = Tags;

    fn write(&mut self, write: &Write) -> Written<Tags> {
        match write.kind {
            Kind::Add => self.add(write, self.tags.counter + 1),
            _ => self.remove(self.tags.live_for(&write.member)),
        }
    }

    fn merge(&mut self, delta: &Tags) {
        let tags = &mut self.tags;
        tags.removed.extend(&delta.removed);
        tags.live.extend(delta.live.iter().cloned());
        tags.live.retain(|entry| !tags.removed.contains(&entry.tag));
        tags.counter = tags.counter.max(delta.counter);
    }

    fn state(&self) -> Tags {
        self.tags.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.tags.live.clone()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.tags.removed.clone()
    }
}

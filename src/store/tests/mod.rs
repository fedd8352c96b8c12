//! Tests of the store, on real files and on a disk that fails to order.

mod damage;
mod failures;
mod files;
mod golden;
mod guests;
mod histories;
mod test_disk;

use std::ops::Range;

use self::test_disk::TestDisk;
use super::{Error, Owner, Store, initialise};
use crate::{
    crdt::{Delta, DotSet, Replica, SetId, Write, Writer},
    sync::Commit,
};

const GROUP: Owner = Owner {
    group: *b"sixteen byte id!",
    guest: None,
};
/// The writer of a reopened replica, which no test writes as.
const READER: Writer = Writer::new(0xfeed);

fn new_disk() -> TestDisk {
    let disk = TestDisk::holding(Vec::new());
    initialise(disk.clone(), GROUP, &Commit::default()).unwrap();
    disk
}

fn open(disk: &TestDisk) -> Result<(Store, Replica), Error> {
    Store::load("data/store".into(), disk.clone(), GROUP, READER)
}

fn beacons() -> SetId {
    "beacons".parse().unwrap()
}

fn member(number: u32) -> String {
    format!("beacon-{number:017}")
}

/// A replica and the dots that moved since its last commit.
struct Author {
    replica: Replica,
    unsaved: Vec<DotSet>,
}

impl Author {
    fn new() -> Self {
        Self {
            replica: Replica::new(Writer::new(1)),
            unsaved: Vec::new(),
        }
    }

    fn write(&mut self, write: &Write) {
        let (_, merged) = self.replica.write(write).unwrap();
        self.unsaved.push(merged.new_dots().clone());
    }

    fn merge(&mut self, delta: &Delta) {
        let merged = self.replica.merge(delta);
        self.unsaved.push(merged.new_dots().clone());
    }

    fn add(&mut self, numbers: Range<u32>) -> &mut Self {
        let set = beacons();
        numbers.for_each(|number| self.write(&Write::add(&set, member(number))));
        self
    }

    fn remove(&mut self, numbers: Range<u32>) -> &mut Self {
        let set = beacons();
        numbers.for_each(|number| self.write(&Write::remove(&set, member(number))));
        self
    }

    fn take_unsaved(&mut self) -> DotSet {
        let unsaved = std::mem::take(&mut self.unsaved);
        unsaved.iter().flat_map(DotSet::runs).copied().collect()
    }

    fn commit(&mut self) -> Commit {
        let dots = self.take_unsaved();
        Commit::of(&self.replica, &dots)
    }
}

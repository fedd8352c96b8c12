//! Making a set or a map hold exactly what is wanted, with the fewest writes.

use super::{Error, Peer, write::stamp_all};
use crate::crdt::{Action, Dot, Item, SetId, Stamp, Write};

/// What [`Set::replace`](crate::Set::replace) or [`Map::replace`](crate::Map::replace) changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replaced {
    /// How many members were missing, or how many keys were missing or had another value.
    pub added: usize,
    /// How many were not wanted.
    pub removed: usize,
}

/// The writes of a [`Set::replace`](crate::Set::replace) or [`Map::replace`](crate::Map::replace) that has not been made yet.
#[derive(Debug)]
#[must_use = "a replacement does nothing until `commit`"]
pub struct Replacement {
    peer: Peer,
    pub(crate) writes: Vec<Write>,
    replaced: Replaced,
}

impl Replacement {
    /// What it would change.
    pub fn changes(&self) -> Replaced {
        self.replaced
    }

    /// Gives its adds or puts this time and note.
    pub fn stamped(mut self, stamp: &Stamp) -> Self {
        self.writes = stamp_all(self.writes, Some(stamp));
        self
    }

    /// Makes the writes, and returns once they are on disk.
    pub async fn commit(self) -> Result<Replaced, Error> {
        self.peer.write(self.writes).await.map(|()| self.replaced)
    }
}

impl Peer {
    /// The writes that would leave `wanted` in a set or map. Of two items with one key, the later counts.
    pub(crate) async fn plan_replace(
        &self,
        set: &SetId,
        mut wanted: Vec<Item>,
    ) -> Result<Replacement, Error> {
        let (peer, set) = (self.clone(), set.clone());
        let plan = move || {
            wanted.reverse();
            wanted.sort_by(|a, b| a.member.cmp(&b.member));
            wanted.dedup_by(|a, b| a.member == b.member);
            let present = peer.read(|replica| replica.snapshot(&set)).items();
            let (writes, replaced) = writes_between(&set, present, wanted);
            Ok(Replacement {
                peer,
                writes,
                replaced,
            })
        };
        self.shared.compute(plan).await
    }
}

/// Both lists are sorted by member.
fn writes_between(
    set: &SetId,
    present: Vec<(Item, Dot)>,
    wanted: Vec<Item>,
) -> (Vec<Write>, Replaced) {
    let (mut writes, mut unwanted) = (Vec::new(), Vec::new());
    let mut present = present.into_iter().peekable();
    for item in wanted {
        while let Some(passed) = present.next_if(|(old, _)| old.member < item.member) {
            unwanted.push(passed);
        }
        let old = present.next_if(|(old, _)| old.member == item.member);
        if old.is_none_or(|(old, _)| old != item) {
            writes.push(item.into_write(set, Action::Add));
        }
    }
    unwanted.extend(present);
    // The disk keeps entries in the order of their dots. Removed in any other, a large set would
    // have each of its pages written again by every commit.
    unwanted.sort_unstable_by_key(|&(_, dot)| dot);
    let (added, removed) = (writes.len(), unwanted.len());
    let remove = |(old, _): (Item, _)| Write::planned(set, old.member, Action::Remove);
    writes.extend(unwanted.into_iter().map(remove));
    (writes, Replaced { added, removed })
}

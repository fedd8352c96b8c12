//! Planning the writes that replace a whole set or map.

use super::{codec::Respell, write::stamp_all};
use crate::{
    crdt::{Action, Dot, Item, SetId, Stamp, Write},
    peer::{Error, Peer},
};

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

    /// Makes the writes, and returns once they are on disk. The adds come first, so if the writes
    /// need several [batches](crate::Batch), no member goes before every new one is there.
    pub async fn commit(self) -> Result<Replaced, Error> {
        self.peer.write(self.writes).await.map(|()| self.replaced)
    }
}

impl Peer {
    /// The writes that would leave `wanted` in a set or map. Of two items with one key, the later counts.
    /// What is there is compared as `members` and `values` spell it, and stays if they cannot.
    pub(crate) async fn plan_replace(
        &self,
        set: &SetId,
        mut wanted: Vec<Item>,
        (members, values): (Respell, Respell),
    ) -> Result<Replacement, Error> {
        let (peer, set) = (self.clone(), set.clone());
        let plan = move || {
            wanted.reverse();
            wanted.sort_by(|a, b| a.member.cmp(&b.member));
            wanted.dedup_by(|a, b| a.member == b.member);
            let present = peer.read(|replica| replica.snapshot(&set)).items();
            let read = |item: &Item| item.clone().try_map(members, values);
            let (writes, replaced) = writes_between(&set, &present, wanted, read);
            Ok(Replacement {
                peer,
                writes,
                replaced,
            })
        };
        self.shared.compute(plan).await
    }
}

/// Both lists are sorted by member. `read` gives a present item as the caller sees it, if it does.
fn writes_between(
    set: &SetId,
    present: &[(Item, Dot)],
    wanted: Vec<Item>,
    read: impl Fn(&Item) -> Option<Item>,
) -> (Vec<Write>, Replaced) {
    let (mut writes, mut unwanted, mut added) = (Vec::new(), Vec::new(), 0);
    let mut present = present.chunk_by(|a, b| a.0.member == b.0.member).peekable();
    for item in wanted {
        while let Some(passed) = present.next_if(|old| old[0].0.member < item.member) {
            unwanted.push(&passed[0]);
        }
        let is_wanted = |old: &Item| *old == item || read(old).as_ref() == Some(&item);
        let before = writes.len();
        match present.next_if(|old| old[0].0.member == item.member) {
            // A put would also take the rivals that the caller cannot read.
            Some([(winner, _), rivals @ ..]) if is_wanted(winner) => {
                let losers = (rivals.iter()).filter(|(it, _)| !is_wanted(it) && read(it).is_some());
                writes.extend(losers.map(|&(_, dot)| Write::retire(set, dot)));
            }
            _ => writes.push(item.into_write(set, Action::Add)),
        }
        added += usize::from(writes.len() > before);
    }
    unwanted.extend(present.map(|old| &old[0]));
    unwanted.retain(|(old, _)| read(old).is_some());
    // The disk keeps entries in the order of their dots. Removed in any other, a large set would
    // have each of its pages written again by every commit.
    unwanted.sort_unstable_by_key(|(_, dot)| *dot);
    let removed = unwanted.len();
    let remove = |(old, _): &(Item, _)| Write::planned(set, old.member.clone(), Action::Remove);
    writes.extend(unwanted.into_iter().map(remove));
    (writes, Replaced { added, removed })
}

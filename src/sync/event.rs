//! What an engine tells its caller.

use super::{Ticket, WaitId, WaitProgress};
use crate::{
    crdt::{Change, DotSet, MapChange, Merged, Moves},
    device::DeviceName,
};

/// Something that an engine's caller should know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// What is visible has changed.
    Changed(Changes),
    /// This ticket and all before it are on disk: their writes may be acknowledged.
    Saved(Ticket),
    /// For the first time in this run, the engine has had all that some neighbour held.
    CaughtUp,
    /// A wait has ended, with these neighbours in sync.
    WaitOver(WaitId, WaitProgress),
    /// This many dots were each claimed by two entries, so some device reused a writer.
    Conflicts(usize),
    /// This many of that guest's entries and removals were refused.
    Refused(DeviceName, u64),
    /// This engine is a guest, and a member has removed this many of its entries, which its grant forbids.
    TakenBack(u64),
    /// That guest's writes were taken without all that it had seen, since no member brought that in time.
    OutOfOrder(DeviceName),
}

/// What one or more whole batches changed in all sets.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Changes {
    /// Where it came from.
    pub origin: Origin,
    /// The members that came and went, in that order for each member.
    pub members: Vec<Change>,
    /// The keys of maps that have another value, other rivals, or no value.
    pub keys: Vec<MapChange>,
    /// Empty unless the engine was told to record them.
    pub(crate) moves: Moves,
    pub(crate) removals: Removals,
}

/// What an undo must know of a batch's removals, and their moves do not show.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Removals {
    /// For a pass, the devices that are known to have made some of them.
    pub makers: Vec<(DeviceName, DotSet)>,
    /// Those that were made here already.
    pub repeated: DotSet,
    /// Whether some were, and repair does not say which.
    pub are_hidden: bool,
}

impl Changes {
    pub(crate) fn none() -> Self {
        Self {
            origin: Origin::Local,
            members: Vec::new(),
            keys: Vec::new(),
            moves: Moves::default(),
            removals: Removals::default(),
        }
    }

    /// The members and keys that changed, or whose entries did, each with its set. Some come twice.
    #[cfg(feature = "peer-base")]
    pub(crate) fn subjects(&self) -> impl Iterator<Item = (&crate::crdt::SetId, &[u8])> {
        let members = self.members.iter().map(|it| (&it.set, &*it.member));
        let keys = self.keys.iter().map(|it| (it.map.as_ref(), &*it.key));
        let moves = self.moves.inserted.iter().chain(&self.moves.retired);
        let moves = moves.filter_map(|(_, entry)| Some((entry.set(), entry.claim()?.subject)));
        members.chain(keys).chain(moves)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
            && self.keys.is_empty()
            && self.moves.is_empty()
            && self.removals.repeated.is_empty()
            && !self.removals.are_hidden
    }

    pub(super) fn extend(&mut self, mut merged: Merged) {
        if let Some(moves) = merged.moves.take() {
            self.moves.extend(*moves);
        }
        let (members, keys) = merged.into_changes();
        // A first sync may bring millions, which are not copied.
        if self.members.is_empty() && self.keys.is_empty() {
            (self.members, self.keys) = (members.into_vec(), keys);
        } else {
            self.members.extend(members);
            self.keys.extend(keys);
        }
    }
}

/// Where some changes came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// A write or a merge on this device.
    Local,
    /// A write on that device.
    Device(DeviceName),
    /// That neighbour passed them on, and who made them is not known: they came by repair.
    Via(DeviceName),
    /// A deadline passed, or the clock was set back to before one.
    Expiry,
}

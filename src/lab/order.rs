//! Which messages a search may deliver next, if its network keeps an order.

use std::collections::BTreeSet;

use crate::{
    crdt::{Dot, Writer},
    faults::Delivery,
};

/// The writes that have reached one replica. Each is named by its writer and its number there.
///
/// An unordered network keeps no record, so that it adds no states to a search.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Delivered {
    delivery: Delivery,
    last_own: Dot,
    writes: BTreeSet<Dot>,
}

/// A message's place in the order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// The writes that must arrive before it.
    after: BTreeSet<Dot>,
    brings: BTreeSet<Dot>,
}

impl Delivered {
    pub fn new(delivery: Delivery, writer: Writer) -> Self {
        Self {
            delivery,
            last_own: Dot::new(writer, 0),
            writes: BTreeSet::new(),
        }
    }

    /// A restored replica is a new sender.
    pub fn restored(&mut self, fresh: Writer) {
        self.last_own = Dot::new(fresh, 0);
    }

    /// Records a write of this replica's own, and gives the place of its message.
    pub fn write(&mut self) -> Place {
        if self.delivery == Delivery::Unordered {
            return Place::default();
        }
        let mut after = self.writes.clone();
        if self.delivery == Delivery::Fifo {
            after.retain(|write| write.writer == self.last_own.writer);
        }
        self.last_own.counter += 1;
        self.writes.insert(self.last_own);
        let brings = [self.last_own].into();
        Place { after, brings }
    }

    /// The place of this replica's whole state.
    pub fn state(&self) -> Place {
        Place {
            after: BTreeSet::new(),
            brings: self.writes.clone(),
        }
    }

    /// Whether a write's message may arrive now.
    pub fn admits(&self, place: &Place) -> bool {
        place.after.is_subset(&self.writes) && place.brings.is_disjoint(&self.writes)
    }

    pub fn receive(&mut self, place: &Place) {
        self.writes.extend(&place.brings);
    }
}

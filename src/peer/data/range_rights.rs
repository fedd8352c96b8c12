//! Which guests may not add a range of addresses.
//!
//! The gate refuses such an add. One that is in a store all the same, as from before its guest's
//! grant was narrowed, is not enforced and not written again.

use std::collections::BTreeMap;

use crate::{
    addresses::is_range,
    crdt::{Entry, Right},
    device::{DeviceName, Grant},
    peer::Peer,
};

/// The grants that are known here. A guest knows only its own.
pub(crate) struct RangeRights(BTreeMap<DeviceName, Grant>);

impl Peer {
    pub(crate) fn range_rights(&self) -> RangeRights {
        let own = self.shared.grant();
        let own = own.map(|grant| (self.name().clone(), grant));
        RangeRights(self.shared.roster.grants().into_iter().chain(own).collect())
    }
}

impl RangeRights {
    /// Whether each guest that `earlier` knew has the same grant here.
    #[cfg(unix)]
    pub fn agrees_with(&self, earlier: &Self) -> bool {
        (earlier.0.iter()).all(|(name, grant)| self.0.get(name) == Some(grant))
    }

    /// `author` is asked only about a range.
    pub fn forbids(&self, entry: &Entry, author: impl FnOnce() -> Option<DeviceName>) -> bool {
        let lacks_right = |grant: &Grant| grant.right(entry.set().name()) != Some(Right::Write);
        self.0.values().any(lacks_right)
            && entry.member().is_some_and(is_range)
            && author().is_some_and(|name| self.0.get(&name).is_some_and(lacks_right))
    }
}

//! Which guests may not add a range of addresses.
//!
//! The gate refuses such an add. One that is in a store all the same, as from before its guest's
//! grant was narrowed, is not enforced and not written again.

use std::collections::BTreeMap;

use crate::{
    addresses::is_wider_than_a_host,
    crdt::{Entry, Right},
    device::{DeviceName, Grant},
    peer::Peer,
};

/// The grants that are known here. A guest knows only its own.
pub(crate) struct RangeRights(BTreeMap<DeviceName, Grant>);

impl Peer {
    pub(crate) fn range_rights(&self) -> RangeRights {
        let status = self.status();
        let others = status.peers.into_iter().map(|it| (it.name, it.grant));
        let grants = others.chain([(status.name, status.grant)]);
        RangeRights(
            grants
                .filter_map(|(name, grant)| Some((name, grant?)))
                .collect(),
        )
    }
}

impl RangeRights {
    /// `author` is asked only about a range.
    pub fn forbids(&self, entry: &Entry, author: impl FnOnce() -> Option<DeviceName>) -> bool {
        let lacks_right = |grant: &Grant| grant.right(entry.set().name()) != Some(Right::Write);
        self.0.values().any(lacks_right)
            && entry.member().is_some_and(is_wider_than_a_host)
            && author().is_some_and(|name| self.0.get(&name).is_some_and(lacks_right))
    }
}

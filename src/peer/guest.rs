//! What the library refuses on a guest.

use super::{Error, Peer};
use crate::crdt::{Right, SetId, WriteError};

impl Peer {
    /// Refuses a set or map that this device may not read. On a guest, reads of one find nothing,
    /// so a handle that is made from a name checks this first. One that is made from an id does not.
    pub fn check_readable(&self, set: &SetId) -> Result<(), Error> {
        match self.shared.identity.grant() {
            Some(grant) if grant.right(set.name()).is_none() => {
                let (set, needs) = (set.clone(), Right::Read);
                Err(WriteError::Forbidden { set, needs }.into())
            }
            _ => Ok(()),
        }
    }

    /// The set with this spelling, if this device may read it.
    pub(crate) fn readable(&self, set: &str) -> Result<SetId, Error> {
        let set = set.parse()?;
        self.check_readable(&set).map(|()| set)
    }

    pub(crate) fn check_member(&self) -> Result<(), Error> {
        match self.shared.identity.grant() {
            Some(_) => Err(Error::MembersOnly),
            None => Ok(()),
        }
    }
}

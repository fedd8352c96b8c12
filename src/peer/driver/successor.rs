//! Replacing a guest's store with the one for its new grant, while it runs or as it starts.
//!
//! The store goes last, and all at once. After a kill before that, the next start finds a store of
//! another grant, and takes every step again.

use std::io;

use crate::{
    device::Grant,
    history::{self, Archive},
    peer::{Error, start::unsent},
    store::{self, Store, catch_up},
    sync::{Commit, Succession},
};

/// `state` is all that the new store holds. While the history is open, give its `archive`.
pub(in crate::peer) fn install(
    store: &mut Store,
    grant: &Grant,
    state: &Commit,
    succession: &Succession,
    archive: Option<&Archive>,
) -> Result<(), store::Error> {
    let dir = store.dir();
    let failed = |cause| store::Error::io(dir, cause);
    unsent::keep(dir, &succession.left).map_err(|error| match error {
        Error::Directory { cause, .. } => failed(cause),
        error => failed(io::Error::other(error)),
    })?;
    if succession.has_new_view {
        // The history has entries that the new grant may hide.
        (archive.map_or_else(|| history::erase(dir), Archive::erase)).map_err(failed)?;
    }
    if succession.is_behind {
        catch_up::mark(dir);
    }
    store.replace(grant, state)
}

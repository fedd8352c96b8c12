//! Waiting until neighbours and this engine have each other's state.
//!
//! A wait takes a [mark](super::receipts). It is over for one neighbour once that has echoed this
//! mark or a later one, and this engine has caught up with the digest that said so.

use std::collections::{BTreeMap, BTreeSet};

use super::{Mark, Ticket, journal::Journal, link::Link};
use crate::device::DeviceName;

/// Names one call of `wait`. Later calls of one run have greater ids.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct WaitId(pub(super) Mark);

/// Where a wait stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitProgress {
    /// The neighbours that have on disk what this engine held at the call, and whose state it has.
    pub synced: Vec<DeviceName>,
    /// Connected, and not yet synced.
    pub behind: Vec<DeviceName>,
}

struct Wait {
    /// How many neighbours must be synced; `None` for all connected, and at least one.
    needed: Option<usize>,
    synced: BTreeSet<DeviceName>,
    /// Once enough are, what they brought must still reach this engine's own disk.
    saving: Option<Ticket>,
}

impl Wait {
    fn progress(self, links: &BTreeMap<DeviceName, Link>) -> WaitProgress {
        let behind = members(links)
            .map(|(name, _)| name)
            .filter(|name| !self.synced.contains(name))
            .cloned()
            .collect();
        WaitProgress {
            synced: self.synced.into_iter().collect(),
            behind,
        }
    }
}

fn members(links: &BTreeMap<DeviceName, Link>) -> impl Iterator<Item = (&DeviceName, &Link)> {
    links.iter().filter(|(_, link)| link.guest.is_none())
}

/// This engine's open waits.
#[derive(Default)]
pub(super) struct Waits {
    open: BTreeMap<WaitId, Wait>,
}

impl Waits {
    pub fn begin(&mut self, id: WaitId, needed: Option<usize>) {
        self.open.insert(
            id,
            Wait {
                needed,
                synced: BTreeSet::new(),
                saving: None,
            },
        );
    }

    pub fn cancel(
        &mut self,
        id: WaitId,
        links: &BTreeMap<DeviceName, Link>,
    ) -> Option<WaitProgress> {
        Some(self.open.remove(&id)?.progress(links))
    }

    /// Counts no neighbour as synced, since each may have more to give under a new grant.
    pub fn start_again(&mut self) {
        for wait in self.open.values_mut() {
            (wait.synced, wait.saving) = (BTreeSet::new(), None);
        }
    }

    /// Settling the latest wait settles the earlier ones.
    pub fn latest(&self) -> Option<Mark> {
        self.open.last_key_value().map(|(id, _)| id.0)
    }

    /// Takes out the waits that are over.
    pub fn finished<'a>(
        &'a mut self,
        links: &'a BTreeMap<DeviceName, Link>,
        journal: &'a Journal,
    ) -> impl Iterator<Item = (WaitId, WaitProgress)> {
        let is_over = |&id: &WaitId, wait: &mut Wait| {
            let settled = members(links).filter(|(_, link)| link.receipts.settled >= Some(id.0));
            wait.synced.extend(settled.map(|(name, _)| name.clone()));
            let enough = match wait.needed {
                Some(needed) => wait.synced.len() >= needed,
                None => {
                    !wait.synced.is_empty()
                        && members(links).all(|(name, _)| wait.synced.contains(name))
                }
            };
            let saved = enough && journal.is_saved(*wait.saving.get_or_insert(journal.ticket()));
            saved || enough && journal.is_failing()
        };
        self.open
            .extract_if(.., is_over)
            .map(|(id, wait)| (id, wait.progress(links)))
    }
}

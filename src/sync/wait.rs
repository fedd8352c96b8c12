//! Waiting until neighbours and this engine have each other's state.
//!
//! Under steady writes digests almost never match, and a remove has no dot to wait for, so a
//! wait goes by nonces. This engine has *caught up* with a neighbour once a pass begun after the
//! call has ended, or an equal digest has echoed the nonce. The neighbour *confirms* by echoing
//! the nonce, after it has caught up in the same way and its disk has the result.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ticket, WaitId, journal::Journal, link::Link};
use crate::device::DeviceName;

/// How far one neighbour and this engine are with each other's waits.
#[derive(Default)]
pub(super) struct WaitState {
    /// This engine's latest wait for which it has caught up, and the latest that was confirmed.
    caught_up: Option<WaitId>,
    confirmed: Option<WaitId>,
    /// What the running pass will settle: this engine's wait, and the neighbour's.
    pass_for_ours: Option<WaitId>,
    pass_for_theirs: Option<WaitId>,
    /// The neighbour's nonce on its way to an echo: before a pass, before the disk, and done.
    needs_pass: Option<WaitId>,
    needs_disk: Option<(WaitId, Ticket)>,
    echoed: Option<WaitId>,
    echo_due: bool,
}

impl WaitState {
    /// A guest does not count in this engine's waits, so nothing is ever due from it.
    pub fn new(counts: bool) -> Self {
        let done = (!counts).then_some(WaitId(u64::MAX));
        Self {
            caught_up: done,
            confirmed: done,
            ..Self::default()
        }
    }

    /// The neighbour waits. `in_sync` is whether the digest that said so was equal.
    pub fn handle_nonce(&mut self, nonce: WaitId, in_sync: bool, journal: &Journal) {
        if self.echoed == Some(nonce) {
            self.echo_due = true;
        } else if self.needs_disk.is_some_and(|(saving, _)| saving == nonce) {
        } else if in_sync {
            self.needs_pass.take_if(|waiting| *waiting == nonce);
            self.echo_once_saved(nonce, journal);
        } else if self.pass_for_theirs != Some(nonce) {
            self.needs_pass = Some(nonce);
        }
    }

    pub fn handle_echo(&mut self, nonce: WaitId, in_sync: bool) {
        self.confirmed = self.confirmed.max(Some(nonce));
        if in_sync {
            self.caught_up = self.caught_up.max(Some(nonce));
        }
    }

    pub fn handle_pass_start(&mut self, latest_wait: Option<WaitId>) {
        self.pass_for_ours = latest_wait;
        self.pass_for_theirs = self.needs_pass.take();
    }

    pub fn handle_pass_end(&mut self, journal: &Journal) {
        self.caught_up = self.caught_up.max(self.pass_for_ours.take());
        if let Some(nonce) = self.pass_for_theirs.take() {
            self.echo_once_saved(nonce, journal);
        }
    }

    /// Lets the running pass go unfinished, unless this engine's own wait needs it, and says whether
    /// it did. A neighbour that still waits repeats its nonce.
    pub fn release_pass(&mut self, latest_wait: Option<WaitId>) -> bool {
        let spare = self.caught_up >= latest_wait;
        if spare {
            (self.pass_for_ours, self.pass_for_theirs) = (None, None);
        }
        spare
    }

    pub fn handle_saved(&mut self, journal: &Journal) {
        if let Some((nonce, _)) = self
            .needs_disk
            .take_if(|(_, ticket)| journal.is_saved(*ticket))
        {
            (self.echoed, self.echo_due) = (Some(nonce), true);
        }
    }

    pub fn needs_pass(&self, latest_wait: Option<WaitId>) -> bool {
        self.needs_pass.is_some() || self.caught_up < latest_wait
    }

    /// Whether a wait at either end needs a pass to begin, or the running one to end.
    pub fn awaits_pass(&self, latest_wait: Option<WaitId>) -> bool {
        self.needs_pass(latest_wait) || self.pass_for_theirs.is_some()
    }

    pub fn needs_disk(&self) -> bool {
        self.needs_disk.is_some()
    }

    /// The nonce to keep sending until it is echoed.
    pub fn unconfirmed(&self, latest_wait: Option<WaitId>) -> Option<WaitId> {
        latest_wait.filter(|_| self.confirmed < latest_wait)
    }

    pub fn has_echo(&self) -> bool {
        self.echo_due
    }

    pub fn poll_echo(&mut self) -> Option<WaitId> {
        self.echoed.filter(|_| std::mem::take(&mut self.echo_due))
    }

    fn settles(&self, nonce: WaitId) -> bool {
        self.caught_up.min(self.confirmed) >= Some(nonce)
    }

    /// A nonce that is already before the disk keeps its place, or a stream of waits could
    /// outrun a slow disk for ever. The neighbour repeats the one that is passed over.
    fn echo_once_saved(&mut self, nonce: WaitId, journal: &Journal) {
        self.needs_disk.get_or_insert((nonce, journal.ticket()));
        self.handle_saved(journal);
    }
}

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
pub(super) struct Waits {
    open: BTreeMap<WaitId, Wait>,
    first: WaitId,
    next: WaitId,
}

impl Waits {
    /// Nonces start at random, so that a stale echo from an earlier run means nothing.
    pub fn new(random: u64) -> Self {
        let first = WaitId(random >> 8);
        Self {
            open: BTreeMap::new(),
            first,
            next: first,
        }
    }

    pub fn begin(&mut self, needed: Option<usize>) -> WaitId {
        let nonce = self.next;
        self.next.0 += 1;
        self.open.insert(
            nonce,
            Wait {
                needed,
                synced: BTreeSet::new(),
                saving: None,
            },
        );
        nonce
    }

    pub fn cancel(
        &mut self,
        nonce: WaitId,
        links: &BTreeMap<DeviceName, Link>,
    ) -> Option<WaitProgress> {
        Some(self.open.remove(&nonce)?.progress(links))
    }

    /// Settling the latest wait settles the earlier ones, so it is the only one that is sent.
    pub fn latest(&self) -> Option<WaitId> {
        self.open.last_key_value().map(|(&nonce, _)| nonce)
    }

    pub fn issued(&self, nonce: WaitId) -> bool {
        (self.first..self.next).contains(&nonce)
    }

    /// Takes out the waits that are over.
    pub fn finished<'a>(
        &'a mut self,
        links: &'a BTreeMap<DeviceName, Link>,
        journal: &'a Journal,
    ) -> impl Iterator<Item = (WaitId, WaitProgress)> {
        let is_over = |&nonce: &WaitId, wait: &mut Wait| {
            let settled = members(links).filter(|(_, link)| link.wait.settles(nonce));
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
            .map(|(nonce, wait)| (nonce, wait.progress(links)))
    }
}

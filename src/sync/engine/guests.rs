//! A member's links to guests, and what a guest checks of its own writes.

use std::sync::Arc;

use super::{Engine, LinkId};
use crate::{
    crdt::{Author, Delta, DotSet, Run, Span, Write, WriteError, Writer},
    device::{DeviceName, Grant},
    sync::{
        Guest, Message, Now, Refusals,
        guests::{check_quota, check_rights, growth, removed_before},
    },
};

/// The most messages that wait for the disk before they go to one guest.
const MAX_UNSAVED: usize = 32;

impl Engine {
    /// As [`open_link`](Self::open_link), for a guest. It is shown only what its grant lets it
    /// read, and only the writes that its grant allows are taken. This engine must be a member's.
    pub fn open_guest_link(&mut self, guest: Guest, now: Now) -> LinkId {
        let view = self.views.open(&guest.grant, &self.replica, now.monotonic);
        self.connect(guest.name.clone(), Some((Arc::new(guest), view)), now)
    }

    /// On a guest, the earlier keys that it can show to be its own. It offers their entries too.
    pub(crate) fn set_earlier_keys(&mut self, key_ids: Vec<[u8; 32]>) {
        self.earlier_keys = key_ids;
    }

    /// Whether the group has no other member. Only then does a guest's clock vouch for expiry.
    pub fn set_only_member(&mut self, only_member: bool) {
        self.only_member = only_member;
    }

    /// What it has refused of the guest `name`, if anything.
    pub fn refusals(&self, name: &DeviceName) -> Option<Refusals> {
        let refusals = self.conduct.get(name)?.refusals(self.now.monotonic);
        (refusals.count > 0 || refusals.backing_off).then_some(refusals)
    }

    /// On a guest, the refusal that `writes` would meet for its rights or its quota.
    /// [`write`](Self::write) checks the rights alone, so that a list can be swapped in parts.
    pub fn check_grant(&self, writes: &[Write]) -> Result<(), WriteError> {
        self.check_quota(self.growth(writes)?)
    }

    /// How many entries `writes` would add to a guest's count, if it has the rights for them.
    pub(crate) fn growth(&self, writes: &[Write]) -> Result<i64, WriteError> {
        self.check_rights(writes)?;
        let growth = |(author, _)| growth(&self.replica, author, writes, self.now.wall);
        Ok(self.as_guest().map_or(0, growth))
    }

    pub(crate) fn check_quota(&self, growth: i64) -> Result<(), WriteError> {
        self.as_guest().map_or(Ok(()), |(author, grant)| {
            check_quota(&self.replica, author, grant, growth, self.now.wall)
        })
    }

    pub(super) fn check_rights(&self, writes: &[Write]) -> Result<(), WriteError> {
        self.as_guest().map_or(Ok(()), |(author, grant)| {
            writes
                .iter()
                .try_for_each(|write| check_rights(&self.replica, author, grant, write))
        })
    }

    pub(super) fn as_guest(&self) -> Option<(&Author, &Grant)> {
        self.author.as_ref().zip(self.settings.grant.as_ref())
    }

    pub(crate) fn is_backing_off(&self, name: &DeviceName) -> bool {
        self.refusals(name)
            .is_some_and(|refusals| refusals.backing_off)
    }

    pub(super) fn own_keys(&self) -> impl Iterator<Item = &[u8; 32]> {
        let present = self.author.iter().map(|it| &it.key_id);
        present.chain(&self.earlier_keys)
    }

    /// On a guest, the writers whose entries it offers, in order.
    pub(super) fn own_writers(&self) -> Option<Vec<Writer>> {
        self.settings.grant.as_ref()?;
        let mut writers: Vec<_> = self
            .own_keys()
            .flat_map(|it| self.replica.writers_of_key(it))
            .collect();
        writers.sort_unstable();
        Some(writers)
    }

    /// A guest's store from before names has no record of the stamps that its removals spent.
    pub(super) fn record_old_removals(&mut self) {
        if self.replica.has_no_names() && self.replica.ledger.carried_after.is_none() {
            let seen = (self.own_writers().into_iter().flatten())
                .flat_map(|it| self.replica.seen_in(Span::of_writer(it)));
            let removed: Vec<Run> = seen
                .flat_map(|run| run.without(self.replica.live_in(run.span())))
                .collect();
            removed
                .into_iter()
                .for_each(|run| self.replica.note_own_removal(run));
        }
    }

    /// Keeps the removals that a guest made or saw in force, while it fetches a fresh replica.
    pub(super) fn keep_removals(&mut self, arrived: &DotSet) {
        if let Some((author, grant)) = self
            .as_guest()
            .filter(|_| self.replica.ledger.carried_after.is_some())
        {
            let own = removed_before(&self.replica, &author.name, grant);
            let seen = self.replica.removed_in_former_views(arrived);
            let removed = own.runs().iter().chain(seen.runs()).copied().collect();
            let merged = self.replica.merge(&Delta::new([], removed));
            self.absorb(merged);
            if self.replica.prune_former_views() && self.settings.durable {
                self.journal.record_ledger(true, self.now.monotonic);
            }
        }
    }

    pub(super) fn has_message_for_guest(&self, to: &DeviceName) -> bool {
        let link = self.links.get(to).and_then(|link| link.guest.as_ref());
        link.is_some_and(|link| {
            link.unsaved
                .front()
                .is_some_and(|&(ticket, _)| self.is_saved(ticket))
                || link.unsaved.len() < MAX_UNSAVED && self.has_new_message(to)
        })
    }

    /// Each message leaves once the disk has all that the replica held when it was made.
    pub(super) fn poll_message_for_guest(&mut self, to: &DeviceName) -> Option<Message> {
        loop {
            let unsaved = &mut self.links.get_mut(to)?.guest.as_mut()?.unsaved;
            if let Some((_, message)) =
                unsaved.pop_front_if(|(ticket, _)| self.journal.is_saved(*ticket))
            {
                return Some(message);
            }
            let message = (unsaved.len() < MAX_UNSAVED).then(|| self.poll_new_message(to))??;
            let ticket = self.journal.ticket();
            self.links
                .get_mut(to)?
                .guest
                .as_mut()?
                .unsaved
                .push_back((ticket, message));
        }
    }
}

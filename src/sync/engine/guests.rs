//! A member's links to guests, and what a guest checks of its own writes.

use std::{sync::Arc, time::Duration};

use super::{Engine, LinkId};
use crate::{
    crdt::{Author, Delta, DotSet, Write, WriteError},
    device::{DeviceName, Grant},
    sync::{
        Event, Guest, Message, Now, Origin, Refusals, Settings,
        guests::{Gate, Route, Usage, check_quota, check_rights, growth},
        message::Maker,
    },
};

/// Entries expire and are removed, so a guest's usage is counted afresh
/// this often, and sooner when it is near its quota.
const RECOUNT_AFTER: Duration = Duration::from_secs(10);
const RECOUNT_NEAR_QUOTA_AFTER: Duration = Duration::from_millis(100);
/// The most messages that wait for the disk before they go to one guest.
const MAX_UNSAVED: usize = 32;

impl Engine {
    /// As [`open_link`](Self::open_link), for a guest. It is shown only what its grant lets it
    /// read, and only the writes that its grant allows are taken. This engine must be a member's.
    pub fn open_guest_link(&mut self, guest: Guest, now: Now) -> LinkId {
        let view = self
            .views
            .open(&guest.grant, (self.entropy)(), now.monotonic);
        let link = self.connect(guest.name.clone(), Some((Arc::new(guest), view)), now);
        self.build_views();
        link
    }

    /// Whether the group has no other member. Only then does a guest's clock vouch for expiry.
    pub fn set_only_member(&mut self, only_member: bool) {
        self.only_member = only_member;
    }

    /// What it has refused of the guest `name`, if anything.
    pub fn refusals(&self, name: &DeviceName) -> Option<Refusals> {
        Some(self.strikes.get(name)?.at(self.now.monotonic))
    }

    /// On a guest, the refusal that `writes` would meet for its rights or its quota.
    /// [`write`](Self::write) checks the rights alone, so that a list can be swapped in parts.
    pub fn check_grant(&self, writes: &[Write]) -> Result<(), WriteError> {
        self.check_quota(self.growth(writes)?)
    }

    /// About how many entries `writes` would add to a guest's count, if it has the rights for them.
    pub(crate) fn growth(&self, writes: &[Write]) -> Result<i64, WriteError> {
        self.check_rights(writes)?;
        Ok(self.as_guest().map_or(0, |(author, _)| {
            let growth = |write| growth(&self.replica, author, write, self.now.wall);
            writes.iter().map(growth).sum()
        }))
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

    pub(crate) fn is_pulling_from_a_guest(&self) -> bool {
        (self.links.values()).any(|link| link.guest.is_some() && link.pass.is_some())
    }

    pub(super) fn build_views(&mut self) {
        if self.views.build(&self.replica, self.settings.slice_len()) {
            self.update_links(self.now);
        }
    }

    /// Merges what the gate lets through of a guest's delta, and pushes that on as the guest's.
    pub(super) fn merge_from_guest(&mut self, from: &DeviceName, delta: &Delta, route: Route) {
        let Some(link) = self
            .links
            .get_mut(from)
            .and_then(|link| link.guest.as_mut())
        else {
            return;
        };
        let (guest, now) = (link.guest.clone(), self.now.wall);
        let is_fresh = |usage: &Usage| {
            let at_most = usage.unexpired.saturating_add(usage.relayed);
            match at_most.saturating_add(delta.live().len() as u64) > guest.grant.quota() {
                true => usage.relayed == 0 && usage.at.distance(now) < RECOUNT_NEAR_QUOTA_AFTER,
                false => usage.at.distance(now) < RECOUNT_AFTER,
            }
        };
        let usage = link
            .usage
            .filter(is_fresh)
            .unwrap_or_else(|| Usage::count(&self.replica, &guest.author.key_id, now));
        let passed = Gate::pass(&self.replica, &guest, usage, delta, route, now);
        link.usage = Some(passed.usage);
        link.left_out |= passed.left_out;
        // A guest that never lets a pass end could add and remove such entries for ever.
        if link.over_quota.len() as u64 > 4 * passed.usage.unexpired {
            link.over_quota
                .retain(|&dot| self.replica.live_entry(dot).is_some());
        }
        link.over_quota.extend(passed.over_quota);
        // Entries that repair brought first are not in what passed, though their removals are.
        let is_whole = route == Route::Push && !passed.was_partly_seen;
        let mut delta = passed.delta;
        if route == Route::Repair && link.left_out {
            link.usage = None;
            delta = self.keep_removals_of_sets(delta);
        }
        self.take_from_guest(from, delta, is_whole, passed.refused, passed.taken_back);
    }

    /// A member has brought `dots`. Those of a guest may count towards its quota here too.
    pub(super) fn count_relayed(&mut self, dots: &DotSet) {
        for run in dots.runs().iter().filter(|_| self.views.is_in_use()) {
            let name = self
                .replica
                .author_name(run.writer)
                .and_then(|name| name.parse().ok());
            let link = name.and_then(|name: DeviceName| self.links.get_mut(&name)?.guest.as_mut());
            if let Some(usage) = link.and_then(|link| link.usage.as_mut()) {
                // A birth makes all that its writer has here count.
                let moved = if run.start == 0 { u64::MAX } else { run.len() };
                usage.relayed = usage.relayed.saturating_add(moved);
            }
        }
    }

    /// A pass has applied its removals, so now the quota holds.
    pub(super) fn enforce_quota(&mut self, name: &DeviceName) {
        let link = self
            .links
            .get_mut(name)
            .and_then(|link| link.guest.as_mut());
        let Some(link) = link.filter(|link| !link.over_quota.is_empty()) else {
            return;
        };
        let usage = Usage::count(&self.replica, &link.guest.author.key_id, self.now.wall);
        let excess = usage.unexpired.saturating_sub(link.guest.grant.quota());
        let slice = (excess as usize).min(self.settings.slice_len());
        let latest = std::iter::from_fn(|| link.over_quota.pop());
        let dots: Vec<_> = latest
            .filter(|&dot| self.replica.live_entry(dot).is_some())
            .take(slice)
            .collect();
        let count = dots.len() as u64;
        if count == excess {
            link.over_quota = Vec::new();
        }
        link.usage = None;
        self.take_from_guest(
            name,
            Delta::new([], dots.into_iter().collect::<DotSet>()),
            false,
            count,
            count,
        );
    }

    /// Any other removal may retire a key's value, so it must not come without the next value.
    fn keep_removals_of_sets(&self, delta: Delta) -> Delta {
        let runs = delta.removed().runs().iter();
        let of_sets = runs
            .flat_map(|run| self.replica.live_entries(run.span()))
            .filter(|(_, entry)| !entry.set().is_map());
        let removed = of_sets.map(|(dot, _)| dot).collect();
        delta.with_removed(removed)
    }

    /// The pushes that pass a guest's delta on. A whole push stays so. Anything else goes in
    /// pieces, of which any may be lost.
    fn pushes_for(&self, delta: Delta, is_whole: bool) -> Vec<Delta> {
        if is_whole && delta.to_bytes().len() <= Settings::MAX_PUSH_BYTES {
            return vec![delta];
        }
        (self.keep_removals_of_sets(delta)).split(self.settings.push_bytes())
    }

    fn take_from_guest(
        &mut self,
        name: &DeviceName,
        delta: Delta,
        is_whole: bool,
        refused: u64,
        taken_back: u64,
    ) {
        let pushes = self.pushes_for(delta.clone(), is_whole);
        let merged = self.replica.merge(&delta);
        let is_new = self.absorb(merged);
        self.publish(|| Origin::Device(name.clone()));
        if is_new {
            self.steady.handle_write(self.now.monotonic);
            // The guest itself hears only of what was taken back.
            let skipped = (taken_back == 0).then_some(name);
            for piece in pushes {
                self.push(Maker::Device(name.clone()), Arc::new(piece), |to| {
                    Some(to) != skipped
                });
            }
        }
        if refused > 0 {
            self.strikes
                .entry(name.clone())
                .or_default()
                .record(refused, self.now.monotonic);
            self.events.push_back(Event::Refused(name.clone(), refused));
        }
        if let Some(link) = self.links.get_mut(name).filter(|_| taken_back > 0) {
            link.guest
                .iter_mut()
                .for_each(|guest| guest.taken_back += taken_back);
            link.announce();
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

//! How a member takes a guest's batches: whole, in order, through the gate, as batches of its own.

use std::{sync::Arc, time::Duration};

use super::Engine;
use crate::{
    crdt::{Delta, DotSet},
    device::DeviceName,
    sync::{
        Event, Holdback, Maker, Origin,
        guests::{Gate, GuestLink, Passed, Usage},
        link::Link,
        message::Offer,
        pass::Staging,
    },
};

/// How long a member that is cut off waits for what a guest had seen. Then the guest's writes go
/// ahead, or its bans would never leave it. This is the one exception to the order.
pub(crate) const WAIT_FOR_HEADS: Duration = Duration::from_secs(10);
/// A guest whose writes are held back is pulled from no more often than this.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Entries expire and are removed, so a guest's usage is counted afresh this often.
const RECOUNT_AFTER: Duration = Duration::from_secs(10);
/// How many entries, births, stamps and runs a pass may stage beyond twice the quota.
const SPARE_STAGING: u64 = 500_000;

impl Engine {
    pub(super) fn handle_offer(&mut self, from: &DeviceName, offer: Offer) {
        let (limit, now) = (self.settings.push_queue_bytes, self.now.monotonic);
        if let Some(guest) = self.guest_link(from) {
            guest.inbox.push(offer, limit, now);
        }
    }

    /// A pass from a guest has had an Answer.
    pub(super) fn advance_guests_pass(&mut self, from: &DeviceName) {
        let now = self.now.monotonic;
        let Some(Link {
            guest: Some(guest),
            pass,
            pulled,
            last_pass_at,
            ..
        }) = self.links.get_mut(from)
        else {
            return;
        };
        let most = guest
            .guest
            .grant
            .quota()
            .saturating_mul(2)
            .saturating_add(SPARE_STAGING);
        let is_too_large = pass
            .as_ref()
            .is_some_and(|pass| pass.staging.dots.size() as u64 > most);
        let Some(pass) = pass.take_if(|pass| pass.is_done() || is_too_large) else {
            return;
        };
        let Some(opening) = pass.opening else {
            return;
        };
        *last_pass_at = Some(now);
        let shown = self
            .views
            .through(Some(guest.view), &self.replica)
            .fingerprint();
        *pulled = Some((
            shown.minus(self.replica.names_fingerprint()),
            opening.fingerprint,
        ));
        if is_too_large {
            return self.hold_back(from, Holdback::OverQuota);
        }
        let delta = pass
            .staging
            .dots
            .to_delta()
            .with_removed(opening.removals.without_names());
        let offer = Offer {
            follows: 0,
            last: opening.offered,
            after: opening.heads,
            delta: Arc::new(delta),
        };
        guest.inbox.push_pulled(offer, pass.began_at, now);
    }

    /// Takes what has become ready of each guest's batches.
    pub(super) fn take_offers(&mut self) {
        if !self.views.is_in_use() {
            return;
        }
        let ready = self.links.iter().filter(|(_, link)| {
            link.guest
                .as_ref()
                .is_some_and(|it| it.inbox.next().is_some())
        });
        for name in ready.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            while self.take_next_offer(&name).is_some() {}
        }
    }

    /// Begins a pass from each guest that needs one, and notes when to look again.
    pub(super) fn plan_intake(&mut self) {
        if !self.views.is_in_use() {
            return;
        }
        let (now, is_catching_up) = (self.now, self.is_catching_up());
        for (name, link) in &mut self.links {
            let own = self.views.fingerprint(link, &self.replica);
            let (has_moved, is_wanted) = (link.has_moved_since_pull(own), link.is_pulling());
            let Some(guest) = &mut link.guest else {
                continue;
            };
            let gap_since = guest.gap_since.filter(|_| guest.inbox.has_gap());
            guest.gap_since = guest
                .inbox
                .has_gap()
                .then(|| gap_since.unwrap_or(now.monotonic));
            let again_at = link
                .last_pass_at
                .map_or(Duration::ZERO, |at| at + RETRY_AFTER);
            let due_at = match (guest.inbox.next(), guest.holdback) {
                (Some(next), _) => (!is_catching_up).then_some(next.since + WAIT_FOR_HEADS),
                _ if link.pass.is_some() => None,
                (None, Some(_)) if has_moved || guest.is_stale => Some(again_at),
                (None, Some(_)) => guest
                    .retry_at
                    .map(|at| again_at.max(now.monotonic.saturating_add(at.since(now.wall)))),
                (None, None) if is_wanted || guest.inbox.taken.is_none() => Some(now.monotonic),
                (None, None) => guest.gap_since.map(|since| since + link.pace.round_trip()),
            };
            let paused_until = self.conduct.get(name).and_then(|it| it.paused_until());
            guest.due_at = due_at.map(|at| at.max(paused_until.unwrap_or_default()));
            if guest.inbox.next().is_none()
                && guest.due_at.take_if(|at| *at <= now.monotonic).is_some()
            {
                (guest.retry_at, guest.is_stale) = (None, false);
                link.start_pass(Staging::beside(&self.replica), false, now.monotonic);
            }
        }
    }

    /// A member has brought `dots`. Those of a guest may count towards its quota here too.
    pub(super) fn count_relayed(&mut self, dots: &DotSet) {
        if !self.views.is_in_use() {
            return;
        }
        for run in dots.runs() {
            let name = self
                .replica
                .author_name(run.writer)
                .and_then(|name| name.parse().ok());
            if let Some(usage) = name.and_then(|name| self.guest_link(&name)?.usage.as_mut()) {
                // A birth makes all that its writer has here count.
                let moved = if run.start == 0 { u64::MAX } else { run.len() };
                usage.relayed = usage.relayed.saturating_add(moved);
            }
        }
    }

    fn guest_link(&mut self, name: &DeviceName) -> Option<&mut GuestLink> {
        self.links.get_mut(name)?.guest.as_mut()
    }

    /// Whether a member is answering a pass, which may bring what a guest's batch waits for.
    fn is_catching_up(&self) -> bool {
        let mut passes = self.links.values().filter(|link| link.guest.is_none());
        passes.any(|link| {
            let silent_at = link
                .pass
                .as_ref()
                .filter(|it| it.opening.is_some())
                .and_then(|it| it.silent_at(link.pace));
            silent_at.is_some_and(|at| self.now.monotonic < at)
        })
    }

    fn take_next_offer(&mut self, from: &DeviceName) -> Option<()> {
        let now = self.now.monotonic;
        let next = self.links.get(from)?.guest.as_ref()?.inbox.next()?;
        let lacking = || {
            next.offer
                .after
                .iter()
                .filter(|&name| !self.replica.has_seen(name))
        };
        let is_early = lacking().next().is_some();
        let has_waited = next.since + WAIT_FOR_HEADS <= now && !self.is_catching_up();
        let conduct = self.conduct.entry(from.clone()).or_default();
        if conduct.refusals(now).backing_off || !conduct.may_go_ahead(lacking(), has_waited) {
            return None;
        }
        let (offer, was_pulled) = self.guest_link(from)?.inbox.pop()?;
        let mut passed = self.pass_gate(from, &offer.delta)?;
        let are_taken = |holdback| matches!(holdback, None | Some(Holdback::UnseenEntry));
        let was_held_back = !are_taken(self.guest_link(from)?.holdback);
        let conduct = self.conduct.entry(from.clone()).or_default();
        let is_taken = are_taken(passed.holdback);
        let later = is_taken
            .then(|| conduct.count_births(passed.births, now))
            .flatten();
        if passed.refused > 0 || !is_taken {
            // Another try at the same writes refuses nothing new, but slows the next.
            let refused = passed.refused.max((!was_held_back).into());
            conduct.record_refusal(refused, now);
            self.events
                .extend((refused > 0).then(|| Event::Refused(from.clone(), refused)));
        }
        let wall = self.now.wall;
        let guest = self.guest_link(from)?;
        if let Some(later) = later {
            (passed.holdback, guest.retry_at) =
                (Some(Holdback::OverLimit), Some(wall.saturating_add(later)));
        } else if !is_taken {
            guest.retry_at = passed.usage.falls_at;
        }
        // Only a pass tells what the result of all its batches would be.
        guest.is_stale = !was_pulled;
        (guest.inbox.taken, guest.holdback) = (guest.inbox.taken.max(Some(offer.last)), None);
        if was_pulled {
            guest.inbox.taken = Some(offer.last);
        }
        if let Some(holdback) = passed.holdback {
            self.hold_back(from, holdback);
        }
        if is_taken && later.is_none() {
            self.merge_passed(from, passed, is_early);
        }
        let link = self.links.get_mut(from)?;
        if was_pulled {
            let own = self.views.fingerprint(link, &self.replica);
            link.pulled = link.pulled.map(|(_, theirs)| (own, theirs));
        }
        if was_pulled && self.only_member && link.guest.as_ref()?.holdback.is_none() {
            self.note_caught_up();
        }
        Some(())
    }

    fn hold_back(&mut self, name: &DeviceName, holdback: Holdback) {
        if let Some(link) = self.links.get_mut(name)
            && let Some(guest) = &mut link.guest
        {
            (guest.inbox.taken, guest.holdback, link.digest_due) = (None, Some(holdback), true);
        }
    }

    /// The quota is judged by a fresh count wherever an older one could decide it wrongly.
    fn pass_gate(&mut self, from: &DeviceName, delta: &Delta) -> Option<Passed> {
        let now = self.now.wall;
        let link = self.guest_link(from)?;
        let (guest, usage) = (link.guest.clone(), link.usage);
        let pass = |usage| Gate::pass(&self.replica, &guest, usage, delta, now);
        let is_fresh = |usage: &Usage| usage.at <= now && now.since(usage.at) < RECOUNT_AFTER;
        let fits = |passed: &Passed| {
            passed.holdback.is_none()
                && passed.usage.unexpired.saturating_add(passed.usage.relayed)
                    <= guest.grant.quota()
        };
        let passed = usage.filter(is_fresh).map(pass).filter(fits);
        Some(passed.unwrap_or_else(|| {
            pass(Usage::count(
                &self.replica,
                &guest.name.as_str().into(),
                now,
            ))
        }))
    }

    fn merge_passed(&mut self, from: &DeviceName, passed: Passed, is_early: bool) {
        if let Some(link) = self.links.get_mut(from)
            && let Some(guest) = &mut link.guest
        {
            guest.usage = Some(passed.usage);
            guest.refused += passed.refused_entries;
            if passed.refused_entries > 0 {
                link.announce();
            }
        }
        let merged = self.replica.merge(&passed.delta);
        self.note_repeats(&passed.delta, &merged);
        if !self.absorb(merged) {
            return self.publish(|| Origin::Device(from.clone()));
        }
        if is_early {
            self.events.push_back(Event::OutOfOrder(from.clone()));
        }
        self.publish(|| Origin::Device(from.clone()));
        self.end_batch(Maker::Device(from.clone()), Some(passed.delta), Some(from));
    }
}

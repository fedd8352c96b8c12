//! Pushes: taking them in order, passing them on, and making up for lost ones.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::Engine;
use crate::{
    crdt::{Batches, Delta, DotSet, ExactState, Heads, Order, Packer, Run},
    device::DeviceName,
    sync::{
        Maker, Message, Origin,
        answer::LARGE,
        link::Link,
        message::Push,
        push::{Arrived, Overdue},
    },
};

/// How long, beyond a round trip, a push may follow the news of it outside a tree.
const LEAST_PATIENCE: Duration = Duration::from_millis(50);

impl Engine {
    pub(super) fn handle_push(&mut self, from: &DeviceName, mut push: Push) {
        for names in push.order.names().filter(|_| push.maker != Maker::Unknown) {
            // A second copy says nothing of how long the first took.
            if !self.parked.lacks(names).is_empty() {
                self.missing.handle_arrival(names, self.now.monotonic);
            }
        }
        if push.maker == Maker::Sender {
            push.maker = Maker::Device(from.clone());
        }
        self.apply_or_park(Arrived {
            push,
            from: from.clone(),
            at: self.now.monotonic,
        });
        self.release_parked();
    }

    pub(super) fn release_parked(&mut self) {
        while let Some(arrived) = self.parked.pop_woken() {
            self.apply_or_park(arrived);
        }
    }

    fn apply_or_park(&mut self, arrived: Arrived) {
        let lacking = arrived
            .push
            .order
            .needs()
            .filter(|&name| !self.replica.has_seen(name));
        let lacking: Vec<_> = lacking.collect();
        if let Some(&needed) = lacking.last() {
            let unparked = lacking
                .iter()
                .filter(|&&name| !self.parked.lacks(name.into()).is_empty());
            self.note_missing(&arrived.from, unparked.copied().collect());
            return self
                .parked
                .park(arrived, needed, 2 * self.settings.push_queue_bytes);
        }
        let Arrived { mut push, from, .. } = arrived;
        if push.maker == Maker::Expiry && push.order == Order::default() {
            // It comes after nothing, so it must make no dot seen.
            let seen = push
                .delta
                .removed()
                .runs()
                .iter()
                .flat_map(|run| self.replica.seen_in(run.span()));
            push.delta = Arc::new(Delta::new([], seen.collect()));
        }
        let rank = self.replica.rank();
        let merged = self.replica.merge(&push.delta);
        let names = self.replica.follow(&push.order);
        match push.maker {
            _ if names.is_empty() || !self.replica.records_moves() => {}
            Maker::Device(_) => self.note_repeats(&push.delta, &merged),
            Maker::Expiry => {}
            // What a neighbour's pass brought may include batches that are here already.
            Maker::Sender | Maker::Unknown => {
                if names == push.order.names().collect() {
                    self.note_repeats(&push.delta, &merged);
                }
                self.note_hidden_repeats(&names, rank);
            }
        }
        let moved = merged.new_dots().clone();
        self.count_relayed(&moved);
        let is_new = self.absorb(merged) || !names.is_empty();
        self.counts.stale_pushes += u64::from(!is_new);
        self.keep_removals(&moved);
        self.publish(|| match &push.maker {
            Maker::Device(name) => Origin::Device(name.clone()),
            Maker::Expiry => Origin::Expiry,
            Maker::Sender | Maker::Unknown => Origin::Via(from.clone()),
        });
        if is_new {
            let holders = self.absorb_names(&names);
            self.spread(push, names, Some(&from), &holders);
        }
    }

    /// Hands new names to the disk and to whatever waited for them. Returns the neighbours that are
    /// known to have them all.
    pub(super) fn absorb_names(&mut self, names: &DotSet) -> Vec<DeviceName> {
        let (mut holders, now) = (Vec::new(), self.now.monotonic);
        if self.settings.durable {
            self.journal.record(names, now);
        }
        for &run in names.runs() {
            holders = self.missing.remove(run);
            self.parked.wake(run);
            self.named_at = now;
        }
        holders.retain(|_| names.runs().len() == 1);
        holders
    }

    /// Makes one batch of all that has changed since the last. `delta` is that, if it is to be pushed.
    pub(super) fn end_batch(
        &mut self,
        maker: Maker,
        delta: Option<Delta>,
        from: Option<&DeviceName>,
    ) {
        if self.replica.needs_writer() {
            self.draw_writer();
        }
        let order = self.replica.name_batch();
        let names: DotSet = order.names().collect();
        self.has_unnamed = false;
        self.absorb_names(&names);
        match delta {
            Some(delta) => self.spread(
                Push {
                    maker,
                    order,
                    delta: Arc::new(delta),
                },
                names,
                from,
                &[],
            ),
            None => self.tell_neighbours(),
        }
    }

    /// The present state of `dots`, if that fits a frame.
    pub(super) fn small_delta(&self, dots: &DotSet) -> Option<Delta> {
        let (mut packer, nothing) = (
            Packer::new(self.settings.push_bytes()),
            ExactState::default(),
        );
        let mut runs = dots.runs().iter().filter_map(|run| run.without_names());
        let fits = runs.all(|run| {
            self.replica
                .ranges()
                .pack_missing(run.span(), &nothing, &mut packer)
                .is_none()
        });
        fits.then(|| packer.finish())
    }

    /// Passes on a push that was applied here and brought `names`, to those who may lack it. In a
    /// tree, some are only told the names.
    pub(super) fn spread(
        &mut self,
        push: Push,
        names: DotSet,
        from: Option<&DeviceName>,
        holders: &[DeviceName],
    ) {
        if self.settings.grant.is_some() || self.links.is_empty() {
            return;
        }
        let (limit, now) = (self.settings.push_queue_bytes, self.now.monotonic);
        let sender = from.and_then(|from| self.links.get(from));
        let reached = sender.map(|link| link.reaches.clone());
        let (bytes, mut by_view) = (push.size_bound(), BTreeMap::new());
        for (to, link) in &mut self.links {
            if let Some(view) = link.view() {
                let show = || Arc::new(self.views.get(view).show(&push.delta));
                // A guest has its own entries, and needs only the name that they were given.
                let delta = match Some(to) == from {
                    true => Arc::new(Delta::new([], push.delta.removed().clone())),
                    false => by_view.entry(view).or_insert_with(show).clone(),
                };
                let shown = Push {
                    delta,
                    ..push.clone()
                };
                let bytes = shown.size_bound();
                link.pushes.push(Message::Push(shown), bytes, limit);
                continue;
            }
            let is_in_tree = link.is_in_tree();
            let is_due = match &mut link.edge {
                _ if Some(to) == from || holders.contains(to) => false,
                Some(edge) if is_in_tree => self.tree.wants_whole(edge, &names, now),
                _ => reached.as_ref().is_none_or(|reached| !reached.contains(to)),
            };
            if is_due {
                link.pushes.push(Message::Push(push.clone()), bytes, limit);
            }
        }
        if !names.is_empty() {
            self.recent.keep(push, names, limit, now);
        }
    }

    /// The member `holder` has `names`, which may be on their way here.
    pub(super) fn note_missing(&mut self, holder: &DeviceName, mut names: Heads) {
        let is_catching_up = self.catch_up().is_some();
        let Some(link) = self.links.get_mut(holder) else {
            return;
        };
        names.retain(|name| !self.replica.has_seen(name));
        // No push brings what a new neighbour had, and a large pass may bring all of it.
        if link.is_new() || is_catching_up {
            return link.want_pass_for(names.iter());
        }
        let patience = match self.tree.is_on() {
            true => self.tree.patience(),
            false => link.pace.round_trip() + LEAST_PATIENCE,
        };
        for name in names.iter() {
            (self.missing).note(name, holder, &self.replica, patience, self.now.monotonic);
        }
    }

    /// Asks for the pushes that should have come by now.
    pub(super) fn ask_for_missing(&mut self) {
        let now = self.now.monotonic;
        if self.missing.poll_timeout().is_none_or(|at| now < at) {
            return;
        }
        let is_arriving = |link: &Link| {
            link.parts
                .grew_at()
                .is_some_and(|at| now < at + link.pace.patience(0))
        };
        let is_arriving = self.links.values().any(is_arriving);
        loop {
            let retry_after =
                |name: &DeviceName| Some(self.links.get(name)?.pace.round_trip() + LEAST_PATIENCE);
            let Some(Overdue {
                names,
                holder,
                second,
                needs_pass,
            }) = self.missing.poll_overdue(
                &self.replica,
                is_arriving,
                &self.parked,
                retry_after,
                now,
            )
            else {
                return;
            };
            self.tree.handle_miss(&mut self.links, now);
            for holder in [holder].into_iter().chain(second.filter(|_| !needs_pass)) {
                match self.links.get_mut(&holder) {
                    Some(link) if needs_pass => link.want_pass_for([names.last()]),
                    Some(link) => link.wanted.extend(self.parked.lacks(names)),
                    None => {}
                }
            }
        }
    }

    /// Pushes `wanted` again. If any of it is no longer kept, only a pass can help.
    pub(super) fn handle_want(&mut self, from: &DeviceName, wanted: &[Batches]) {
        let Some(link) = self.links.get_mut(from) else {
            return;
        };
        let names: DotSet = wanted.iter().map(|batches| batches.run()).collect();
        let lasts = || names.runs().iter().copied().map(Run::last);
        // A large push may still be in the transport's buffer, and `Gone` then comes after it.
        let was_resent = lasts().all(|name| link.resent_at_length.reaches(name));
        let Some(pushes) = self.recent.bringing(&names).filter(|_| !was_resent) else {
            link.gone = lasts().collect();
            return;
        };
        if pushes.iter().map(|push| push.size_bound()).sum::<usize>() > 4 * LARGE {
            link.resent_at_length.extend(lasts());
        }
        for push in pushes {
            let mut push = push.clone();
            if let Some(view) = link.view() {
                push.delta = Arc::new(self.views.get(view).show(&push.delta));
            }
            let bytes = push.size_bound();
            link.pushes
                .push(Message::Push(push), bytes, self.settings.push_queue_bytes);
        }
    }
}

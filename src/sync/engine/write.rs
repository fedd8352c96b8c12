//! This device's own batches, from their making until another device has them on disk.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;
use crate::{
    crdt::{Delta, DotSet, Heads, Merged, Span, Write, WriteError},
    sync::{Maker, Mark, Message, Now, Origin, Ticket, message::Offer},
};

#[derive(Default)]
pub(super) struct Outbox {
    /// How many batches this run has made.
    pub batches: u64,
    awaited: Option<Delivery>,
    /// Made after the latest batch, which may be later than those awaited.
    latest: Option<Mark>,
}

/// The writes whose arrival on another disk is being waited for.
struct Delivery {
    mark: Mark,
    batches: u64,
    /// A guest's recorded removals.
    removals: DotSet,
}

type Deltas = SmallVec<[Delta; 2]>;

impl Engine {
    /// Carries out `writes` as one batch and pushes them, or refuses them all. Every device shows
    /// all of them or none. They may be acknowledged once the ticket is saved.
    pub fn write(&mut self, writes: &[Write], now: Now) -> Result<Ticket, WriteError> {
        self.handle_time(now);
        self.check_rights(writes)?;
        self.replica.check_all(writes)?;
        let (mut deltas, before) = (Deltas::new(), self.replica.fingerprint());
        let result = (writes.chunk_by(Write::shares_stamp))
            .try_for_each(|writes| self.write_with_one_stamp(writes, &mut deltas));
        self.publish(|| Origin::Local);
        if self.replica.fingerprint() != before {
            let delta = match deltas.len() {
                1 => deltas.swap_remove(0),
                _ => deltas.into_iter().collect(),
            };
            self.end_own_batch(Maker::Sender, Some(delta));
        }
        self.replan();
        let ticket = self.ticket();
        result.map(|()| ticket)
    }

    /// Merges a delta that came by some other way, as one batch of this device's.
    pub fn merge(&mut self, delta: &Delta, now: Now) -> Merged {
        self.handle_time(now);
        let merged = match delta.has_names() {
            true => self.replica.merge(&delta.clone().without_names()),
            false => self.replica.merge(delta),
        };
        self.count_relayed(merged.new_dots());
        let is_new = self.absorb(merged.clone());
        self.publish(|| Origin::Local);
        if is_new && self.settings.grant.is_none() {
            self.end_own_batch(Maker::Unknown, self.small_delta(merged.new_dots()));
        }
        self.replan();
        merged
    }

    /// Whether this device has writes that no other is known to have on disk. It outlives a restart.
    pub fn has_unsent(&self) -> bool {
        self.replica.ledger.unsent
    }

    fn write_with_one_stamp(
        &mut self,
        writes: &[Write],
        deltas: &mut Deltas,
    ) -> Result<(), WriteError> {
        let start = self.replica.next_dot();
        for write in writes {
            if self.replica.needs_writer() {
                self.draw_writer();
            }
            let written = self.replica.write_unstamped(write)?;
            self.note_written(written, deltas);
        }
        if let Some(stamp) = self.replica.stamp_since(start, &writes[0]) {
            self.note_written(stamp, deltas);
        }
        Ok(())
    }

    fn note_written(&mut self, (mut delta, merged): (Delta, Merged), deltas: &mut Deltas) {
        if self.settings.grant.is_some() {
            // With the stamps that it spent, since a member may never have seen those.
            let moved = merged.new_dots().runs().iter();
            let removed: DotSet = moved
                .flat_map(|run| run.without(self.replica.live_in(run.span())))
                .collect();
            removed
                .runs()
                .iter()
                .for_each(|&run| self.replica.note_own_removal(run));
            delta = delta.with_removed(removed);
        }
        self.absorb(merged);
        if !self.links.is_empty() {
            deltas.push(delta);
        }
    }

    pub(super) fn end_own_batch(&mut self, maker: Maker, delta: Option<Delta>) {
        self.outbox.batches += 1;
        self.outbox.latest = Some(self.marks.issue(self.now.monotonic));
        self.replica.ledger.unsent = true;
        if self.settings.grant.is_none() {
            return self.end_batch(maker, delta, None);
        }
        let offer = Offer {
            follows: self.outbox.batches - 1,
            last: self.outbox.batches,
            after: self.heads_to_tell(),
            delta: Arc::new(delta.unwrap_or_default()),
        };
        let bytes = offer.size_bound();
        for link in self.links.values_mut() {
            link.pushes.push(
                Message::Offer(offer.clone()),
                bytes,
                self.settings.push_queue_bytes,
            );
        }
    }

    /// The names that all this device holds comes after.
    pub(super) fn heads_to_tell(&self) -> Heads {
        let carried = self
            .replica
            .ledger
            .carried_after
            .iter()
            .flat_map(Heads::iter);
        self.replica.heads().iter().chain(carried).collect()
    }

    /// The latest mark that a wait or an unsent write needs echoed.
    pub(super) fn awaited_mark(&self) -> Option<Mark> {
        (self.waits.latest()).max(self.outbox.awaited.as_ref().map(|it| it.mark))
    }

    /// Forgets what a member is now known to have on disk, and begins to wait for the rest.
    pub(super) fn follow_deliveries(&mut self) {
        let members = || self.links.values().filter(|link| link.guest.is_none());
        let is_settled = |mark| members().any(|link| link.receipts.settled >= Some(mark));
        if let Some(mark) = self.outbox.latest.take_if(|mark| is_settled(*mark)) {
            self.outbox.awaited = Some(self.delivery(mark));
        }
        if let Some(delivered) = self.outbox.awaited.take_if(|it| is_settled(it.mark)) {
            self.replica.forget_own_removals(&delivered.removals);
            // The entries that it kept may come after heads that no member has brought again.
            let mut unseen = self.replica.ledger.carried_after.take().unwrap_or_default();
            unseen.retain(|name| !self.replica.has_seen(name));
            self.replica.ledger.carried_after = Some(unseen).filter(|it| !it.is_empty());
            self.replica.ledger.unsent = delivered.batches < self.outbox.batches;
            if self.settings.durable {
                self.journal
                    .record_ledger(!delivered.removals.is_empty(), self.now.monotonic);
            }
        }
        if self.has_unsent() && self.outbox.awaited.is_none() && members().next().is_some() {
            let mark = self.marks.issue(self.now.monotonic);
            self.outbox.awaited = Some(self.delivery(mark));
        }
    }

    /// Of all that this device has written.
    fn delivery(&self, mark: Mark) -> Delivery {
        Delivery {
            mark,
            batches: self.outbox.batches,
            removals: self.replica.own_removals().within(Span::ALL).collect(),
        }
    }
}

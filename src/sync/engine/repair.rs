//! Passes: answering a neighbour's from one snapshot, and applying one's own whole.

use std::sync::Arc;

use super::{Engine, LinkId};
use crate::{
    crdt::{DecodeError, DotSet, Fingerprint, Heads, Order, Ranges, Span},
    device::DeviceName,
    sync::{
        Maker, Now, Origin,
        answer::{Own, Snapshot, answer},
        link::Link,
        message::{Answer, Ask, Basis, Opening, Push, Reading},
        pass::{Context, Pass},
    },
};

/// How far a large catch-up has come. None of it shows until all of it is here.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CatchUp {
    /// The neighbour that it is fetched from.
    pub from: DeviceName,
    /// How many entries have come so far.
    pub entries: usize,
}

impl Engine {
    /// The large catch-up that is under way, if one is.
    pub fn catch_up(&self) -> Option<CatchUp> {
        let from = self.turns.large()?.clone();
        let entries = self
            .links
            .get(&from)?
            .pass
            .as_ref()?
            .staging
            .dots
            .entry_count();
        (entries > 0).then_some(CatchUp { from, entries })
    }

    /// For [`internals`](crate::sync::internals), whose replicas must not gain a name by being measured.
    pub(in crate::sync) fn open_unnamed_link(&mut self, now: Now) -> LinkId {
        (self.has_unnamed, self.replica.ledger.unsent) = (false, false);
        self.open_link("other".parse().expect("it is a name"), now)
    }

    /// For the same: begins a pass at once, unless the latest digest was equal.
    pub(in crate::sync) fn pull_if_apart(&mut self, link: &LinkId) {
        if let Some(link) = self
            .links
            .get_mut(link.name())
            .filter(|link| link.in_sync_at.is_none() && link.pass.is_none())
        {
            link.want_pass();
        }
        self.replan();
    }

    /// The dots that the neighbour on `link` syncs with.
    pub(super) fn shown(&self, link: &Link) -> Ranges<'_> {
        self.views.through(link.view(), &self.replica)
    }

    pub(super) fn fingerprint_for(&self, link: &Link) -> Fingerprint {
        self.views.fingerprint(link, &self.replica)
    }

    pub(super) fn poll_ask(&mut self, to: &DeviceName) -> Option<Ask> {
        let link = self.links.get_mut(to)?;
        let cx = Context {
            replica: &self.replica,
            shown: self.views.through(link.view(), &self.replica),
            settings: &self.settings,
            now: self.now.monotonic,
        };
        let may_walk = self.turns.allow(to, link);
        let ask = link
            .pass
            .as_mut()?
            .poll_ask(self.next_ask, link.pace, may_walk, cx)?;
        self.next_ask += 1;
        // Only now is it known when the pass will count as silent.
        self.turns
            .advance(&mut self.links, &self.replica, self.now.monotonic);
        Some(ask)
    }

    pub(super) fn make_answer(&mut self, to: &DeviceName, ask: &Ask) -> Option<Answer> {
        let (writers, now) = (self.own_writers(), self.now.monotonic);
        let link = self.links.get_mut(to)?;
        let is_repeat = link.responder.was_answered_at_length(ask);
        let made = match &ask.of {
            Reading::Present { .. } if is_repeat => None,
            Reading::Present {
                heads,
                staged_after,
            } => {
                let opening = self.opening(to, heads, staged_after)?;
                let link = self.links.get(to)?;
                let mut made = match opening.covers_staged {
                    true => answer(
                        ask,
                        self.shown(link),
                        Own::of(writers.as_deref(), &self.settings),
                        &self.settings,
                    ),
                    false => Answer::empty(ask.id, Basis::AsAsked),
                };
                if !made.is_last() {
                    let filter = link.view().map(|view| self.views.get(view).filter.clone());
                    let snapshot = Snapshot {
                        name: opening.snapshot,
                        dots: self.replica.freeze(),
                        filter,
                        taken_at: now,
                        read_at: now,
                    };
                    self.links.get_mut(to)?.responder.hold(snapshot);
                }
                made.basis = Basis::New(Box::new(opening));
                Some(made)
            }
            Reading::Snapshot(name) => link.responder.read(*name, now).map(|snapshot| {
                let dots = snapshot.dots.ranges().through(snapshot.filter.as_ref());
                match is_repeat {
                    true => Answer {
                        rest: ask.items.iter().map(|it| it.span).collect(),
                        ..Answer::empty(ask.id, Basis::AsAsked)
                    },
                    false => answer(
                        ask,
                        dots,
                        Own::of(writers.as_deref(), &self.settings),
                        &self.settings,
                    ),
                }
            }),
        };
        let made = made.unwrap_or_else(|| Answer::empty(ask.id, Basis::Expired));
        self.links.get_mut(to)?.responder.handle_answer_made(&made);
        Some(made)
    }

    fn opening(
        &mut self,
        to: &DeviceName,
        theirs: &Heads,
        staged_after: &Heads,
    ) -> Option<Opening> {
        let replica = &self.replica;
        let mut overtaken = theirs.clone();
        overtaken.retain(|name| replica.has_seen(name) && !replica.heads().contains(name));
        Some(Opening {
            fingerprint: self.fingerprint_for(self.links.get(to)?),
            heads: self.heads_to_tell(),
            overtaken,
            covers_staged: staged_after.iter().all(|name| replica.has_seen(name)),
            offered: self.outbox.batches,
            removals: replica.own_removals().within(Span::ALL).collect(),
            snapshot: self.marks.issue(self.now.monotonic),
        })
    }

    pub(super) fn handle_answer(
        &mut self,
        from: &DeviceName,
        answer: Answer,
    ) -> Result<(), DecodeError> {
        let now = self.now.monotonic;
        let Some(link) = self.links.get_mut(from) else {
            return Ok(());
        };
        let cx = Context {
            replica: &self.replica,
            shown: self.views.through(link.view(), &self.replica),
            settings: &self.settings,
            now,
        };
        let Some(pass) = &mut link.pass else {
            return Ok(());
        };
        pass.handle_answer(answer, &mut link.pace, cx)?;
        if link.guest.is_some() {
            self.advance_guests_pass(from);
            return Ok(());
        }
        if let Some(spurned) = pass.spurned.take() {
            link.has_spurned = true;
            self.turns.keep(spurned, now);
        }
        if let Some(pass) = link.pass.take_if(|pass| pass.is_done()) {
            self.apply_pass(from, pass);
        }
        Ok(())
    }

    /// Shows all that a pass from a member has staged, in one step, and pushes it on if it is little.
    fn apply_pass(&mut self, from: &DeviceName, pass: Pass) {
        let Some(opening) = pass.opening else {
            return;
        };
        self.expire(usize::MAX);
        let before = self.replica.heads().clone();
        let come = opening
            .heads
            .iter()
            .filter(|&name| !self.replica.has_seen(name));
        let mut heads: Heads = before
            .iter()
            .filter(|&name| !opening.overtaken.contains(name))
            .chain(come)
            .collect();
        let rank = self.replica.rank();
        let merged = self.replica.merge_staged(pass.staging.dots);
        heads.retain(|name| self.replica.next_name(name.writer) == name.next());
        self.replica.ledger.heads = heads;

        let (moved, names) = (merged.new_dots().clone(), merged.new_dots().names());
        self.count_relayed(&moved);
        self.absorb(merged);
        self.keep_removals(&moved);
        self.changed.removals.makers = self.removers_among_parked();
        self.note_hidden_repeats(&names, rank);
        self.publish(|| Origin::Via(from.clone()));
        self.absorb_names(&names);
        match self.small_delta(&moved) {
            _ if moved.is_empty() => {}
            Some(delta) if !names.is_empty() => {
                let order = Order::between(&before, &names, self.replica.heads());
                self.spread(
                    Push {
                        maker: Maker::Unknown,
                        order,
                        delta: Arc::new(delta),
                    },
                    names,
                    Some(from),
                    &[],
                );
            }
            _ => self.tell_neighbours(),
        }
        if pass.is_large {
            self.turns.drop_leftover();
        }
        let Some(link) = self.links.get_mut(from) else {
            return;
        };
        link.pulled = Some((
            self.views.fingerprint(link, &self.replica),
            opening.fingerprint,
        ));
        (link.last_pass_at, link.has_spurned) = (Some(self.now.monotonic), false);
        // Whatever it told of before the pass began, and still has, is here.
        if link
            .receipts
            .catch_up(|_, heard_at| heard_at <= pass.began_at, &self.journal)
        {
            self.note_caught_up();
        }
        self.release_parked();
    }

    /// A pass cannot tell who made a removal, but a parked push that it has overtaken can.
    fn removers_among_parked(&self) -> Vec<(DeviceName, DotSet)> {
        let is_overtaken = |push: &&Push| {
            push.order
                .names()
                .all(|run| self.replica.has_seen(run.last()))
        };
        let overtaken = self.parked.pushes().filter(is_overtaken);
        let remover = |push: &Push| match &push.maker {
            Maker::Device(name) if !push.delta.removed().is_empty() => {
                Some((name.clone(), push.delta.removed().clone()))
            }
            _ => None,
        };
        overtaken.filter_map(remover).collect()
    }
}

//! What an engine says to a neighbour next.

use std::mem;

use super::Engine;
use crate::{
    crdt::DotSet,
    device::DeviceName,
    sync::{
        Message,
        message::{Digest, Standing},
    },
};

impl Engine {
    pub(super) fn has_message(&self, to: &DeviceName) -> bool {
        match self.links.get(to) {
            Some(link) if link.guest.is_some() => self.has_message_for_guest(to),
            _ => self.has_new_message(to),
        }
    }

    pub(super) fn poll_message(&mut self, to: &DeviceName) -> Option<Message> {
        match self.links.get(to)?.guest {
            Some(_) => self.poll_message_for_guest(to),
            None => self.poll_new_message(to),
        }
    }

    pub(super) fn has_new_message(&self, to: &DeviceName) -> bool {
        self.links.get(to).is_some_and(|link| {
            let asking = (link.pass.as_ref())
                .is_some_and(|pass| pass.has_ask(link.pace, self.turns.allow(to, link)));
            let telling = link.announcement_due || link.is_digest_next();
            let mending = !link.wanted.is_empty() || !link.gone.is_empty();
            let for_tree = link.edge.as_ref().is_some_and(|edge| edge.has_message());
            asking
                || telling
                || mending
                || for_tree
                || !link.pushes.is_empty()
                || link.responder.has_asks()
        })
    }

    pub(super) fn poll_new_message(&mut self, to: &DeviceName) -> Option<Message> {
        self.poll_announcement(to)
            .or_else(|| self.poll_tree(to))
            .or_else(|| self.poll_digest(to))
            .or_else(|| self.poll_want(to))
            .or_else(|| self.poll_ask(to).map(Message::Ask))
            .or_else(|| self.poll_data(to))
    }

    /// A member is told this engine's other neighbours, and a guest what was refused.
    fn poll_announcement(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        if !mem::take(&mut link.announcement_due) {
            return None;
        }
        if let Some(guest) = &link.guest {
            return (guest.refused > 0).then_some(Message::Refused(guest.refused));
        }
        let others = self.neighbours().filter(|name| *name != to);
        Some(Message::Neighbours(others.cloned().collect()))
    }

    fn poll_tree(&mut self, to: &DeviceName) -> Option<Message> {
        let edge = self.links.get_mut(to)?.edge.as_mut()?;
        edge.poll_message(self.now.monotonic).map(Message::Tree)
    }

    fn poll_digest(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get(to).filter(|link| link.is_digest_next())?;
        let (fingerprint, live) = (self.fingerprint_for(link), self.shown(link).live_count());
        // A neighbour that holds the same overdue entries needs a second clock to retire them.
        let clock = (link.is_announcing() || self.has_overdue()).then_some(self.now.wall);
        let needs_echo = link.needs_echo(fingerprint, self.awaited_mark());
        let heads = (needs_echo || link.receipts.is_asked()).then(|| self.heads_to_tell());
        let link = self.links.get_mut(to)?;
        let standing = heads.map(|heads| Standing {
            heads,
            offered: self.outbox.batches,
            mark: needs_echo.then(|| self.marks.issue(self.now.monotonic)),
            is_urgent: link.guest.is_none() && link.receipts.settled < self.waits.latest(),
            echo: link.receipts.poll_echo(),
            holdback: link.guest.as_ref().and_then(|guest| guest.holdback),
        });
        link.handle_digest_sent(fingerprint);
        let rank = self.replica.rank_with(live);
        Some(Message::Digest(Digest {
            fingerprint,
            rank,
            is_newcomer: self.is_newcomer,
            clock,
            standing,
        }))
    }

    fn poll_want(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        let names: DotSet = link.wanted.drain(..).collect();
        let batches = names.runs().iter().map(|&run| run.into());
        (!names.is_empty()).then(|| Message::Want(batches.collect()))
    }

    fn poll_data(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        if let Some(ask) = link
            .responder
            .poll_ask(!link.pushes.is_empty(), self.now.monotonic)
        {
            return self.make_answer(to, &ask).map(Message::Answer);
        }
        let gone = || (!link.gone.is_empty()).then(|| Message::Gone(mem::take(&mut link.gone)));
        link.pushes.pop(self.settings.push_bytes()).or_else(gone)
    }
}

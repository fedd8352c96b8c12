//! What an engine says to a neighbour next.

use super::Engine;
use crate::{
    device::DeviceName,
    sync::{Message, guests::offer, message::Digest},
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
            let asking = link.pass.as_ref().is_some_and(|pass| {
                pass.has_ask(link.pace, link.guest.is_some() || self.turns.allow(to))
            });
            let telling = link.announcement_due || link.digest_due || link.wait.has_echo();
            let for_tree = (link.edge.as_ref())
                .is_some_and(|edge| edge.has_message() || !self.tree.outbox.is_empty());
            asking || telling || for_tree || !link.pushes.is_empty() || link.responder.has_asks()
        })
    }

    pub(super) fn poll_new_message(&mut self, to: &DeviceName) -> Option<Message> {
        (self.tree).empty_outbox(&mut self.links, &self.settings, self.now.monotonic);
        self.poll_announcement(to)
            .or_else(|| self.poll_tree(to))
            .or_else(|| self.poll_digest(to))
            .or_else(|| self.poll_ask(to))
            .or_else(|| self.poll_data(to))
    }

    /// A member is told this engine's other neighbours, and a guest what was taken back.
    fn poll_announcement(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        if !std::mem::take(&mut link.announcement_due) {
            return None;
        }
        if let Some(guest) = &link.guest {
            return (guest.taken_back > 0).then_some(Message::TakenBack(guest.taken_back));
        }
        Some(Message::Neighbours(
            self.neighbours()
                .filter(|name| *name != to)
                .cloned()
                .collect(),
        ))
    }

    fn poll_tree(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        let is_digest_next = link.is_digest_next();
        let edge = link.edge.as_mut()?;
        // The names tell the neighbour that what the digest has more is on its way.
        if is_digest_next {
            edge.hurry_names();
        }
        edge.poll_message(self.now.monotonic).map(Message::Tree)
    }

    fn poll_digest(&mut self, to: &DeviceName) -> Option<Message> {
        self.links.get(to).filter(|link| link.is_digest_next())?;
        // A neighbour that holds the same overdue entries needs a second clock to retire them.
        let has_overdue = self.has_overdue();
        let link = self.links.get_mut(to)?;
        let shown = link.shown(&self.replica, &self.views);
        let digest = Digest {
            fingerprint: shown.fingerprint(),
            rank: shown.rank(),
            nonce: link
                .wait
                .unconfirmed(self.waits.latest())
                .filter(|_| link.digest_due),
            echo: link.wait.poll_echo(),
            clock: (link.is_announcing() || has_overdue).then_some(self.now.wall),
        };
        link.handle_digest_sent(digest.fingerprint, self.now.monotonic);
        Some(Message::Digest(digest))
    }

    fn poll_ask(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        let cx = link.context(
            link.shown(&self.replica, &self.views),
            &self.settings,
            self.now.monotonic,
        );
        let may_walk = link.guest.is_some() || self.turns.allow(to);
        let ask = link
            .pass
            .as_mut()?
            .poll_ask(self.next_ask, link.pace, may_walk, cx)?;
        self.next_ask += 1;
        Some(Message::Ask(ask))
    }

    fn poll_data(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        match link
            .responder
            .poll_ask(!link.pushes.is_empty(), self.now.monotonic)
        {
            Some(ask) => {
                let view = link.view().map(|view| self.views.get(view));
                let (shown, gains) = view.map_or((&self.replica, &self.gains), |view| {
                    (&view.replica, &view.gains)
                });
                let mut answer = link.responder.answer(&ask, shown, gains, &self.settings);
                if self.settings.grant.is_some() {
                    let key_id = self.author.as_ref().map(|author| author.key_id);
                    offer(
                        &mut answer,
                        &ask,
                        &self.replica,
                        &key_id.unwrap_or_default(),
                    );
                }
                Some(Message::Answer(answer))
            }
            None => link
                .pushes
                .pop_frame(&self.settings)
                .map(|(source, delta)| Message::Push(source, delta)),
        }
    }
}

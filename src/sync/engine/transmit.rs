//! What an engine says to a neighbour next.

use super::Engine;
use crate::sync::{
    DeviceName, Feature, Message,
    message::{Digest, Source},
};

impl Engine {
    pub(super) fn has_message(&self, to: &DeviceName) -> bool {
        self.links.get(to).is_some_and(|link| {
            let asking = link
                .pass
                .as_ref()
                .is_some_and(|pass| pass.has_ask(link.pace, self.turns.allow(to)));
            let telling = link.neighbours_due || link.digest_due || link.wait.has_echo();
            asking || telling || !link.pushes.is_empty() || link.responder.has_asks()
        })
    }

    pub(super) fn poll_message(&mut self, to: &DeviceName) -> Option<Message> {
        self.poll_neighbours(to)
            .or_else(|| self.poll_digest(to))
            .or_else(|| self.poll_ask(to))
            .or_else(|| self.poll_data(to))
    }

    fn poll_neighbours(&mut self, to: &DeviceName) -> Option<Message> {
        std::mem::take(&mut self.links.get_mut(to)?.neighbours_due).then(|| {
            Message::Neighbours(
                self.neighbours()
                    .filter(|name| *name != to)
                    .cloned()
                    .collect(),
            )
        })
    }

    fn poll_digest(&mut self, to: &DeviceName) -> Option<Message> {
        self.links.get(to).filter(|link| link.is_digest_next())?;
        // A neighbour that holds the same overdue entries needs a second clock to retire them.
        let has_overdue = self.has_overdue();
        let link = self.links.get_mut(to)?;
        let digest = Digest {
            fingerprint: self.replica.fingerprint(),
            rank: self.replica.rank(),
            nonce: link
                .wait
                .unconfirmed(self.waits.latest())
                .filter(|_| link.digest_due),
            echo: link.wait.poll_echo(),
            clock: (link.is_announcing() || has_overdue).then_some(self.now.wall),
        };
        link.handle_digest_sent(digest.fingerprint);
        Some(Message::Digest(digest))
    }

    fn poll_ask(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        let cx = link.context(&self.replica, &self.settings, self.now.monotonic);
        let ask =
            link.pass
                .as_mut()?
                .poll_ask(self.next_ask, link.pace, self.turns.allow(to), cx)?;
        self.next_ask += 1;
        Some(Message::Ask(ask))
    }

    fn poll_data(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        match link
            .responder
            .poll_ask(!link.pushes.is_empty(), self.now.monotonic)
        {
            Some(ask) => Some(Message::Answer(link.responder.answer(
                &ask,
                &self.replica,
                &self.gains,
                &self.settings,
            ))),
            None => link
                .pushes
                .pop_frame(&self.settings)
                .map(|(source, delta)| {
                    let can_tell = link.features.has(Feature::Sync2);
                    Message::Push(if can_tell { source } else { Source::Sender }, delta)
                }),
        }
    }
}

//! What a node says to a neighbour next.

use super::Node;
use crate::sync::{DeviceName, Message, Now, answer::answer, message::Digest};

impl Node {
    /// Whether [`poll_transmit`](Self::poll_transmit) has a message for `to`.
    pub fn has_transmit(&self, to: &DeviceName) -> bool {
        self.links.get(to).is_some_and(|link| {
            let asking = link.pass.as_ref().is_some_and(|pass| {
                pass.has_repeat() || pass.has_new_ask() && self.turns.is_with(to)
            });
            let telling = link.neighbours_due || link.digest_due || link.handshake.has_echo();
            asking || telling || !link.pushes.is_empty() || !link.asks.is_empty()
        })
    }

    /// The next message for `to`. Call it only when that link has room: messages are made at the
    /// last moment, which is what lets writes share a frame and repeated Asks be dropped.
    pub fn poll_transmit(&mut self, to: &DeviceName, now: Now) -> Option<Message> {
        self.handle_time(now);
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
        let link = self
            .links
            .get_mut(to)
            .filter(|link| link.is_digest_next())?;
        // A neighbour that holds the same overdue entries needs a second clock to retire them.
        let overdue = self
            .replica
            .expired_by(self.now.wall.saturating_sub(self.settings.expiry_grace))
            .next();
        let digest = Digest {
            fingerprint: self.replica.fingerprint(),
            rank: self.replica.rank(),
            nonce: link
                .handshake
                .unconfirmed(self.waits.latest())
                .filter(|_| link.digest_due),
            echo: link.handshake.poll_echo(),
            clock: (link.is_announcing() || overdue.is_some()).then_some(self.now.wall),
        };
        link.handle_digest_sent(digest.fingerprint);
        Some(Message::Digest(digest))
    }

    fn poll_ask(&mut self, to: &DeviceName) -> Option<Message> {
        let pass = self.links.get_mut(to)?.pass.as_mut()?;
        let repeat = pass.poll_repeat(&self.replica, &self.settings, self.now.monotonic);
        let ask = repeat.or_else(|| {
            (pass.has_new_ask() && self.turns.is_with(to)).then(|| {
                self.next_ask += 1;
                pass.new_ask(
                    self.next_ask,
                    &self.replica,
                    &self.settings,
                    self.now.monotonic,
                )
            })
        });
        ask.map(Message::Ask)
    }

    fn poll_data(&mut self, to: &DeviceName) -> Option<Message> {
        let link = self.links.get_mut(to)?;
        link.answers_next = !link.answers_next;
        match link
            .asks
            .pop_front_if(|_| link.answers_next || link.pushes.is_empty())
        {
            Some(ask) => Some(Message::Answer(answer(&self.replica, &ask, &self.settings))),
            None => link
                .pushes
                .pop_frame(self.settings.frame_bytes)
                .map(Message::Push),
        }
    }
}

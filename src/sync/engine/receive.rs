//! What an engine does with a neighbour's message.

use std::sync::Arc;

use super::Engine;
use crate::{
    crdt::DecodeError,
    device::DeviceName,
    sync::{Event, Message, Now, TreeMessage, message::Digest},
};

impl Engine {
    pub(super) fn handle_message(
        &mut self,
        from: &DeviceName,
        message: Message,
        now: Now,
    ) -> Result<(), DecodeError> {
        self.handle_time(now);
        let Some(link) = self.links.get_mut(from) else {
            return Ok(());
        };
        if message.delta().is_some() {
            link.clock.handle_data(now.monotonic);
        }
        let is_member = link.guest.is_none();
        match message {
            Message::Digest(digest) => self.handle_digest(from, digest),
            Message::Push(push) if is_member => self.handle_push(from, push),
            Message::Offer(offer) => self.handle_offer(from, offer),
            Message::Ask(ask) => link.responder.handle_ask(ask, now.monotonic),
            Message::Answer(answer) => self.handle_answer(from, answer)?,
            Message::Want(names) => self.handle_want(from, &names),
            Message::Gone(names) if is_member => link.want_pass_for(names.iter()),
            Message::Neighbours(names) if is_member => {
                link.reaches = Arc::new(names.into_iter().collect());
                self.tree.handle_neighbours(&mut self.links, &self.settings);
            }
            Message::Tree(message) if link.edge.is_some() => {
                if let TreeMessage::Have(names) = &message {
                    self.note_missing(from, names.clone());
                }
                self.tree
                    .handle_message(from, message, &mut self.links, now.monotonic);
            }
            Message::Refused(total) if total > link.refused && self.settings.grant.is_some() => {
                let earlier = std::mem::replace(&mut link.refused, total);
                self.events.push_back(Event::TakenBack(total - earlier));
            }
            _ => {}
        }
        self.take_offers();
        self.replan();
        Ok(())
    }

    fn handle_digest(&mut self, from: &DeviceName, mut digest: Digest) {
        let now = self.now.monotonic;
        let Some(link) = self.links.get_mut(from) else {
            return;
        };
        let (own, is_member) = (
            self.views.fingerprint(link, &self.replica),
            link.guest.is_none(),
        );
        let is_equal = digest.fingerprint == own;
        let mut standing = digest.standing.take();
        let heads = standing.as_ref().map(|it| it.heads.clone());
        let is_behind = is_member
            && heads
                .iter()
                .flat_map(|it| it.iter())
                .any(|it| !self.replica.has_seen(it));
        let may_have_more = link.edge.is_none()
            || digest.rank >= self.replica.rank()
            || heads.as_ref() == Some(self.replica.heads());
        if link.handle_digest(&digest, own, may_have_more && !is_behind, now) && link.pass.is_none()
        {
            link.want_pass();
        }
        link.responder
            .drop_snapshots(is_equal && standing.is_none(), now);
        if let Some(standing) = &mut standing {
            standing
                .echo
                .take_if(|echo| self.marks.time_of(*echo).is_none());
        }
        link.holdback = standing
            .as_ref()
            .and_then(|it| it.holdback)
            .filter(|_| self.settings.grant.is_some());
        match (&mut link.guest, &standing) {
            (Some(guest), Some(standing)) => guest.inbox.hear_of(standing.offered),
            (Some(_), None) => {}
            (None, _) => link.review_goals(&self.replica, is_equal),
        }
        link.receipts
            .handle_digest(standing, digest.is_newcomer, now);
        if let Some(theirs) = digest.clock {
            link.clock.handle_reading(theirs, self.now);
            if is_member || self.only_member {
                self.clock.handle_reading(theirs, self.now);
            }
        }
        if is_equal && is_member && !digest.is_newcomer {
            self.note_caught_up();
        }
        if let Some(heads) = heads.filter(|_| is_behind) {
            self.note_missing(from, heads);
        }
    }

    /// Takes this engine to hold the group's sets, whatever its neighbours say.
    pub(crate) fn note_caught_up(&mut self) {
        if std::mem::take(&mut self.is_newcomer) {
            self.tell_neighbours();
        }
        if !std::mem::replace(&mut self.caught_up, true) {
            self.events.push_back(Event::CaughtUp);
        }
    }
}

//! What an engine does with a neighbour's message.

use std::sync::Arc;

use super::Engine;
use crate::{
    crdt::{DecodeError, Delta},
    device::DeviceName,
    sync::{
        Event, Message, Now, Origin,
        guests::Route,
        message::{Answer, Digest, Maker},
        pass::Pass,
        removals::Removals,
    },
};

impl Engine {
    pub(super) fn handle_message(
        &mut self,
        from: &DeviceName,
        message: Message,
        now: Now,
    ) -> Result<(), DecodeError> {
        self.handle_time(now);
        let is_ignored = self.is_backing_off(from);
        let Some(link) = self.links.get_mut(from) else {
            return Ok(());
        };
        if matches!(message, Message::Push(..) | Message::Answer(_)) {
            if is_ignored && link.guest.is_some() {
                link.drop_pass(None);
                return Ok(());
            }
            link.clock.handle_data(now.monotonic);
        }
        match message {
            Message::Digest(digest) => self.handle_digest(from, &digest),
            Message::Push(Maker::Sender, delta) => {
                self.handle_push(from, Maker::Device(from.clone()), delta)
            }
            Message::Push(source, delta) => self.handle_push(from, source, delta),
            Message::Ask(ask) => link.responder.handle_ask(ask, now.monotonic),
            Message::Answer(answer) => self.handle_answer(from, answer)?,
            Message::Neighbours(names) if link.guest.is_none() => {
                link.reaches = Arc::new(names.into_iter().collect());
                self.tree.handle_neighbours(&mut self.links, &self.settings);
            }
            Message::Tree(message) => (self.tree).handle_message(
                from,
                message,
                &mut self.links,
                &self.settings,
                now.monotonic,
            ),
            Message::TakenBack(total)
                if total > link.taken_back && self.settings.grant.is_some() =>
            {
                let earlier = std::mem::replace(&mut link.taken_back, total);
                self.events.push_back(Event::TakenBack(total - earlier));
            }
            Message::Neighbours(_) | Message::TakenBack(_) | Message::Blocked(_) => {}
        }
        self.replan();
        Ok(())
    }

    fn handle_digest(&mut self, from: &DeviceName, digest: &Digest) {
        let now = self.now.monotonic;
        let flow =
            (self.links.get(from)).map(|link| self.steady.flow(link, &self.links, &self.tree, now));
        let Some((link, flow)) = self.links.get_mut(from).zip(flow) else {
            return;
        };
        let (shown, is_member) = (link.shown(&self.replica, &self.views), link.guest.is_none());
        let in_sync = digest.fingerprint == shown.fingerprint();
        if link.handle_digest(digest, shown, flow, now) && is_member {
            self.steady.handle_pull(now);
        } else if in_sync && is_member {
            self.steady.handle_agreement();
        }
        if let Some(nonce) = digest.nonce {
            link.wait.handle_nonce(nonce, in_sync, &self.journal);
        }
        if let Some(echo) = digest.echo.filter(|&echo| self.waits.issued(echo)) {
            link.wait.handle_echo(echo, in_sync);
        }
        if let Some(theirs) = digest.clock {
            link.clock.handle_reading(theirs, self.now);
            if is_member || self.only_member {
                self.clock.handle_reading(theirs, self.now);
            }
        }
        if in_sync && link.drop_pass(self.waits.latest()) {
            self.after_pass(from);
        }
        if in_sync && (is_member || self.only_member) {
            self.note_caught_up();
        }
    }

    /// Removals beyond those of the largest batch are left to repair, which applies them in slices.
    fn handle_push(&mut self, from: &DeviceName, source: Maker, delta: Arc<Delta>) {
        let mut removals = Removals::default();
        removals.extend(delta.removed());
        let slice = removals.take_slice(&self.replica, self.settings.push_removals());
        let taken = &match removals.is_empty() {
            true => delta.clone(),
            false => Arc::new(Delta::clone(&delta).with_removed(slice)),
        };
        if self.is_guest(from) {
            return self.merge_from_guest(from, taken, Route::Push);
        }
        let merged = self.replica.merge(taken);
        self.count_relayed(merged.new_dots());
        let is_new = self.absorb(merged);
        self.counts.stale_pushes += u64::from(!is_new);
        self.publish(|| match &source {
            Maker::Device(name) => Origin::Device(name.clone()),
            Maker::Expiry => Origin::Expiry,
            Maker::Sender => Origin::Device(from.clone()),
        });
        if is_new {
            self.steady
                .handle_push(&delta, &self.replica, self.now.monotonic);
        }
        self.relay(from, source, delta, is_new.then_some(taken));
    }

    fn is_guest(&self, name: &DeviceName) -> bool {
        self.links
            .get(name)
            .is_some_and(|link| link.guest.is_some())
    }

    fn handle_answer(&mut self, from: &DeviceName, answer: Answer) -> Result<(), DecodeError> {
        if let Some(link) = self.links.get_mut(from) {
            let cx = link.context(
                link.shown(&self.replica, &self.views),
                &self.settings,
                self.now.monotonic,
            );
            if let Some(pass) = &mut link.pass {
                if link.guest.is_none() && pass.awaits(&answer) {
                    self.steady.handle_answer(&answer.delta, &self.replica);
                }
                pass.handle_answer(&answer, &mut link.pace, cx)?;
            }
        }
        self.advance_pass(from, answer.delta);
        Ok(())
    }

    /// Merges the entries of `delta` with the next removals that the pass has released, and ends
    /// the pass if it is done.
    pub(super) fn advance_pass(&mut self, source: &DeviceName, delta: Delta) {
        let pass = self
            .links
            .get_mut(source)
            .and_then(|link| link.pass.as_mut());
        let released =
            pass.map(|pass| pass.poll_removals(&self.replica, self.settings.slice_len()));
        let delta = delta.with_removed(released.unwrap_or_default());
        let is_guest = self.is_guest(source);
        if is_guest {
            self.merge_from_guest(source, &delta, Route::Repair);
            if self
                .links
                .get(source)
                .is_some_and(|link| link.pass.as_ref().is_some_and(Pass::is_done))
            {
                self.enforce_quota(source);
            }
        } else {
            let merged = self.replica.merge(&delta);
            self.count_relayed(merged.new_dots());
            self.repaired |= self.absorb(merged);
            self.publish(|| Origin::Via(source.clone()));
        }
        if let Some(link) = self.links.get_mut(source)
            && let own = link.shown(&self.replica, &self.views).fingerprint()
            && let Some(pass) = link.end_pass(own, &self.journal, self.now.monotonic)
        {
            self.counts.unclosed_passes += u64::from(pass.was_forced());
            if !is_guest || self.only_member {
                self.note_caught_up();
            }
            self.after_pass(source);
        }
    }

    fn note_caught_up(&mut self) {
        if !std::mem::replace(&mut self.caught_up, true) {
            self.events.push_back(Event::CaughtUp);
        }
    }

    fn after_pass(&mut self, source: &DeviceName) {
        self.turns.leave(source, self.now.monotonic);
        // What came by repair is not passed on: an early digest lets the others pull it.
        if std::mem::take(&mut self.repaired) {
            self.tell_neighbours();
        }
    }
}

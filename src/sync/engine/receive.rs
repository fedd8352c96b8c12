//! What an engine does with a neighbour's message.

use std::sync::Arc;

use super::Engine;
use crate::{
    crdt::{DecodeError, Delta},
    sync::{
        DeviceName, Feature, Message, Now, Origin,
        message::{Answer, Digest, Source},
        push::Push,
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
        let Some(link) = self.links.get_mut(from) else {
            return Ok(());
        };
        if matches!(message, Message::Push(..) | Message::Answer(_)) {
            link.clock.handle_data(now.monotonic);
        }
        match message {
            Message::Digest(digest) => self.handle_digest(from, &digest),
            Message::Push(Source::Sender, delta) => {
                let source = match link.features.has(Feature::Sync2) {
                    true => Source::Device(from.clone()),
                    false => Source::Unknown,
                };
                self.handle_push(from, source, delta);
            }
            Message::Push(source, delta) => self.handle_push(from, source, delta),
            Message::Ask(ask) => link.responder.handle_ask(ask, now.monotonic),
            Message::Answer(answer) => self.handle_answer(from, answer)?,
            Message::Neighbours(names) => link.reaches = names.into_iter().collect(),
            Message::Blocked(_) | Message::Later => {}
        }
        self.replan();
        Ok(())
    }

    fn handle_digest(&mut self, from: &DeviceName, digest: &Digest) {
        let Some(link) = self.links.get_mut(from) else {
            return;
        };
        link.handle_digest(digest, &self.replica, self.written_at, self.now);
        let in_sync = digest.fingerprint == self.replica.fingerprint();
        if let Some(nonce) = digest.nonce {
            link.wait.handle_nonce(nonce, in_sync, &self.journal);
        }
        if let Some(echo) = digest.echo.filter(|&echo| self.waits.issued(echo)) {
            link.wait.handle_echo(echo, in_sync);
        }
        if let Some(theirs) = digest.clock {
            link.clock.handle_reading(theirs, self.now);
            self.clock.handle_reading(theirs, self.now);
        }
        self.caught_up |= in_sync;
        if in_sync && link.drop_pass(self.waits.latest()) {
            self.after_pass(from);
        }
    }

    /// Passes the frame on if any of it was new, to the neighbours that its sender does not reach.
    /// Removals beyond those of the largest batch are left to repair, which applies them in slices.
    fn handle_push(&mut self, from: &DeviceName, source: Source, delta: Arc<Delta>) {
        let mut removals = Removals::default();
        removals.extend(delta.removed());
        let slice = removals.take_slice(&self.replica, self.settings.push_removals());
        let merged = if removals.is_empty() {
            self.replica.merge(&delta)
        } else {
            self.replica
                .merge(&Delta::clone(&delta).with_removed(slice))
        };
        let is_new = self.absorb(merged);
        self.publish(|| match &source {
            Source::Device(name) => Origin::Device(name.clone()),
            Source::Expiry => Origin::Expiry,
            Source::Sender | Source::Unknown => Origin::Via(from.clone()),
        });
        if !is_new {
            return;
        }
        self.written_at = Some(self.now.monotonic);
        let reached = |name: &DeviceName| {
            name == from
                || self
                    .links
                    .get(from)
                    .is_some_and(|link| link.reaches.contains(name))
        };
        let unreached: Vec<_> = self
            .neighbours()
            .filter(|name| !reached(name))
            .cloned()
            .collect();
        if unreached.is_empty() {
            return;
        }
        let push = Push::new(source, delta);
        for (_, link) in self
            .links
            .iter_mut()
            .filter(|(name, _)| unreached.contains(name))
        {
            link.pushes
                .push(push.clone(), self.settings.push_queue_bytes);
        }
    }

    fn handle_answer(&mut self, from: &DeviceName, answer: Answer) -> Result<(), DecodeError> {
        if let Some(link) = self.links.get_mut(from) {
            let cx = link.context(&self.replica, &self.settings, self.now.monotonic);
            if let Some(pass) = &mut link.pass {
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
        let merged = self
            .replica
            .merge(&delta.with_removed(released.unwrap_or_default()));
        self.repaired |= self.absorb(merged);
        self.publish(|| Origin::Via(source.clone()));
        if let Some(link) = self.links.get_mut(source)
            && let Some(pass) = link.end_pass(self.now.monotonic)
        {
            link.wait.handle_pass_end(&self.journal);
            self.counts.unclosed_passes += u64::from(pass.was_forced());
            self.caught_up = true;
            self.after_pass(source);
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

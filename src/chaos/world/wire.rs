//! A message's way: encoded, through the sender's faults, over the wire, and decoded.

use std::{sync::Arc, time::Duration};

use super::{ConnectionId, Event, Pair, World};
use crate::{
    chaos::{Flaw, Invariant, MomentKind, Violation, outcome::Verdict, step::PeerId},
    crdt::Delta,
    faults::Traffic,
    sync::{CLOCK_TOLERANCE, FRAME_HEADER, Message},
};

/// A trace takes no more messages once it has this many moments.
const MAX_MOMENTS: usize = 20_000;
/// A peer that has this many messages for one link at one moment will never stop.
const MAX_BURST: usize = 1_000_000;

/// An Answer with more bytes than this must not be sent twice over one slow wire.
const LARGE_ANSWER: usize = 2048;

#[derive(Clone)]
pub(super) struct Frame {
    bytes: Arc<[u8]>,
    /// The Ask that it answers, if it is a large Answer.
    answers: Option<u64>,
    /// Its sending's place in the trace.
    sent: Option<usize>,
}

fn delta_of(message: &Message) -> Option<&Delta> {
    match message {
        Message::Push(delta) => Some(delta),
        Message::Answer(answer) => Some(&answer.delta),
        _ => None,
    }
}

impl World {
    /// Sends what the node has for each link that has room.
    pub(super) fn transmit(&mut self, peer: PeerId) -> Verdict {
        let Some(process) = &self.machines[peer.0].process else {
            return Ok(());
        };
        let ready = process
            .links
            .iter()
            .filter(|to| process.node.has_transmit(&self.names[to.0]));
        let ready: Vec<_> = ready.copied().collect();
        ready
            .into_iter()
            .try_for_each(|to| self.transmit_to(peer, to))
    }

    fn transmit_to(&mut self, peer: PeerId, to: PeerId) -> Verdict {
        let now = self.clocks(peer);
        for _ in 0..MAX_BURST {
            let name = &self.names[to.0];
            let buffer = self.buffers.get(&(peer, to));
            let process = self.machines[peer.0].process.as_mut();
            let Some(process) = process.filter(|process| {
                process.node.has_transmit(name)
                    && process.faults.has_room(name, self.now)
                    && buffer.is_none_or(|buffer| buffer.has_room(self.now))
            }) else {
                return Ok(());
            };
            match process.node.poll_transmit(name, now) {
                Some(Message::Ask(_)) if self.setup.flaw == Some(Flaw::NoRepair) => {}
                Some(message) => self.send(peer, to, &message)?,
                None => {}
            }
        }
        Err(Violation::by(
            peer,
            Invariant::Conduct,
            format!("never runs out of things to tell {to}"),
        ))
    }

    fn send(&mut self, peer: PeerId, to: PeerId, message: &Message) -> Verdict {
        let Some(bytes) = message.encode() else {
            return Err(Violation::by(
                peer,
                Invariant::Conduct,
                "made a message too long for a frame",
            ));
        };
        let size = FRAME_HEADER + bytes.len();
        let answers = match message {
            Message::Answer(answer) if size > LARGE_ANSWER => Some(answer.id.number),
            _ => None,
        };
        if let Some((number, buffer)) = answers.zip(self.buffers.get(&(peer, to)))
            && buffer.holds_answer(number, self.now)
        {
            let deed =
                format!("sent {to} {size} bytes again, while its send buffer still held them");
            return Err(Violation::by(peer, Invariant::SlowLinks, deed));
        }
        self.stats.messages += 1;
        self.stats.bytes += size as u64;
        self.busy_messages += u64::from(!matches!(
            message,
            Message::Digest(_) | Message::Neighbours(_)
        ));

        let traced = self
            .trace
            .as_ref()
            .is_some_and(|trace| trace.moments.len() < MAX_MOMENTS);
        let shown = delta_of(message).filter(|delta| traced && !delta.is_empty());
        let (kind, traffic) = if message.is_push() {
            ("push", Traffic::push(size))
        } else {
            ("repair", Traffic::repair(size))
        };
        let sent = shown.and_then(|delta| {
            self.note(Some(peer), MomentKind::Sent, |judge| {
                format!("{kind} {}", judge.caption(delta))
            })
        });
        let Some(process) = &mut self.machines[peer.0].process else {
            return Ok(());
        };
        let before = process.faults.counts();
        let frame = Frame {
            bytes: bytes.into(),
            answers,
            sent,
        };
        process
            .faults
            .send(&self.names[to.0], frame, traffic, self.now);
        process.holding.insert(to);
        let after = process.faults.counts();
        if after.dropped + after.blocked > before.dropped + before.blocked {
            self.note_fate(to, sent.map(|sent| MomentKind::Lost { sent }));
        }
        Ok(())
    }

    /// Puts on the wire what the peer's faults let go, and says when they next have something due.
    ///
    /// What they hold outlasts a connection, so a message can arrive on a later one.
    pub(super) fn release(&mut self, from: PeerId) -> Option<Duration> {
        let process = self.machines[from.0].process.as_mut()?;
        let (mut released, mut soonest) = (Vec::new(), None);
        process.holding.retain(|&to| {
            let name = &self.names[to.0];
            while let Some(frame) = process.faults.poll(name, self.now) {
                released.push((to, frame));
            }
            let due = process.faults.next_due(name, self.now);
            soonest = soonest.into_iter().chain(due).min();
            due.is_some()
        });
        for (to, frame) in released {
            let mut leaves_at = self.now;
            if let Some(buffer) = self.buffers.get_mut(&(from, to)) {
                leaves_at = buffer.push(FRAME_HEADER + frame.bytes.len(), self.now);
                frame.answers.inspect(|&number| buffer.note_answer(number));
            }
            let connection = self.connections.get(&Pair::of(from, to)).copied();
            let event = Event::Arrive {
                from,
                to,
                connection,
                frame,
            };
            self.plan(leaves_at - self.now + self.setup.latency, event);
        }
        soonest
    }

    pub(super) fn arrive(
        &mut self,
        from: PeerId,
        to: PeerId,
        sent_on: Option<ConnectionId>,
        frame: &Frame,
    ) -> Verdict {
        let open = self.connections.get(&Pair::of(from, to)).copied();
        let lost_with_buffer = self.setup.bandwidth.is_some() && open != sent_on;
        if open.is_none() || lost_with_buffer || self.muted.contains(&(from, to)) {
            self.stats.faults.blocked += 1;
            self.note_fate(to, frame.sent.map(|sent| MomentKind::Lost { sent }));
            return Ok(());
        }
        self.note_fate(to, frame.sent.map(|sent| MomentKind::Arrived { sent }));
        let now = self.clocks(to);
        let Some(process) = &mut self.machines[to.0].process else {
            return Ok(());
        };
        let rejected = |error| {
            Violation::by(
                to,
                Invariant::Conduct,
                format!("rejected a message from {from}: {error}"),
            )
        };
        let message = Message::decode(&frame.bytes).map_err(rejected)?;
        let carried = delta_of(&message).cloned().unwrap_or_default();
        process
            .node
            .handle_message(&self.names[from.0], message, now)
            .map_err(rejected)?;
        self.judge
            .merged(to, from, &carried, process.node.replica())?;
        self.check_clock_report(to, from)?;
        self.pump(to)
    }

    fn check_clock_report(&self, peer: PeerId, other: PeerId) -> Verdict {
        let process = self.machines[peer.0].process.as_ref();
        let status = process.and_then(|process| process.node.link_status(&self.names[other.0]));
        let error = status.and_then(|status| Some(status.clock?.distance(self.true_time())));
        match error.filter(|_| !self.machines[other.0].was_skewed) {
            Some(error) if error > CLOCK_TOLERANCE => {
                let deed = format!("takes the right clock of {other} to be {error:?} wrong");
                Err(Violation::by(peer, Invariant::SlowLinks, deed))
            }
            _ => Ok(()),
        }
    }

    fn note_fate(&mut self, to: PeerId, fate: Option<MomentKind>) {
        if let Some(fate) = fate {
            self.note(Some(to), fate, |_| String::new());
        }
    }
}

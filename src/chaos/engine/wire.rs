//! A message's way: encoded, through the sender's faults, over the wire, and decoded.

use std::sync::Arc;

use super::{ConnectionId, Pair, Planned, World};
use crate::{
    chaos::{
        Flaw, Invariant, Violation, captions::delta_of, judge::Judge, outcome::Verdict,
        step::PeerId,
    },
    crdt::{DecodeError, Delta},
    sync::{CLOCK_TOLERANCE, FRAME_HEADER, Frame, LinkId, Made, Message},
};

/// A peer that has this many messages for one link at one moment will never stop.
const MAX_BURST: usize = 1_000_000;

/// An Answer with more bytes than this must not be sent twice over one slow wire.
const LARGE_ANSWER: usize = 2048;

/// A frame on the wire.
pub(in crate::chaos) struct Flight {
    from: PeerId,
    to: PeerId,
    connection: Option<ConnectionId>,
    bytes: Vec<u8>,
    /// Its sending's place in the trace.
    sent: Option<usize>,
}

impl Flight {
    fn rejected(&self, error: &DecodeError) -> Violation {
        let what = format!("rejected a message from {}: {error}", self.from);
        Violation::by(self.to, Invariant::Conduct, what)
    }
}

impl World {
    /// Sends what the engine has for each link that has room.
    pub(super) fn transmit(&mut self, peer: PeerId) -> Verdict {
        let Some(process) = &self.machines[peer.0].process else {
            return Ok(());
        };
        let ready = process
            .links
            .iter()
            .filter(|(_, link)| process.engine.has_frame(link));
        let ready: Vec<_> = ready.map(|(&to, link)| (to, link.clone())).collect();
        ready
            .iter()
            .try_for_each(|(to, link)| self.transmit_to(peer, *to, link))
    }

    fn transmit_to(&mut self, peer: PeerId, to: PeerId, link: &LinkId) -> Verdict {
        let now = self.clocks(peer);
        for _ in 0..MAX_BURST {
            let buffer = self.subject.buffers.get(&(peer, to));
            let has_room = buffer.is_none_or(|buffer| buffer.has_room(self.now));
            let process = self.machines[peer.0].process.as_mut();
            let Some(process) = process.filter(|it| has_room && it.engine.has_frame(link)) else {
                return Ok(());
            };
            let mut made = None;
            let frame = process
                .engine
                .poll_frame_with(link, now, |it| made = Some(it));
            made.map_or(Ok(()), |made| self.record(peer, to, &made))?;
            if let Some(mut frame) = frame {
                self.forge_answer(peer, to, &mut frame);
                self.send(peer, to, frame)?;
            }
        }
        let what = format!("never runs out of things to tell {to}");
        Err(Violation::by(peer, Invariant::Conduct, what))
    }

    fn record(&mut self, peer: PeerId, to: PeerId, made: &Made) -> Verdict {
        let too_long = || {
            Violation::by(
                peer,
                Invariant::Conduct,
                "made a message too long for a frame",
            )
        };
        let bytes = made.bytes.ok_or_else(too_long)? as u64;
        self.subject.busy_messages += u64::from(!self.stats.count_message(&made.message, bytes));

        let sent = self.note_made((peer, to), made, Judge::writers);
        if let Some(process) = &mut self.machines[peer.0].process {
            process.traced.extend(sent.map(|sent| (made.number, sent)));
        }
        Ok(())
    }

    pub(super) fn send(
        &mut self,
        from: PeerId,
        to: PeerId,
        Frame { bytes, number }: Frame,
    ) -> Verdict {
        if self.setup.is_guest(to)
            && let Ok(message) = Message::decode(&bytes)
            && let Some(delta) = delta_of(&message)
        {
            self.judge.check_secrecy(from, to, delta)?;
        }
        let mut leaves_at = self.now;
        if let Some(buffer) = self.subject.buffers.get_mut(&(from, to)) {
            leaves_at = buffer.push(FRAME_HEADER + bytes.len(), self.now);
            if bytes.len() > LARGE_ANSWER
                && let Ok(Message::Answer(answer)) = Message::decode(&bytes)
                && buffer.is_second_answer(answer.id.number, number, self.now)
            {
                let what = format!(
                    "sent {to} {} bytes again, while its send buffer still held them",
                    bytes.len()
                );
                return Err(Violation::by(from, Invariant::SlowLinks, what));
            }
        }
        let process = self.machines[from.0].process.as_ref();
        let sent = process.and_then(|process| process.traced.get(&number).copied());
        let connection = self.subject.connections.get(&Pair::of(from, to)).copied();
        let flight = Flight {
            from,
            to,
            connection,
            bytes,
            sent,
        };
        self.plan(
            leaves_at - self.now + self.setup.latency,
            Planned::Arrive(flight),
        );
        Ok(())
    }

    /// A frame that is on the wire when its connection ends may arrive on the next one, as a datagram
    /// would. What a send buffer held is lost. `Blocked` is the one message that needs a reliable stream.
    fn gets_through(&self, flight: &Flight, message: &Message) -> bool {
        let open = self
            .subject
            .connections
            .get(&Pair::of(flight.from, flight.to))
            .copied();
        let is_stale = open != flight.connection;
        match message {
            _ if open.is_none() => false,
            // The next connection may be another key's.
            _ if is_stale && self.setup.is_guest(flight.from.max(flight.to)) => false,
            Message::Blocked(_) => !is_stale,
            Message::Ask(_) if self.setup.flaw == Some(Flaw::NoRepair) => false,
            _ => {
                !(self.muted.contains(&(flight.from, flight.to))
                    || is_stale && self.setup.bandwidth.is_some())
            }
        }
    }

    pub(super) fn arrive(&mut self, flight: &Flight) -> Verdict {
        let message = Message::decode(&flight.bytes).map_err(|error| flight.rejected(&error))?;
        if self.setup.flaw == Some(Flaw::RemovalsFirst)
            && let Message::Push(source, delta) = &message
        {
            let removals = Delta::default().with_removed(delta.removed().clone());
            self.deliver(flight, Message::Push(source.clone(), removals.into()))?;
        }
        self.deliver(flight, message)
    }

    fn deliver(&mut self, flight: &Flight, mut message: Message) -> Verdict {
        let (from, to, now) = (flight.from, flight.to, self.clocks(flight.to));
        // The judge must hear of what expires at this very time before it records the merge.
        if (self.replica(to).and_then(|it| it.next_deadline())).is_some_and(|at| at <= now.wall) {
            self.read_clock(to)?;
        }
        let gets_through = self.gets_through(flight, &message);
        if gets_through && !self.is_cut(from, to) && self.setup.flaw.is_some() {
            match &mut message {
                Message::Push(_, delta) => self.plant_gate_flaw(from, to, Arc::make_mut(delta)),
                Message::Answer(answer) if self.withholds_writes(from) => {
                    answer.delta = Delta::default()
                }
                Message::Answer(answer) => self.plant_gate_flaw(from, to, &mut answer.delta),
                _ => {}
            }
        }
        let process = self.machines[to.0]
            .process
            .as_mut()
            .filter(|_| gets_through);
        let mut carried = None;
        if let Some(process) = process
            && let Some(link) = process.links.get(&from)
        {
            let is_heard = !process.engine.is_blocked(&self.names[from.0]);
            carried = is_heard.then(|| delta_of(&message).cloned().unwrap_or_default());
            let is_push = message.is_push();
            (process
                .engine
                .handle_decoded(link, message, flight.bytes.len(), now))
            .map_err(|error| flight.rejected(&error))?;
            if let Some(carried) = &carried {
                let replica = process.engine.replica();
                let unseen = self.judge.unseen_entries(to, carried);
                self.judge.merged(to, from, carried, replica)?;
                self.judge
                    .check_quota(to, from, &unseen, is_push, replica)?;
            }
        }
        self.note_arrival(to, flight.sent, carried.is_some());
        self.check_clock_report(to, from)?;
        self.pump(to)
    }

    fn check_clock_report(&self, peer: PeerId, other: PeerId) -> Verdict {
        let process = self.machines[peer.0].process.as_ref();
        let status = process.and_then(|process| process.engine.link_status(&self.names[other.0]));
        let error = status.and_then(|status| Some(status.clock?.distance(self.true_time())));
        match error.filter(|_| !self.machines[other.0].was_skewed && !self.judge.has_lied(other)) {
            Some(error) if error > CLOCK_TOLERANCE => {
                let what = format!("takes the right clock of {other} to be {error:?} wrong");
                Err(Violation::by(peer, Invariant::SlowLinks, what))
            }
            _ => Ok(()),
        }
    }
}

//! What the judge checks of a message as it leaves and as it arrives, and what flaws do to it.

use std::sync::Arc;

use super::World;
use crate::{
    chaos::{
        Flaw, Invariant, Violation,
        captions::delta_of,
        outcome::Verdict,
        step::PeerId,
        world::{Flight, Pair},
    },
    crdt::Delta,
    sync::{CLOCK_TOLERANCE, Frame, Message},
};

/// An Answer with more bytes than this must not be sent twice over one slow wire.
const LARGE_ANSWER: usize = 2048;

impl World {
    pub(super) fn send(&mut self, from: PeerId, to: PeerId, frame: Frame) -> Verdict {
        if self.setup.is_guest(to)
            && let Ok(message) = Message::decode(&frame.bytes)
            && let Some(delta) = delta_of(&message)
        {
            self.judge.check_secrecy(from, to, delta)?;
        }
        let (number, size) = (frame.number, frame.bytes.len());
        let is_slow = size > LARGE_ANSWER && self.setup.bandwidth.is_some();
        let large = is_slow.then(|| Message::decode(&frame.bytes));
        self.put_on_wire(from, to, frame);
        if let Some(Ok(Message::Answer(answer))) = large
            && let Some(buffer) = self.wire.buffers.get_mut(&(from, to))
            && buffer.is_second_answer(answer.id.number, number, self.now)
        {
            let what =
                format!("sent {to} {size} bytes again, while its send buffer still held them");
            return Err(Violation::by(from, Invariant::SlowLinks, what));
        }
        Ok(())
    }

    pub(super) fn arrive(&mut self, flight: &Flight) -> Verdict {
        let message = flight.decode()?;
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
        let gets_through = self.gets_through(flight, &message)
            && !(self.setup.flaw == Some(Flaw::NoRepair) && matches!(message, Message::Ask(_)));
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
        let carried = delta_of(&message)
            .filter(|_| gets_through)
            .cloned()
            .unwrap_or_default();
        let is_push = message.is_push();
        if self.receive(flight, gets_through.then_some(message))?
            && let Some(process) = &self.machines[to.0].process
        {
            let replica = process.engine.replica();
            let unseen = self.judge.unseen_entries(to, &carried);
            self.judge.merged(to, from, &carried, replica)?;
            self.judge
                .check_quota(to, from, &unseen, is_push, replica)?;
        }
        self.check_clock_report(to, from)?;
        self.pump(to)
    }

    fn check_clock_report(&self, peer: PeerId, other: PeerId) -> Verdict {
        // A dead link may hold what a liar said before its fresh start.
        let is_open = self.wire.connections.contains_key(&Pair::of(peer, other));
        let status = self.peek(peer, |engine| engine.link_status(&self.names[other.0]));
        let status = status.flatten().filter(|_| is_open);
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

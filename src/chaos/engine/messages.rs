//! What the judge checks of a message as it leaves and as it arrives.

use super::World;
use crate::{
    chaos::{
        Invariant, MomentKind, Violation,
        outcome::Verdict,
        step::PeerId,
        world::{Flight, Pair, Sender},
    },
    crdt::{Delta, Heads},
    sync::{Answer, Basis, CLOCK_TOLERANCE, Frame, Message},
};

/// An Answer with more bytes than this must not be sent twice over one slow wire.
const LARGE_ANSWER: usize = 2048;

impl World {
    pub(super) fn send(
        &mut self,
        from: PeerId,
        to: PeerId,
        frame: Frame,
        sender: Sender,
    ) -> Verdict {
        let (number, size) = (frame.number, frame.bytes.len());
        let is_slow = size > LARGE_ANSWER && self.setup.bandwidth.is_some();
        let large = is_slow.then(|| Message::decode(&frame.bytes));
        self.put_on_wire(from, to, frame, sender);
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
        let (from, to, now) = (flight.from, flight.to, self.clocks(flight.to));
        // The judge must hear of what expires at this very time before it records the merge.
        if (self.replica(to).and_then(|it| it.next_deadline())).is_some_and(|at| at <= now.wall) {
            self.read_clock(to)?;
        }
        let mut message = Some(flight.decode()?).filter(|it| self.gets_through(flight, it));
        let machine = &mut self.machines[to.0];
        if let Some((process, link)) = machine.process.as_mut().zip(machine.links.get(&from))
            && let Some(part) = message.take_if(|it| matches!(it, Message::Part(_)))
        {
            message = (process.engine.assemble(link, part, now))
                .map_err(|error| flight.rejected(&error))?;
            if message.is_none() {
                return Ok(());
            }
        }
        let message = message.filter(|_| self.is_up(to));
        self.follow(flight, message, |world, message| match message {
            Some(message) if world.setup.flaw.is_some() && !world.is_cut(from, to) => {
                world.deliver_flawed(flight, message)
            }
            message => world.deliver(flight, message),
        })
    }

    fn deliver_flawed(&mut self, flight: &Flight, message: Message) -> Verdict {
        let sent = self.is_tracing().then(|| message.delta().cloned());
        let messages = self.plant_flaw(flight.from, flight.to, message);
        let tampering = match messages.last() {
            None => Some("loses that to the planted flaw"),
            Some(last) if sent.is_some_and(|sent| sent.as_ref() != last.delta()) => {
                Some("has that changed by the planted flaw")
            }
            Some(_) => None,
        };
        if let Some(text) = tampering {
            self.remark(flight.to, MomentKind::Tampered, text);
        }
        (messages.into_iter()).try_for_each(|it| self.deliver(flight, Some(it)))
    }

    fn deliver(&mut self, flight: &Flight, message: Option<Message>) -> Verdict {
        let (from, to) = (flight.from, flight.to);
        let (mut carried, mut heads) = (
            message
                .as_ref()
                .and_then(Message::delta)
                .cloned()
                .unwrap_or_default(),
            Heads::default(),
        );
        match &message {
            Some(Message::Offer(offer)) => heads = offer.after.clone(),
            Some(Message::Answer(Answer {
                basis: Basis::New(opening),
                ..
            })) if self.setup.is_guest(from) => {
                heads = opening.heads.clone();
                carried = [carried, Delta::new([], opening.removals.clone())]
                    .into_iter()
                    .collect();
            }
            _ => {}
        }
        if self
            .replica(to)
            .is_some_and(|replica| !heads.are_seen_by(replica))
        {
            self.judge.lacks_heads(to, from, self.now);
        }
        if self.receive(flight, message)?
            && let Some(process) = &self.machines[to.0].process
        {
            self.judge
                .merged(to, from, &carried, process.engine.replica())?;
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

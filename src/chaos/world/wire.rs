//! Connections between engines, and a frame's way over one.

use std::{collections::BTreeMap, time::Duration};

use super::{Driver, Due, Pair, World, buffer::SendBuffer};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::DecodeError,
    sync::{FRAME_HEADER, Frame, LinkId, Made, Message},
};

/// A peer that has this many messages for one link at one moment will never stop.
const MAX_BURST: usize = 1_000_000;

#[derive(Default)]
pub(in crate::chaos) struct Wire {
    pub connections: BTreeMap<Pair, ConnectionId>,
    /// From and to, for each open connection of limited bandwidth.
    pub buffers: BTreeMap<(PeerId, PeerId), SendBuffer>,
    pub connections_made: u64,
    /// How many messages were sent that peers which agree have no reason to send.
    pub busy_messages: u64,
    /// For each message in the trace, by its sender and its number, its place there.
    pub(super) traced: BTreeMap<(PeerId, u64), usize>,
}

/// Tells a connection from earlier ones between the same peers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::chaos) struct ConnectionId(u64);

/// What made a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::chaos) enum Sender {
    Engine,
    Liar,
}

/// A frame on the wire.
pub(in crate::chaos) struct Flight {
    pub from: PeerId,
    pub to: PeerId,
    connection: Option<ConnectionId>,
    bytes: Vec<u8>,
    pub(super) sender: Sender,
    pub(super) sent_at: Duration,
    /// Its sending's place in the trace.
    pub(super) sent: Option<usize>,
}

impl Flight {
    pub fn decode(&self) -> Result<Message, Violation> {
        Message::decode(&self.bytes).map_err(|error| self.rejected(&error))
    }

    pub fn rejected(&self, error: &DecodeError) -> Violation {
        let what = format!("rejected a message from {}: {error}", self.from);
        Violation::by(self.to, Invariant::Conduct, what)
    }
}

impl<S: Driver> World<S> {
    pub fn update_links(&mut self) -> Verdict {
        let pairs: Vec<_> = self.setup.pairs().collect();
        (pairs.into_iter()).try_for_each(|(a, b)| self.update_link(a, b))
    }

    pub fn update_links_of(&mut self, peer: PeerId) -> Verdict {
        (self.peers()).try_for_each(|other| self.update_link(peer, other))
    }

    pub(super) fn drop_links(&mut self, peer: PeerId) -> Verdict {
        self.wire.traced.retain(|&(from, _), _| from != peer);
        let links = std::mem::take(&mut self.machines[peer.0].links);
        (links.into_keys()).try_for_each(|other| self.update_link(peer, other))
    }

    /// Breaks a connection that cannot go on. Its ends stay open until the peers notice.
    fn update_link(&mut self, a: PeerId, b: PeerId) -> Verdict {
        if self.can_connect(a, b) {
            return S::in_reach(self, a, b);
        }
        if self.disconnect(a, b) {
            for (peer, other) in [(a, b), (b, a)] {
                self.plan(self.setup.notice, Due::Notice { peer, other }.into());
            }
        }
        Ok(())
    }

    /// Says whether the connection is new. If so, `open` has opened each peer's link to the other.
    pub fn connect(
        &mut self,
        a: PeerId,
        b: PeerId,
        open: fn(&mut Self, PeerId, PeerId) -> Option<LinkId>,
    ) -> bool {
        if self.wire.connections.contains_key(&Pair::of(a, b)) {
            return false;
        }
        self.wire.connections_made += 1;
        let id = ConnectionId(self.wire.connections_made);
        self.wire.connections.insert(Pair::of(a, b), id);
        for (peer, other) in [(a, b), (b, a)] {
            let buffer = self.setup.bandwidth.map(SendBuffer::new);
            (self.wire.buffers).extend(buffer.map(|buffer| ((peer, other), buffer)));
            let link = open(self, peer, other);
            (self.machines[peer.0].links).extend(link.map(|link| (other, link)));
        }
        true
    }

    /// Ends the connection, with what its buffers hold, and says whether there was one.
    pub fn disconnect(&mut self, a: PeerId, b: PeerId) -> bool {
        self.wire.buffers.remove(&(a, b));
        self.wire.buffers.remove(&(b, a));
        self.wire.connections.remove(&Pair::of(a, b)).is_some()
    }

    /// Closes the link if its connection is dead, and says whether it did.
    pub fn notice(&mut self, peer: PeerId, other: PeerId) -> bool {
        !self.wire.connections.contains_key(&Pair::of(peer, other)) && self.close(peer, other)
    }

    /// Closes one end of a link, and says whether it was open.
    pub fn close(&mut self, peer: PeerId, other: PeerId) -> bool {
        let now = self.clocks(peer);
        let machine = &mut self.machines[peer.0];
        let open = machine.process.as_mut().zip(machine.links.remove(&other));
        (open.map(|(process, link)| S::close_link(process, &link, now))).is_some()
    }

    /// Sends what the engine has for each link that has room.
    pub fn transmit(&mut self, peer: PeerId) -> Verdict {
        let ready: Option<Vec<_>> = self.peek(peer, |engine| {
            let links = self.machines[peer.0].links.iter();
            let ready = links.filter(|(_, link)| engine.has_frame(link));
            ready.map(|(&to, link)| (to, link.clone())).collect()
        });
        (ready.iter().flatten()).try_for_each(|(to, link)| self.transmit_to(peer, *to, link))
    }

    fn transmit_to(&mut self, peer: PeerId, to: PeerId, link: &LinkId) -> Verdict {
        let now = self.clocks(peer);
        for _ in 0..MAX_BURST {
            let buffer = self.wire.buffers.get(&(peer, to));
            let has_room = buffer.is_none_or(|buffer| buffer.has_room(self.now));
            let process = (self.machines[peer.0].process.as_mut())
                .filter(|process| has_room && S::peek(process, |it| it.has_frame(link)));
            let Some(process) = process else {
                return Ok(());
            };
            let mut made = None;
            let frame = S::with_engine(process, now, |engine, now| {
                engine.poll_frame_with(link, now, |it| made = Some(it))
            });
            made.map_or(Ok(()), |made| self.record(peer, to, &made))?;
            if frame
                .as_ref()
                .is_some_and(|it| it.bytes.len() > self.setup.frame_bytes)
            {
                return Err(Violation::by(
                    peer,
                    Invariant::Conduct,
                    "made a frame that is too long",
                ));
            }
            frame.map_or(Ok(()), |frame| S::send(self, peer, to, frame))?;
        }
        let what = format!("never runs out of things to tell {to}");
        Err(Violation::by(peer, Invariant::Conduct, what))
    }

    /// Counts a message before the sender's faults act on it, and traces it if it has dots.
    fn record(&mut self, from: PeerId, to: PeerId, made: &Made) -> Verdict {
        let Made { message, bytes, .. } = made;
        S::made(self, from, to, message)?;
        self.wire.busy_messages += u64::from(!self.stats.count_message(message, *bytes as u64));
        self.note_sending(from, to, made);
        Ok(())
    }

    pub fn put_on_wire(&mut self, from: PeerId, to: PeerId, frame: Frame, sender: Sender) {
        let Frame { bytes, number } = frame;
        let sent = self.wire.traced.get(&(from, number)).copied();
        let buffer = self.wire.buffers.get_mut(&(from, to));
        let leaves_at = buffer.map_or(self.now, |it| it.push(FRAME_HEADER + bytes.len(), self.now));
        let flight = Flight {
            from,
            to,
            connection: self.wire.connections.get(&Pair::of(from, to)).copied(),
            bytes,
            sender,
            sent_at: self.now,
            sent: sent.filter(|_| sender == Sender::Engine),
        };
        let after = leaves_at - self.now + self.setup.latency;
        self.plan(after, Due::Arrival(flight).into());
    }

    /// A frame that is on the wire when its connection ends may arrive on the next one, as a datagram
    /// would. What a send buffer held is lost. `Blocked` is the one message that needs a reliable stream.
    pub fn gets_through(&self, flight: &Flight, message: &Message) -> bool {
        let Flight { from, to, .. } = *flight;
        let open = self.wire.connections.get(&Pair::of(from, to)).copied();
        let is_stale = open != flight.connection;
        match message {
            _ if open.is_none() => false,
            // The next connection may be another key's.
            _ if is_stale && self.setup.is_guest(from.max(to)) => false,
            Message::Blocked(_) => !is_stale,
            _ => !(self.muted.contains(&(from, to)) || is_stale && self.setup.bandwidth.is_some()),
        }
    }

    /// Whether the peer runs, has a link to `from`, and does not block it.
    pub(super) fn listens(&self, peer: PeerId, from: PeerId) -> bool {
        self.machines[peer.0].links.contains_key(&from)
            && self.peek(peer, |engine| engine.is_blocked(&self.names[from.0])) == Some(false)
    }

    /// Hands the engine the message, if one got through. Says whether the engine listens to its sender.
    pub fn receive(
        &mut self,
        flight: &Flight,
        message: Option<Message>,
    ) -> Result<bool, Violation> {
        let (from, to, now) = (flight.from, flight.to, self.clocks(flight.to));
        let is_heard = message.is_some() && self.listens(to, from);
        let before = message.as_ref().and_then(|it| self.backlog(flight, it));
        let machine = &mut self.machines[to.0];
        if let Some((process, message)) = machine.process.as_mut().zip(message)
            && let Some(link) = machine.links.get(&from)
        {
            S::with_engine(process, now, |engine, now| {
                engine.handle_decoded(link, message, flight.bytes.len(), now)
            })
            .map_err(|error| flight.rejected(&error))?;
        }
        self.stats.faults.blocked += u64::from(!is_heard);
        if let Some(before) = before {
            self.note_backlog(flight, &before);
        }
        Ok(is_heard)
    }
}

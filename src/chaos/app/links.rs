//! Connections between real peers, and the frames on them.

use super::peers::{Event, World};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId, world::Pair},
    sync::{Engine, Frame, Guest, LinkId, Made, Message},
};

/// Tells a connection from earlier ones between the same peers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Connection(u64);

/// One peer's end of a connection. It stays open until the peer notices that the connection is dead.
pub(super) struct End {
    link: LinkId,
    connection: Connection,
}

/// A frame on the wire.
pub(super) struct Flight {
    from: PeerId,
    to: PeerId,
    connection: Connection,
    bytes: Vec<u8>,
    /// Its sending's place in the trace.
    sent: Option<usize>,
}

impl World {
    /// Opens the connections that `peer` can have, and breaks those that cannot go on.
    pub(super) fn update_links_of(&mut self, peer: PeerId) {
        for other in self.peers().filter(|&other| other != peer) {
            let pair = Pair::of(peer, other);
            if !self.can_connect(peer, other) {
                if let Some(connection) = self.subject.connections.remove(&pair) {
                    self.plan(self.setup.notice, Event::Notice(pair, connection));
                }
            } else if !self.subject.connections.contains_key(&pair) {
                self.subject.connections_made += 1;
                let connection = Connection(self.subject.connections_made);
                self.subject.connections.insert(pair, connection);
                self.open(peer, other, connection);
                self.open(other, peer, connection);
            }
        }
    }

    pub(super) fn notice(&mut self, Pair(a, b): Pair, dead: Connection) {
        for (peer, other) in [(a, b), (b, a)] {
            if self
                .end(peer, other)
                .is_some_and(|end| end.connection == dead)
            {
                self.close(peer, other);
            }
        }
    }

    /// Sends all that the peer has for its links.
    pub(super) fn transmit(&mut self, from: PeerId) {
        while let Some(process) = self.process(from)
            && let Some((&to, end)) = process.peer.peek(|engine| {
                let mut ends = process.links.iter();
                ends.find(|(_, end)| engine.has_frame(&end.link))
            })
        {
            let (connection, mut made) = (end.connection, None);
            let poll = |engine: &mut Engine, now| {
                let frame = engine.poll_frame_with(&end.link, now, |it| made = Some(it));
                (frame, engine.replica().writer())
            };
            let (frame, writer) = process.peer.with_engine(poll);
            self.judge.meet(from, writer);
            if let Some(made) = made {
                self.record(from, to, &made);
            }
            if let Some(Frame { bytes, number }) = frame {
                let sent = (self.process(from)).and_then(|it| it.traced.get(&number).copied());
                let flight = Flight {
                    from,
                    to,
                    connection,
                    bytes,
                    sent,
                };
                self.plan(self.setup.latency, Event::Arrive(flight));
            }
        }
    }

    /// What a peer sent just before it crashed still arrives, unless the other has noticed.
    pub(super) fn arrive(&mut self, flight: &Flight) -> Verdict {
        let Flight { from, to, .. } = *flight;
        let rejected = |error| {
            let deed = format!("rejected a message from {from}: {error}");
            Violation::by(to, Invariant::Conduct, deed)
        };
        let message = Message::decode(&flight.bytes).map_err(rejected)?;
        // `Blocked` is the one message that needs a reliable stream.
        let is_lost = self.partitioned.contains(&Pair::of(from, to))
            || self.muted.contains(&(from, to)) && !matches!(message, Message::Blocked(_));
        let end =
            (self.end(to, from)).filter(|end| end.connection == flight.connection && !is_lost);
        let is_heard = end.is_some() && !self.is_cut(from, to);
        if let Some((process, end)) = self.process(to).zip(end) {
            let hand_over = |engine: &mut Engine, now| {
                engine.handle_decoded(&end.link, message, flight.bytes.len(), now)
            };
            process.peer.with_engine(hand_over).map_err(rejected)?;
        }
        self.note_arrival(to, flight.sent, is_heard);
        Ok(())
    }

    fn end(&self, peer: PeerId, other: PeerId) -> Option<&End> {
        self.process(peer)?.links.get(&other)
    }

    fn open(&mut self, peer: PeerId, other: PeerId, connection: Connection) {
        self.close(peer, other);
        let (identity, wake) = (&self.subject.identities[other.0], self.subject.wake.clone());
        let name = identity.name();
        let guest = (identity.grant().cloned())
            .map(|grant| Guest::new(name.clone(), identity.key().id_bytes(), grant));
        if let Some(process) = &mut self.machines[peer.0].process {
            let link = process.peer.open_link(name.clone(), guest, wake);
            process.links.insert(other, End { link, connection });
        }
    }

    fn close(&mut self, peer: PeerId, other: PeerId) {
        if let Some(process) = &mut self.machines[peer.0].process
            && let Some(end) = process.links.remove(&other)
        {
            process.peer.close_link(&end.link);
        }
    }

    fn record(&mut self, from: PeerId, to: PeerId, made: &Made) {
        self.stats.messages += 1;
        self.stats.bytes += made.bytes.unwrap_or(0) as u64;
        let sent = self.note_made((from, to), made, |writers| writers);
        if let Some(process) = &mut self.machines[from.0].process {
            process.traced.extend(sent.map(|sent| (made.number, sent)));
        }
    }
}

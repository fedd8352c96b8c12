//! A quorum register, after Attiya, Bar-Noy and Dolev. Run `cargo test` in this folder.
//!
//! An operation asks a majority for the latest value, and then stores at a majority: a write its
//! own value, and a read the one that it found.

use std::{collections::BTreeSet, time::Duration};

use dotset::chaos::{Io, Protocol, Ticket};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Op {
    Read,
    Write(u32),
}

/// The greater one is the later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Versioned {
    version: u64,
    value: u32,
}

#[derive(Clone, Debug)]
pub enum Message {
    Query(Ticket),
    Found(Ticket, Versioned),
    Store(Ticket, Versioned),
    Stored(Ticket),
}

/// Unless it `WRITES_BACK`, a read returns what it found at once. A later read may then be stale.
pub struct Register<const WRITES_BACK: bool> {
    held: Versioned,
    /// A peer has one client, which gives up an operation when it begins the next.
    request: Option<Request>,
}

struct Request {
    ticket: Ticket,
    op: Op,
    is_storing: bool,
    latest: Versioned,
    answered: BTreeSet<usize>,
}

impl<const WRITES_BACK: bool> Register<WRITES_BACK> {
    /// Asks each peer that has not answered.
    fn ask(&self, io: &mut Io<Self>) {
        let Some(request) = &self.request else { return };
        let message = match request.is_storing {
            true => Message::Store(request.ticket, request.latest),
            false => Message::Query(request.ticket),
        };
        for peer in (0..io.peers()).filter(|peer| !request.answered.contains(peer)) {
            io.send(peer, message.clone());
        }
    }

    /// Takes an answer to a query, which has `found` something, or to a store.
    fn count(&mut self, from: usize, ticket: Ticket, found: Option<Versioned>, io: &mut Io<Self>) {
        let awaits = |it: &&mut Request| it.ticket == ticket && it.is_storing == found.is_none();
        let Some(request) = self.request.as_mut().filter(awaits) else {
            return;
        };
        request.latest = request.latest.max(found.unwrap_or_default());
        request.answered.insert(from);
        if 2 * request.answered.len() <= io.peers() {
            return;
        }
        match (request.op, request.is_storing) {
            (Op::Write(value), false) => {
                let version = request.latest.version + 1;
                request.latest = Versioned { version, value };
            }
            (Op::Read, false) if WRITES_BACK => {}
            _ => {
                io.reply(ticket, request.latest.value);
                self.request = None;
                return;
            }
        }
        (request.is_storing, request.answered) = (true, BTreeSet::new());
        self.ask(io);
    }
}

impl<const WRITES_BACK: bool> Protocol for Register<WRITES_BACK> {
    type Op = Op;
    type Message = Message;
    type Disk = Versioned;
    /// A client sees nothing but the results of its operations.
    type Read = ();

    const TICK: Duration = Duration::from_millis(100);

    fn start(held: Versioned, _: &mut Io<Self>) -> Self {
        let request = None;
        Self { held, request }
    }

    fn operate(&mut self, op: Op, ticket: Ticket, io: &mut Io<Self>) {
        self.request = Some(Request {
            ticket,
            op,
            is_storing: false,
            latest: Versioned::default(),
            answered: BTreeSet::new(),
        });
        self.ask(io);
    }

    fn receive(&mut self, from: usize, message: Message, io: &mut Io<Self>) {
        match message {
            Message::Query(ticket) => io.send(from, Message::Found(ticket, self.held)),
            Message::Store(ticket, offered) => {
                if offered > self.held {
                    self.held = offered;
                    io.save(offered);
                }
                io.send(from, Message::Stored(ticket));
            }
            Message::Found(ticket, found) => self.count(from, ticket, Some(found), io),
            Message::Stored(ticket) => self.count(from, ticket, None, io),
        }
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        self.ask(io);
    }

    fn read(&self) {}
}

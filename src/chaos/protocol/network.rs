//! A message's way: through its sender's faults, over the wire, and into order if one is promised.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use super::{
    Protocol,
    nodes::{Planned, World},
};
use crate::{
    chaos::{Invariant, MomentKind, Violation, outcome::Verdict, step::PeerId, trial::brief},
    faults::{Delivery, Faults, Traffic},
    words::HumanCount,
};

/// How long an ordered network takes to notice a loss.
const RESEND_AFTER: Duration = Duration::from_millis(200);
/// These bound the time and the memory of a protocol whose messages multiply.
const MAX_MESSAGES: u64 = 5_000_000;
const MAX_IN_FLIGHT: usize = 100_000;

/// A message, with what the network knows of it. Its copies share it.
pub(super) struct Letter<M> {
    pub from: PeerId,
    pub to: PeerId,
    pub message: M,
    bytes: usize,
    /// Its sending's place in the trace.
    pub sent: Option<usize>,
    /// Under causal delivery, its sender's vector clock, which counts this message too.
    past: Vec<u64>,
    has_arrived: Cell<bool>,
}

/// It outlasts the peers' crashes, with all that it carries.
pub(super) struct Network<M> {
    pub delivery: Delivery,
    /// One for each sender.
    pub faults: Vec<Faults<()>>,
    /// By receiver and sender: what an ordered network has yet to deliver, in the order of sending.
    queues: BTreeMap<(PeerId, PeerId), VecDeque<Rc<Letter<M>>>>,
    /// Each peer's vector clock: how many of each peer's messages were sent before its present.
    clocks: Vec<Vec<u64>>,
    /// When the last copy that is on its way arrives.
    pub last_arrival: Duration,
}

impl<M> Network<M> {
    pub fn new(delivery: Delivery, faults: Vec<Faults<()>>) -> Self {
        let peers = faults.len();
        let counted = if delivery == Delivery::Causal {
            peers
        } else {
            0
        };
        Self {
            delivery,
            faults,
            queues: BTreeMap::new(),
            clocks: vec![vec![0; counted]; peers],
            last_arrival: Duration::ZERO,
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.delivery != Delivery::Unordered
    }

    /// Takes out a letter for `to` that has arrived, and whose turn it is.
    pub fn next_in_order(&mut self, to: PeerId) -> Option<Rc<Letter<M>>> {
        let heads = || {
            let queues = self
                .queues
                .range((to, PeerId(0))..=(to, PeerId(usize::MAX)));
            queues.filter_map(|(_, queue)| queue.front())
        };
        let is_due = |letter: &&Rc<Letter<M>>| {
            letter.has_arrived.get() && !heads().any(|other| other.precedes(letter))
        };
        let from = heads().find(is_due)?.from;
        let letter = self.queues.get_mut(&(to, from))?.pop_front()?;
        for (own, &heard) in self.clocks[to.0].iter_mut().zip(&letter.past) {
            *own = heard.max(*own);
        }
        Some(letter)
    }

    /// Puts back the letter that was last delivered from its sender.
    pub fn put_back(&mut self, letter: Rc<Letter<M>>) {
        let queue = self.queues.entry((letter.to, letter.from)).or_default();
        queue.push_front(letter);
    }
}

impl<M> Letter<M> {
    /// Whether this is another sender's, and in the causal past of `later`.
    fn precedes(&self, later: &Self) -> bool {
        let sender = self.from.0;
        self.from != later.from && !self.past.is_empty() && self.past[sender] <= later.past[sender]
    }
}

impl<P: Protocol> World<'_, P> {
    /// The messages that leave together are one event, as the copies of a broadcast are: whoever
    /// has received one of them comes after them all.
    pub(super) fn begin_sending(&mut self, from: PeerId) {
        if let Some(count) = self.subject.network.clocks[from.0].get_mut(from.0) {
            *count += 1;
        }
    }

    pub(super) fn post(
        &mut self,
        from: PeerId,
        to: PeerId,
        message: P::Message,
        is_repair: bool,
    ) -> Verdict {
        let bytes = P::size(&message);
        self.stats.messages += 1;
        self.stats.bytes = self.stats.bytes.saturating_add(bytes as u64);
        if self.stats.messages > MAX_MESSAGES || self.agenda_len() > MAX_IN_FLIGHT {
            let (sent, flying) = (
                HumanCount(self.stats.messages),
                HumanCount(self.agenda_len() as u64),
            );
            let detail = format!(
                "the peers have sent {sent} messages, and have about {flying} messages on their way: too many for one run"
            );
            return Err(Violation::new(Invariant::Conduct, detail));
        }
        let text = self.trace.as_ref().map(|_| brief(&message));
        let sent = text.and_then(|text| self.remark(from, MomentKind::Sent, &text));
        let network = &mut self.subject.network;
        let letter = Rc::new(Letter {
            from,
            to,
            message,
            bytes,
            sent,
            past: network.clocks[from.0].clone(),
            has_arrived: Cell::new(false),
        });
        if network.is_ordered() {
            let queue = network.queues.entry((to, from)).or_default();
            queue.push_back(Rc::clone(&letter));
        }
        let traffic = if is_repair {
            Traffic::repair
        } else {
            Traffic::push
        };
        self.transmit(letter, traffic(bytes));
        Ok(())
    }

    pub(super) fn resend(&mut self, letter: Rc<Letter<P::Message>>) {
        let faults = &self.subject.network.faults[letter.from.0];
        if faults.has_room(&self.names[letter.to.0], self.now) {
            let traffic = Traffic::repair(letter.bytes);
            self.transmit(letter, traffic);
        } else {
            self.lose(letter);
        }
    }

    /// The faults decide a message's whole fate when it is sent, so each copy is planned at once.
    fn transmit(&mut self, letter: Rc<Letter<P::Message>>, traffic: Traffic) {
        let (network, name) = (&mut self.subject.network, &self.names[letter.to.0]);
        let faults = &mut network.faults[letter.from.0];
        faults.send(name, (), traffic, self.now);
        let mut departures = Vec::new();
        while let Some(at) = faults.next_due(name, Duration::MAX) {
            departures.extend(faults.poll(name, at).map(|()| at));
        }
        if network.is_ordered() {
            departures.truncate(1);
        }
        let Some(&last) = departures.last() else {
            return self.lose(letter);
        };
        network.last_arrival = network.last_arrival.max(last + self.setup.latency);
        for at in departures {
            let after = at - self.now + self.setup.latency;
            self.plan(after, Planned::Arrive(Rc::clone(&letter)));
        }
    }

    pub(super) fn arrive(&mut self, letter: Rc<Letter<P::Message>>) -> Verdict {
        let (from, to, is_ordered) = (letter.from, letter.to, self.subject.network.is_ordered());
        let is_cut = from != to && (self.is_cut(from, to) || self.muted.contains(&(from, to)));
        if is_cut || !is_ordered && !self.is_up(to) {
            self.stats.faults.blocked += 1;
            self.lose(letter);
            Ok(())
        } else if is_ordered {
            letter.has_arrived.set(true);
            self.deliver_in_order(to)
        } else {
            self.deliver(&letter)
        }
    }

    fn lose(&mut self, letter: Rc<Letter<P::Message>>) {
        if self.subject.network.is_ordered() {
            self.plan(RESEND_AFTER, Planned::Resend(letter));
        } else {
            self.note_fate(letter.to, letter.sent, false);
        }
    }
}

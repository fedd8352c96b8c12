//! What the clients of a protocol have asked, and been told.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::clock::RunningClock;
use crate::chaos::step::PeerId;

/// Names one operation of a run. A protocol may keep it, or send it to another peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(usize);

/// The operations of a run so far, in order of time.
///
/// Its times are true, and count from the start of the run. No peer's clock shows them.
#[derive(Clone, Debug)]
pub struct History<Op> {
    calls: Vec<Call<Op>>,
    now: Duration,
    /// One for each peer.
    clocks: Vec<RunningClock>,
}

/// One operation that a running peer was given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<Op> {
    /// The operation.
    pub op: Op,
    /// The peer's number.
    pub peer: usize,
    /// When it began.
    pub at: Duration,
    /// When it ended, with word of success to its client. Until then, it may take effect or not.
    pub acknowledged_at: Option<Duration>,
    /// When its peer crashed, if that came before any acknowledgement.
    pub crashed_at: Option<Duration>,
    /// The first time since it began that its peer was killed, restored, cloned or wiped.
    pub disk_lost_at: Option<Duration>,
    result: Option<Value>,
}

impl<Op> Call<Op> {
    /// What its client was given by [`Io::reply`](super::Io::reply), if anything.
    ///
    /// # Panics
    ///
    /// If that is no `T`.
    #[track_caller]
    pub fn result<T: DeserializeOwned>(&self) -> Option<T> {
        let result = self.result.as_ref()?;
        match Deserialize::deserialize(result) {
            Ok(result) => Some(result),
            Err(error) => panic!("the result {result} is not of the type asked for: {error}"),
        }
    }
}

impl<Op> History<Op> {
    /// Each operation, with its peer, its times and its result.
    pub fn calls(&self) -> &[Call<Op>] {
        &self.calls
    }

    /// All the operations, acknowledged or not.
    pub fn attempted(&self) -> impl Iterator<Item = &Op> {
        self.calls.iter().map(|call| &call.op)
    }

    /// The operations whose clients heard of success.
    pub fn acknowledged(&self) -> impl Iterator<Item = &Op> {
        self.acknowledged_calls().map(|call| &call.op)
    }

    /// The acknowledged operations whose peers have kept their disks since.
    pub fn durable(&self) -> impl Iterator<Item = &Op> {
        let calls = self.acknowledged_calls();
        calls
            .filter(|call| call.disk_lost_at.is_none())
            .map(|call| &call.op)
    }

    /// The time of this check.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// What [`Io::now`](super::Io::now) would give that peer at the time of this check.
    ///
    /// # Panics
    ///
    /// If there is no such peer.
    #[track_caller]
    pub fn clock(&self, peer: usize) -> Duration {
        self.clocks[PeerId::among(peer, self.clocks.len()).0].reading(self.now)
    }

    fn acknowledged_calls(&self) -> impl Iterator<Item = &Call<Op>> {
        let calls = self.calls.iter();
        calls.filter(|call| call.acknowledged_at.is_some())
    }
}

/// Each of these records something at the time that [`at`](Self::at) last gave.
impl<Op> History<Op> {
    pub(in crate::chaos) fn new(peers: usize) -> Self {
        Self {
            calls: Vec::new(),
            now: Duration::ZERO,
            clocks: vec![RunningClock::default(); peers],
        }
    }

    pub(in crate::chaos) fn at(&mut self, now: Duration) -> &mut Self {
        self.now = now;
        self
    }

    pub(in crate::chaos) fn call(&self, ticket: Ticket) -> &Call<Op> {
        &self.calls[ticket.0]
    }

    pub(in crate::chaos) fn begin(&mut self, op: Op, peer: PeerId) -> Ticket {
        self.calls.push(Call {
            op,
            peer: peer.0,
            at: self.now,
            acknowledged_at: None,
            crashed_at: None,
            disk_lost_at: None,
            result: None,
        });
        Ticket(self.calls.len() - 1)
    }

    /// A client hears only the first answer.
    pub(in crate::chaos) fn acknowledge(&mut self, ticket: Ticket, result: Option<Value>) {
        let call = &mut self.calls[ticket.0];
        if call.acknowledged_at.is_none() {
            (call.acknowledged_at, call.result) = (Some(self.now), result);
        }
    }

    pub(in crate::chaos) fn crash(&mut self, peer: PeerId) {
        let is_open = |call: &&mut Call<Op>| call.peer == peer.0 && call.acknowledged_at.is_none();
        for call in self.calls.iter_mut().filter(is_open) {
            call.crashed_at.get_or_insert(self.now);
        }
    }

    pub(in crate::chaos) fn lose_disk(&mut self, peer: PeerId) {
        for call in self.calls.iter_mut().filter(|call| call.peer == peer.0) {
            call.disk_lost_at.get_or_insert(self.now);
        }
    }

    pub(super) fn set_clock(&mut self, peer: PeerId, clock: RunningClock) {
        self.clocks[peer.0] = clock;
    }
}

//! What the clients of a protocol have asked, and been told.

use std::{fmt::Debug, time::Duration};

use super::brief;
use crate::chaos::{Invariant, Violation, outcome::Verdict, step::PeerId, trial::checked};

/// A user's check of what a peer reads.
pub(in crate::chaos) type Check<Read, Op> = Box<dyn Fn(&Read, &History<Op>)>;

/// Names one operation of a run. A protocol may keep it, save it or send it to another peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(in crate::chaos) usize);

/// The operations of a run so far, in order of time.
#[derive(Clone, Debug)]
pub struct History<Op>(pub(in crate::chaos) Vec<Call<Op>>);

/// One operation that a running peer was given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<Op> {
    /// The operation.
    pub op: Op,
    /// The peer's number.
    pub peer: usize,
    /// When, since the run began.
    pub at: Duration,
    /// When its client heard of success. Until then, it may take effect or not.
    pub acknowledged_at: Option<Duration>,
}

impl<Op> History<Op> {
    /// Each operation, with its peer and its times.
    pub fn calls(&self) -> &[Call<Op>] {
        &self.0
    }

    /// All the operations, acknowledged or not.
    pub fn attempted(&self) -> impl Iterator<Item = &Op> {
        self.0.iter().map(|call| &call.op)
    }

    /// The operations whose clients heard of success.
    pub fn acknowledged(&self) -> impl Iterator<Item = &Op> {
        let calls = self.0.iter().filter(|call| call.acknowledged_at.is_some());
        calls.map(|call| &call.op)
    }

    pub(in crate::chaos) fn begin(&mut self, op: Op, peer: PeerId, at: Duration) -> Ticket {
        self.0.push(Call {
            op,
            peer: peer.0,
            at,
            acknowledged_at: None,
        });
        Ticket(self.0.len() - 1)
    }

    pub(in crate::chaos) fn acknowledge(&mut self, ticket: Ticket, at: Duration) {
        self.0[ticket.0].acknowledged_at.get_or_insert(at);
    }

    /// Holds what `peer` reads to the checks. `when` goes into the message of a failure.
    pub(in crate::chaos) fn check<Read: Debug>(
        &self,
        peer: PeerId,
        read: &Read,
        checks: &[Check<Read, Op>],
        when: &str,
    ) -> Verdict {
        checked(|| checks.iter().for_each(|check| check(read, self))).map_err(|failed| {
            let what = format!("reads {}{when}: {}", brief(read), failed.detail);
            Violation::by(peer, Invariant::Check, what)
        })
    }
}

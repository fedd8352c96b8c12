//! What the clients of a protocol have asked, and been told.

use std::time::Duration;

/// Names one operation of a run. A protocol may keep it, save it or send it to another peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) usize);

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
}

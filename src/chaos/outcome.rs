//! What a run found, and what it covered.

use std::{collections::BTreeMap, fmt, ops::AddAssign, time::Duration};

use super::{Invariant, Mishap, step::PeerId, trial::place_of_last_panic};
use crate::{
    crdt::Dot,
    device::DeviceName,
    faults::FaultCounts,
    sync::{Message, TreeMessage},
};

/// The result of one run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Outcome {
    /// The first broken promise, at which the run stopped.
    pub violation: Option<Violation>,
    /// What happened until then.
    pub stats: Stats,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which one.
    pub invariant: Invariant,
    /// When, since the run began.
    pub at: Duration,
    /// Where, if one peer is to blame.
    pub peer: Option<DeviceName>,
    /// The dot that shows it, named after its author: `B2:5` is the fifth of B's second writer.
    pub dot: Option<String>,
    /// What was seen, in a sentence.
    pub detail: String,
    /// The place in the source of the panic that found it, which tells a user's checks apart.
    pub(super) panicked_at: Option<Box<str>>,
    pub(super) premise: Option<Premise>,
    /// The blamed dot, and then any other that `detail` names.
    pub(super) about: Box<[Dot]>,
}

/// What was true of a protocol's run when it failed. Without it even a correct protocol might fail
/// in the same way, so shrinking keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Premise {
    /// The running peers were connected, and a majority.
    Majority,
    /// Some operation had a peer that neither crashed under it nor lost its disk.
    UndisturbedOperation,
    /// Some other operation was acknowledged.
    OtherAcknowledged,
}

pub(super) type Verdict = Result<(), Violation>;

impl Violation {
    pub(super) fn new(invariant: Invariant, detail: String) -> Self {
        Self {
            invariant,
            at: Duration::ZERO,
            peer: None,
            dot: None,
            detail,
            panicked_at: None,
            premise: None,
            about: Box::default(),
        }
    }

    /// `what` goes on from the peer's name.
    pub(super) fn by(peer: PeerId, invariant: Invariant, what: impl fmt::Display) -> Self {
        Self {
            peer: Some(peer.name()),
            ..Self::new(invariant, format!("{peer} {what}"))
        }
    }

    /// For a panic that this thread has just caught.
    pub(super) fn of_panic(invariant: Invariant, detail: String) -> Self {
        Self {
            panicked_at: place_of_last_panic().map(Into::into),
            ..Self::new(invariant, detail)
        }
    }

    pub(super) fn given(self, premise: Premise, holds: bool) -> Self {
        let premise = holds.then_some(premise);
        Self { premise, ..self }
    }

    pub(super) fn has_same_reason(&self, other: &Self) -> bool {
        self.invariant == other.invariant
            && self.panicked_at == other.panicked_at
            && self.premise == other.premise
    }

    pub(super) fn on(self, dot: Dot, name: String) -> Self {
        Self {
            dot: Some(name),
            about: [dot].into(),
            ..self
        }
    }

    pub(super) fn at(self, at: Duration) -> Self {
        Self { at, ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.at.as_secs_f64();
        write!(f, "{} at {seconds:.3}s: {}", self.invariant, self.detail)
    }
}

impl std::error::Error for Violation {}

/// Counts from one run, or with `+=` from many.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Adds, puts and removes. A batch counts once, and so does one that its policy refused.
    pub operations: u64,
    /// The operations that a [`Protocol`](super::Protocol) or an app of your own acknowledged.
    pub acknowledged: u64,
    /// Waits that ended, and were found truthful.
    pub waits: u64,
    /// How often each mishap struck.
    pub mishaps: BTreeMap<Mishap, u64>,
    /// Sync messages sent.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Of those, the bytes of Asks and Answers.
    pub repair_bytes: u64,
    /// And of all else but pushes: digests, lists of neighbours, and the messages that keep the tree.
    pub control_bytes: u64,
    /// Names of pushes that were sent in their place, in a group with a tree.
    pub announced: u64,
    /// Times that pushes were missed, and asked for.
    pub asked_for: u64,
    /// What the faults did to them. `blocked` counts those lost to partitions and crashes too.
    pub faults: FaultCounts,
    /// Messages that arrived with dots in them.
    pub merged: u64,
    /// Those of them that held nothing new.
    pub merged_to_no_effect: u64,
    /// Times that an entry reached a peer for the first time.
    pub arrivals: u64,
    /// Times that an entry reached a peer at all.
    pub copies: u64,
    /// The links that those first arrivals had crossed, in sum.
    pub hops: u64,
    /// The most links that one had crossed.
    pub most_hops: u64,
    /// The most connections that a peer kept at once.
    pub most_connections: u64,
    /// Times that a peer retired an expired entry.
    pub expired: u64,
    /// Batches of guests that a member took without their past, after waiting in vain for that.
    pub out_of_order: u64,
    /// Times that a peer started without a key that nobody had removed, since its own disk had gone back.
    pub keys_rolled_back: u64,
    /// Stamps and entries that outlived each other at a peer, since a dot or its removal was lost.
    pub stranded_stamps: u64,
    /// Entries and removals of guests that a member refused.
    pub refused: u64,
    /// Guests that ended equal to their views.
    pub equal_views: u64,
    /// Guests that ended with more than their views, since they lied or the members lost their disks.
    pub guests_ahead: u64,
    /// Runs in which all the running peers could reach each other at the end, and came to agree.
    pub converged_runs: u64,
    /// Runs in which kills left the group in pieces, so that only each piece had to agree.
    pub split_runs: u64,
    /// Runs in which kills left no two peers connected, so that convergence was not checked.
    pub uncompared_runs: u64,
    /// The longest time from the end of the faults to agreement, in converged and split runs.
    pub slowest_convergence: Duration,
}

impl Stats {
    /// Counts a run in which each of `pieces` agreed, `time` after the faults stopped.
    pub(super) fn count_agreement(&mut self, pieces: &[Vec<PeerId>], time: Duration) {
        if pieces.iter().all(|piece| piece.len() < 2) {
            self.uncompared_runs += 1;
            return;
        }
        match pieces.len() {
            1 => self.converged_runs += 1,
            _ => self.split_runs += 1,
        }
        self.slowest_convergence = self.slowest_convergence.max(time);
    }

    /// Counts a message that was sent, and says whether peers that agree may send it.
    pub(super) fn count_message(&mut self, message: &Message, bytes: u64) -> bool {
        self.messages += 1;
        self.bytes += bytes;
        match message {
            Message::Push(_) | Message::Offer(_) => {}
            Message::Ask(_) | Message::Answer(_) => self.repair_bytes += bytes,
            _ => self.control_bytes += bytes,
        }
        match message {
            Message::Tree(TreeMessage::Have(names)) => self.announced += names.len() as u64,
            Message::Want(names) => self.asked_for += names.len() as u64,
            Message::Digest(_)
            | Message::Neighbours(_)
            | Message::Refused(_)
            | Message::Tree(_) => return true,
            _ => {}
        }
        false
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.acknowledged += other.acknowledged;
        self.waits += other.waits;
        for (mishap, count) in other.mishaps {
            *self.mishaps.entry(mishap).or_default() += count;
        }
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.repair_bytes += other.repair_bytes;
        self.control_bytes += other.control_bytes;
        self.announced += other.announced;
        self.asked_for += other.asked_for;
        self.faults += other.faults;
        self.merged += other.merged;
        self.merged_to_no_effect += other.merged_to_no_effect;
        self.arrivals += other.arrivals;
        self.copies += other.copies;
        self.hops += other.hops;
        self.most_hops = self.most_hops.max(other.most_hops);
        self.most_connections = self.most_connections.max(other.most_connections);
        self.expired += other.expired;
        self.out_of_order += other.out_of_order;
        self.keys_rolled_back += other.keys_rolled_back;
        self.stranded_stamps += other.stranded_stamps;
        self.refused += other.refused;
        self.equal_views += other.equal_views;
        self.guests_ahead += other.guests_ahead;
        self.converged_runs += other.converged_runs;
        self.split_runs += other.split_runs;
        self.uncompared_runs += other.uncompared_runs;
        self.slowest_convergence = self.slowest_convergence.max(other.slowest_convergence);
    }
}

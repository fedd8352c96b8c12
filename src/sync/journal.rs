//! What the disk does not have yet, and the commits that take it there.
//!
//! A delta may leave before the disk has it, because a writer is never continued. An
//! acknowledgement may not: neither a caller's nor the echo that ends a neighbour's `wait`.

use std::time::Duration;

use super::{Commit, Succession};
use crate::crdt::{DotSet, Heads, Replica, Run};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What came from neighbours is saved after this long, so that more can share its commit, unless
/// someone waits for the disk.
const LINGER: Duration = Duration::from_millis(20);

/// Stands for all that an engine held at some moment. Tickets are saved in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// It notes which dots moved, not the deltas that moved them, so it stays small when the disk
/// is slow or broken, and a failed commit is simply made again.
#[derive(Default)]
pub(super) struct Journal {
    unsaved: Vec<Run>,
    /// Whether anything is unsaved, if only the ledger.
    is_dirty: bool,
    /// Whether some of a guest's recorded removals or former views are to be forgotten.
    has_pruned: bool,
    /// The changes of grant that the next commit carries.
    succession: Option<Box<Succession>>,
    in_flight: Option<InFlight>,
    saved_heads: Heads,
    /// The serial of the last commit of earlier runs.
    earlier_commits: u64,
    /// The ticket of the last commit that was handed out, and of the last that succeeded.
    started: Ticket,
    saved: Ticket,
    failing: bool,
    /// No commit starts before this.
    held_until: Option<Duration>,
}

struct InFlight {
    dots: DotSet,
    heads: Heads,
    has_pruned: bool,
    succession: Option<Box<Succession>>,
}

impl Journal {
    /// `replica` is what the disk holds.
    pub fn of(replica: &Replica) -> Self {
        Self {
            saved_heads: replica.heads().clone(),
            ..Self::default()
        }
    }

    pub fn continue_after(&mut self, serial: u64) {
        self.earlier_commits = serial;
    }

    /// The serial of a commit that is made now.
    pub fn serial(&self) -> u64 {
        self.earlier_commits.saturating_add(self.ticket().0)
    }

    /// The ledger has changed, and so have a guest's other records if `has_pruned`.
    pub fn record_ledger(&mut self, has_pruned: bool, now: Duration) {
        self.has_pruned |= has_pruned;
        if !std::mem::replace(&mut self.is_dirty, true) {
            self.held_until.get_or_insert(now + LINGER);
        }
    }

    /// The next commit that succeeds replaces all that is stored.
    pub fn record_succession(&mut self, succession: Succession, now: Duration) {
        self.succession.get_or_insert_default().join(succession);
        self.record_ledger(false, now);
    }

    pub fn record(&mut self, dots: &DotSet, now: Duration) {
        if !dots.is_empty() {
            self.record_ledger(false, now);
        }
        for &run in dots.runs() {
            // A write goes on from the dots of the one before, and its name from that one's name.
            let mut latest = self.unsaved.iter_mut().rev().take(2);
            match latest.find(|last| last.span().end == run.first()) {
                Some(last) => last.end = run.end,
                None => self.unsaved.push(run),
            }
        }
    }

    /// Someone waits for the disk, so the next commit starts at once, unless the last one failed.
    pub fn hurry(&mut self) {
        self.held_until.take_if(|_| !self.failing);
    }

    /// The ticket that is saved once everything recorded so far is.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.started.0 + u64::from(self.is_dirty))
    }

    pub fn is_saved(&self, ticket: Ticket) -> bool {
        ticket <= self.saved
    }

    pub fn is_failing(&self) -> bool {
        self.failing
    }

    /// One commit at a time: whatever arrives meanwhile shares the next.
    pub fn poll_commit(&mut self, replica: &Replica) -> Option<Commit> {
        if self.in_flight.is_some() || self.held_until.is_some() || !self.is_dirty {
            return None;
        }
        (self.started, self.is_dirty) = (self.ticket(), false);
        let flight = InFlight {
            dots: std::mem::take(&mut self.unsaved).into_iter().collect(),
            heads: replica.heads().clone(),
            has_pruned: std::mem::take(&mut self.has_pruned),
            succession: self.succession.take(),
        };
        let mut commit = match flight.succession {
            Some(_) => Commit::of_all(replica).after(&Heads::default(), self.serial()),
            None => Commit::of(replica, &flight.dots).after(&self.saved_heads, self.serial()),
        };
        commit.succession.clone_from(&flight.succession);
        if flight.has_pruned {
            commit.replace_guests_records(replica);
        }
        self.in_flight = Some(flight);
        Some(commit)
    }

    /// Returns the ticket that is now saved.
    pub fn handle_saved(&mut self) -> Ticket {
        if let Some(saved) = self.in_flight.take() {
            self.saved_heads = saved.heads;
        }
        self.failing = false;
        self.saved = self.started;
        self.saved
    }

    pub fn handle_failure(&mut self, now: Duration) {
        if let Some(failed) = self.in_flight.take() {
            self.record(&failed.dots, now);
            self.record_ledger(failed.has_pruned, now);
            if let Some(succession) = failed.succession {
                self.record_succession(*succession, now);
            }
        }
        self.failing = true;
        self.held_until = Some(now + RETRY_AFTER);
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        self.held_until.take_if(|at| *at <= now);
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.held_until
    }
}

//! What the disk does not have yet, and the commits that take it there.
//!
//! A delta may leave before the disk has it, because a writer is never continued. An
//! acknowledgement may not: neither a caller's nor the echo that ends a neighbour's `wait`.

use std::time::Duration;

use super::Commit;
use crate::crdt::{DotSet, Replica, Run};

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
    in_flight: Option<DotSet>,
    /// The ticket of the last commit that was handed out, and of the last that succeeded.
    started: Ticket,
    saved: Ticket,
    failing: bool,
    /// No commit starts before this.
    held_until: Option<Duration>,
}

impl Journal {
    pub fn record(&mut self, dots: &DotSet, now: Duration) {
        if self.unsaved.is_empty() && !dots.is_empty() {
            self.held_until.get_or_insert(now + LINGER);
        }
        for &run in dots.runs() {
            match self.unsaved.last_mut() {
                Some(last) if last.span().end == run.first() => last.end = run.end,
                _ => self.unsaved.push(run),
            }
        }
    }

    /// Someone waits for the disk, so the next commit starts at once, unless the last one failed.
    pub fn hurry(&mut self) {
        self.held_until.take_if(|_| !self.failing);
    }

    /// The ticket that is saved once everything recorded so far is.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.started.0 + u64::from(!self.unsaved.is_empty()))
    }

    pub fn is_saved(&self, ticket: Ticket) -> bool {
        ticket <= self.saved
    }

    pub fn is_failing(&self) -> bool {
        self.failing
    }

    /// One commit at a time: whatever arrives meanwhile shares the next.
    pub fn poll_commit(&mut self, replica: &Replica) -> Option<Commit> {
        if self.in_flight.is_some() || self.held_until.is_some() || self.unsaved.is_empty() {
            return None;
        }
        self.started = self.ticket();
        let dots = self
            .in_flight
            .insert(std::mem::take(&mut self.unsaved).into_iter().collect());
        Some(Commit::of(replica, dots))
    }

    /// Returns the ticket that is now saved.
    pub fn handle_saved(&mut self) -> Ticket {
        self.in_flight = None;
        self.failing = false;
        self.saved = self.started;
        self.saved
    }

    pub fn handle_failure(&mut self, now: Duration) {
        if let Some(dots) = self.in_flight.take() {
            self.record(&dots, now);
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

//! How two neighbours learn what the other has on disk.
//!
//! A digest tells its sender's heads under a *mark*. The receiver echoes that mark once it has seen
//! those heads and saved them. Waits, `unsent` and a link's status all rest on these echoes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ticket, journal::Journal, message::Standing};

const MAX_PENDING: usize = 12;

/// Names one moment of one engine. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark(pub(super) u64);

/// Marks count microseconds from a random start, so that one of an earlier run means nothing.
pub(super) struct Marks {
    first: u64,
    latest: u64,
    started_at: Duration,
}

impl Marks {
    pub fn new(random: u64, now: Duration) -> Self {
        Self {
            first: random >> 8,
            latest: random >> 8,
            started_at: now,
        }
    }

    pub fn issue(&mut self, now: Duration) -> Mark {
        let elapsed = now.saturating_sub(self.started_at).as_micros() as u64;
        self.latest = self
            .first
            .saturating_add(elapsed)
            .max(self.latest.saturating_add(1));
        Mark(self.latest)
    }

    /// `None` if this run did not issue it.
    pub fn time_of(&self, Mark(mark): Mark) -> Option<Duration> {
        let elapsed = mark
            .checked_sub(self.first)
            .filter(|_| mark <= self.latest)?;
        Some(self.started_at + Duration::from_micros(elapsed))
    }
}

/// A neighbour's standing that this engine has yet to catch up with.
struct Pending {
    standing: Standing,
    is_newcomer: bool,
    heard_at: Duration,
}

/// One link's marks and echoes.
#[derive(Default)]
pub(super) struct Receipts {
    /// The earliest few and the latest. Under steady writes the latest may never be reached, and an
    /// earlier one may name what a crash has since lost.
    pending: Vec<Pending>,
    /// Whether this engine has caught up with any digest on this link.
    pub has_reached_any: bool,
    /// The latest own mark that was echoed, in a digest that this engine has caught up with.
    pub settled: Option<Mark>,
    /// The neighbour's mark that waits for the disk, and the latest that no longer does.
    saving: Option<(Mark, Ticket)>,
    saved: Option<Mark>,
    /// The mark in the neighbour's latest digest, and whether that said it is urgent.
    asked: Option<Mark>,
    is_urgent: bool,
    is_echo_new: bool,
}

impl Receipts {
    /// Any echo in `standing` must be of this run.
    pub fn handle_digest(&mut self, standing: Option<Standing>, is_newcomer: bool, now: Duration) {
        self.asked = standing.as_ref().and_then(|it| it.mark);
        self.is_urgent = standing.as_ref().is_some_and(|it| it.is_urgent);
        if let Some(standing) = standing {
            self.pending.truncate(MAX_PENDING - 1);
            self.pending.push(Pending {
                standing,
                is_newcomer,
                heard_at: now,
            });
        }
    }

    /// Takes note of the standings that are reached, as told by their content and when they were
    /// heard. Says whether any was that of a device which has itself caught up.
    pub fn catch_up(
        &mut self,
        mut is_reached: impl FnMut(&mut Standing, Duration) -> bool,
        journal: &Journal,
    ) -> bool {
        let Some(last) = self
            .pending
            .iter_mut()
            .rposition(|it| is_reached(&mut it.standing, it.heard_at))
        else {
            return false;
        };
        self.has_reached_any = true;
        // Digests may come out of order, so an earlier one counts only if it is reached too.
        let (mut counts, mut mark) = (false, None);
        for mut it in self.pending.drain(..=last) {
            if is_reached(&mut it.standing, it.heard_at) {
                counts |= !it.is_newcomer;
                self.settled = self.settled.max(it.standing.echo);
                mark = it.standing.mark.or(mark);
            }
        }
        // A mark that waits for the disk keeps its place, or later ones could outrun a slow disk.
        self.saving = self.saving.or(mark.map(|mark| (mark, journal.ticket())));
        self.handle_saved(journal);
        counts
    }

    pub fn handle_saved(&mut self, journal: &Journal) {
        if let Some((mark, _)) = self.saving.take_if(|(_, ticket)| journal.is_saved(*ticket)) {
            (self.saved, self.is_echo_new) = (Some(mark), true);
        }
    }

    pub fn needs_disk(&self) -> bool {
        self.is_urgent && self.saving.is_some()
    }

    /// Whether the neighbour asks for an echo that it has not been sent.
    pub fn owes_echo(&self) -> bool {
        self.is_echo_new && self.asked.is_some()
    }

    pub fn owes_urgent_echo(&self) -> bool {
        self.owes_echo() && self.is_urgent
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    pub fn poll_echo(&mut self) -> Option<Mark> {
        self.is_echo_new = false;
        self.asked.and(self.saved)
    }
}

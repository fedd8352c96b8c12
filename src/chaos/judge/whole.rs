//! A peer shows a batch whole or not at all, and never before what its writer had seen.
//!
//! The judge knows nothing of names or heads. It keeps what each writer knew once it had made each
//! batch, and a peer that shows any effect of that batch must know all of that.

use std::{collections::BTreeSet, mem, time::Duration};

use super::{
    Judge, State,
    record::{FactId, Subject},
};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    sync::WAIT_FOR_HEADS,
};

pub type BatchId = usize;

pub struct Batch {
    author: PeerId,
    key: usize,
    /// The batch that its writer made before it, since that writer's last start.
    previous: Option<BatchId>,
    /// What the writer came to know since then, with the batch's own effects.
    news: Vec<(FactId, State)>,
    /// It is a guest's, and a member that was cut off took it without its past.
    went_ahead: bool,
}

/// One peer's part in this. It starts afresh whenever the peer's memory goes back.
#[derive(Default)]
pub struct Progress {
    latest_batch: Option<BatchId>,
    since_latest: Vec<(FactId, State)>,
    /// What the present input has brought.
    unchecked: Vec<FactId>,
    /// The batches that it is known to hold with their whole past.
    whole: BTreeSet<BatchId>,
    /// The entries that a running guest must not show again, by the judge's own account.
    pub stays_removed: BTreeSet<FactId>,
    /// The removals that a guest's replica has kept from an earlier grant. They were whole then.
    pub shown_before: BTreeSet<FactId>,
    /// When each guest first told it of a head that it lacked.
    lacked_since: Vec<(PeerId, Duration)>,
}

impl Judge {
    pub(super) fn note_progress(&mut self, peer: PeerId, id: FactId, state: State) {
        self.note_known(peer, id, state);
        self.accounts[peer.0].progress.unchecked.push(id);
    }

    /// The memory of `peer` is now what a disk held.
    pub(super) fn restart_progress(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.0];
        account.progress = Progress::default();
        for (id, fact) in self.record.facts.iter_mut().enumerate() {
            fact.was_lost_by_author |=
                fact.author == peer && account.memory.state(id) == State::Unseen;
        }
        for (id, state) in self.accounts[peer.0].memory.states().collect::<Vec<_>>() {
            self.note_known(peer, id, state);
        }
    }

    fn note_known(&mut self, peer: PeerId, id: FactId, state: State) {
        let known = match state {
            State::Removed if self.record.facts[id].goes_alone() => return,
            // To a guest, a hidden entry looks removed.
            State::Removed if self.may_be_hidden(id, peer) => State::Live,
            State::Unseen => return,
            state => state,
        };
        self.accounts[peer.0]
            .progress
            .since_latest
            .push((id, known));
    }

    /// All that `peer` has learned in this input is one batch of its own.
    pub(super) fn record_batch(&mut self, peer: PeerId) {
        let (batch, progress) = (self.batches.len(), &mut self.accounts[peer.0].progress);
        let effects = mem::take(&mut progress.unchecked);
        if effects.is_empty() {
            return;
        }
        self.batches.push(Batch {
            author: peer,
            key: self.record.key_of(peer),
            previous: progress.latest_batch.replace(batch),
            news: mem::take(&mut progress.since_latest),
            went_ahead: false,
        });
        for id in effects {
            let fact = &mut self.record.facts[id];
            fact.made_in.get_or_insert(batch);
            if self.accounts[peer.0].memory.state(id) == State::Removed {
                fact.removed_in.push(batch);
            }
        }
    }

    /// `guest` has told `member` of a head that it lacks.
    pub fn lacks_heads(&mut self, member: PeerId, guest: PeerId, now: Duration) {
        let lacked = &mut self.accounts[member.0].progress.lacked_since;
        if lacked.iter().all(|&(known, _)| known != guest) {
            lacked.push((guest, now));
        }
    }

    /// In this input, `member` says that it took the one exception: batches of `guest` without their past.
    pub fn went_ahead(&mut self, member: PeerId, guest: PeerId, now: Duration) -> Verdict {
        let progress = &self.accounts[member.0].progress;
        if !(progress.lacked_since.iter())
            .any(|&(it, since)| it == guest && since + WAIT_FOR_HEADS <= now)
        {
            let what = format!("did not wait {WAIT_FOR_HEADS:?} for what {guest} had seen");
            return Err(Violation::by(member, Invariant::WholeBatches, what));
        }
        let facts = progress.unchecked.iter().map(|&id| &self.record.facts[id]);
        let batches = facts.flat_map(|fact| fact.made_in.iter().chain(&fact.removed_in));
        let batches: BTreeSet<_> = batches.copied().collect();
        // Two guests' waits may end in one input, and the second's batch is then here already.
        let has_other_guests = batches.iter().any(|&batch| {
            let author = self.batches[batch].author;
            author != guest && progress.lacked_since.iter().any(|it| it.0 == author)
        });
        for batch in batches {
            if self.batches[batch].author == guest
                && (has_other_guests || self.lacking(member, batch).is_some())
            {
                self.batches[batch].went_ahead = true;
                self.stats.out_of_order += 1;
            }
        }
        Ok(())
    }

    /// Each step that the present input made a dot take belongs to a batch that is here whole.
    pub(super) fn check_whole(&mut self, peer: PeerId) -> Verdict {
        let mut unchecked = mem::take(&mut self.accounts[peer.0].progress.unchecked);
        // A liar is not sent the entries that it claimed to have.
        if self.has_lied(peer) {
            return Ok(());
        }
        // Births and stamps go last, so that a finding names a user's entry if it can.
        unchecked.sort_by_key(|&id| self.record.facts[id].is_bookkeeping());
        for id in unchecked {
            let fact = &self.record.facts[id];
            let account = &self.accounts[peer.0];
            let (verb, batches) = match account.memory.state(id) {
                State::Live if account.progress.stays_removed.contains(&id) => {
                    let rest = "again, though it saw it removed under its earlier grant";
                    let invariant = Invariant::RemovedStayRemoved;
                    return Err(self.blame(peer, invariant, "shows", fact.dot, rest));
                }
                State::Removed if fact.goes_alone() => continue,
                State::Removed if account.progress.shown_before.contains(&id) => continue,
                State::Removed if !self.may_be_hidden(id, peer) => {
                    ("shows the removal of", fact.removed_in.clone())
                }
                _ => ("shows", Vec::from_iter(fact.made_in)),
            };
            let lacking: Option<Vec<_>> = batches
                .iter()
                .map(|&batch| self.lacking(peer, batch))
                .collect();
            if let Some(&[(lacked, state), ..]) = lacking.as_deref() {
                let what = if state == State::Live {
                    ""
                } else {
                    "the removal of "
                };
                let [shown, lacked] = [id, lacked].map(|id| self.record.facts[id].dot);
                let rest = format!(
                    "without {what}{}, which came before it or with it",
                    self.record.describe(lacked)
                );
                let mut violation = self.blame(peer, Invariant::WholeBatches, verb, shown, &rest);
                violation.about = [shown, lacked].into();
                return Err(violation);
            }
        }
        Ok(())
    }

    /// Something that the writer of `batch` knew, and that `peer` does not.
    fn lacking(&mut self, peer: PeerId, batch: BatchId) -> Option<(FactId, State)> {
        let account = &self.accounts[peer.0];
        // A guest with a new key keeps its own writes, and fetches their past again.
        if self.is_excused(batch) || self.is_guest(peer) && self.batches[batch].author == peer {
            return None;
        }
        let chain = std::iter::successors(Some(batch), |&it| self.batches[it].previous);
        let unchecked: Vec<_> = chain
            .take_while(|it| !account.progress.whole.contains(it))
            .collect();
        let is_lacking = |&(id, state): &(FactId, State)| {
            let fact = &self.record.facts[id];
            let is_moot = fact.was_retired_for_age()
                || fact.goes_alone()
                    && (state == State::Removed || fact.is_stamp() && fact.retired);
            account.memory.state(id) < state && !is_moot && !fact.is_given_up
        };
        // A user's entry tells more than the birth that came with it.
        let lacking = unchecked
            .iter()
            .flat_map(|&it| &self.batches[it].news)
            .copied()
            .filter(is_lacking)
            .min_by_key(|&(id, _)| self.record.facts[id].is_bookkeeping());
        if lacking.is_none() {
            self.accounts[peer.0].progress.whole.extend(unchecked);
        }
        lacking
    }

    /// A liar's lies take the place of parts of its batches.
    fn is_excused(&self, batch: BatchId) -> bool {
        let Batch {
            author,
            key,
            went_ahead,
            ..
        } = self.batches[batch];
        went_ahead || self.lying_keys.contains(&(author, key))
    }

    /// Whether a write to `subject` may be somewhere without the rest of its batch, or of its past.
    pub(super) fn may_be_torn(&self, subject: &Subject) -> bool {
        let mut facts = self
            .record
            .facts_of(subject)
            .iter()
            .map(|&id| &self.record.facts[id]);
        facts.any(|fact| {
            fact.is_given_up
                || fact
                    .made_in
                    .iter()
                    .chain(&fact.removed_in)
                    .any(|&it| self.is_excused(it))
        })
    }

    pub(super) fn was_removed_by(&self, id: FactId, peer: PeerId) -> bool {
        (self.record.facts[id].removed_in.iter()).any(|&batch| self.batches[batch].author == peer)
    }
}

//! The part of the history that runs under the peer's lock. It only collects.

use std::{collections::BTreeMap, mem, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::block::{Arrival, Block, Checkpoint, Record};
use crate::{
    crdt::{ClaimKind, Dot, Entry, Replica, Timestamp},
    sync::{Changes, Origin},
};

/// The most that may wait for the disk. Past it the history gets a gap, and writes go on.
const WAITING_BYTES: usize = 128 << 20;
/// Of a crowded member's entries only this many are read, so that removing it stays linear.
const MOST_RIVALS: usize = 64;

pub(crate) struct Recorder {
    last_cut: Checkpoint,
    /// Whether the next cut is the first of a new history.
    is_new: bool,
    /// `None` once a record since the last cut has found no room.
    records: Option<Vec<Record>>,
    room: Arc<Semaphore>,
    taken: Option<OwnedSemaphorePermit>,
    /// What the batches that are made on this device count as.
    pub local: Arrival,
}

/// What a commit changed, on its way to the history.
pub(crate) struct Cut {
    pub(super) after: Checkpoint,
    /// Where a new history starts, if this is its first cut.
    pub(super) new_start: Option<Checkpoint>,
    /// `None` if it was too much to keep.
    pub(super) block: Option<Block>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Cut {
    /// Whether the commit left the replica's state as it was, as a retry or a change to the ledger does.
    pub(super) fn is_empty(&self) -> bool {
        let is_empty =
            |block: &Block| block.before.state == block.after.state && block.records.is_empty();
        self.block.as_ref().is_some_and(is_empty)
    }
}

impl Recorder {
    pub(super) fn new(start: Checkpoint) -> Self {
        Self {
            last_cut: start,
            is_new: false,
            records: Some(Vec::new()),
            room: Arc::new(Semaphore::new(WAITING_BYTES)),
            taken: None,
            local: Arrival::Local,
        }
    }

    /// Drops what it has collected, for a history that starts from `replica`.
    pub fn start_again(&mut self, replica: &Replica, at: Timestamp) {
        let state = replica.fingerprint();
        (self.last_cut, self.is_new) = (Checkpoint { state, at }, true);
        (self.records, self.taken) = (Some(Vec::new()), None);
    }

    /// Takes the moves out of `changes`, which `replica` has just made, and notes them.
    pub fn record(
        &mut self,
        changes: &mut Changes,
        replica: &Replica,
        at: Timestamp,
        is_catching_up: bool,
    ) {
        let (moves, removers) = (
            mem::take(&mut changes.moves),
            mem::take(&mut changes.removers),
        );
        let arrival = match &changes.origin {
            Origin::Local => self.local.clone(),
            Origin::Device(name) => Arrival::Device(name.clone()),
            Origin::Via(name) if is_catching_up => Arrival::FirstSync(name.clone()),
            Origin::Via(name) => Arrival::Via(name.clone()),
            Origin::Expiry => Arrival::Expiry,
        };
        let mut retired = moves.retired;
        let mut by_remover = BTreeMap::<_, Vec<_>>::new();
        if matches!(arrival, Arrival::Via(_)) && !removers.is_empty() {
            for (dot, entry) in mem::take(&mut retired) {
                match removers.iter().find(|(_, dots)| dots.contains(dot)) {
                    Some((name, _)) => by_remover.entry(name).or_default().push((dot, entry)),
                    None => retired.push((dot, entry)),
                }
            }
        }
        let record = |arrival, inserted, mut removed: Vec<(Dot, Entry)>| {
            let replaced = removed
                .extract_if(.., |(dot, entry)| is_replaced(*dot, entry, replica))
                .collect();
            Record {
                at,
                arrival,
                inserted,
                removed,
                replaced,
            }
        };
        self.keep(record(arrival, moves.inserted, retired));
        for (name, retired) in by_remover {
            self.keep(record(Arrival::Device(name.clone()), Vec::new(), retired));
        }
    }

    fn keep(&mut self, record: Record) {
        let is_empty = record.entries().next().is_none();
        let Some(records) = self.records.as_mut().filter(|_| !is_empty) else {
            return;
        };
        let size = u32::try_from(record.size()).unwrap_or(u32::MAX);
        let Ok(permit) = self.room.clone().try_acquire_many_owned(size) else {
            (self.records, self.taken) = (None, None);
            return;
        };
        match &mut self.taken {
            Some(taken) => taken.merge(permit),
            None => self.taken = Some(permit),
        }
        match records.last_mut() {
            Some(last) if last.can_join(&record) => last.append(record),
            _ => records.push(record),
        }
    }

    /// All since the last cut, for the commit that takes the disk to `replica`'s state.
    pub fn cut(&mut self, replica: &Replica, now: Timestamp) -> Cut {
        let records = self.records.replace(Vec::new());
        // Should the clock have gone back, a block still ends no earlier than its records.
        let at = records
            .iter()
            .flatten()
            .map(|record| record.at)
            .fold(now, Ord::max);
        let after = Checkpoint {
            state: replica.fingerprint(),
            at,
        };
        let before = mem::replace(&mut self.last_cut, after);
        Cut {
            after,
            new_start: mem::take(&mut self.is_new).then_some(before),
            block: records.map(|records| Block {
                before,
                after,
                records,
            }),
            _room: self.taken.take(),
        }
    }
}

/// Whether a live entry has taken the place of one that was just retired: another put of its key,
/// a mark of the opposite kind, or a repeat that lasts as long. Only the replica can tell, since
/// that entry may have come in an earlier batch.
fn is_replaced(dot: Dot, entry: &Entry, replica: &Replica) -> bool {
    let Some(old) = entry.claim() else {
        return false;
    };
    let device = |dot: Dot| replica.author_of(dot.writer).map(|author| author.name);
    let mut rivals = replica
        .unsorted_entries_of(entry.set(), old.subject)
        .take(MOST_RIVALS);
    rivals.any(|(rival, entry)| match entry.claim() {
        Some(new) if (old.kind, new.kind) == (ClaimKind::Add, ClaimKind::Add) => {
            new.lifetime() >= old.lifetime()
                && device(dot).is_none_or(|author| Some(author) == device(rival))
        }
        new => new.is_some(),
    })
}

//! From blocks to events: one for each entry that came or went, with who did it.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    archive::{History, Progress},
    block::{Arrival, Block, Checkpoint, Record},
    segments::{Blocks, Position},
};
use crate::{
    crdt::{Attributed, Dot, Entry, Fingerprint, Stamp, Timestamp},
    device::DeviceName,
};

/// How many entries get their authors under one hold of the peer's lock.
const LOOKUPS: usize = 1024;
/// A sweep of an entry with longer than this to live, by this clock, counts as a removal.
const CLOCK_SLACK: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Inserted,
    Removed,
    Replaced,
    /// Retired after its deadline, which is nobody's doing.
    Expired,
}

pub(crate) struct EntryEvent {
    pub at: Timestamp,
    pub step: Step,
    pub dot: Dot,
    pub entry: Entry,
    /// Who made the entry, and why.
    pub author: Option<DeviceName>,
    pub stamp: Option<Stamp>,
    /// Who took this step or, only if that is unknown, the neighbour that brought it.
    pub by: Option<DeviceName>,
    pub via: Option<DeviceName>,
    pub is_undo: bool,
    pub is_first_sync: bool,
}

/// A time in which something changed that the history does not have: it was off, or past its
/// limits, or the peer was killed, or a file was damaged or found no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// When the history left off; `None` before its start.
    pub from: Option<Timestamp>,
    /// When it went on.
    pub until: Timestamp,
}

pub(crate) enum Found {
    Event(EntryEvent),
    Gap(Gap),
}

/// Finds the authors and stamps of some entries in the live replica.
pub(crate) type LookUp = Box<dyn Fn(&[(Dot, Entry)]) -> Vec<Attributed> + Send>;

/// Reads the history in order. Only [`Self::open`] and [`Self::wait_for_more`] do not block.
pub(crate) struct Reader {
    own_name: DeviceName,
    look_up: LookUp,
    history: History,
    since: Timestamp,
    /// What this round covers.
    from: Position,
    to: Progress,
    /// `None` until the round has begun.
    blocks: Option<Blocks>,
    /// The state that the blocks so far end in.
    reached: Option<Checkpoint>,
    /// The round's stamps that have a note, by their first dot, with the end of their run.
    notes: BTreeMap<Dot, (u64, Stamp)>,
    ready: VecDeque<Found>,
}

impl Reader {
    /// A reader of all that was saved from `since` until now; `None` if the history has closed.
    pub async fn open(
        mut history: History,
        since: Timestamp,
        own_name: DeviceName,
        look_up: LookUp,
    ) -> Option<Self> {
        let given = history.progress.borrow().given;
        let written = history
            .progress
            .wait_for(|progress| progress.done >= given)
            .await;
        let to = *written.ok()?;
        Some(Self {
            own_name,
            look_up,
            history,
            since,
            from: Position::default(),
            to,
            blocks: None,
            reached: None,
            notes: BTreeMap::new(),
            ready: VecDeque::new(),
        })
    }

    /// Starts another round once there is more, and says whether the peer still runs.
    pub async fn wait_for_more(&mut self) -> bool {
        let done = self.to.done;
        let Ok(to) = self
            .history
            .progress
            .wait_for(|progress| progress.done > done)
            .await
        else {
            return false;
        };
        (self.from, self.to, self.blocks) = (self.to.end, *to, None);
        true
    }

    fn blocks(&self) -> Blocks {
        Blocks::between(&self.history.dir, self.from, self.to.end, self.since)
    }

    /// A stamp may come or go before or after its entries, so all are collected first.
    fn collect_notes(&mut self) {
        self.notes.clear();
        let since = self.since;
        for block in self
            .blocks()
            .filter_map(|bytes| Block::from_bytes(&bytes, since))
        {
            for (dot, entry) in block.records.iter().flat_map(Record::entries) {
                if let Some((run, stamp)) = entry
                    .stamp(*dot)
                    .filter(|(_, stamp)| stamp.note().is_some())
                {
                    self.notes.insert(run.first(), (run.end, stamp));
                }
            }
        }
    }

    fn stamp_of(&self, dot: Dot) -> Option<Stamp> {
        let (first, (end, stamp)) = self.notes.range(..=dot).next_back()?;
        (first.writer == dot.writer && dot.counter < *end).then(|| stamp.clone())
    }

    /// Notes a gap unless the blocks so far end in the state of `next`.
    fn reach(&mut self, next: Checkpoint) {
        let reached = self.reached.replace(next);
        let state = reached.map_or(Fingerprint::default(), |reached| reached.state);
        if state != next.state && next.at >= self.since {
            let from = reached.map(|reached| reached.at);
            self.ready.push_back(Found::Gap(Gap {
                from,
                until: next.at,
            }));
        }
    }

    fn queue(&mut self, record: Record) {
        let Record {
            at,
            arrival,
            inserted,
            removed,
            replaced,
        } = record;
        let (origin, neighbour) = match &arrival {
            Arrival::Local | Arrival::Undo => (Some(self.own_name.clone()), None),
            Arrival::Device(name) => (Some(name.clone()), None),
            Arrival::Via(name) | Arrival::FirstSync(name) => (None, Some(name.clone())),
            Arrival::Expiry | Arrival::Merge => (None, None),
        };
        let steps = [
            (Step::Inserted, inserted),
            (Step::Replaced, replaced),
            (Step::Removed, removed),
        ];
        for (step, entries) in steps {
            for entries in entries.chunks(LOOKUPS) {
                for Attributed {
                    dot,
                    entry,
                    by: author,
                    stamp,
                } in (self.look_up)(entries)
                {
                    let Some(claim) = entry.claim() else {
                        continue;
                    };
                    let author = author.and_then(|author| author.name.parse().ok());
                    let is_over = claim.lifetime() <= at
                        || arrival == Arrival::Expiry
                            && claim.lifetime() <= at.saturating_add(CLOCK_SLACK);
                    let step = if step == Step::Removed && is_over {
                        Step::Expired
                    } else {
                        step
                    };
                    let by = match step {
                        Step::Inserted => author.clone().or(origin.clone()),
                        Step::Removed | Step::Replaced => origin.clone(),
                        Step::Expired => None,
                    };
                    let stamp = stamp.or_else(|| self.stamp_of(dot));
                    self.ready.push_back(Found::Event(EntryEvent {
                        at,
                        step,
                        dot,
                        entry,
                        author,
                        stamp,
                        via: neighbour
                            .clone()
                            .filter(|_| by.is_none() && step != Step::Expired),
                        by,
                        is_undo: arrival == Arrival::Undo,
                        is_first_sync: matches!(arrival, Arrival::FirstSync(_)),
                    }));
                }
            }
        }
    }
}

/// One round. It goes on yielding `None` until [`Reader::wait_for_more`] has returned.
impl Iterator for Reader {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        if self.blocks.is_none() {
            self.collect_notes();
            self.blocks = Some(self.blocks());
        }
        while self.ready.is_empty() {
            let Some(bytes) = self.blocks.as_mut()?.next() else {
                self.reach(self.to.state);
                break;
            };
            if let Some(block) = Block::from_bytes(&bytes, self.since) {
                self.reach(block.before);
                self.reached = Some(block.after);
                block
                    .records
                    .into_iter()
                    .for_each(|record| self.queue(record));
            }
        }
        self.ready.pop_front()
    }
}

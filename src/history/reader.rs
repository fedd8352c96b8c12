//! The lanes as one series of records, and records as events with their authors.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use super::{
    archive::History,
    lane::{Cursor, Files, Lane, Tip},
    record::{Arrival, Moved, Record, Serial, Step, note_of},
};
use crate::{
    crdt::{Dot, Entry, Timestamp, Writer},
    device::DeviceName,
};

/// A sweep of an entry with longer than this to live, by this clock, counts as a removal.
const CLOCK_SLACK: Duration = Duration::from_secs(600);

/// What the history holds at one moment.
pub(super) struct Snapshot {
    history: History,
    lanes: Vec<(Lane, Files, Option<Tip>)>,
}

impl History {
    /// Returns once all that was saved so far can be read; `None` if the history has closed.
    pub async fn catch_up(mut self) -> Option<Self> {
        let given = self.progress.borrow().given;
        self.progress.wait_for(|it| it.done >= given).await.ok()?;
        Some(self)
    }

    /// It may block.
    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            history: self.clone(),
            lanes: self.keeper.lock().snapshot(),
        }
    }
}

impl Snapshot {
    /// The records from `from` on, in the lanes that are `wanted`.
    pub fn read(&self, from: Serial, wanted: impl Fn(&Lane) -> bool) -> Records {
        let mut records = Records {
            from,
            cursors: Vec::new(),
            order: BinaryHeap::new(),
        };
        records.extend(self, &wanted);
        records
    }
}

/// Records in order, each with its lane. It holds one block of each lane, and may block.
pub(super) struct Records {
    from: Serial,
    /// Each with its next record.
    cursors: Vec<(Cursor, Option<Record>)>,
    order: BinaryHeap<Reverse<(Serial, usize)>>,
}

impl Records {
    /// Once it has ended, goes on to what a later snapshot has.
    pub fn extend(&mut self, snapshot: &Snapshot, wanted: &dyn Fn(&Lane) -> bool) {
        let known = self.cursors.iter().map(|(cursor, _)| cursor.lane.clone());
        let known = BTreeMap::from_iter(known.zip(0..));
        for (lane, files, tip) in snapshot.lanes.iter().filter(|it| wanted(&it.0)).cloned() {
            let index = known.get(&lane).copied().unwrap_or(self.cursors.len());
            match self.cursors.get_mut(index) {
                Some((cursor, _)) => cursor.extend(files, tip),
                None => {
                    let cursor = Cursor::new(&snapshot.history.shelf, lane, files, tip, self.from);
                    self.cursors.push((cursor, None));
                }
            }
            self.advance(index);
        }
    }

    /// Returns the record that was next in that lane.
    fn advance(&mut self, index: usize) -> Option<Record> {
        let (cursor, next) = &mut self.cursors[index];
        let later = cursor.find(|record| record.serial >= self.from);
        (self.order).extend(later.as_ref().map(|it| Reverse((it.serial, index))));
        std::mem::replace(next, later)
    }
}

impl Iterator for Records {
    type Item = (Lane, Record);

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((_, index)) = self.order.pop()?;
        Some((self.cursors[index].0.lane.clone(), self.advance(index)?))
    }
}

/// One entry came or went.
pub(super) struct Event<'a> {
    pub step: Step,
    /// Whether it was retired after its deadline.
    pub is_expiry: bool,
    pub dot: Dot,
    pub entry: &'a Entry,
    /// Who made the entry, and why.
    pub author: Option<&'a DeviceName>,
    pub note: Option<&'a str>,
    /// Who took this step or, only if that is unknown, the neighbour that brought it.
    pub by: Option<&'a DeviceName>,
    pub via: Option<&'a DeviceName>,
}

/// Finds a writer's device in the live replica, which keeps that for good.
type LookUp = Box<dyn Fn(Writer) -> Option<DeviceName> + Send>;

/// Who this device and the writers are.
pub(crate) struct Authors {
    pub(super) own_name: DeviceName,
    look_up: LookUp,
    known: BTreeMap<Writer, Option<DeviceName>>,
}

impl Authors {
    pub fn new(own_name: DeviceName, look_up: LookUp) -> Self {
        Self {
            own_name,
            look_up,
            known: BTreeMap::new(),
        }
    }

    /// Hands each entry of a record that was made at `at` to `each`.
    pub(super) fn events(
        &mut self,
        at: Timestamp,
        (arrival, step, entries): (&Arrival, Step, &[u8]),
        mut each: impl FnMut(Event<'_>),
    ) {
        let moved = Moved::from_bytes(entries).unwrap_or_default();
        let over_by = match arrival {
            Arrival::Expiry => at.saturating_add(CLOCK_SLACK),
            _ => at,
        };
        for (dot, entry) in &moved.entries {
            let Some(claim) = entry.claim() else {
                continue;
            };
            let author = self.known.entry(dot.writer);
            let author = author
                .or_insert_with(|| (self.look_up)(dot.writer))
                .as_ref();
            let maker = arrival.maker(&self.own_name);
            let by = author.filter(|_| step == Step::Inserted).or(maker);
            each(Event {
                step,
                is_expiry: step == Step::Removed && claim.lifetime() <= over_by,
                dot: *dot,
                entry,
                author,
                note: note_of(&moved.notes, *dot).map(|(_, note)| note.as_str()),
                by,
                via: arrival.neighbour().filter(|_| by.is_none()),
            });
        }
    }
}

//! What the history holds, and its bytes. `docs/history.md` has the format.

use serde::{Deserialize, Serialize};

use crate::{
    crdt::{Delta, Dot, DotSet, Entry, Fingerprint, Timestamp, decode_whole, encode},
    device::DeviceName,
};

/// The replica's state at a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub state: Fingerprint,
    pub at: Timestamp,
}

/// All that one commit changed. Where a block does not start from the state in which the one
/// before it ended, the history has a gap, whatever caused it.
#[derive(Debug, PartialEq)]
pub(super) struct Block {
    pub before: Checkpoint,
    pub after: Checkpoint,
    pub records: Vec<Record>,
}

/// How a batch came here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Arrival {
    Local,
    /// Local too. A later undo leaves it alone, and is not stopped by it.
    Undo,
    Device(DeviceName),
    Via(DeviceName),
    Expiry,
    /// By `Peer::merge`, so nobody is known to have made its removals.
    Merge,
    /// From that neighbour, before this device had caught up once. It may be of any age.
    FirstSync(DeviceName),
}

/// The entries that one batch moved.
#[derive(Debug, PartialEq)]
pub(super) struct Record {
    pub at: Timestamp,
    pub arrival: Arrival,
    pub inserted: Vec<(Dot, Entry)>,
    pub removed: Vec<(Dot, Entry)>,
    /// Retired by a later write to the same member or key, and so no removal.
    pub replaced: Vec<(Dot, Entry)>,
}

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    at: Timestamp,
    arrival: Arrival,
    entries: [Delta; 3],
}

impl Record {
    pub fn entries(&self) -> impl Iterator<Item = &(Dot, Entry)> {
        self.inserted
            .iter()
            .chain(&self.removed)
            .chain(&self.replaced)
    }

    /// Roughly, in memory.
    pub fn size(&self) -> usize {
        let entries = self.entries();
        let sizes = entries.map(|(_, entry)| size_of::<(Dot, Entry)>() + entry.body.bytes().len());
        size_of::<Self>() + sizes.sum::<usize>()
    }

    /// Whether `next` can be joined to this record without changing what either says.
    pub fn can_join(&self, next: &Self) -> bool {
        (self.at, &self.arrival) == (next.at, &next.arrival)
            && self.removed.is_empty()
            && self.replaced.is_empty()
    }

    pub fn append(&mut self, mut next: Self) {
        self.inserted.append(&mut next.inserted);
        self.removed.append(&mut next.removed);
        self.replaced.append(&mut next.replaced);
    }
}

impl Block {
    pub fn into_bytes(self) -> Vec<u8> {
        let stored = self.records.into_iter().map(|record| StoredRecord {
            at: record.at,
            arrival: record.arrival,
            entries: [record.inserted, record.removed, record.replaced]
                .map(|entries| Delta::new(entries, DotSet::default())),
        });
        encode(&(self.before, self.after, Vec::from_iter(stored)))
    }

    /// Leaves out the records from before `since`. `None` if the bytes are no block.
    pub fn from_bytes(bytes: &[u8], since: Timestamp) -> Option<Self> {
        let ((before, after), rest): ((_, Checkpoint), _) =
            postcard::take_from_bytes(bytes).ok()?;
        let stored: Vec<StoredRecord> = if after.at < since {
            Vec::new()
        } else {
            decode_whole(rest).ok()?
        };
        let records = stored
            .into_iter()
            .filter(|record| record.at >= since)
            .map(|record| {
                let [inserted, removed, replaced] = record.entries.map(|delta| {
                    delta
                        .live()
                        .map(|(dot, entry)| (dot, entry.clone()))
                        .collect()
                });
                Record {
                    at: record.at,
                    arrival: record.arrival,
                    inserted,
                    removed,
                    replaced,
                }
            });
        Some(Self {
            before,
            after,
            records: records.collect(),
        })
    }
}

/// A block of the history.
pub fn recode_history(block: &[u8]) -> Option<Vec<u8>> {
    Some(Block::from_bytes(block, Timestamp::default())?.into_bytes())
}

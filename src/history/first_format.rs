//! Reading the blocks of format version 1, which is no longer written.

use serde::Deserialize;

use super::record::{Arrival, Fact, Moved, Record, Step, note_in, serial_at};
use crate::{
    crdt::{Delta, Dot, Entry, Fingerprint, Run, Timestamp, decode_whole},
    device::DeviceName,
};

/// The replica's state at a moment.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Checkpoint {
    pub state: Fingerprint,
    pub at: Timestamp,
}

#[derive(Deserialize)]
struct Block {
    before: Checkpoint,
    after: Checkpoint,
    /// Each with the entries that it inserted, removed and replaced.
    batches: Vec<(Timestamp, Source, [Delta; 3])>,
}

#[derive(Deserialize)]
enum Source {
    Local,
    Undo,
    Device(DeviceName),
    Via(DeviceName),
    Expiry,
    Merge,
    FirstSync(DeviceName),
}

impl From<Source> for Arrival {
    fn from(source: Source) -> Self {
        match source {
            Source::Local => Self::Local,
            // It left no mark.
            Source::Undo => Self::Undo(0),
            Source::Device(name) => Self::Device(name),
            Source::Via(name) => Self::Via(name),
            Source::Expiry => Self::Expiry,
            Source::Merge => Self::Merge,
            Source::FirstSync(name) => Self::FirstSync(name),
        }
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    /// The state that the blocks so far end in.
    pub reached: Option<Checkpoint>,
    notes: Vec<(Run, String)>,
}

fn entries(delta: &Delta) -> impl Iterator<Item = (Dot, Entry)> {
    delta.live().map(|(dot, entry)| (dot, entry.clone()))
}

impl Decoder {
    /// A stamp may be in another block than its entries, so the notes are collected first.
    pub fn for_blocks(blocks: impl Iterator<Item = Vec<u8>>) -> Self {
        let mut notes = Vec::new();
        for block in blocks.filter_map(|bytes| decode_whole::<Block>(&bytes).ok()) {
            let deltas = block.batches.iter().flat_map(|(.., deltas)| deltas);
            notes.extend(deltas.flat_map(entries).filter_map(|it| note_in(&it)));
        }
        notes.sort();
        notes.dedup();
        Self {
            reached: None,
            notes,
        }
    }

    /// There is a gap where a block does not start from the state in which the last one ended.
    pub fn decode(&mut self, bytes: &[u8]) -> Option<Vec<Record>> {
        let block: Block = decode_whole(bytes).ok()?;
        let record = |at, fact| Record {
            serial: serial_at(at),
            at,
            fact,
        };
        let (mut records, reached) = (Vec::new(), self.reached.replace(block.after));
        if reached.map(|it| it.state).unwrap_or_default() != block.before.state {
            records.push(record(block.before.at, Fact::Gap(reached.map(|it| it.at))));
        }
        for (at, source, [inserted, removed, replaced]) in block.batches {
            let arrival = Arrival::from(source);
            for step in arrival.steps() {
                let delta = match step {
                    Step::Inserted => &inserted,
                    Step::Removed => &removed,
                    Step::Replaced => &replaced,
                };
                if !delta.is_empty() {
                    let moved = Moved::noted(entries(delta).collect(), &self.notes).into_bytes();
                    records.push(record(at, Fact::Moved(arrival.clone(), step, moved)));
                }
            }
        }
        Some(records)
    }
}

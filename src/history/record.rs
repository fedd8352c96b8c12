//! What the history holds, and its bytes. `docs/formats.md` has the format.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::filter::Scope;
use crate::{
    crdt::{Delta, Dot, DotSet, Entry, Run, Timestamp, decode_whole, encode},
    device::DeviceName,
};

/// A record's place in the history. It only ever rises, and is never less than the record's time
/// in microseconds, so that a reader can find where to start.
pub(crate) type Serial = u64;

pub(super) fn serial_at(time: Timestamp) -> Serial {
    time.as_millis().saturating_mul(1000)
}

/// One thing that happened. Its entries stay encoded until someone needs them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record<Entries = ByteBuf> {
    pub serial: Serial,
    pub at: Timestamp,
    pub fact: Fact<Entries>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fact<Entries = ByteBuf> {
    Moved(Arrival, Step, Entries),
    /// A batch removed these entries, which were removed here already.
    RemovedAgain(Arrival, DotSet),
    /// Repair brought a batch that changed nothing here, so it removed some entry again.
    HiddenRemoval(Arrival),
    Undo(Box<UndoMark>),
    /// The wall clock stepped by this many milliseconds.
    ClockStep(i64),
    /// Changes are missing from then on, or from the start, up to this record.
    Gap(Option<Timestamp>),
}

/// How a batch came here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Arrival {
    Local,
    /// Written by the undo whose mark has this serial.
    Undo(Serial),
    Device(DeviceName),
    Via(DeviceName),
    Expiry,
    /// By `Peer::merge`, so nobody is known to have made its removals.
    Merge,
    /// From that neighbour, before this device had caught up once. It may be of any age.
    FirstSync(DeviceName),
    /// By `Peer::remove_by`, which says nothing of other devices' entries.
    Retraction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Step {
    Inserted,
    Removed,
    /// Retired by a later write to the same member or key.
    Replaced,
}

/// What an undo chose. Later undos leave the same changes out, so that their order does not matter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UndoMark {
    pub(super) scope: Scope,
    pub(super) serials: Vec<Range<Serial>>,
    /// Whether it chose every device's changes, up to the moment at which it ran.
    pub(super) chose_all: bool,
    /// The devices whose entries may have been made by chosen changes that the history lacked.
    pub(super) unsure_of: BTreeSet<DeviceName>,
    /// The mark of the undo that it undid.
    pub(super) reverses: Option<Serial>,
    /// The first record that its result rests on, and the gaps that it saw from there on.
    pub(super) from: Serial,
    pub(super) gaps: BTreeSet<Serial>,
}

/// Entries that took one step together, and their notes.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Moved {
    pub entries: Vec<(Dot, Entry)>,
    /// In order.
    pub notes: Vec<(Run, String)>,
}

impl Arrival {
    /// The order in which to record a batch. An entry may come and go within one writer's batch.
    /// Repair shows only the outcome, and there a write must follow the removal that it explains.
    pub(super) fn steps(&self) -> [Step; 3] {
        match self {
            Self::Via(_) | Self::FirstSync(_) | Self::Merge => {
                [Step::Removed, Step::Replaced, Step::Inserted]
            }
            _ => [Step::Inserted, Step::Replaced, Step::Removed],
        }
    }

    pub(super) fn has_maker(&self) -> bool {
        matches!(
            self,
            Self::Local | Self::Undo(_) | Self::Retraction | Self::Device(_)
        )
    }

    /// The device that is known to have made the batch.
    pub(super) fn maker<'a>(&'a self, own_name: &'a DeviceName) -> Option<&'a DeviceName> {
        match self {
            Self::Local | Self::Undo(_) | Self::Retraction => Some(own_name),
            Self::Device(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn neighbour(&self) -> Option<&DeviceName> {
        match self {
            Self::Via(name) | Self::FirstSync(name) => Some(name),
            _ => None,
        }
    }
}

/// The note of `dot` among `notes`, which are in order.
pub(super) fn note_of(notes: &[(Run, String)], dot: Dot) -> Option<&(Run, String)> {
    let begun = notes.partition_point(|(run, _)| run.first() <= dot);
    notes[..begun]
        .last()
        .filter(|(run, _)| dot < run.span().end)
}

/// What a stamp says of its entries, if it has a note.
pub(super) fn note_in((dot, entry): &(Dot, Entry)) -> Option<(Run, String)> {
    let (run, stamp) = entry.stamp(*dot)?;
    Some((run, stamp.note()?.into()))
}

impl Moved {
    /// `entries`, with those of `notes` that are theirs.
    pub fn noted(entries: Vec<(Dot, Entry)>, notes: &[(Run, String)]) -> Self {
        let own = entries.iter().filter_map(|&(dot, _)| note_of(notes, dot));
        let notes = BTreeSet::from_iter(own).into_iter().cloned().collect();
        Self { entries, notes }
    }

    /// Roughly, in memory.
    pub fn size(&self) -> usize {
        let entries = self.entries.iter().map(size_of_entry);
        let notes = self.notes.iter().map(|(_, note)| note.len());
        entries.chain(notes).sum()
    }

    pub fn into_bytes(self) -> ByteBuf {
        encode(&(Delta::new(self.entries, DotSet::default()), self.notes)).into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (delta, notes): (Delta, _) = decode_whole(bytes).ok()?;
        let entries = delta.live().map(|(dot, entry)| (dot, entry.clone()));
        Some(Self {
            entries: entries.collect(),
            notes,
        })
    }

    /// Encodes it in parts of about `limit` bytes, so that no reader needs more at once.
    fn into_parts(self, limit: usize) -> Vec<ByteBuf> {
        if self.size() <= limit {
            return vec![self.into_bytes()];
        }
        let mut parts = Vec::new();
        let (mut part, mut size, mut last_note) = (Vec::new(), 0, None);
        for entry in self.entries {
            let note = note_of(&self.notes, entry.0);
            let new_note = note.filter(|_| note != last_note);
            size += size_of_entry(&entry) + new_note.map_or(0, |(_, note)| note.len());
            last_note = note;
            part.push(entry);
            if size >= limit {
                parts.push(Self::noted(std::mem::take(&mut part), &self.notes).into_bytes());
                size = 0;
            }
        }
        parts.extend((!part.is_empty()).then(|| Self::noted(part, &self.notes).into_bytes()));
        parts
    }
}

fn size_of_entry((_, entry): &(Dot, Entry)) -> usize {
    size_of::<(Dot, Entry)>() + entry.body.bytes().len()
}

impl Record<Moved> {
    /// As records of about `limit` bytes at most, which share its serial.
    pub fn encode(self, limit: usize) -> Vec<Record> {
        let facts = match self.fact {
            Fact::Moved(arrival, step, moved) => (moved.into_parts(limit).into_iter())
                .map(|part| Fact::Moved(arrival.clone(), step, part))
                .collect(),
            Fact::RemovedAgain(arrival, dots) => (dots.runs().chunks(limit / size_of::<Run>() + 1))
                .map(|runs| Fact::RemovedAgain(arrival.clone(), runs.iter().copied().collect()))
                .collect(),
            Fact::HiddenRemoval(arrival) => vec![Fact::HiddenRemoval(arrival)],
            Fact::Undo(mark) => vec![Fact::Undo(mark)],
            Fact::ClockStep(millis) => vec![Fact::ClockStep(millis)],
            Fact::Gap(from) => vec![Fact::Gap(from)],
        };
        let (serial, at) = (self.serial, self.at);
        Vec::from_iter(facts.into_iter().map(|fact| Record { serial, at, fact }))
    }
}

/// A block is records, one after the other. `None` if the bytes are no block.
pub(super) fn decode_block(mut block: &[u8]) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    while !block.is_empty() {
        let (record, rest) = postcard::take_from_bytes(block).ok()?;
        records.push(record);
        block = rest;
    }
    Some(records)
}

/// A block of the history.
pub fn recode_history(block: &[u8]) -> Option<Vec<u8>> {
    super::first_format::Decoder::default().decode(block);
    let mut bytes = Vec::new();
    for mut record in decode_block(block)? {
        if let Fact::Moved(.., entries) = &mut record.fact {
            *entries = Moved::from_bytes(entries)?.into_bytes();
        }
        bytes.extend(encode(&record));
    }
    Some(bytes)
}

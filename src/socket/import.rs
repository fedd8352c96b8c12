//! Turning an export's records into writes, whose notes say where each came from.

use std::collections::HashSet;

use super::json::{Provenance, Record};
use crate::crdt::{Action, Stamp, Timestamp, Write, WriteError};

/// The writes of an import that has the time and the note of `request`.
pub(super) fn writes(records: &[Record], request: &Stamp) -> Result<Vec<Write>, WriteError> {
    let (mut writes, mut stamp) = (Vec::new(), request.clone());
    for records in records.chunk_by(|a, b| is_repeat(&a.write, &b.write)) {
        let note = note(request.note(), records);
        if note.as_deref() != stamp.note() {
            stamp = Stamp::new(request.at(), note.as_deref())?;
        }
        let repeats = records.iter().map(|record| &record.write);
        let longest = repeats.max_by_key(|write| match write.action {
            Action::AddUntil(deadline) => deadline,
            _ => Timestamp::MAX,
        });
        writes.extend(longest.map(|write| write.clone().stamped(&stamp)));
    }
    // Only consecutive writes share a stamp's entry. Their order counts only if a member comes twice.
    fn group(write: &Write) -> impl Ord {
        (&write.set, write.stamp().and_then(Stamp::note))
    }
    let mut members = HashSet::new();
    if !writes.iter().map(group).is_sorted()
        && writes
            .iter()
            .all(|it| members.insert((&it.set, &it.member)))
    {
        writes.sort_by(|a, b| group(a).cmp(&group(b)));
    }
    Ok(writes)
}

/// Whether both add, or both remove, one member of a set. Made one by one on this device, the later
/// could retire the earlier, with its note.
fn is_repeat(a: &Write, b: &Write) -> bool {
    (&a.set, &a.member) == (&b.set, &b.member)
        && !a.set.is_map()
        && (a.action == Action::Remove) == (b.action == Action::Remove)
}

/// As in `moved; by web3 at 2026-01-02T03:04:05Z: ssh`, and cut to the length that a note may have.
fn note(own: Option<&str>, records: &[Record]) -> Option<String> {
    let told = records.iter().filter_map(|record| tell(&record.provenance));
    let parts = Vec::from_iter(own.map(String::from).into_iter().chain(told));
    let mut note = (!parts.is_empty()).then(|| parts.join("; "))?;
    note.truncate(note.floor_char_boundary(Stamp::MAX_NOTE_LEN));
    Some(note)
}

fn tell(Provenance { by, at, note }: &Provenance) -> Option<String> {
    let origin = match (by, at) {
        (Some(by), Some(at)) => format!("by {by} at {at}"),
        (Some(by), None) => format!("by {by}"),
        (None, Some(at)) => format!("at {at}"),
        (None, None) => return note.clone(),
    };
    Some(match note {
        Some(note) => format!("{origin}: {note}"),
        None => origin,
    })
}

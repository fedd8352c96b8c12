//! What an entry says, in one shape for sets and maps.

use crate::crdt::{Dot, Entry, MarkKind, Replica, Timestamp};

/// A crowded member is not read through, so that removing it stays linear.
const MOST_RIVALS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Claim<'a> {
    /// The member or key.
    pub subject: &'a [u8],
    pub kind: Kind<'a>,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind<'a> {
    Add,
    Remove,
    Put(&'a [u8]),
}

impl<'a> Claim<'a> {
    /// `None` for a birth, a stamp, or an entry of a later release.
    pub fn of(entry: &'a Entry) -> Option<Self> {
        if let Some(put) = entry.put() {
            return Some(Self {
                subject: put.key,
                kind: Kind::Put(put.value),
                deadline: put.deadline,
            });
        }
        let (subject, mark) = (entry.member()?, entry.mark()?);
        let kind = match mark.kind {
            MarkKind::Add => Kind::Add,
            MarkKind::Remove => Kind::Remove,
        };
        Some(Self {
            subject,
            kind,
            deadline: mark.deadline,
        })
    }

    pub fn value(self) -> Option<&'a [u8]> {
        match self.kind {
            Kind::Put(value) => Some(value),
            Kind::Add | Kind::Remove => None,
        }
    }

    pub fn lifetime(self) -> Timestamp {
        self.deadline.unwrap_or(Timestamp::from_millis(u64::MAX))
    }
}

/// Whether a live entry has taken the place of one that was just retired: another put of its key,
/// a mark of the opposite kind, or a repeat that lasts as long. Only the replica can tell, since
/// repair may bring the two in different batches.
pub(super) fn is_replaced(dot: Dot, entry: &Entry, replica: &Replica) -> bool {
    let Some(old) = Claim::of(entry) else {
        return false;
    };
    let device = |dot: Dot| replica.author_of(dot.writer).map(|author| author.name);
    let mut rivals = replica
        .unsorted_entries_of(entry.set(), old.subject)
        .take(MOST_RIVALS);
    rivals.any(|(rival, entry)| match Claim::of(entry) {
        Some(new) if (old.kind, new.kind) == (Kind::Add, Kind::Add) => {
            new.lifetime() >= old.lifetime()
                && device(dot).is_none_or(|author| Some(author) == device(rival))
        }
        new => new.is_some(),
    })
}

//! What a dot names: a set, a member and a mark.

use std::fmt;

use super::{Member, SetId, Timestamp, bytes::Bytes};

/// Whether a mark speaks for its member or against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum MarkKind {
    /// The member is visible while one of these is live, unexpired and unopposed.
    Add,
    /// Hides the member. Only remove-wins and two-phase sets make these.
    Remove,
}

/// What an entry says about its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Mark {
    /// For the member or against it.
    pub kind: MarkKind,
    /// Its writer saw no live first mark of this kind. Repeated writes leave a first mark alone.
    pub first: bool,
    /// When an add stops counting.
    pub deadline: Option<Timestamp>,
}

impl Mark {
    /// Whether this is an add that has not expired at `now`.
    pub(crate) fn upholds_at(self, now: Timestamp) -> bool {
        self.kind == MarkKind::Add && self.deadline.is_none_or(|deadline| now < deadline)
    }
}

const AGAIN: u8 = 1;
const REMOVE: u8 = 2;
const EXPIRES: u8 = 4;

/// An entry without its set: a kind byte, a deadline if the kind has one, and the member.
///
/// It is stored, hashed and sent as these bytes, so a kind from a later release survives here.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Body(Bytes);

impl Body {
    /// Twice a member, which leaves later kinds room, and still half a frame.
    pub const MAX_LEN: usize = 32 * 1024;

    pub fn new(mark: Mark, member: &[u8]) -> Self {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let kind = [flag(!mark.first, AGAIN)
            | flag(mark.kind == MarkKind::Remove, REMOVE)
            | flag(mark.deadline.is_some(), EXPIRES)];
        Self(match mark.deadline {
            Some(deadline) => Bytes::concat([&kind, &deadline.as_millis().to_le_bytes(), member]),
            None => Bytes::concat([&kind, member]),
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Bytes::concat([bytes]))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The mark and the member, or `None` for an entry that this release could not have written.
    #[inline]
    pub fn read(&self) -> Option<(Mark, &[u8])> {
        let (&flags, rest) = self.0.split_first()?;
        let (kind, deadline, member) = match flags & !AGAIN {
            0 => (MarkKind::Add, None, rest),
            REMOVE => (MarkKind::Remove, None, rest),
            EXPIRES => {
                let (millis, member) = rest.split_first_chunk()?;
                (
                    MarkKind::Add,
                    Some(Timestamp::from_millis(u64::from_le_bytes(*millis))),
                    member,
                )
            }
            _ => return None,
        };
        // Read as a member, it could be listed and never removed.
        if member.len() > Member::MAX_LEN {
            return None;
        }
        Some((
            Mark {
                kind,
                first: flags & AGAIN == 0,
                deadline,
            },
            member,
        ))
    }
}

/// What one dot names. Should two entries ever claim one dot, the greater wins.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub(crate) set: SetId,
    pub(crate) body: Body,
}

impl Entry {
    /// The set that the entry belongs to.
    pub fn set(&self) -> &SetId {
        &self.set
    }

    /// The member; `None` for a kind of entry from a later release.
    pub fn member(&self) -> Option<&[u8]> {
        self.body.read().map(|(_, member)| member)
    }

    /// The mark; `None` for a kind of entry from a later release.
    pub fn mark(&self) -> Option<Mark> {
        self.body.read().map(|(mark, _)| mark)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.body.read() {
            Some((mark, member)) => {
                write!(f, "{} \"{}\" {mark:?}", self.set, member.escape_ascii())
            }
            None => write!(f, "{} unknown {:02x?}", self.set, self.body.bytes()),
        }
    }
}

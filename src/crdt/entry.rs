//! What a dot names: a set, a member and a mark, or a map, a key and a value.

use std::fmt;

use super::{Member, Put, SetId, Timestamp, bytes::Bytes};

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

impl MarkKind {
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Add => Self::Remove,
            Self::Remove => Self::Add,
        }
    }
}

impl Mark {
    pub(super) fn lifetime(self) -> Timestamp {
        self.deadline.unwrap_or(Timestamp::MAX)
    }
}

const AGAIN: u8 = 1;
const REMOVE: u8 = 2;
const EXPIRES: u8 = 4;

/// An entry without its set. For a set: a kind byte, a deadline if the kind has one, and the member.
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
        Self::concat([bytes])
    }

    pub fn concat<const N: usize>(parts: [&[u8]; N]) -> Self {
        Self(Bytes::concat(parts))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether this is an add of `member` with no deadline.
    #[inline]
    pub(super) fn adds_for_good(&self, member: &[u8]) -> bool {
        matches!(self.0.split_first(), Some((&(0 | AGAIN), own)) if own == member)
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

/// What this release makes of an entry.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Mark(Mark, &'a [u8]),
    Put(Put<'a>),
    /// A birth, a stamp, a kind, or something from a later release.
    Other,
}

impl Content<'_> {
    #[inline]
    pub fn deadline(self) -> Option<Timestamp> {
        match self {
            Self::Mark(mark, _) => mark.deadline,
            Self::Put(put) => put.deadline,
            Self::Other => None,
        }
    }
}

impl Entry {
    /// The set that the entry belongs to. For an entry of a map, see [`SetId::as_map`].
    pub fn set(&self) -> &SetId {
        &self.set
    }

    /// The member; `None` unless this is a set's entry, of a kind that this release knows.
    pub fn member(&self) -> Option<&[u8]> {
        self.read_mark().map(|(_, member)| member)
    }

    /// The mark; `None` unless this is a set's entry, of a kind that this release knows.
    pub fn mark(&self) -> Option<Mark> {
        self.read_mark().map(|(mark, _)| mark)
    }

    /// The key and value; `None` unless this is a map's entry, of a kind that this release knows.
    #[inline]
    pub fn put(&self) -> Option<Put<'_>> {
        self.set.is_map().then(|| Put::read(&self.body))?
    }

    #[inline]
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.content()
            .deadline()
            .is_some_and(|deadline| deadline <= now)
    }

    pub(super) fn content(&self) -> Content<'_> {
        match self.read_mark() {
            Some((mark, member)) => Content::Mark(mark, member),
            None => self.put().map_or(Content::Other, Content::Put),
        }
    }

    /// A part of the body, such as the member, without a copy if it is long.
    #[inline]
    pub(crate) fn share(&self, part: &[u8]) -> Member {
        Member(self.body.0.share(part))
    }

    pub(super) fn shared_value(&self) -> Option<Member> {
        self.put().map(|put| self.share(put.value))
    }

    #[inline]
    fn read_mark(&self) -> Option<(Mark, &[u8])> {
        self.set.policy().and_then(|_| self.body.read())
    }

    /// An add of `member` that no policy planned.
    #[cfg(test)]
    pub(crate) fn plain(set: &SetId, member: &[u8]) -> Self {
        let mark = Mark {
            kind: MarkKind::Add,
            first: true,
            deadline: None,
        };
        Self {
            set: set.clone(),
            body: Body::new(mark, member),
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.content() {
            Content::Mark(mark, member) => {
                write!(f, "{} \"{}\" {mark:?}", self.set, member.escape_ascii())
            }
            Content::Put(put) => {
                let (key, value) = (self.share(put.key), self.share(put.value));
                write!(f, "{} {key:?} = {value:?} order {}", self.set, put.order)
            }
            Content::Other => write!(f, "{} unknown {:02x?}", self.set, self.body.bytes()),
        }
    }
}

//! One shape for sets and maps, so that a reader need not ask which it has.

use super::{Action, Entry, MarkKind, Member, SetId, Timestamp, Write, entry::Content};

/// What an entry says, without the details that settle conflicts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Claim<'a> {
    /// The member or key.
    pub subject: &'a [u8],
    pub kind: ClaimKind<'a>,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimKind<'a> {
    Add,
    /// A remove mark.
    Remove,
    /// With its value.
    Put(&'a [u8]),
}

impl<'a> Claim<'a> {
    pub fn value(self) -> Option<&'a [u8]> {
        match self.kind {
            ClaimKind::Put(value) => Some(value),
            ClaimKind::Add | ClaimKind::Remove => None,
        }
    }

    /// The deadline, or the end of time.
    pub fn lifetime(self) -> Timestamp {
        self.deadline.unwrap_or(Timestamp::MAX)
    }
}

impl Entry {
    /// `None` for a birth, a stamp, or an entry of a later release.
    #[inline]
    pub(crate) fn claim(&self) -> Option<Claim<'_>> {
        let (subject, kind, deadline) = match self.content() {
            Content::Mark(mark, member) => match mark.kind {
                MarkKind::Add => (member, ClaimKind::Add, mark.deadline),
                MarkKind::Remove => (member, ClaimKind::Remove, mark.deadline),
            },
            Content::Put(put) => (put.key, ClaimKind::Put(put.value), put.deadline),
            Content::Other => return None,
        };
        Some(Claim {
            subject,
            kind,
            deadline,
        })
    }
}

/// A member of a set, or a key of a map with its value.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Item {
    /// The member or key.
    pub member: Member,
    /// Boxed, since a set's items have none.
    value: Option<Box<Member>>,
}

impl Item {
    pub fn member(member: Member) -> Self {
        Self {
            member,
            value: None,
        }
    }

    pub fn pair(key: Member, value: Member) -> Self {
        Self {
            member: key,
            value: Some(Box::new(value)),
        }
    }

    /// The item with its member and its value each mapped, unless either has no image.
    pub fn try_map(
        self,
        member: impl FnOnce(Member) -> Option<Member>,
        value: impl FnOnce(Member) -> Option<Member>,
    ) -> Option<Self> {
        let member = member(self.member)?;
        Some(match self.value {
            Some(old) => Self::pair(member, value(*old)?),
            None => Self::member(member),
        })
    }

    /// The write that does `action` to it in `set`.
    pub fn into_write(self, set: &SetId, action: Action) -> Write {
        let mut write = Write::planned(set, self.member, action);
        write.value = self.value;
        write
    }
}

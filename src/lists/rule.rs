//! What one line of a list of hosts can mean.

use crate::crdt::Member;

pub enum Rule<'a> {
    Comment,
    /// The line is one host of the wanted kind, with no syntax around it.
    Host(Member),
    /// It blocks these hosts, which are not checked yet.
    Blocks(Vec<&'a str>),
    /// It counts unless another line, before or after it, cancels it.
    Revocable(Revocable),
    /// It cancels that rule, and is itself left out for this reason.
    Cancels(Revocable, Skip),
    Nothing(Skip),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Revocable {
    pub member: Member,
    /// `$badfilter` cancels only a rule with the same options.
    pub is_important: bool,
}

/// Why a valid line gives no member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Header,
    Redirect,
    Cancelled,
    /// It is about a path, some requests, part of a page or a top-level domain, or blocks nothing.
    Partial,
    OtherKind,
}

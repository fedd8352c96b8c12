//! What a guest may do with a set or a map.

use std::fmt;

/// What a guest may do with the sets and the map of one name. Each right includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Right {
    /// Read them.
    Read,
    /// Add to the sets, and remove its own entries. It can hide or replace no other device's.
    Add,
    /// Make any write that their policy allows.
    Write,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Add => "add",
            Self::Write => "write",
        })
    }
}

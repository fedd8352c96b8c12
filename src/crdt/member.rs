//! The bytes that a set holds.

use std::{borrow::Borrow, cmp::Ordering, fmt, hash, ops::Deref};

use smallvec::SmallVec;

/// A member of a set: any bytes, compared byte for byte. Short ones need no allocation.
#[derive(Default, PartialEq, Eq)]
pub struct Member(SmallVec<[u8; 32]>);

impl Member {
    /// The longest member that can be written, in bytes.
    pub const MAX_LEN: usize = 16 * 1024;

    /// A member with these bytes.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(SmallVec::from_slice(bytes.as_ref()))
    }

    /// The member's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The member as text, if it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self).ok()
    }
}

// `SmallVec` clones, orders and hashes byte by byte; slices do it in bulk.
impl Clone for Member {
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

impl Ord for Member {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other)
    }
}

impl PartialOrd for Member {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl hash::Hash for Member {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Deref for Member {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Member {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Member {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(text) => text.fmt(f),
            None => write!(f, "b\"{}\"", self.escape_ascii()),
        }
    }
}

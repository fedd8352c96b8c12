//! The bytes that a set holds.

use std::{borrow::Borrow, fmt, ops::Deref};

use super::bytes::Bytes;

/// A member of a set, or a key or value of a map: any bytes, compared byte for byte. It is cheap
/// to clone, and a short one needs no allocation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(pub(super) Bytes);

impl Member {
    /// The longest member that can be written, in bytes.
    pub const MAX_LEN: usize = 16 * 1024;

    /// A member with these bytes.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(Bytes::concat([bytes.as_ref()]))
    }

    /// The member's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The member as text, if it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self).ok()
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.0, Bytes::Shared { .. })
    }
}

impl Deref for Member {
    type Target = [u8];

    #[inline]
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
    #[inline]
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

//! A byte string that is cheap to clone: inline if it is short, and shared if it is long.

use std::{cmp::Ordering, hash, iter, ops::Deref, sync::Arc};

/// With its length and its variant, this makes 32 bytes.
const INLINE: usize = 30;

/// Most members are short. Kept inline, they are read without a second cache miss, and cloned
/// with one copy of a fixed size.
#[derive(Clone)]
pub(super) enum Bytes {
    Inline {
        len: u8,
        bytes: [u8; INLINE],
    },
    /// All of `bytes` but `before` at the start and `after` at the end.
    Shared {
        before: u16,
        after: u16,
        bytes: Arc<[u8]>,
    },
}

impl Bytes {
    #[inline]
    pub fn concat<const N: usize>(parts: [&[u8]; N]) -> Self {
        let len = parts.iter().map(|part| part.len()).sum();
        let fill = |mut room: &mut [u8]| {
            for part in parts {
                room[..part.len()].copy_from_slice(part);
                room = &mut room[part.len()..];
            }
        };
        if len > INLINE {
            let mut bytes = iter::repeat_n(0, len).collect();
            fill(Arc::make_mut(&mut bytes));
            return Self::Shared {
                before: 0,
                after: 0,
                bytes,
            };
        }
        let mut bytes = [0; INLINE];
        fill(&mut bytes);
        Self::Inline {
            len: len as u8,
            bytes,
        }
    }

    /// `part`, without a copy if it is a long part of these bytes.
    #[inline]
    pub fn share(&self, part: &[u8]) -> Self {
        let shared = || match self {
            Self::Shared { bytes, .. } if part.len() > INLINE => {
                let before = bytes.element_offset(&part[0])?;
                Some(Self::Shared {
                    before: before.try_into().ok()?,
                    after: bytes
                        .len()
                        .checked_sub(before + part.len())?
                        .try_into()
                        .ok()?,
                    bytes: bytes.clone(),
                })
            }
            _ => None,
        };
        shared().unwrap_or_else(|| Self::concat([part]))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Shared {
                before,
                after,
                bytes,
            } => &bytes[usize::from(*before)..bytes.len() - usize::from(*after)],
        }
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl Ord for Bytes {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // Most pairs differ early, and then need no call to `memcmp`.
        let start = |bytes: &Self| bytes.first_chunk().copied().map(u64::from_be_bytes);
        match (start(self), start(other)) {
            (Some(own), Some(theirs)) if own != theirs => own.cmp(&theirs),
            _ => (**self).cmp(other),
        }
    }
}

impl PartialOrd for Bytes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl hash::Hash for Bytes {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

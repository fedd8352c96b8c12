//! Whose a store is.

use sha2::{Digest, Sha256};

use crate::device::Grant;

/// A member's store belongs to its group. A guest's belongs to one key and grant as well: in it,
/// all that the guest may not read counts as removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub group: [u8; 16],
    pub guest: Option<GuestKey>,
}

/// A guest's key id, and then the SHA-256 of its grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GuestKey(pub(super) [u8; 64]);

impl Owner {
    pub(super) fn with_grant(self, grant: &Grant) -> Self {
        Self {
            guest: self.guest.map(|key| GuestKey::new(key.key_id(), grant)),
            ..self
        }
    }
}

impl GuestKey {
    pub fn new(key_id: [u8; 32], grant: &Grant) -> Self {
        let mut both = [0; 64];
        both[..32].copy_from_slice(&key_id);
        both[32..].copy_from_slice(&Sha256::digest(grant.to_bytes()));
        Self(both)
    }

    pub fn key_id(&self) -> [u8; 32] {
        std::array::from_fn(|at| self.0[at])
    }
}

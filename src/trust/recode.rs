//! For the fuzzer: each function decodes a file, and encodes it again.

use super::{Identity, Roster};

/// Takes `keys/identity.json`.
pub fn recode_identity(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(Identity::from_file(bytes).ok()?.to_file())
}

/// Takes `roster.json`, and the identity file beside it.
pub fn recode_roster(identity: &[u8], bytes: &[u8]) -> Option<Vec<u8>> {
    let roster = Roster::from_backup(Identity::from_file(identity).ok()?, bytes);
    Some(roster.ok()?.to_file())
}

//! A backup's bytes. `docs/formats.md` describes them.

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};

use super::BackupError;
use crate::crdt;

pub(super) const MAGIC: &[u8; 14] = b"dotset backup\n";
const VERSION: u16 = 1;
const HEADER_LEN: usize = MAGIC.len() + size_of::<u16>() + size_of::<u64>();

/// The order of the fields is the format.
#[derive(Serialize, Deserialize)]
pub(super) struct Contents<'a> {
    /// As in `keys/identity.json`.
    #[serde(with = "serde_bytes")]
    pub identity: &'a [u8],
    /// As in `roster.json`.
    #[serde(with = "serde_bytes")]
    pub roster: &'a [u8],
    pub catching_up: bool,
    /// As in `unsent`, and empty without that file.
    #[serde(with = "serde_bytes")]
    pub unsent: &'a [u8],
    /// One commit with the whole replica. A guest's names its grant.
    #[serde(with = "serde_bytes")]
    pub state: &'a [u8],
}

impl<'a> Contents<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = crdt::encode(self);
        let length = (HEADER_LEN + body.len() + SHA256_OUTPUT_LEN) as u64;
        let mut bytes = [
            MAGIC,
            &VERSION.to_be_bytes()[..],
            &length.to_be_bytes(),
            &body,
        ]
        .concat();
        bytes.extend_from_slice(digest(&SHA256, &bytes).as_ref());
        bytes
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, BackupError> {
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(BackupError::NotABackup);
        }
        let has = bytes.len() as u64;
        let header = || {
            let (version, rest) = bytes.get(MAGIC.len()..)?.split_first_chunk()?;
            Some((
                u16::from_be_bytes(*version),
                u64::from_be_bytes(*rest.first_chunk()?),
            ))
        };
        let (version, length) = header().ok_or(BackupError::CutShort { has })?;
        if has < length {
            return Err(BackupError::CutShort { has });
        }
        if has > length {
            return Err(BackupError::damaged("it is longer than its header says"));
        }
        let body = (bytes.split_last_chunk::<SHA256_OUTPUT_LEN>())
            .filter(|(summed, checksum)| digest(&SHA256, summed).as_ref() == *checksum)
            .and_then(|(summed, _)| summed.get(HEADER_LEN..))
            .ok_or_else(|| BackupError::damaged("its checksum does not match"))?;
        // After the checksum, which every version keeps, so that damage is not taken for a version.
        if version != VERSION {
            return Err(BackupError::UnknownVersion { version });
        }
        crdt::decode_whole(body).map_err(BackupError::damaged)
    }
}

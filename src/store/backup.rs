//! A backup's file. `docs/formats.md` describes its bytes.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};

use crate::{crdt, os};

const MAGIC: &[u8; 14] = b"dotset backup\n";
/// Version 1 has the same fields, in their earlier formats.
const VERSION: u16 = 2;
const HEADER_LEN: usize = MAGIC.len() + size_of::<u16>() + size_of::<u64>();

/// The order of the fields is the format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents<'a> {
    /// As in `keys/identity.json`.
    #[serde(with = "serde_bytes")]
    pub identity: &'a [u8],
    /// As in `roster.json`.
    #[serde(with = "serde_bytes")]
    pub roster: &'a [u8],
    pub catching_up: bool,
    /// As in `unsent.jsonl`, and empty without that file.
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
        if !(1..=VERSION).contains(&version) {
            return Err(BackupError::UnknownVersion { version });
        }
        crdt::decode_whole(body).map_err(BackupError::damaged)
    }
}

/// Writes a private file durably, in place of nothing but an earlier backup.
pub(crate) fn save(bytes: &[u8], path: &Path) -> Result<(), BackupError> {
    let failed = |cause| BackupError::Write {
        path: path.into(),
        cause,
    };
    if !may_replace(path).map_err(failed)? {
        return Err(BackupError::WouldReplace(path.into()));
    }
    let write = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".dotset-", dir)?;
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        os::sync_dir(dir)
    };
    write().map_err(failed)
}

/// Whether there is nothing at `path`, an empty file, or a backup.
fn may_replace(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Ok(old) if !old.is_file() => Ok(false),
        _ => {
            let mut start = Vec::new();
            (File::open(path)?.take(MAGIC.len() as u64)).read_to_end(&mut start)?;
            Ok(MAGIC.starts_with(&start))
        }
    }
}

/// Why a [`Backup`](crate::Backup) cannot be read, saved or restored. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    /// The bytes are something else.
    #[error("it does not start as a dotset backup does")]
    NotABackup,
    /// The end is missing.
    #[error("the backup is cut short, after {has} bytes")]
    #[non_exhaustive]
    CutShort {
        /// How many bytes there are.
        has: u64,
    },
    /// The bytes are not those that were written.
    #[error("the backup is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// What is wrong.
        reason: String,
    },
    /// A later release made it.
    #[error("the backup has format version {version}, which needs a later release of dotset")]
    #[non_exhaustive]
    UnknownVersion {
        /// Its format's version.
        version: u16,
    },
    /// The directory already has keys or a store.
    #[error("{} already holds a device: restore into an empty directory", .0.display())]
    NotEmpty(PathBuf),
    /// Saving would have replaced something that is no backup.
    #[error("{} exists and is no backup, so it is not replaced", .0.display())]
    WouldReplace(PathBuf),
    /// The system refused a write.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// What was to be written.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl BackupError {
    pub(crate) fn damaged(reason: impl ToString) -> Self {
        Self::Damaged {
            reason: reason.to_string(),
        }
    }
}

//! Why a backup cannot be read, saved or restored.

use std::{io, path::PathBuf};

/// Why a [`Backup`](super::Backup) cannot be read, saved or restored. Nothing was changed.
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
    pub(super) fn damaged(reason: impl ToString) -> Self {
        Self::Damaged {
            reason: reason.to_string(),
        }
    }
}

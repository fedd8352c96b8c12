//! What can go wrong with a data directory, and the way out of each.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::header::VERSION;
use crate::os;

/// The data directory could not be opened, or a write could not be saved in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused a read or a write. What was saved earlier is still there.
    #[error("cannot use {}: {cause}; {}", path.display(), way_out(*kind, cause))]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The kind of failure, such as [`io::ErrorKind::StorageFull`].
        kind: io::ErrorKind,
        /// The system's words for it.
        cause: String,
    },
    /// The store is not as it was written. It was left as it is.
    #[error(
        "{} is damaged: {cause}; with the peer stopped, restore that file from a backup, or move \
         it away and the peer will fetch the sets from the group's other devices",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The store.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The store was deleted or replaced under the running peer, which still has its sets in memory.
    #[error(
        "{} was deleted or replaced while the peer was running; export the sets if no other \
         device has them, and then restart the peer",
        path.display()
    )]
    #[non_exhaustive]
    Deleted {
        /// The store.
        path: PathBuf,
    },
    /// A later release wrote the store. It was left as it is.
    #[error(
        "{} has format version {version}, and this release reads versions up to {VERSION}; upgrade dotset",
        path.display()
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The store.
        path: PathBuf,
        /// The version that it has.
        version: u32,
    },
    /// The store holds the sets of another group than this device's. It was left as it is.
    #[error(
        "{} holds another group's sets; move that file away, or use another data directory",
        path.display()
    )]
    #[non_exhaustive]
    OtherGroup {
        /// The store.
        path: PathBuf,
    },
    /// The store is a guest's and this device is a member, or the reverse, or it is that of
    /// another guest's key or grant. It was left as it is.
    #[error(
        "{} was written under another role, key or grant than this device has; move that file \
         away, and the peer will fetch the sets from the group",
        path.display()
    )]
    #[non_exhaustive]
    OtherGrant {
        /// The store.
        path: PathBuf,
    },
    /// Another peer has the directory open.
    #[error(
        "{} is in use by another dotset peer; stop that one, or use another data directory",
        path.display()
    )]
    #[non_exhaustive]
    Locked {
        /// The data directory.
        path: PathBuf,
    },
}

fn way_out(kind: io::ErrorKind, cause: &str) -> &'static str {
    use io::ErrorKind::*;
    let is = |&code: &i32| io::Error::from_raw_os_error(code).to_string() == cause;
    match kind {
        _ if os::TOO_MANY_FILES.iter().any(is) => "raise the limit on open files",
        StorageFull | QuotaExceeded | FileTooLarge => "make room on that disk",
        PermissionDenied => "run as the user who owns the data directory",
        ReadOnlyFilesystem => "mount that disk for writing",
        NotFound | NotADirectory | IsADirectory => "check the path",
        _ => "check that disk, or move the data directory to another",
    }
}

/// An [`Error`] that does not know its path yet.
#[derive(Debug)]
pub(super) enum Cause {
    Io(io::Error),
    Damaged(String),
    NewerFormat(u32),
    OtherGroup,
    OtherGrant,
}

impl Error {
    /// For a file that must be written with the store.
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Cause::Io(cause).at(path)
    }
}

impl Cause {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub fn at(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Io(error) => Error::Io {
                path,
                kind: error.kind(),
                cause: error.to_string(),
            },
            Self::Damaged(cause) => Error::Damaged { path, cause },
            Self::NewerFormat(version) => Error::NewerFormat { path, version },
            Self::OtherGrant => Error::OtherGrant { path },
            Self::OtherGroup => Error::OtherGroup { path },
        }
    }
}

impl<E: Into<redb::Error>> From<E> for Cause {
    fn from(error: E) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error.into() {
            redb::Error::Io(error) => match error.kind() {
                UnexpectedEof => Self::damaged("it is cut short"),
                // A database without its magic number, or a block that is not as it was written.
                InvalidData => Self::damaged(error),
                _ => Self::Io(error),
            },
            redb::Error::Corrupted(cause) => Self::Damaged(cause),
            error @ (redb::Error::PreviousIo | redb::Error::Backend(_)) => {
                Self::Io(io::Error::other(error.to_string()))
            }
            error => Self::damaged(error),
        }
    }
}

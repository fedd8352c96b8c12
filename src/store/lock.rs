//! One peer per data directory.

use std::{
    fs::{File, TryLockError},
    io::{self, ErrorKind},
    path::Path,
};

use super::{Cause, Error};
use crate::{os, private_files};

const FILE_NAME: &str = "lock";

/// The sole right to a data directory, until it is dropped or the process dies.
///
/// The file is never deleted: two processes could then each lock a file of that name.
#[derive(Debug)]
pub(crate) struct DirLock(Option<File>);

impl DirLock {
    /// Fails at once with [`Error::Locked`] if the lock is held, by this process or another.
    pub fn try_acquire(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE_NAME);
        let file = match private_files::create(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => os::hold(&path),
        };
        Self::of(file, dir, &path)
    }

    /// For a read-only mount. A peer that writes there by another mount is still noticed.
    pub fn try_acquire_read_only(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE_NAME);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self(None)),
            file => Self::of(file, dir, &path),
        }
    }

    /// A second lock, on the store, for when the first one's file is deleted. Windows allows no
    /// such deletion, and there this lock would keep anyone from copying the store.
    pub(super) fn of_store(store: &File, dir: &Path, path: &Path) -> Result<Self, Error> {
        match os::LOCKS_BAR_READERS {
            true => Ok(Self(None)),
            false => Self::of(store.try_clone(), dir, path),
        }
    }

    /// Locks `file`, which is at `path` in `dir`.
    fn of(file: io::Result<File>, dir: &Path, path: &Path) -> Result<Self, Error> {
        let failed = |error| Cause::Io(error).at(path);
        let file = file.map_err(failed)?;
        match os::try_lock(&file) {
            Ok(()) => Ok(Self(Some(file))),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: dir.into() }),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Whether the locked file has lost its last name.
    pub(super) fn is_deleted(&self) -> bool {
        self.0.as_ref().is_some_and(os::is_deleted)
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.as_ref().map(os::unlock);
    }
}

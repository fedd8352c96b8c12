//! One peer per data directory.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use super::{Cause, Error, owner_only};

const FILE_NAME: &str = "lock";

/// The sole right to a data directory, until it is dropped or the process dies.
///
/// The file is never deleted: two processes could then each lock a file of that name.
#[derive(Debug)]
pub(crate) struct DirLock(File);

impl DirLock {
    /// Fails at once with [`Error::Locked`] if the lock is held, by this process or another.
    pub fn try_acquire(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE_NAME);
        let failed = |error| Cause::Io(error).at(&path);
        let file = owner_only().open(&path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: dir.into() }),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

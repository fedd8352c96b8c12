//! A store's file on a read-only mount.

use std::io;

use redb::{BackendError, StorageBackend, backends::FileBackend};

use crate::os;

/// Refuses writes with the mount's own error. The file would only say "bad file descriptor".
#[derive(Debug)]
pub(super) struct ReadOnly(pub FileBackend);

impl StorageBackend for ReadOnly {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, _: u64) -> Result<(), BackendError> {
        Err(io::Error::from_raw_os_error(os::READ_ONLY_DISK).into())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<(), BackendError> {
        Err(io::Error::from_raw_os_error(os::READ_ONLY_DISK).into())
    }
}

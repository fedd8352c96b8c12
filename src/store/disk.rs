//! What stands between redb and a store's file.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use xxhash_rust::xxh3::xxh3_64;

use super::header;

/// The size of redb's smallest page.
const BLOCK_LEN: usize = 4096;

/// The whole file. It stays open while databases come and go on it.
pub(super) type StoreFile = Arc<dyn StorageBackend>;

/// Makes a sync that succeeds cover the writes of one that failed.
///
/// After a failed sync, Linux goes on serving the writes from its cache but never tries them
/// again. A retry would build on them, and be acknowledged, though the disk does not have them.
#[derive(Debug)]
pub(super) struct Resyncing<B> {
    file: B,
    /// The offset and length of each write since the last good sync.
    unsynced: Mutex<BTreeSet<(u64, usize)>>,
}

impl<B: StorageBackend> Resyncing<B> {
    pub fn over(file: B) -> StoreFile {
        let unsynced = Mutex::default();
        Arc::new(Self { file, unsynced })
    }

    fn write_again(&self, offset: u64, len: usize) -> Result<(), BackendError> {
        let mut bytes = vec![0; len];
        self.file.read(offset, &mut bytes)?;
        self.file.write(offset, &bytes)
    }
}

impl<B: StorageBackend> StorageBackend for Resyncing<B> {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.file.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut unsynced = self.unsynced.lock();
        let result = self.file.sync_data();
        if result.is_ok() {
            unsynced.clear();
        }
        for &(offset, len) in unsynced.iter() {
            // The sync's own error is the one to report.
            let _ = self.write_again(offset, len);
        }
        result
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.unsynced.lock().insert((offset, data.len()));
        self.file.write(offset, data)
    }
}

/// A file's length, and the hash of its header and of redb's. Every commit changes it.
#[derive(PartialEq, Eq)]
pub(super) struct Outline {
    len: u64,
    headers: u64,
}

impl Outline {
    pub fn of(disk: &StoreFile) -> Result<Self, BackendError> {
        let len = disk.len()?;
        let mut headers = vec![0; len.min(header::LEN + BLOCK_LEN as u64) as usize];
        disk.read(0, &mut headers)?;
        let headers = xxh3_64(&headers);
        Ok(Self { len, headers })
    }
}

/// The part of the file that is the database. A read fails if its bytes changed behind our back.
///
/// redb verifies its pages only on opening. One that went bad later would be copied under a fresh
/// checksum, or make it panic in a destructor, which aborts the process.
#[derive(Clone, Debug)]
pub(super) struct Body {
    disk: StoreFile,
    /// The hash of each block when it was first read or last written, by offset.
    hashes: Arc<Mutex<BTreeMap<u64, u64>>>,
}

impl Body {
    pub fn of(disk: &StoreFile) -> Self {
        Self {
            disk: disk.clone(),
            hashes: Arc::default(),
        }
    }
}

impl StorageBackend for Body {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.disk.len()?.saturating_sub(header::LEN))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.disk.read(offset.saturating_add(header::LEN), out)?;
        let mut hashes = self.hashes.lock();
        for (at, hash) in block_hashes(offset, out) {
            if *hashes.entry(at).or_insert(hash) != hash {
                let cause = "it changed while in use";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause).into());
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.hashes.lock().split_off(&len);
        self.disk.set_len(len.saturating_add(header::LEN))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.disk.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.hashes.lock().extend(block_hashes(offset, data));
        self.disk.write(offset.saturating_add(header::LEN), data)
    }
}

/// redb reads and writes whole blocks, except for its own header, which is shorter than one.
fn block_hashes(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let offsets = (offset..u64::MAX).step_by(BLOCK_LEN);
    offsets.zip(bytes.chunks_exact(BLOCK_LEN).map(xxh3_64))
}

//! What stands between redb and a store's file.

use std::{collections::BTreeSet, io, sync::Arc};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::header;

/// The whole file. It stays open while databases come and go on it.
pub(super) type Disk = Arc<dyn StorageBackend>;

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
    pub fn over(file: B) -> Disk {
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

/// The part of the file that is the database.
#[derive(Debug)]
pub(super) struct AfterHeader(pub Disk);

impl StorageBackend for AfterHeader {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.len()?.saturating_sub(header::LEN))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset.saturating_add(header::LEN), out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len.saturating_add(header::LEN))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset.saturating_add(header::LEN), data)
    }
}

/// Reads as the database does, and keeps what is written to it in memory.
///
/// redb's read-only mode refuses a file that was not closed, and its writing mode changes a file
/// before it has checked it. On this it can do either, and the file is left alone.
#[derive(Debug)]
pub(super) struct Scratch {
    original: AfterHeader,
    edits: Mutex<Edits>,
}

#[derive(Debug)]
struct Edits {
    len: u64,
    /// How much of the original has not been cut off.
    kept: u64,
    /// Offsets and bytes, oldest first. Opening and closing a database make only a few.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Scratch {
    pub fn over(original: AfterHeader) -> Result<Self, BackendError> {
        let len = original.len()?;
        let edits = Mutex::new(Edits {
            len,
            kept: len,
            writes: Vec::new(),
        });
        Ok(Self { original, edits })
    }
}

impl StorageBackend for Scratch {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.edits.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let edits = self.edits.lock();
        if offset.saturating_add(out.len() as u64) > edits.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let (kept, grown) = out.split_at_mut(count_before(edits.kept, offset, out));
        if !kept.is_empty() {
            self.original.read(offset, kept)?;
        }
        grown.fill(0);
        for (at, data) in &edits.writes {
            let from = &data[count_before(offset, *at, data)..];
            let untouched = count_before(*at, offset, out);
            let to = &mut out[untouched..];
            let shared = from.len().min(to.len());
            to[..shared].copy_from_slice(&from[..shared]);
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut edits = self.edits.lock();
        edits.len = len;
        edits.kept = edits.kept.min(len);
        for (at, data) in &mut edits.writes {
            data.truncate(count_before(len, *at, data));
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.edits.lock().writes.push((offset, data.to_vec()));
        Ok(())
    }
}

/// How many of `bytes`, which start at `offset`, lie before `limit`.
fn count_before(limit: u64, offset: u64, bytes: &[u8]) -> usize {
    limit.saturating_sub(offset).min(bytes.len() as u64) as usize
}

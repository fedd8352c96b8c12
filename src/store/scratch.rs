//! A copy of the database that can be opened, checked and recovered without touching the file.

use std::io;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::disk::Body;

/// Reads as the database does, and keeps what is written to it in memory.
///
/// redb's read-only mode refuses a file that was not closed, and its writing mode changes a file
/// before it has checked it. On this it can do either, and the file is left alone.
#[derive(Debug)]
pub(super) struct Scratch {
    original: Body,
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
    pub fn over(original: Body) -> Result<Self, BackendError> {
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

//! Where the history's files are: in a directory, or in memory. No file is kept open, since a
//! group may have thousands of guests. Every call on a directory blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{crdt::Timestamp, os, private_files};

#[derive(Clone)]
pub(crate) enum Shelf {
    Dir(PathBuf),
    Memory(Arc<Mutex<BTreeMap<String, InMemory>>>),
}

#[derive(Default)]
pub(crate) struct InMemory {
    bytes: Vec<u8>,
    written: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub bytes: u64,
    pub written: Timestamp,
}

impl Shelf {
    pub fn in_memory() -> Self {
        Self::Memory(Arc::default())
    }

    pub(super) fn list(&self) -> Vec<(String, Listed)> {
        match self {
            Self::Dir(dir) => {
                let listed = |file: io::Result<fs::DirEntry>| {
                    let file = file.ok()?;
                    let metadata = file.metadata().ok()?;
                    let (bytes, written) = (metadata.len(), metadata.modified().ok()?.into());
                    let name = file.file_name().into_string().ok()?;
                    Some((name, Listed { bytes, written }))
                };
                let files = fs::read_dir(dir).into_iter().flatten();
                files.filter_map(listed).collect()
            }
            Self::Memory(files) => {
                let listed = |(name, file): (&String, &InMemory)| {
                    let (bytes, written) = (file.bytes.len() as u64, file.written);
                    (name.clone(), Listed { bytes, written })
                };
                files.lock().iter().map(listed).collect()
            }
        }
    }

    /// A file that is written from its start is made if it is missing.
    pub(super) fn write(
        &self,
        name: &str,
        offset: u64,
        bytes: &[u8],
        now: Timestamp,
    ) -> io::Result<()> {
        match self {
            Self::Dir(dir) => {
                let path = dir.join(name);
                let mut file = match File::options().write(true).open(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && offset == 0 => {
                        private_files::create_dir(dir)?;
                        private_files::create(&path)?
                    }
                    opened => opened?,
                };
                file.seek(SeekFrom::Start(offset))?;
                file.write_all(bytes)
            }
            Self::Memory(files) => {
                let mut files = files.lock();
                let file = files.entry(name.into()).or_default();
                file.written = now;
                let mut cursor = io::Cursor::new(&mut file.bytes);
                cursor.set_position(offset);
                cursor.write_all(bytes)
            }
        }
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        match self {
            Self::Dir(dir) => fs::remove_file(dir.join(name)),
            Self::Memory(files) => {
                files.lock().remove(name);
                Ok(())
            }
        }
    }

    /// Returns once all removals are durable.
    pub(super) fn sync(&self) -> io::Result<()> {
        match self {
            Self::Dir(dir) if dir.is_dir() => os::sync_dir(dir),
            _ => Ok(()),
        }
    }

    pub(super) fn reader(&self, name: String, offset: u64) -> FileReader {
        FileReader {
            shelf: self.clone(),
            name,
            offset,
        }
    }
}

pub(super) struct FileReader {
    shelf: Shelf,
    name: String,
    offset: u64,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.shelf {
            Shelf::Dir(dir) => {
                let mut file = File::open(dir.join(&self.name))?;
                file.seek(SeekFrom::Start(self.offset))?;
                file.read(buffer)?
            }
            Shelf::Memory(files) => {
                let files = files.lock();
                let file = files.get(&self.name).ok_or(io::ErrorKind::NotFound)?;
                let mut cursor = io::Cursor::new(&file.bytes);
                cursor.set_position(self.offset);
                cursor.read(buffer)?
            }
        };
        self.offset += count as u64;
        Ok(count)
    }
}

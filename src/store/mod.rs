//! The durable replica: one file, which holds a short header and then a redb database.
//!
//! *Removed* means seen and not live, so an entry that the disk loses would read as a remove and
//! spread to the whole group. The store therefore loads all of a state or refuses it, and writes
//! to a file only after checking it. `docs/formats.md` describes the format.

pub(crate) mod backup;
pub(crate) mod catch_up;
mod disk;
mod error;
mod header;
mod lock;
mod owner;
mod read_only;
mod scratch;
mod tables;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
};

use redb::{
    Database, StorageBackend,
    backends::{FileBackend, InMemoryBackend},
};

pub use error::Error;
pub(crate) use lock::DirLock;
pub(crate) use owner::{GuestKey, Owner};

use self::{
    disk::{Body, Outline, Resyncing, StoreFile},
    error::Cause,
    read_only::ReadOnly,
    scratch::Scratch,
    tables::Revision,
};
use crate::{
    crdt::{Replica, Writer},
    device::Grant,
    os, private_files,
    sync::Commit,
};

const FILE_NAME: &str = "store";
/// A new store is built under this name, so that [`FILE_NAME`] is always a whole one.
const DRAFT_NAME: &str = "store.new";
const SUCCESSOR_NAME: &str = "store.next";
/// Reads are served by the replica, so the cache need only hold the upper levels of the trees.
const CACHE_BYTES: usize = 4 << 20;

/// A replica's copy on disk. Every call blocks.
pub(crate) struct Store {
    path: PathBuf,
    disk: StoreFile,
    owner: Owner,
    /// Whether the header on disk has the current format version.
    is_current: bool,
    /// The state that the disk is known to have.
    saved: Revision,
    /// Absent until the first commit and after a failed one. redb writes to a file even to open
    /// it, which a full disk would refuse.
    database: Option<Database>,
    /// What loading verified, which spares the first commit from doing it again.
    loaded: Option<(Body, Outline)>,
    /// A lock on the store itself, which keeps a second peer out even if `lock` is deleted.
    lock: Option<DirLock>,
}

impl Store {
    pub fn exists(dir: &Path) -> bool {
        dir.join(FILE_NAME).exists()
    }

    /// Whose the store in `dir` is, if there is one. That of another group is refused.
    pub fn owner(dir: &Path, group: [u8; 16]) -> Result<Option<Owner>, Error> {
        owner_at(&dir.join(FILE_NAME), group)
    }

    /// Builds, durably, the store that is to follow the one in `dir` once the device is `owner`.
    pub fn prepare_successor(dir: &Path, owner: Owner, state: &Commit) -> Result<(), Error> {
        let path = dir.join(SUCCESSOR_NAME);
        let build = || {
            initialise(
                FileBackend::new(private_files::create_draft(&path)?),
                owner,
                state,
            )?;
            Ok(os::sync_dir(dir)?)
        };
        contain_panics(build).map_err(|cause| cause.at(&path))
    }

    /// Puts a prepared successor in place if the device has become its `owner`, and else drops it.
    pub fn settle_successor(dir: &Path, owner: Owner) -> Result<(), Error> {
        let (path, successor) = (dir.join(FILE_NAME), dir.join(SUCCESSOR_NAME));
        if !successor.exists() {
            return Ok(());
        }
        if owner_at(&path, owner.group)? == Some(owner) {
            // It does no harm where it cannot be deleted.
            fs::remove_file(&successor).ok();
        } else if owner_at(&successor, owner.group) == Ok(Some(owner)) {
            let renamed = fs::rename(&successor, &path).and_then(|()| os::sync_dir(dir));
            renamed.map_err(|cause| Cause::Io(cause).at(&path))?;
        }
        Ok(())
    }

    /// Puts in its place, all at once and durably, a store that holds `state` under the same key and
    /// another `grant`. After an error the disk may have either, so the next call must be this again.
    pub fn replace(&mut self, grant: &Grant, state: &Commit) -> Result<(), Error> {
        let (owner, draft) = (self.owner.with_grant(grant), self.dir().join(DRAFT_NAME));
        let build = || {
            let file = private_files::create_draft(&draft)?;
            initialise(FileBackend::new(file), owner, state)?;
            // Windows renames nothing over a file that is held.
            self.close();
            Ok(fs::rename(&draft, &self.path)?)
        };
        contain_panics(build).map_err(|cause| {
            // It may be what has filled the disk.
            fs::remove_file(&draft).ok();
            cause.at(&self.path)
        })?;
        (*self, _) = Self::open(self.dir(), owner, Writer::new(0))?;
        Ok(())
    }

    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn delete(self) -> Result<(), Error> {
        let path = self.path.clone();
        drop(self);
        fs::remove_file(&path).map_err(|cause| Cause::Io(cause).at(&path))
    }

    /// Loads the store in `dir`, first creating it if there is none. Hold the [`DirLock`].
    ///
    /// It never writes to an existing store.
    pub fn open(dir: &Path, owner: Owner, writer: Writer) -> Result<(Self, Replica), Error> {
        let path = dir.join(FILE_NAME);
        let file = open_or_create(dir, owner).map_err(|cause| cause.at(&path))?;
        let lock = DirLock::of_store(&file, dir, &path)?;
        let (mut store, replica) = Self::load(path, FileBackend::new(file), owner, writer)?;
        store.lock = Some(lock);
        Ok((store, replica))
    }

    /// Loads the store in `dir`, on a read-only mount. Every commit fails.
    pub fn open_read_only(
        dir: &Path,
        owner: Owner,
        writer: Writer,
    ) -> Result<(Self, Replica), Error> {
        let path = dir.join(FILE_NAME);
        let file = File::open(&path).map_err(|cause| Cause::Io(cause).at(&path))?;
        Self::load(path, ReadOnly(FileBackend::new(file)), owner, writer)
    }

    /// Saves all of `commit` or none of it. It is durable once this returns `Ok`.
    ///
    /// After an error the disk may have either state, so the next commit must cover the same
    /// dots. That call opens the database afresh.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), Error> {
        self.check_not_deleted()?;
        contain_panics(|| {
            let database = self.database.take().map_or_else(|| self.reopen(), Ok)?;
            if !self.is_current {
                header::upgrade(&self.disk, self.owner)?;
                self.is_current = true;
            }
            let revision = tables::apply(&database, self.saved, commit)?;
            header::write_receipt(&self.disk, revision.commits)?;
            self.saved = revision;
            self.database = Some(database);
            Ok(())
        })
        .map_err(|cause| cause.at(&self.path))
    }

    /// Lets go of the file. Any later commit fails, on finding an empty one in its place.
    fn close(&mut self) {
        // Every commit is durable already. Closing only trims the file and spares a recovery.
        let _ = contain_panics(|| Ok(self.database.take().map(Database::close)));
        self.disk = Resyncing::over(InMemoryBackend::new());
        (self.loaded, self.lock) = (None, None);
    }

    /// A write to a deleted file would succeed, and be gone at the next start.
    fn check_not_deleted(&self) -> Result<(), Error> {
        match self.lock.as_ref().is_some_and(DirLock::is_deleted) {
            true => Err(Error::Deleted {
                path: self.path.clone(),
            }),
            false => Ok(()),
        }
    }

    fn load(
        path: PathBuf,
        file: impl StorageBackend,
        owner: Owner,
        writer: Writer,
    ) -> Result<(Self, Replica), Error> {
        let disk = Resyncing::over(file);
        let mut replica = Replica::new(writer);
        let (saved, is_current, loaded) = contain_panics(|| {
            let outline = Outline::of(&disk)?;
            let Inspected {
                body,
                copy,
                revision,
            } = inspect(&disk, owner)?;
            tables::load(&copy, revision, &mut replica)?;
            // A killed process may have left its last commit in the system's cache only, and
            // the peer is about to tell its neighbours that it has all of this on disk.
            disk.sync_data()?;
            Ok((revision, header::is_current(&disk, owner)?, (body, outline)))
        })
        .map_err(|cause| cause.at(&path))?;
        let store = Self {
            path,
            disk,
            owner,
            is_current,
            saved,
            database: None,
            loaded: Some(loaded),
            lock: None,
        };
        Ok((store, replica))
    }

    /// Opens the database for writing, if it still has the state that commits build on.
    fn reopen(&mut self) -> Result<Database, Cause> {
        // The body refuses any block that has changed since it was verified.
        if let Some((body, outline)) = self.loaded.take()
            && outline == Outline::of(&self.disk)?
        {
            return Ok(builder().create_with_backend(body)?);
        }
        let Inspected { body, revision, .. } = inspect(&self.disk, self.owner)?;
        let failed_commit_took_effect = revision.commits == self.saved.commits.wrapping_add(1);
        if revision != self.saved && !failed_commit_took_effect {
            return Err(Cause::damaged("it was replaced while in use"));
        }
        self.saved = revision;
        Ok(builder().create_with_backend(body)?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

/// A store that has passed its checks.
struct Inspected {
    /// The database in the file, which from now on must stay as it was checked.
    body: Body,
    /// A scratch copy of it, to read from.
    copy: Database,
    revision: Revision,
}

/// Checks the header and all of redb's checksums, and recovers from a crash, on a scratch copy.
fn inspect(disk: &StoreFile, owner: Owner) -> Result<Inspected, Cause> {
    let acknowledged = header::check(disk, owner)?;
    let body = Body::of(disk);
    let copy = builder()
        .set_check_integrity_on_open(true)
        .create_with_backend(Scratch::over(body.clone())?)?;
    let revision = tables::revision(&copy)?;
    if revision.commits < acknowledged {
        // redb took the damage for a commit that a crash cut short, and went back to an older one.
        return Err(Cause::damaged("its latest commit is unreadable"));
    }
    Ok(Inspected {
        body,
        copy,
        revision,
    })
}

fn owner_at(path: &Path, group: [u8; 16]) -> Result<Option<Owner>, Error> {
    let read = || header::owner(&Resyncing::over(FileBackend::new(File::open(path)?)), group);
    let owner = path.exists().then(read).transpose();
    owner.map_err(|cause| cause.at(path))
}

fn open_or_create(dir: &Path, owner: Owner) -> Result<File, Cause> {
    let path = dir.join(FILE_NAME);
    // A dangling link is not absent: it may lead to a disk that is not mounted yet.
    if fs::symlink_metadata(&path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        let draft = dir.join(DRAFT_NAME);
        let file = private_files::create_draft(&draft)?;
        initialise(FileBackend::new(file), owner, &Commit::default())?;
        fs::rename(&draft, &path)?;
    }
    let file = os::hold(&path)?;
    // Also for a store that exists, whose maker may have been killed just after the rename.
    os::sync_dir(dir)?;
    Ok(file)
}

/// Writes a store that holds `state` to an empty `file`, durably.
fn initialise(file: impl StorageBackend, owner: Owner, state: &Commit) -> Result<(), Cause> {
    let disk = Resyncing::over(file);
    header::write(&disk, owner)?;
    let database = builder().create_with_backend(Body::of(&disk))?;
    tables::apply(&database, Revision::default(), state)?;
    Ok(database.close()?)
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// The last resort, for damage that gets past the checksums and trips an assertion in redb.
fn contain_panics<T>(work: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Cause::damaged("its database is malformed")))
}

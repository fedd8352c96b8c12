//! What differs between systems. Unix and Windows each have a module, with the same items.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{
        fs::{self, DirBuilder, File, OpenOptions, TryLockError},
        io,
        os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown, lchown},
        path::Path,
    };

    use nix::libc;
    use rustix::{
        fs::{FlockOperation, flock},
        io::Errno,
    };

    pub const DATAGRAM_TOO_LARGE: i32 = libc::EMSGSIZE;
    pub const READ_ONLY_DISK: i32 = libc::EROFS;
    pub const TOO_MANY_FILES: &[i32] = &[libc::EMFILE, libc::ENFILE];
    /// Whether a lock on a file also keeps others from reading it.
    pub const LOCKS_BAR_READERS: bool = false;

    /// Makes the names in `dir` durable.
    pub fn sync_dir(dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    pub fn private_file() -> OpenOptions {
        File::options().mode(0o600).clone()
    }

    pub fn private_dir() -> DirBuilder {
        let mut builder = DirBuilder::new();
        builder.mode(0o700);
        builder
    }

    /// Gives `path` to its directory's owner, if this account may: through `file`, if it is open.
    pub fn give_to_parents_owner(path: &Path, file: Option<&File>) -> io::Result<()> {
        let parent = fs::metadata(path.with_file_name("."))?;
        let (user, group) = (Some(parent.uid()), Some(parent.gid()));
        _ = match file {
            Some(file) => fchown(file, user, group),
            None => lchown(path, user, group),
        };
        Ok(())
    }

    /// Opens, for reading and writing, a file that must keep its name for as long as it is open.
    /// Here that cannot be enforced, so ask [`is_deleted`].
    pub fn hold(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).open(path)
    }

    pub fn is_deleted(file: &File) -> bool {
        file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// The same `flock` as [`File::try_lock`], which `std` does not offer on Android.
    pub fn try_lock(file: &File) -> Result<(), TryLockError> {
        flock(file, FlockOperation::NonBlockingLockExclusive).map_err(|errno| match errno {
            Errno::WOULDBLOCK => TryLockError::WouldBlock,
            _ => TryLockError::Error(errno.into()),
        })
    }

    pub fn unlock(file: &File) -> io::Result<()> {
        Ok(flock(file, FlockOperation::Unlock)?)
    }

    /// For the outcome of setting a Unix socket's timeout. macOS refuses that once the other end
    /// has closed. Nothing can block then, and what that end sent last is still to be read.
    pub fn unless_hung_up(outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::{
        fs::{DirBuilder, File, OpenOptions, TryLockError},
        io,
        os::windows::fs::OpenOptionsExt,
        path::Path,
    };

    /// `WSAEMSGSIZE`.
    pub const DATAGRAM_TOO_LARGE: i32 = 10040;
    /// `ERROR_WRITE_PROTECT`.
    pub const READ_ONLY_DISK: i32 = 19;
    /// `ERROR_TOO_MANY_OPEN_FILES`.
    pub const TOO_MANY_FILES: &[i32] = &[4];
    pub const LOCKS_BAR_READERS: bool = true;

    const FILE_SHARE_READ: u32 = 1;
    const FILE_SHARE_WRITE: u32 = 2;
    /// Without it, a directory cannot be opened.
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

    /// NTFS flushes a directory that is open for writing. Others may refuse, and have no other way.
    pub fn sync_dir(dir: &Path) -> io::Result<()> {
        let mut options = File::options();
        options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
        _ = options.open(dir).and_then(|dir| dir.sync_all());
        Ok(())
    }

    /// Files and directories inherit who may use them.
    pub fn private_file() -> OpenOptions {
        File::options()
    }

    pub fn private_dir() -> DirBuilder {
        DirBuilder::new()
    }

    pub fn give_to_parents_owner(_: &Path, _: Option<&File>) -> io::Result<()> {
        Ok(())
    }

    /// Until the file is closed, no one can delete, move or replace it, not even this process.
    pub fn hold(path: &Path) -> io::Result<File> {
        let shared = FILE_SHARE_READ | FILE_SHARE_WRITE;
        (File::options().read(true).write(true).share_mode(shared)).open(path)
    }

    pub fn is_deleted(_held: &File) -> bool {
        false
    }

    pub fn try_lock(file: &File) -> Result<(), TryLockError> {
        file.try_lock()
    }

    pub fn unlock(file: &File) -> io::Result<()> {
        file.unlock()
    }
}

//! Making the files of a peer's directory, which only the directory's owner may read.
//!
//! Each is given to that owner, so that a command run by root does not lock a service out. For
//! any other account the change of owner fails, and is not needed.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::os;

/// Makes a file for reading and writing. It fails if the name is taken, even by a link, so root
/// never gives away a file that it did not make.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    let file = os::private_file()
        .read(true)
        .write(true)
        .create_new(true)
        .open(path)?;
    os::give_to_parents_owner(path, Some(&file))?;
    Ok(file)
}

/// As [`create`], in place of a draft that a kill left behind.
pub(crate) fn create_draft(path: &Path) -> io::Result<File> {
    fs::remove_file(path).ok();
    create(path)
}

/// Gives a file new contents all at once, durably. The caller is the only writer of `path`.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_dir(dir)?;
    // Always the same name, so that kills leave at most one draft behind.
    let draft = path.with_extension("new");
    let mut file = create_draft(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(draft, &path)?;
    os::sync_dir(dir)
}

/// Makes a directory inside a peer's directory, durably, unless it is there.
pub(crate) fn create_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    os::private_dir().create(path)?;
    os::give_to_parents_owner(path, None)?;
    os::sync_dir(&path.join(".."))
}

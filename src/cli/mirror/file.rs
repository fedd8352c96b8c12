//! Writing the mirrored file.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use xattr::FileExt;

/// Keeps the file's inode, so that a mount of it sees the change. A reader may see it half written.
pub fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

/// A reader sees the old text or the new, even after a crash. A link, the mode, the owner and
/// the extended attributes, such as ACLs and SELinux labels, stay.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = follow_links(&std::path::absolute(path)?)?;
    let old = fs::metadata(&path).ok();
    let Some(dir) = path
        .parent()
        .filter(|_| old.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return Err(io::Error::other("it is not a regular file"));
    };
    let mode = old
        .as_ref()
        .map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
    let mut new = tempfile::Builder::new()
        .prefix(".dotset-")
        .permissions(mode)
        .tempfile_in(dir)?;
    if let Some(old) = old {
        // Only root can give a file away, but anyone can keep it in a group of theirs.
        fchown(&new, None, Some(old.gid())).ok();
        fchown(&new, Some(old.uid()), None).ok();
        for name in xattr::list(&path).into_iter().flatten() {
            if let Ok(Some(value)) = xattr::get(&path, &name) {
                new.as_file().set_xattr(&name, &value).ok();
            }
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path)
        .map(drop)
        .map_err(|failure| match failure.error.kind() {
            io::ErrorKind::ResourceBusy => {
                io::Error::other("it is a mount, which cannot be replaced: use --in-place")
            }
            _ => failure.error,
        })
}

/// Where a write to `path` would go, even through a link to a file that is yet to be made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => follow_links(&path.with_file_name("").join(target)),
            Err(_) => Ok(path.into()),
        },
        outcome => outcome,
    }
}

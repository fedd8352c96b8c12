//! Where the socket is, and who can open it.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown, symlink},
        net::{SocketAddr, UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use nix::unistd::Group;

const FILE_NAME: &str = "socket";
/// A private directory, where the socket gets its permissions before anyone can reach it.
const STAGING_DIR: &str = "socket.new";

/// Connects to the socket in `dir`, however long that path is.
///
/// With no peer there, it fails with [`ErrorKind::NotFound`], or [`ErrorKind::ConnectionRefused`]
/// if the last one was killed.
pub fn connect(dir: impl AsRef<Path>) -> io::Result<UnixStream> {
    by_short_path(dir.as_ref(), |path| UnixStream::connect(path))
}

/// The socket's place. Its file is removed when this is dropped.
pub(super) struct SocketFile {
    dir: PathBuf,
    gid: Option<u32>,
}

impl SocketFile {
    /// Whether the file is gone from a directory that is still there.
    pub fn is_deleted(&self) -> bool {
        self.dir.is_dir()
            && self
                .dir
                .join(FILE_NAME)
                .try_exists()
                .is_ok_and(|exists| !exists)
    }

    pub fn bind(&self) -> io::Result<UnixListener> {
        let staging = self.dir.join(STAGING_DIR);
        clear_staging(&staging);
        DirBuilder::new().mode(0o700).create(&staging)?;
        let listener = bind_through(&staging, &self.dir, self.gid);
        clear_staging(&staging);
        listener
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(self.dir.join(FILE_NAME)).ok();
    }
}

/// Makes the socket in `dir`, in place of a stale one, for this account and for `group`.
pub(super) fn bind(dir: &Path, group: Option<&str>) -> io::Result<(UnixListener, SocketFile)> {
    let gid = group.map(group_id).transpose()?;
    let dir = std::path::absolute(dir)?;
    DirBuilder::new().mode(0o700).recursive(true).create(&dir)?;
    check_vacant(&dir)?;
    let file = SocketFile { dir, gid };
    Ok((file.bind()?, file))
}

fn bind_through(staging: &Path, dir: &Path, gid: Option<u32>) -> io::Result<UnixListener> {
    let listener = by_short_path(staging, |path| UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    let socket = staging.join(FILE_NAME);
    if let Some(gid) = gid {
        chown(&socket, None, Some(gid)).map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("{cause}; the peer's account must be in the socket's group"),
            )
        })?;
        let_group_pass(dir, gid)?;
    }
    fs::set_permissions(
        &socket,
        Permissions::from_mode(if gid.is_some() { 0o660 } else { 0o600 }),
    )?;
    fs::rename(socket, dir.join(FILE_NAME))?;
    Ok(listener)
}

fn clear_staging(staging: &Path) {
    fs::remove_file(staging.join(FILE_NAME)).ok();
    fs::remove_dir(staging).ok();
}

fn check_vacant(dir: &Path) -> io::Result<()> {
    match fs::symlink_metadata(dir.join(FILE_NAME)) {
        Ok(file) if !file.file_type().is_socket() => Err(io::Error::new(
            ErrorKind::AlreadyExists,
            format!("a file called {FILE_NAME} is in the way; move it"),
        )),
        Ok(_) if connect(dir).is_ok() => Err(io::Error::new(
            ErrorKind::AddrInUse,
            "a running peer has its socket there; use another directory",
        )),
        _ => Ok(()),
    }
}

fn group_id(name: &str) -> io::Result<u32> {
    let named = Group::from_name(name)?.map(|group| group.gid.as_raw());
    named.or_else(|| name.parse().ok()).ok_or_else(|| {
        io::Error::new(
            ErrorKind::NotFound,
            format!("this machine has no group {name:?}; make it with groupadd"),
        )
    })
}

/// Lets the group reach files in `dir` by name, without letting it list or change the directory.
fn let_group_pass(dir: &Path, gid: u32) -> io::Result<()> {
    let present = fs::metadata(dir)?;
    let pass_bit = if present.gid() == gid { 0o010 } else { 0o001 };
    if present.mode() & pass_bit == 0 {
        fs::set_permissions(dir, Permissions::from_mode(present.mode() & !0o070 | 0o010))?;
        chown(dir, None, Some(gid))?;
    }
    Ok(())
}

/// A socket's address holds about 100 bytes, so a deeper `dir` is reached by a temporary link.
fn by_short_path<T>(dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = dir.join(FILE_NAME);
    if SocketAddr::from_pathname(&path).is_ok() {
        return act(&path);
    }
    // Not TMPDIR, which may be as deep.
    let shortcut = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")?;
    let link = shortcut.path().join("dir");
    symlink(std::path::absolute(dir)?, &link)?;
    act(&link.join(FILE_NAME))
}

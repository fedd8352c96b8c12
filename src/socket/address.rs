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
use parking_lot::Mutex;

const FILE_NAME: &str = "socket";
const READERS_FILE_NAME: &str = "socket.read";
/// A private directory, where the socket gets its permissions before anyone can reach it.
const STAGING_DIR: &str = "socket.new";

/// Whom a socket is for. Each has a file of its own, so that the system decides who is in its group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Writers,
    Readers,
}

impl Audience {
    fn file_name(self) -> &'static str {
        match self {
            Self::Writers => FILE_NAME,
            Self::Readers => READERS_FILE_NAME,
        }
    }
}

/// Connects to the socket in `dir`, however long that path is. An account that may not use it
/// gets the [readers' socket](crate::Peer::open_reader_socket_in), if it may use that.
///
/// With no peer there, it fails with [`ErrorKind::NotFound`], or [`ErrorKind::ConnectionRefused`]
/// if the last one was killed.
pub fn connect(dir: impl AsRef<Path>) -> io::Result<UnixStream> {
    let dir = dir.as_ref();
    connect_to(dir, Audience::Writers).or_else(|error| {
        if error.kind() != ErrorKind::PermissionDenied {
            return Err(error);
        }
        connect_to(dir, Audience::Readers).map_err(|second| match second.kind() {
            ErrorKind::NotFound => error,
            _ => second,
        })
    })
}

fn connect_to(dir: &Path, audience: Audience) -> io::Result<UnixStream> {
    by_short_path(dir, audience.file_name(), |path| UnixStream::connect(path))
}

/// The socket's place. Its file is removed when this is dropped.
pub(super) struct SocketFile {
    dir: PathBuf,
    pub audience: Audience,
    gid: Option<u32>,
}

impl SocketFile {
    /// Whether the file is gone from a directory that is still there.
    pub fn is_deleted(&self) -> bool {
        self.dir.is_dir() && self.path().try_exists().is_ok_and(|exists| !exists)
    }

    pub fn bind(&self) -> io::Result<UnixListener> {
        // The two sockets of a directory may be made again at the same moment.
        static STAGING: Mutex<()> = Mutex::new(());
        let _staging = STAGING.lock();
        let staging = self.dir.join(STAGING_DIR);
        clear_staging(&staging);
        DirBuilder::new().mode(0o700).create(&staging)?;
        let listener = self.bind_through(&staging);
        clear_staging(&staging);
        listener
    }

    fn bind_through(&self, staging: &Path) -> io::Result<UnixListener> {
        let listener = by_short_path(staging, FILE_NAME, |path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        let socket = staging.join(FILE_NAME);
        if let Some(gid) = self.gid {
            chown(&socket, None, Some(gid)).map_err(|cause| {
                io::Error::new(
                    cause.kind(),
                    format!("{cause}; the peer's account must be in the socket's group"),
                )
            })?;
            let_group_pass(&self.dir, gid, self.audience)?;
        }
        let mode = if self.gid.is_some() { 0o660 } else { 0o600 };
        fs::set_permissions(&socket, Permissions::from_mode(mode))?;
        fs::rename(socket, self.path())?;
        Ok(listener)
    }

    fn path(&self) -> PathBuf {
        self.dir.join(self.audience.file_name())
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(self.path()).ok();
    }
}

/// Makes the socket in `dir`, in place of a stale one, for this account and for `group`.
pub(super) fn bind(
    dir: &Path,
    audience: Audience,
    group: Option<&str>,
) -> io::Result<(UnixListener, SocketFile)> {
    let gid = group.map(group_id).transpose()?;
    let dir = std::path::absolute(dir)?;
    DirBuilder::new().mode(0o700).recursive(true).create(&dir)?;
    check_vacant(&dir, audience)?;
    let file = SocketFile { dir, audience, gid };
    Ok((file.bind()?, file))
}

fn clear_staging(staging: &Path) {
    fs::remove_file(staging.join(FILE_NAME)).ok();
    fs::remove_dir(staging).ok();
}

fn check_vacant(dir: &Path, audience: Audience) -> io::Result<()> {
    let name = audience.file_name();
    match fs::symlink_metadata(dir.join(name)) {
        Ok(file) if !file.file_type().is_socket() => Err(io::Error::new(
            ErrorKind::AlreadyExists,
            format!("a file called {name} is in the way; move it"),
        )),
        Ok(_) if connect_to(dir, audience).is_ok() => Err(io::Error::new(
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
fn let_group_pass(dir: &Path, gid: u32, audience: Audience) -> io::Result<()> {
    let present = fs::metadata(dir)?;
    let pass_bit = if present.gid() == gid { 0o010 } else { 0o001 };
    if present.mode() & pass_bit != 0 {
        Ok(())
    } else if audience == Audience::Readers && present.mode() & 0o010 != 0 {
        // A directory has one group, and that is taken. Each file in it has its own permissions.
        fs::set_permissions(dir, Permissions::from_mode(present.mode() | 0o001))
    } else {
        fs::set_permissions(dir, Permissions::from_mode(present.mode() & !0o070 | 0o010))?;
        chown(dir, None, Some(gid))
    }
}

/// A socket's address holds about 100 bytes, so a deeper `dir` is reached by a temporary link.
fn by_short_path<T>(
    dir: &Path,
    name: &str,
    act: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let path = dir.join(name);
    if SocketAddr::from_pathname(&path).is_ok() {
        return act(&path);
    }
    // Not TMPDIR, which may be as deep.
    let shortcut = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")?;
    let link = shortcut.path().join("dir");
    symlink(std::path::absolute(dir)?, &link)?;
    act(&link.join(name))
}

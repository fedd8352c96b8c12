//! The local socket, by which the command line and programs in other languages reach a peer.
//!
//! It speaks JSON Lines, as `docs/socket.md` sets out. A peer opens it with
//! [`Peer::open_socket`]. This module has what a client in Rust would otherwise write itself.

mod address;
mod budget;
mod failure;
mod history;
mod json;
mod lines;
mod reads;
mod report;
mod request;
mod server;
mod session;
mod writes;

use std::{
    io,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

pub use address::connect;
pub use json::{JsonMember, JsonPair, Record, parse_set};
use server::Server;

use crate::peer::{Error, Peer, setup::blocking};

impl Peer {
    /// Opens the [local socket](self) in this peer's directory, so that `dotset --dir DIR ...`
    /// works on it. Only this account can connect. The socket ends with the peer.
    pub async fn open_socket(&self) -> Result<(), Error> {
        self.open_socket_in(self.dir().ok_or(Error::NoDirectory)?, None)
            .await
    }

    /// As [`open_socket`](Self::open_socket), in any directory, which is made if it is missing.
    ///
    /// The accounts of the Unix `group` may connect too, and do all but invite, revoke, forget and
    /// back up. If they
    /// could not pass through `dir`, it is given to that group with the right to do only that.
    pub async fn open_socket_in(
        &self,
        dir: impl Into<PathBuf>,
        group: Option<&str>,
    ) -> Result<(), Error> {
        let (dir, group) = (dir.into(), group.map(String::from));
        self.running()?;
        let (listener, file) = blocking({
            let dir = dir.clone();
            move || address::bind(&dir, group.as_deref()).map_err(failed_in(&dir))
        })
        .await?;
        let listener = tokio::net::UnixListener::from_std(listener).map_err(failed_in(&dir))?;
        self.shared.spawn(Server::new(self).accept(listener, file));
        Ok(())
    }

    /// A connection that speaks the [local socket](self)'s protocol with this peer, whether or
    /// not the socket is open. It blocks, so use it off the runtime's threads.
    #[doc(hidden)]
    pub async fn socket_client(&self) -> io::Result<UnixStream> {
        let (client, served) = UnixStream::pair()?;
        Server::new(self).serve_own(served)?;
        Ok(client)
    }
}

fn failed_in(dir: &Path) -> impl FnOnce(io::Error) -> Error {
    let dir = dir.to_owned();
    |cause| Error::Socket { dir, cause }
}

//! Accepting clients, and ending them with the peer.
//!
//! Each client gets a thread, so that parsing, sorting and a stalled reader never block the
//! runtime. A task ends the thread when the client hangs up or the peer stops.

use std::{
    io,
    net::Shutdown,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use nix::libc::{MSG_DONTWAIT, MSG_NOSIGNAL};
use socket2::SockRef;
use tokio::{
    io::AsyncWriteExt,
    net::UnixListener,
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    address::{self, Audience, SocketFile},
    budget::Budget,
    dispatch,
    failure::{Code, Failure},
    reply::Reply,
    session::{Connection, Host},
};
use crate::peer::{Error, Peer, blocking};

const MAX_CLIENTS: usize = 256;
/// How long a newcomer waits for a place: long enough for idle clients to notice and leave.
const PLACE_WAIT: Duration = Duration::from_secs(3);
const HANG_UP_CHECK: Duration = Duration::from_secs(1);
/// How long a stopping peer lets a client take the reply that is under way.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// How often to see whether the socket's file was deleted.
const FILE_CHECK: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(200);

impl Peer {
    /// Opens the [local socket](crate::socket) in this peer's directory, so that `dotset --dir DIR ...`
    /// works on it. Only this account can connect. The socket ends with the peer.
    pub async fn open_socket(&self) -> Result<(), Error> {
        self.open_socket_in(self.dir().ok_or(Error::NoDirectory)?, None)
            .await
    }

    /// As [`open_socket`](Self::open_socket), in any directory, which is made if it is missing.
    ///
    /// The accounts of the Unix `group` may connect too, and do all but invite, revoke, forget and
    /// back up. If they could not pass through `dir`, it is given to that group with the right to
    /// do only that.
    pub async fn open_socket_in(
        &self,
        dir: impl Into<PathBuf>,
        group: Option<&str>,
    ) -> Result<(), Error> {
        self.open_socket_for(Audience::Writers, dir.into(), group)
            .await
    }

    /// Opens a second socket in `dir`, by which the accounts of the Unix `group` may read, and report
    /// their own jobs, and nothing else. [`connect`](crate::socket::connect) falls back to it.
    ///
    /// If they could not pass through `dir`, they are given the right to do only that. If another
    /// group has that right already, every account gets it, so open that group's socket first.
    pub async fn open_reader_socket_in(
        &self,
        dir: impl Into<PathBuf>,
        group: &str,
    ) -> Result<(), Error> {
        self.open_socket_for(Audience::Readers, dir.into(), Some(group))
            .await
    }

    async fn open_socket_for(
        &self,
        audience: Audience,
        dir: PathBuf,
        group: Option<&str>,
    ) -> Result<(), Error> {
        let group = group.map(String::from);
        self.running()?;
        let (listener, file) = blocking({
            let dir = dir.clone();
            move || address::bind(&dir, audience, group.as_deref()).map_err(failed_in(&dir))
        })
        .await?;
        let listener = tokio::net::UnixListener::from_std(listener).map_err(failed_in(&dir))?;
        self.spawn(Server::new(self).accept(listener, file));
        Ok(())
    }
}

fn failed_in(dir: &Path) -> impl FnOnce(io::Error) -> Error {
    let dir = dir.to_owned();
    |cause| Error::Socket { dir, cause }
}

#[derive(Clone)]
pub(super) struct Server {
    host: Host,
    /// One for each client that is served at once.
    places: Arc<Semaphore>,
    /// Bounds the newcomers that wait for a place, since each takes a descriptor.
    waiting_room: Arc<Semaphore>,
}

impl Server {
    pub fn new(peer: &Peer) -> Self {
        Self {
            host: Host {
                peer: peer.for_task(),
                budget: Budget::new(),
                runtime: Handle::current(),
            },
            places: Arc::new(Semaphore::new(MAX_CLIENTS)),
            waiting_room: Arc::new(Semaphore::new(MAX_CLIENTS)),
        }
    }

    async fn accept(self, mut listener: UnixListener, file: SocketFile) {
        loop {
            let outcome = match timeout(FILE_CHECK, listener.accept()).await {
                Ok(Ok((stream, _))) => {
                    self.queue(stream, file.audience).await;
                    Ok(())
                }
                Ok(Err(error)) => Err(error),
                Err(_) if file.is_deleted() => {
                    tracing::warn!("the local socket was deleted; opening it again");
                    let reopened = file.bind().and_then(UnixListener::from_std);
                    reopened.map(|reopened| listener = reopened)
                }
                Err(_) => Ok(()),
            };
            if let Err(error) = outcome {
                warn_of(error);
                sleep(ACCEPT_RETRY).await;
            }
        }
    }

    /// Newcomers wait side by side, so that each has its answer within [`PLACE_WAIT`].
    async fn queue(&self, stream: tokio::net::UnixStream, audience: Audience) {
        let (server, seat) = (
            self.clone(),
            self.waiting_room.clone().acquire_owned().await,
        );
        self.host.peer.spawn(async move {
            server.admit(stream, audience).await.unwrap_or_else(warn_of);
            drop(seat);
        });
    }

    async fn admit(
        &self,
        mut stream: tokio::net::UnixStream,
        audience: Audience,
    ) -> io::Result<()> {
        let Ok(Ok(place)) = timeout(PLACE_WAIT, self.places.clone().acquire_owned()).await else {
            let refusal = Failure::new(
                Code::Busy,
                format!("the peer has {MAX_CLIENTS} clients already: end some"),
            );
            let line = format!("{}\n", serde_json::to_string(&Reply::Error(refusal))?);
            stream.write_all(line.as_bytes()).await.ok();
            return Ok(());
        };
        let uid = stream.peer_cred()?.uid();
        let account = match audience {
            Audience::Writers => Account::of_writer(uid),
            Audience::Readers => {
                tokio::task::spawn_blocking(move || Account::of_reader(uid)).await?
            }
        };
        self.serve(stream.into_std()?, account, Some(place))
    }

    /// Answers `stream` on a thread of its own. A client in this process needs no `place`.
    pub fn serve(
        &self,
        stream: UnixStream,
        account: Account,
        place: Option<OwnedSemaphorePermit>,
    ) -> io::Result<()> {
        let stream = Arc::new(stream);
        let (gone, done) = (CancellationToken::new(), CancellationToken::new());
        let client = Connection {
            stream: stream.clone(),
            account,
            gone: gone.clone(),
        };
        let (server, running) = (self.clone(), done.clone().drop_guard());
        thread::Builder::new()
            .name("dotset-socket".into())
            .spawn(move || {
                let _held = (place, running);
                let _runtime = server.host.runtime.enter();
                dispatch::run(&server.host, &client, || {
                    server.places.available_permits() == 0
                });
            })?;
        let supervisor = Supervisor { stream, gone, done };
        self.host
            .peer
            .spawn_graceful(|stopping| supervisor.run(stopping));
        Ok(())
    }
}

/// An empty send fails once the other end has closed, and not if it has only ended its writing.
/// Like the writes of `std`, it raises no SIGPIPE, which the app may not be ignoring.
pub(super) fn has_hung_up(stream: &UnixStream) -> bool {
    let probe = SockRef::from(stream).send_with_flags(&[], MSG_DONTWAIT | MSG_NOSIGNAL);
    probe.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn warn_of(error: io::Error) {
    tracing::warn!(%error, "cannot take a client on the local socket");
}

/// Tells a client's thread when to give up. Dropping it does, too.
struct Supervisor {
    stream: Arc<UnixStream>,
    gone: CancellationToken,
    done: CancellationToken,
}

impl Supervisor {
    async fn run(self, stopping: CancellationToken) {
        tokio::select! {
            () = self.done.cancelled() => {}
            () = self.hang_up() => {}
            () = stopping.cancelled() => {
                self.stream.shutdown(Shutdown::Read).ok();
                timeout(STOP_GRACE, self.done.cancelled()).await.ok();
            }
        }
        let done = self.done.clone();
        drop(self);
        done.cancelled().await;
    }

    async fn hang_up(&self) {
        loop {
            sleep(HANG_UP_CHECK).await;
            if has_hung_up(&self.stream) {
                return;
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.gone.cancel();
        self.stream.shutdown(Shutdown::Both).ok();
    }
}

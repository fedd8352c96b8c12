//! From `--dir` to a peer that answers.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::runtime::Runtime;

use super::{advice, output::span, progress::Progress, queue::Place, values};
use crate::{
    peer::{Builder, Error, Peer},
    socket::{
        self, Client, ClientError, Upload,
        reply::{Greeting, Reply},
        request::{Call, Item},
    },
    store::Error as StoreError,
    trust::Error as NetError,
};

const RETRY: Duration = Duration::from_millis(20);
/// How long a command that would fail leaves for a peer that was started just before it.
const START_GRACE: Duration = Duration::from_secs(2);
/// The least time that a peer gets to answer, however short the lock's timeout is.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Directory", next_display_order = 900)]
pub struct Directory {
    /// The device's directory [default: dotset, in your data directory]
    #[arg(long, global = true, env = "DOTSET_DIR")]
    dir: Option<PathBuf>,
    /// How long to wait for another command to leave the directory
    #[arg(
        long,
        global = true,
        env = "DOTSET_LOCK_TIMEOUT",
        default_value = "60s",
        value_name = "TIME"
    )]
    #[arg(value_parser = values::time)]
    lock_timeout: Duration,
}

/// Who has the directory.
pub enum Holder {
    ThisProcess(Peer),
    RunningPeer(Box<Client>),
}

impl Directory {
    pub fn path(&self) -> Result<PathBuf> {
        let default =
            || directories::ProjectDirs::from("", "", "dotset").map(|dirs| dirs.data_dir().into());
        self.dir
            .clone()
            .or_else(default)
            .context("this account has no home directory: say where with --dir")
    }

    /// The running peer, or else one that is started here, offline, for as long as the client lives.
    pub fn open(&self) -> Result<Client> {
        self.open_now().or_else(|error| match error.downcast_ref() {
            // A first `dotset serve &` may be about to set it up.
            Some(Error::NotSetUp(_)) => self.open_after_grace(),
            _ => Err(error),
        })
    }

    /// Makes a request whose reply has many lines, and hands each to `each`.
    pub fn read(&self, request: impl Call, each: impl FnMut(Reply) -> Result<()>) -> Result<()> {
        let (mut client, _progress) = (self.open()?, Progress::new("reading"));
        client.stream(request, each).map(drop)
    }

    /// Makes a request that writes `items`, and returns its answer.
    pub fn write<R: Call>(&self, request: R, items: Upload<impl Item>) -> Result<R::Answer> {
        let (mut client, progress) = (self.open()?, Progress::new("writing"));
        Ok(client.write(request, items, |done, total| {
            progress.set(done as u64, total as u64)
        })?)
    }

    fn open_now(&self) -> Result<Client> {
        if let Some(client) = self.find_running()? {
            return Ok(client);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let _progress = Progress::new("opening the directory");
        match self.take(&runtime, Peer::builder().existing().offline())? {
            Holder::RunningPeer(client) => Ok(*client),
            Holder::ThisProcess(peer) => Ok(Client::of_own_peer(runtime, peer, advice::warn)?),
        }
    }

    fn open_after_grace(&self) -> Result<Client> {
        tracing::debug!("looking for a peer that may be starting");
        let started = Instant::now();
        while started.elapsed() < START_GRACE {
            match self.find_running()? {
                Some(client) => return Ok(client),
                None => thread::sleep(RETRY),
            }
        }
        // This waits for a peer that is still loading, and reports a mistyped directory.
        self.open_now()
    }

    /// The running peer, for a `command` that makes no sense without one.
    pub fn running(&self, command: &str) -> Result<Client> {
        let (client, dir) = (self.open_after_grace()?, self.path()?);
        ensure!(
            client.found_running(),
            "no peer runs in {}, and `{command}` needs one: start `dotset serve`",
            dir.display()
        );
        Ok(client)
    }

    /// Starts a peer here, unless one runs. Whoever holds the lock will soon either leave or open
    /// the socket, so the two are tried in turn.
    pub fn take(&self, runtime: &Runtime, builder: Builder) -> Result<Holder> {
        let (dir, started) = (self.path()?, Instant::now());
        let builder = builder.dir(&dir).lock_timeout(Duration::ZERO);
        let mut place = None;
        loop {
            match runtime.block_on(builder.clone().start()) {
                Err(Error::Store(StoreError::Locked { .. })) => {}
                Err(Error::Net(NetError::File { cause, .. }))
                    if cause.kind() == ErrorKind::PermissionDenied =>
                {
                    return Err(shut_out(&dir, &cause));
                }
                outcome => return Ok(Holder::ThisProcess(outcome?)),
            }
            if let Some(client) = self.find_running()? {
                return Ok(Holder::RunningPeer(client.into()));
            }
            ensure!(
                started.elapsed() < self.lock_timeout,
                "{} has been in use for {}, by another command or by an app that opens no socket: \
                 end that, or wait longer with --lock-timeout",
                dir.display(),
                span(self.lock_timeout)
            );
            place
                .get_or_insert_with(|| Place::take(&dir))
                .pause(self.lock_timeout.saturating_sub(started.elapsed()));
        }
    }

    /// The running peer, if there is one.
    pub fn find_running(&self) -> Result<Option<Client>> {
        let dir = self.path()?;
        match socket::connect(&dir) {
            Ok(stream) => Ok(self.greet(stream)?.map(|(client, _)| client)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                ErrorKind::PermissionDenied => match self.find_service(&dir)? {
                    None => Err(shut_out(&dir, &error)),
                    found => Ok(found),
                },
                _ => bail!("cannot use {}: {error}", dir.display()),
            },
        }
    }

    /// A service that keeps `/var/lib/NAME` to itself shares its socket in `/run/NAME`.
    fn find_service(&self, dir: &Path) -> Result<Option<Client>> {
        let dir = std::path::absolute(dir)?;
        let shared = dir.file_name().map(|name| Path::new("/run").join(name));
        let Some(Ok(stream)) = shared.map(socket::connect) else {
            return Ok(None);
        };
        Ok(self
            .greet(stream)?
            .and_then(|(client, greeting)| (Path::new(&greeting.dir?) == dir).then_some(client)))
    }

    /// `None` if the peer is stopping.
    fn greet(&self, stream: UnixStream) -> Result<Option<(Client, Greeting)>, ClientError> {
        match Client::greet(stream, self.lock_timeout.max(MIN_PATIENCE), advice::warn) {
            Err(error) if error.is_peer_gone() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn shut_out(dir: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot use {}: {cause}; use sudo, or see that its peer is running with \
         --socket-group or --reader-group, and that `id` shows you in that group",
        dir.display()
    )
}

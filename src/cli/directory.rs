//! From `--dir` to a peer that answers.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{Builder, Error, NetError, Peer, StoreError, socket};
use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::runtime::Runtime;

use super::{
    client::{Client, Lost, Refusal},
    output::span,
    progress::Progress,
    queue::Place,
    values,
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
            Holder::ThisProcess(peer) => Client::of_own_peer(runtime, peer),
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
        let mut client = match socket::connect(&dir) {
            Ok(stream) => Client::new(stream),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
                ErrorKind::PermissionDenied => {
                    return self
                        .find_service(&dir)
                        .map(Some)
                        .ok_or_else(|| shut_out(&dir, &error));
                }
                _ => bail!("cannot use {}: {error}", dir.display()),
            },
        };
        match client.greet(self.patience()) {
            Ok(_) => Ok(Some(client)),
            Err(error)
                if error.is::<Lost>() || Refusal::with_code(&error, "shut_down").is_some() =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// A service that keeps `/var/lib/NAME` to itself shares its socket in `/run/NAME`.
    fn find_service(&self, dir: &Path) -> Option<Client> {
        let dir = std::path::absolute(dir).ok()?;
        let mut client =
            Client::new(socket::connect(Path::new("/run").join(dir.file_name()?)).ok()?);
        let served = client.greet(self.patience()).ok()?.dir?;
        (Path::new(&served) == dir).then_some(client)
    }

    fn patience(&self) -> Duration {
        self.lock_timeout.max(MIN_PATIENCE)
    }
}

fn shut_out(dir: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot use {}: {cause}; use sudo, or see that its peer is running with \
         --socket-group and that `id` shows you in that group",
        dir.display()
    )
}

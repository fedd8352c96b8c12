//! `serve`: a peer, its socket and its metrics, until a signal.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use sd_notify::NotifyState;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};

use super::{
    directory::{Directory, Holder},
    metrics,
    output::print_lines,
    progress::Progress,
    setup::Membership,
    status::fetching,
    subscribe, values,
};
use crate::{
    faults::FaultSpec,
    history::Retention,
    peer::{Builder, Error, Peer},
    socket::StatusReply,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("groups").multiple(true))]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// Fail in a directory that is not set up, in place of founding a group
    #[arg(long)]
    existing: bool,
    /// This device comes and goes, so its absence needs no attention
    #[arg(long)]
    roaming: bool,
    /// The IP:PORT to listen on, by UDP; port 0 picks one [default: port 7380 of every address]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// Also try this device, for one that mDNS does not reach; repeatable
    #[arg(long = "peer", value_name = "HOST:PORT")]
    peers: Vec<String>,
    /// Neither announce this peer nor look for others by mDNS
    #[arg(long)]
    no_discovery: bool,
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can reach that
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics: Option<SocketAddr>,
    /// Let this Unix group's accounts use the peer, all but invite, grant, revoke, rotate, forget, backup, subscribe and unsubscribe
    #[arg(long, value_name = "GROUP", group = "groups")]
    socket_group: Option<String>,
    /// Let this Unix group's accounts read, and report their own jobs, and nothing else
    #[arg(long, value_name = "GROUP", group = "groups")]
    reader_group: Option<String>,
    /// Put the groups' sockets here [default: systemd's RuntimeDirectory, or else the peer's directory]
    #[arg(long, value_name = "DIR", requires = "groups")]
    socket_dir: Option<PathBuf>,
    /// How long to keep the history for `log` and `undo`; off deletes it [default: as last time, or 30d]
    #[arg(long, value_name = "TIME|off", value_parser = history_age)]
    history: Option<HistoryAge>,
    /// The most that the history may take on disk, from 1MB [default: as last time, or 256MB]
    #[arg(long, value_name = "SIZE", value_parser = history_size)]
    history_size: Option<u64>,
    /// Start with these faults; see `dotset help faults`
    #[arg(long, value_name = "SPEC")]
    faults: Option<FaultSpec>,
    /// Seed the random choices of the faults
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// `None` is off.
#[derive(Clone, Copy)]
struct HistoryAge(Option<Duration>);

fn history_age(text: &str) -> Result<HistoryAge> {
    let age = (text != "off").then(|| values::interval(text));
    Ok(HistoryAge(age.transpose()?))
}

fn history_size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().map_err(anyhow::Error::msg)?;
    if size < ByteSize::mb(1) {
        bail!("write a size from 1MB, such as 256MB; --history off keeps none");
    }
    Ok(size.as_u64())
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    let (runtime, path) = (Runtime::new()?, dir.path()?);
    let builder = args.builder(Retention::in_dir(&path))?;
    let holder = dir.take(&runtime, builder).map_err(|error| match error.downcast_ref() {
        Some(Error::NotSetUp(_)) => anyhow!(
            "{error}, and --existing founds no group: run `dotset init --join -` there, or `dotset init` on a group's first device"
        ),
        _ => error,
    });
    let Holder::ThisProcess(peer) = holder? else {
        bail!(
            "a peer already runs in {}: stop that one, or use another --dir",
            path.display()
        );
    };
    runtime.block_on(async {
        let served = serve(&peer, dir, args).await;
        let saved = peer.shutdown().await;
        served.and(saved.context(
            "the last changes were not saved, and will be fetched again at the next start",
        ))
    })
}

async fn serve(peer: &Peer, dir: &Directory, args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    if let Some(address) = args.metrics {
        metrics::start(peer, address).await?;
    }
    args.open_sockets(peer, dir.path()?).await?;
    subscribe::keep_all(dir);
    let address = peer.local_addr().context("the peer is offline")?;
    tracing::info!("this is {}, of group {}", peer.name(), peer.group());
    if let Some(inviter) = peer.inviter() {
        tracing::info!("asking {inviter} to redeem the invite");
    } else if peer.status().peers.is_empty() {
        tracing::info!(
            "no other device is known: `dotset invite NAME` adds one; to join a group instead, use --join and a new --dir"
        );
    }
    // The peer keeps running even if stdout is closed.
    print_lines([format!("listening on {address}")]).ok();
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell the service manager that the peer is ready");
    }
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        () = peer.stopped() => {}
        () = show_catch_ups(peer), if io::stderr().is_terminal() => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// Shows the progress of each large catch-up, until the peer stops.
async fn show_catch_ups(peer: &Peer) {
    let (mut statuses, mut shown) = (peer.watch_status(), None);
    while let Some(status) = statuses.next().await {
        if status.peers.iter().all(|it| it.fetched_entries.is_none()) {
            shown = None;
        } else if shown.is_none() {
            let peer = peer.clone();
            let news = move || {
                StatusReply::from(peer.status())
                    .peers
                    .iter()
                    .find_map(fetching)
            };
            shown = Some(Progress::with_news("catching up", news));
        }
    }
}

impl Args {
    fn builder(&self, kept: Retention) -> Result<Builder> {
        let mut builder = self.peers.iter().fold(
            self.membership.builder(self.membership.invite()?),
            Builder::connect,
        );
        if let Some(address) = self.listen {
            builder = builder.listen(address);
        }
        let kept = kept.max_bytes(self.history_size.unwrap_or(kept.max_bytes));
        builder = match self.history {
            None => builder.history(kept),
            Some(HistoryAge(Some(age))) => builder.history(kept.max_age(age)),
            Some(HistoryAge(None)) => builder.no_history(),
        };
        if self.existing {
            builder = builder.existing();
        }
        if self.roaming {
            builder = builder.roaming();
        }
        if let Some(seed) = self.seed {
            builder = builder.seed(seed);
        }
        Ok(builder
            .discovery(!self.no_discovery)
            .faults(self.faults.clone().unwrap_or_default()))
    }

    async fn open_sockets(&self, peer: &Peer, dir: PathBuf) -> Result<()> {
        if self.socket_group.is_none() && self.reader_group.is_none() {
            return Ok(peer.open_socket().await?);
        }
        let runtime_dir = || std::env::split_paths(&std::env::var_os("RUNTIME_DIRECTORY")?).next();
        let shared = self
            .socket_dir
            .clone()
            .or_else(runtime_dir)
            .unwrap_or_else(|| dir.clone());
        peer.open_socket_in(&shared, self.socket_group.as_deref())
            .await?;
        if let Some(group) = &self.reader_group {
            peer.open_reader_socket_in(&shared, group).await?;
        }
        if shared.canonicalize()? != dir.canonicalize()? {
            peer.open_socket().await?;
        }
        for (group, right) in [(&self.socket_group, "use"), (&self.reader_group, "read by")] {
            if let Some(group) = group {
                let shared = shared.display();
                tracing::info!("accounts in the group {group} can {right} `dotset --dir {shared}`");
            }
        }
        Ok(())
    }
}

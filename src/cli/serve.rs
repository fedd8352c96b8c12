//! `serve`: a peer, its socket and its metrics, until a signal.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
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
    values,
};
use crate::{
    faults::FaultSpec,
    history::Retention,
    peer::{Builder, Peer},
    socket::StatusReply,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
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
    /// Let this Unix group's accounts use the peer, all but invite, revoke, forget and backup
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<String>,
    /// Put the group's socket here [default: systemd's RuntimeDirectory, or else the peer's directory]
    #[arg(long, value_name = "DIR", requires = "socket_group")]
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
    let Holder::ThisProcess(peer) = dir.take(&runtime, builder)? else {
        bail!(
            "a peer already runs in {}: stop that one, or use another --dir",
            path.display()
        );
    };
    runtime.block_on(async {
        let served = serve(&peer, path, args).await;
        let saved = peer.shutdown().await;
        served.and(saved.context(
            "the last changes were not saved, and will be fetched again at the next start",
        ))
    })
}

async fn serve(peer: &Peer, dir: PathBuf, args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    if let Some(address) = args.metrics {
        metrics::start(peer, address).await?;
    }
    args.open_sockets(peer, dir).await?;
    let address = peer.local_addr().context("the peer is offline")?;
    tracing::info!("this is {}, of group {}", peer.name(), peer.group());
    if peer.status().peers.is_empty() {
        tracing::info!(
            "no other device is known: `dotset invite NAME` adds one; to join a group instead, use --join and a new --dir"
        );
    }
    // The peer keeps running even if stdout is closed.
    print_lines([format!("listening on {address}")]).ok();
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
        let mut builder = self
            .peers
            .iter()
            .fold(self.membership.builder()?, Builder::connect);
        if let Some(address) = self.listen {
            builder = builder.listen(address);
        }
        let kept = kept.max_bytes(self.history_size.unwrap_or(kept.max_bytes));
        builder = match self.history {
            None => builder.history(kept),
            Some(HistoryAge(Some(age))) => builder.history(kept.max_age(age)),
            Some(HistoryAge(None)) => builder.no_history(),
        };
        if let Some(seed) = self.seed {
            builder = builder.seed(seed);
        }
        Ok(builder
            .discovery(!self.no_discovery)
            .faults(self.faults.clone().unwrap_or_default()))
    }

    async fn open_sockets(&self, peer: &Peer, dir: PathBuf) -> Result<()> {
        let Some(group) = &self.socket_group else {
            return Ok(peer.open_socket().await?);
        };
        let runtime_dir = || std::env::split_paths(&std::env::var_os("RUNTIME_DIRECTORY")?).next();
        let shared = self
            .socket_dir
            .clone()
            .or_else(runtime_dir)
            .unwrap_or_else(|| dir.clone());
        peer.open_socket_in(&shared, Some(group)).await?;
        if shared.canonicalize()? != dir.canonicalize()? {
            peer.open_socket().await?;
        }
        tracing::info!(
            "accounts in the group {group} can use `dotset --dir {}`",
            shared.display()
        );
        Ok(())
    }
}

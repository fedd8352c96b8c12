//! Runs a device's peer over iroh, so that two devices behind NAT need no third.
//!
//! iroh finds the way, and dotset runs its own mutual TLS inside. See the README.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use dotset::{Peer, StreamLink};
use iroh::{
    Endpoint, EndpointAddr, EndpointId, RelayMode, RelayUrl, SecretKey,
    endpoint::{Incoming, presets},
};
use tokio::{io::join, task::JoinSet};

const ALPN: &[u8] = b"dotset-stream/1";
const MAX_CALLS: usize = 64;

#[derive(Parser)]
struct Args {
    /// A directory that `dotset init` has set up
    #[arg(long)]
    dir: PathBuf,
    /// The iroh relay that both devices use
    #[arg(long)]
    relay: RelayUrl,
    /// The id that the other device printed; give it on one side only
    other: Option<EndpointId>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let peer = Peer::builder().dir(&args.dir).existing().streams_only();
    let peer = peer.start().await?;
    peer.open_socket().await?;

    // The minimal preset contacts no server but the relay that it is given.
    let endpoint = Endpoint::builder(presets::Minimal)
        .relay_mode(RelayMode::custom([args.relay.clone()]))
        .secret_key(lasting_key(args.dir.join("keys/iroh"))?)
        .alpns(vec![ALPN.to_vec()])
        .bind()
        .await?;
    println!("{}", endpoint.id());

    if let Some(other) = args.other {
        let other = EndpointAddr::new(other).with_relay_url(args.relay);
        tokio::spawn(keep_calling(peer.clone(), endpoint.clone(), other));
    }
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            Some(call) = endpoint.accept(), if calls.len() < MAX_CALLS => {
                let peer = peer.clone();
                calls.spawn(async move { report(answer(&peer, call).await).await });
            }
            Some(_) = calls.join_next() => {}
            _ = tokio::signal::ctrl_c() => break,
        }
    }
    peer.shutdown().await?;
    endpoint.close().await;
    Ok(())
}

async fn keep_calling(peer: Peer, endpoint: Endpoint, other: EndpointAddr) {
    loop {
        let call = async {
            let connection = endpoint.connect(other.clone(), ALPN).await?;
            let (send, receive) = connection.open_bi().await?;
            Ok(peer.connect_over(join(receive, send)).await?)
        };
        report(call.await).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn answer(peer: &Peer, call: Incoming) -> Result<StreamLink> {
    let (send, receive) = call.await?.accept_bi().await?;
    Ok(peer.accept_over(join(receive, send)).await?)
}

/// Returns when the link has ended.
async fn report(link: Result<StreamLink>) {
    match link {
        Ok(link) => {
            eprintln!("syncing with {}", link.device());
            if let Some(problem) = link.closed().await {
                eprintln!("lost {}: {problem}", link.device());
            }
        }
        Err(error) => eprintln!("no link: {error:#}"),
    }
}

/// The same key at every start, so that the id stays the same.
fn lasting_key(path: PathBuf) -> Result<SecretKey> {
    if !path.exists() {
        fs::write(&path, SecretKey::generate().to_bytes())?;
    }
    let bytes = fs::read(&path)?.try_into().ok();
    let bytes = bytes.with_context(|| format!("{} is damaged: delete it", path.display()))?;
    Ok(SecretKey::from_bytes(&bytes))
}

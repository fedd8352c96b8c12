//! A plain iroh relay, for a host that both devices can reach. It sees only encrypted bytes.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use clap::Parser;
use iroh_relay::server::{RelayConfig, Server, ServerConfig};

#[derive(Parser)]
struct Args {
    /// The IP:PORT to listen on, by TCP
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut config = ServerConfig::default();
    config.relay = Some(RelayConfig::new(Args::parse().listen));
    let mut server = Server::spawn(config).await?;
    println!("http://{}", server.http_addr().context("no listener")?);
    Ok(server.join().await??)
}

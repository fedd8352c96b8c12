//! One quinn stream on loopback with nothing on top: the least that latency over QUIC can be.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use quinn::{
    ClientConfig, Endpoint, ServerConfig,
    rustls::{RootCertStore, pki_types::PrivatePkcs8KeyDer},
};

use crate::members::{MEMBER_LEN, Members};

/// For each member, the time from writing it until the other end has read it.
pub async fn latency(members: Arc<Members>) -> Result<Vec<Duration>> {
    let (client, server) = endpoints()?;
    let (dialled, accepted) = tokio::try_join!(
        async { Ok(client.connect(server.local_addr()?, "localhost")?.await?) },
        async { anyhow::Ok(server.accept().await.context("it closed")?.await?) },
    )?;
    let (mut sender, mut heard) = (dialled.open_uni().await?, [0; MEMBER_LEN]);
    // The other end learns of a stream from its first bytes.
    sender.write_all(&heard).await?;
    let mut receiver = accepted.accept_uni().await?;
    receiver.read_exact(&mut heard).await?;
    let mut samples = Vec::new();
    for member in members.iter() {
        let started = Instant::now();
        sender.write_all(member.as_bytes()).await?;
        receiver.read_exact(&mut heard).await?;
        samples.push(started.elapsed());
        ensure!(heard == member.as_bytes(), "it read something else");
    }
    Ok(samples)
}

fn endpoints() -> Result<(Endpoint, Endpoint)> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let config = ServerConfig::with_single_cert(vec![own.cert.der().clone()], key.into())?;
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone())?;
    let mut client = Endpoint::client(address)?;
    client.set_default_client_config(ClientConfig::with_root_certificates(roots.into())?);
    Ok((client, Endpoint::server(config, address)?))
}

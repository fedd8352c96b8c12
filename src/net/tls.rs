//! Mutual TLS under the group's authority, and the limits of a QUIC connection.

use std::{sync::Arc, time::Duration};

use quinn::{
    VarInt,
    crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig},
};
use rustls::{
    client::Resumption, pki_types::CertificateDer, server::NoServerSessionStorage,
    sign::SingleCertAndKey, time_provider::TimeProvider, version::TLS13,
};

use crate::{
    device::Grant,
    trust::{DeviceKey, Error, Explain, Identity, Verifier, grant_in, provider},
};

/// Names the version of everything that is said over a connection.
pub(super) const ALPN: &[u8] = b"dotset/2";
/// Offered after [`ALPN`], and never spoken. A handshake that ends on it proves which device needs
/// an upgrade, while one that fails for want of a common ALPN proves nothing of who answered.
const OLDER_ALPN: &[u8] = b"dotset/1";
/// TLS wants a server name. Devices are told apart by their certificates instead.
pub(super) const SERVER_NAME: &str = "dotset";
const SETUP_FAILED: &str = "cannot set up TLS";

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// QUIC restarts this timer at the first unanswered packet, so a dead peer shows after at most
/// this and [`KEEP_ALIVE`] together.
pub(super) const IDLE_TIMEOUT_MS: u32 = 8_000;
/// Longer than the gap between idle digests, so that it usually costs nothing.
const KEEP_ALIVE: Duration = Duration::from_millis(2_500);
const STREAM_WINDOW: u32 = 1 << 20;
/// QUIC repeats its first packet after three times the round trip that it assumes, and assumes one
/// only until it has measured one. quinn's default would leave a lost packet for a second.
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// So long that a handshake times out before its first packet is repeated.
const SPARING_INITIAL_RTT: Duration = Duration::from_secs(2);
/// The sync stream and the control stream.
const STREAMS: u32 = 2;
/// The largest datagram inside a byte stream.
pub(super) const STREAM_DATAGRAM: u16 = 4096;
/// Handshakes that wait to be looked at, and the bytes that each may send meanwhile.
const MAX_INCOMING: usize = 256;
const INCOMING_BUFFER: u64 = 16 << 10;

/// How this device dials and accepts over UDP.
#[derive(Clone)]
pub(super) struct Configs {
    pub server: quinn::ServerConfig,
    pub client: quinn::ClientConfig,
}

impl Configs {
    pub fn new(identity: &Identity, clock: Arc<dyn TimeProvider>) -> Result<Self, Error> {
        Self::offering(&[ALPN, OLDER_ALPN], identity, clock)
    }

    /// `protocols` are ALPNs, the preferred one first.
    pub fn offering(
        protocols: &[&[u8]],
        identity: &Identity,
        clock: Arc<dyn TimeProvider>,
    ) -> Result<Self, Error> {
        Ok(Self {
            server: server_config(protocols, identity, clock.clone())?,
            client: client_config(client_tls(protocols, identity, clock)?)?,
        })
    }

    /// The same for a byte stream, which has no MTU to discover and carries one connection.
    pub fn for_stream(&self) -> (quinn::ServerConfig, quinn::ClientConfig) {
        let transport = |streams_from_peer| {
            let mut config = transport(streams_from_peer, INITIAL_RTT);
            config
                .initial_mtu(STREAM_DATAGRAM)
                .min_mtu(STREAM_DATAGRAM)
                .mtu_discovery_config(None);
            Arc::new(config)
        };
        let Self {
            mut server,
            mut client,
        } = self.clone();
        server.transport_config(transport(STREAMS)).max_incoming(1);
        client.transport_config(transport(0));
        (server, client)
    }
}

pub(super) fn client_tls(
    protocols: &[&[u8]],
    identity: &Identity,
    clock: Arc<dyn TimeProvider>,
) -> Result<rustls::ClientConfig, Error> {
    let mut tls = rustls::ClientConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(identity.authority())?))
        .with_client_cert_resolver(own_certificate(identity));
    tls.alpn_protocols = protocols.iter().map(|each| each.to_vec()).collect();
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

pub(super) fn client_config(tls: rustls::ClientConfig) -> Result<quinn::ClientConfig, Error> {
    let tls = QuicClientConfig::try_from(tls).explain(SETUP_FAILED)?;
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(transport(0, INITIAL_RTT).into());
    Ok(config)
}

/// The same client, but it calls a silent address only once.
pub(super) fn sparing(mut config: quinn::ClientConfig) -> quinn::ClientConfig {
    config.transport_config(transport(0, SPARING_INITIAL_RTT).into());
    config
}

fn server_config(
    protocols: &[&[u8]],
    identity: &Identity,
    clock: Arc<dyn TimeProvider>,
) -> Result<quinn::ServerConfig, Error> {
    let mut tls = rustls::ServerConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .with_client_cert_verifier(Arc::new(Verifier::new(identity.authority())?))
        .with_cert_resolver(own_certificate(identity));
    tls.alpn_protocols = protocols.iter().map(|each| each.to_vec()).collect();
    // A resumed session would skip the verifiers.
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;

    let tls = QuicServerConfig::try_from(tls).explain(SETUP_FAILED)?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config
        .transport_config(transport(STREAMS, INITIAL_RTT).into())
        .max_incoming(MAX_INCOMING)
        .incoming_buffer_size(INCOMING_BUFFER);
    Ok(config)
}

fn transport(streams_from_peer: u32, initial_rtt: Duration) -> quinn::TransportConfig {
    let mut config = quinn::TransportConfig::default();
    config
        .max_concurrent_bidi_streams(streams_from_peer.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window((STREAMS * STREAM_WINDOW).into())
        .send_window((STREAMS * STREAM_WINDOW).into())
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .initial_rtt(initial_rtt);
    config
}

fn own_certificate(identity: &Identity) -> Arc<SingleCertAndKey> {
    Arc::new(identity.certified_key().clone().into())
}

pub(super) fn is_older_version(connection: &quinn::Connection) -> bool {
    (connection.handshake_data())
        .and_then(|data| data.downcast::<HandshakeData>().ok()?.protocol)
        .is_some_and(|protocol| protocol == OLDER_ALPN)
}

/// The device at the other end, by the certificate that the handshake verified.
pub(super) fn peer_key(connection: &quinn::Connection) -> Option<(DeviceKey, Option<Grant>)> {
    let chain = connection
        .peer_identity()?
        .downcast::<Vec<CertificateDer>>()
        .ok()?;
    let leaf = chain.first()?;
    DeviceKey::from_certificate(leaf)
        .ok()
        .zip(grant_in(leaf).ok())
}

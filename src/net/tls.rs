//! Mutual TLS under the group's authority, and the limits of a QUIC connection.

use std::{fmt, sync::Arc, time::Duration};

use quinn::{
    VarInt,
    crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig},
};
use rustls::{
    SignatureScheme,
    client::{ResolvesClientCert, Resumption, danger::ServerCertVerifier},
    pki_types::CertificateDer,
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
    sign::CertifiedKey,
    time_provider::TimeProvider,
    version::TLS13,
};

use crate::trust::{AnyServer, ChannelBinding, Error, Explain, Presented, Roster, provider};

/// Names the version of everything that is said over a connection.
pub(super) const ALPN: &[u8] = b"dotset/2";
/// Offered after [`ALPN`], and never spoken. A handshake that ends on it proves which device needs
/// an upgrade, while one that fails for want of a common ALPN proves nothing of who answered.
const OLDER_ALPN: &[u8] = b"dotset/1";
/// For a caller that has no certificate, and asks to join.
const JOIN_ALPN: &[u8] = b"dotset-join/1";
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
    pub joining: quinn::ClientConfig,
}

impl Configs {
    pub fn new(roster: &Roster, clock: Arc<dyn TimeProvider>) -> Result<Self, Error> {
        Self::offering(&[ALPN, OLDER_ALPN], roster, clock)
    }

    /// `protocols` are ALPNs, the preferred one first.
    pub fn offering(
        protocols: &[&[u8]],
        roster: &Roster,
        clock: Arc<dyn TimeProvider>,
    ) -> Result<Self, Error> {
        Ok(Self {
            server: server_config(protocols, roster, clock.clone())?,
            client: client_config(client_tls(protocols, roster, clock.clone())?)?,
            joining: client_config(joining_tls(clock)?)?,
        })
    }

    /// The same for a byte stream, which has no MTU to discover and carries one link.
    pub fn for_stream(&self) -> Self {
        let transport = |streams_from_peer| {
            let mut config = transport(streams_from_peer, INITIAL_RTT);
            config
                .initial_mtu(STREAM_DATAGRAM)
                .min_mtu(STREAM_DATAGRAM)
                .mtu_discovery_config(None);
            Arc::new(config)
        };
        let mut configs = self.clone();
        (configs.server.transport_config(transport(STREAMS))).max_incoming(1);
        configs.client.transport_config(transport(0));
        configs.joining.transport_config(transport(0));
        configs
    }
}

pub(super) fn client_tls(
    protocols: &[&[u8]],
    roster: &Roster,
    clock: Arc<dyn TimeProvider>,
) -> Result<rustls::ClientConfig, Error> {
    let own = Arc::new(OwnCertificate(roster.clone()));
    let mut tls = anonymous_tls(protocols, Arc::new(roster.verifier()), clock)?;
    tls.client_auth_cert_resolver = own;
    Ok(tls)
}

pub(super) fn joining_tls(clock: Arc<dyn TimeProvider>) -> Result<rustls::ClientConfig, Error> {
    anonymous_tls(&[JOIN_ALPN], Arc::new(AnyServer), clock)
}

fn anonymous_tls(
    protocols: &[&[u8]],
    verifier: Arc<dyn ServerCertVerifier>,
    clock: Arc<dyn TimeProvider>,
) -> Result<rustls::ClientConfig, Error> {
    let mut tls = rustls::ClientConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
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
    roster: &Roster,
    clock: Arc<dyn TimeProvider>,
) -> Result<quinn::ServerConfig, Error> {
    let mut tls = rustls::ServerConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .with_client_cert_verifier(Arc::new(roster.verifier()))
        .with_cert_resolver(Arc::new(OwnCertificate(roster.clone())));
    let protocols = protocols.iter().chain([&JOIN_ALPN]);
    tls.alpn_protocols = protocols.map(|each| each.to_vec()).collect();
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

/// The certificate of the moment, since a device gets one while it runs.
struct OwnCertificate(Roster);

impl fmt::Debug for OwnCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnCertificate")
            .field(self.0.name())
            .finish()
    }
}

impl ResolvesServerCert for OwnCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.identity().certified_key().cloned()
    }
}

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.identity().certified_key().cloned()
    }

    fn has_certs(&self) -> bool {
        self.0.identity().has_certificate()
    }
}

pub(super) fn is_older_version(connection: &quinn::Connection) -> bool {
    speaks(connection, OLDER_ALPN)
}

pub(super) fn asks_to_join(connection: &quinn::Connection) -> bool {
    speaks(connection, JOIN_ALPN)
}

fn speaks(connection: &quinn::Connection, alpn: &[u8]) -> bool {
    (connection.handshake_data())
        .and_then(|data| data.downcast::<HandshakeData>().ok()?.protocol)
        .is_some_and(|protocol| protocol == alpn)
}

/// TLS's exporter for channel binding (RFC 9266).
pub(super) fn binding(connection: &quinn::Connection) -> ChannelBinding {
    let mut binding = ChannelBinding::default();
    (connection.export_keying_material(&mut binding, b"EXPORTER-Channel-Binding", b""))
        .expect("TLS 1.3 exports 32 bytes once its handshake is over");
    binding
}

/// The certificate that the handshake verified.
pub(super) fn presented(connection: &quinn::Connection) -> Option<Presented> {
    let chain = connection.peer_identity()?;
    Presented::new(&chain.downcast::<Vec<CertificateDer>>().ok()?).ok()
}

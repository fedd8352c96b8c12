//! Mutual TLS under the group's authority, and the limits of a QUIC connection.

use std::{sync::Arc, time::Duration};

use quinn::{
    VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier,
    },
    sign::SingleCertAndKey,
    time_provider::TimeProvider,
    version::TLS13,
};

use super::{
    Identity,
    algorithms::{self, SIGNATURE_KINDS, provider},
    authority::name_in,
    error::{Error, Explain},
};
use crate::sync::DeviceName;

/// Names the version of everything that is said over a connection.
const ALPN: &[u8] = b"dotset/1";
/// TLS wants a server name. Devices are told apart by their certificates instead.
pub(super) const SERVER_NAME: &str = "dotset";
const SETUP_FAILED: &str = "cannot set up TLS";

/// QUIC restarts this timer at the first unanswered packet, so a dead peer shows after at most
/// this and [`KEEP_ALIVE`] together.
const IDLE_TIMEOUT_MS: u32 = 8_000;
/// Longer than the gap between idle digests, so that it usually costs nothing.
const KEEP_ALIVE: Duration = Duration::from_millis(2_500);
const STREAM_WINDOW: u32 = 1 << 20;
/// QUIC repeats its first packet after three times the round trip that it assumes, and assumes one
/// only until it has measured one. quinn's default would leave a lost packet for a second.
const BRISK_RTT: Duration = Duration::from_millis(100);
/// So long that a handshake times out before its first packet is repeated.
const SPARING_RTT: Duration = Duration::from_secs(2);
/// The sync stream and the control stream.
const STREAMS: u32 = 2;
/// Handshakes that wait to be looked at, and the bytes that each may send meanwhile.
const MAX_INCOMING: usize = 256;
const INCOMING_BUFFER: u64 = 16 << 10;

pub(super) fn client_tls(
    identity: &Identity,
    clock: Arc<dyn TimeProvider>,
) -> Result<rustls::ClientConfig, Error> {
    let mut tls = rustls::ClientConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(MemberVerifier::new(identity)))
        .with_client_cert_resolver(own_certificate(identity));
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

pub(super) fn client_config(tls: rustls::ClientConfig) -> Result<quinn::ClientConfig, Error> {
    let tls = QuicClientConfig::try_from(tls).explain(SETUP_FAILED)?;
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(transport(0, BRISK_RTT));
    Ok(config)
}

/// The same client, but it calls a silent address only once.
pub(super) fn sparing(mut config: quinn::ClientConfig) -> quinn::ClientConfig {
    config.transport_config(transport(0, SPARING_RTT));
    config
}

pub(super) fn server_config(
    identity: &Identity,
    clock: Arc<dyn TimeProvider>,
) -> Result<quinn::ServerConfig, Error> {
    let mut tls = rustls::ServerConfig::builder_with_details(provider(), clock)
        .with_protocol_versions(&[&TLS13])
        .explain(SETUP_FAILED)?
        .with_client_cert_verifier(client_verifier(identity)?)
        .with_cert_resolver(own_certificate(identity));
    tls.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the verifiers.
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;

    let tls = QuicServerConfig::try_from(tls).explain(SETUP_FAILED)?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config
        .transport_config(transport(STREAMS, BRISK_RTT))
        .max_incoming(MAX_INCOMING)
        .incoming_buffer_size(INCOMING_BUFFER);
    Ok(config)
}

fn transport(streams_from_peer: u32, initial_rtt: Duration) -> Arc<quinn::TransportConfig> {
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
    Arc::new(config)
}

fn own_certificate(identity: &Identity) -> Arc<SingleCertAndKey> {
    Arc::new(identity.certified_key().clone().into())
}

fn client_verifier(identity: &Identity) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    WebPkiClientVerifier::builder_with_provider(identity.authority().roots.clone(), provider())
        .build()
        .explain(SETUP_FAILED)
}

/// Checks that the identity's certificate will pass both as a server's and as a client's.
pub(super) fn verify_own_chain(identity: &Identity) -> Result<(), Error> {
    const REFUSED: &str = "the device's certificate must be signed by the authority, be valid \
        now, and allow both server and client use";
    let chain = &identity.certified_key().cert;
    let (leaf, intermediates) = chain
        .split_first()
        .ok_or("there is none")
        .explain(REFUSED)?;
    let now = UnixTime::now();
    match MemberVerifier::new(identity).verify_chain(leaf, intermediates, now) {
        Err(error) if algorithms::is_unsupported_signature(&error) => Err(SIGNATURE_KINDS)
            .explain("the device's certificate has a kind of signature that is not supported")?,
        verdict => verdict.explain(REFUSED)?,
    }
    client_verifier(identity)?
        .verify_client_cert(leaf, intermediates, now)
        .explain(REFUSED)?;
    Ok(())
}

/// The device at the other end, by the certificate that the handshake verified.
pub(super) fn peer_name(connection: &quinn::Connection) -> Option<DeviceName> {
    let chain = connection
        .peer_identity()?
        .downcast::<Vec<CertificateDer>>()
        .ok()?;
    name_in(chain.first()?).ok()
}

/// Verifies a server as rustls verifies a client: by its chain, dates, usage and signature.
///
/// The stock verifier also matches a host name, which a device does not have. The dialler
/// compares the certificate's common name instead.
#[derive(Debug)]
struct MemberVerifier {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl MemberVerifier {
    fn new(identity: &Identity) -> Self {
        Self {
            roots: identity.authority().roots.clone(),
            algorithms: provider().signature_verification_algorithms,
        }
    }

    fn verify_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(
            &leaf,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )
    }
}

impl ServerCertVerifier for MemberVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify_chain(leaf, intermediates, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

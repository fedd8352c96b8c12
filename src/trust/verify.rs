//! Checks a device's certificate against the group's authority.

use std::sync::Arc;

use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::{
    Error, Explain,
    algorithms::{self, SIGNATURE_KINDS},
    authority::Authority,
    provider,
};

pub(crate) fn client_verifier(authority: &Authority) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    WebPkiClientVerifier::builder_with_provider(authority.roots.clone(), provider())
        .build()
        .explain("cannot set up TLS")
}

/// Checks that a device's certificate will pass both as a server's and as a client's.
pub(super) fn verify_chain(
    chain: &[CertificateDer<'_>],
    authority: &Authority,
) -> Result<(), Error> {
    const REFUSED: &str = "the device's certificate must be signed by the authority, be valid \
        now, and allow both server and client use";
    let (leaf, intermediates) = chain
        .split_first()
        .ok_or("there is none")
        .explain(REFUSED)?;
    let now = UnixTime::now();
    match MemberVerifier::new(authority).verify_chain(leaf, intermediates, now) {
        Err(error) if algorithms::is_unsupported_signature(&error) => Err(SIGNATURE_KINDS)
            .explain("the device's certificate has a kind of signature that is not supported")?,
        verdict => verdict.explain(REFUSED)?,
    }
    client_verifier(authority)?
        .verify_client_cert(leaf, intermediates, now)
        .explain(REFUSED)?;
    Ok(())
}

/// Verifies a server as rustls verifies a client: by its chain, dates, usage and signature.
///
/// The stock verifier also matches a host name, which a device does not have. The dialler
/// compares the certificate's common name instead.
#[derive(Debug)]
pub(crate) struct MemberVerifier {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl MemberVerifier {
    pub fn new(authority: &Authority) -> Self {
        Self {
            roots: authority.roots.clone(),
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

//! Checks a device's certificate against the group's authorities.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, OtherError, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use webpki::{ExtendedKeyUsageValidator, KeyPurposeId, KeyPurposeIdIter};

use super::{
    Error, Explain,
    access::{self, grant_in},
    algorithms::{self, SIGNATURE_KINDS},
    authority::Authority,
    provider,
};

type Verdict<T = ()> = Result<T, rustls::Error>;

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

/// Checks that a device's certificate passes at `now`, both as a server's and as a client's.
pub(super) fn verify_chain_at(
    chain: &[CertificateDer<'_>],
    authority: &Authority,
    now: UnixTime,
) -> Result<(), Error> {
    const REFUSED: &str = "the device's certificate must be signed by the authority, be valid \
        now, and allow both server and client use";
    const GUEST_REFUSED: &str = "the guest's certificate must be signed by the authority and be \
        valid now, and each intermediate must allow guests, or both server and client use";
    let (leaf, intermediates) = chain
        .split_first()
        .ok_or("there is none")
        .explain(REFUSED)?;
    let (roots, is_guest) = (&authority.roots, grant_in(leaf)?.is_some());
    match verify_as_server(roots, leaf, intermediates, now) {
        Err(error) if algorithms::is_unsupported_signature(&error) => Err(SIGNATURE_KINDS)
            .explain("the device's certificate has a kind of signature that is not supported"),
        verdict if is_guest => verdict.explain(GUEST_REFUSED),
        verdict => (verdict.and_then(|()| verify_as_client(roots, leaf, intermediates, now)))
            .explain(REFUSED),
    }
}

fn verify_as_server(
    roots: &RootCertStore,
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    now: UnixTime,
) -> Verdict {
    if is_guest(leaf)? {
        return verify_guest(roots, leaf, intermediates, now);
    }
    let leaf = ParsedCertificate::try_from(leaf)?;
    verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, ALGORITHMS.all)
}

fn verify_as_client(
    roots: &Arc<RootCertStore>,
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    now: UnixTime,
) -> Verdict {
    if is_guest(leaf)? {
        return verify_guest(roots, leaf, intermediates, now);
    }
    let stock = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
    let stock = stock.build().map_err(refusal)?;
    stock.verify_client_cert(leaf, intermediates, now).map(drop)
}

fn verify_guest(
    roots: &RootCertStore,
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    now: UnixTime,
) -> Verdict {
    let (algorithms, roots) = (ALGORITHMS.all, &roots.roots);
    let verdict = webpki::EndEntityCert::try_from(leaf).and_then(|leaf| {
        leaf.verify_for_usage(algorithms, roots, intermediates, now, GuestUse, None, None)
            .map(drop)
    });
    // The other side tells another group by the alerts of these two.
    verdict.map_err(|error| match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer.into(),
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature.into(),
        error => refusal(error),
    })
}

/// An intermediate that may certify members may also certify guests, which can do less.
struct GuestUse;

impl ExtendedKeyUsageValidator for GuestUse {
    fn validate(&self, usages: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        const SERVER: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x01";
        const CLIENT: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x02";
        let (usages, guest) = (
            usages.collect::<Result<Vec<_>, _>>()?,
            access::guest_usage(),
        );
        let has = |oid| usages.contains(&KeyPurposeId::new(oid));
        match usages.is_empty() || has(&guest) || (has(SERVER) && has(CLIENT)) {
            true => Ok(()),
            #[allow(deprecated)]
            false => Err(webpki::Error::RequiredEkuNotFound),
        }
    }
}

fn is_guest(leaf: &CertificateDer<'_>) -> Verdict<bool> {
    grant_in(leaf).map(|grant| grant.is_some()).map_err(refusal)
}

fn refusal(cause: impl std::error::Error + Send + Sync + 'static) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(cause))).into()
}

/// Verifies either side by its chain, dates, usage and signature, under the authorities of the moment.
///
/// It differs from the stock verifiers in taking guests, and in matching no host name. The dialler
/// compares the certificate's common name instead. A caller with no certificate passes, and can
/// only ask to join.
pub(crate) struct Verifier(Box<dyn Fn() -> RootCertStore + Send + Sync>);

impl Verifier {
    pub(super) fn new(roots: impl Fn() -> RootCertStore + Send + Sync + 'static) -> Self {
        Self(Box::new(roots))
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

/// For a device that asks to join, and so knows no authority yet. It checks the answer instead.
#[derive(Debug)]
pub(crate) struct AnyServer;

/// The methods that the verifiers' traits share.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            crypto::verify_tls12_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            crypto::verify_tls13_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        verify_as_server(&self.0(), leaf, intermediates, now)?;
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        verify_as_client(&self.0().into(), leaf, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

//! Checks a device's certificate against the group's authority.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, OtherError, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{
    Error, Explain,
    access::{self, grant_in},
    algorithms::{self, SIGNATURE_KINDS},
    authority::Authority,
    provider,
};

type Verdict<T = ()> = Result<T, rustls::Error>;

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
    let (verifier, now) = (Verifier::new(authority)?, UnixTime::now());
    match verifier.verify_as_server(leaf, intermediates, now) {
        Err(error) if algorithms::is_unsupported_signature(&error) => Err(SIGNATURE_KINDS)
            .explain("the device's certificate has a kind of signature that is not supported")?,
        verdict => verdict.explain(REFUSED)?,
    }
    let verdict = verifier.verify_client_cert(leaf, intermediates, now);
    verdict.map(drop).explain(REFUSED)
}

/// Verifies either side by its chain, dates, usage and signature.
///
/// It differs from the stock verifiers in taking guests, and in matching no host name. The dialler
/// compares the certificate's common name instead.
#[derive(Debug)]
pub(crate) struct Verifier {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    stock: Arc<dyn ClientCertVerifier>,
}

impl Verifier {
    pub fn new(authority: &Authority) -> Result<Self, Error> {
        let stock =
            WebPkiClientVerifier::builder_with_provider(authority.roots.clone(), provider());
        Ok(Self {
            roots: authority.roots.clone(),
            algorithms: provider().signature_verification_algorithms,
            stock: stock.build().explain("cannot set up TLS")?,
        })
    }

    fn verify_as_server(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict {
        if is_guest(leaf)? {
            return self.verify_guest(leaf, intermediates, now);
        }
        let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(
            &leaf,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )
    }

    pub(super) fn verify_guest(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict {
        static USAGE: LazyLock<Vec<u8>> = LazyLock::new(access::guest_usage);
        let usage = webpki::KeyUsage::required_if_present(USAGE.as_slice());
        let (algorithms, roots) = (self.algorithms.all, &self.roots.roots);
        let verdict = webpki::EndEntityCert::try_from(leaf).and_then(|leaf| {
            let path =
                leaf.verify_for_usage(algorithms, roots, intermediates, now, usage, None, None);
            path.map(drop)
        });
        // The other side tells another group by the alerts of these two.
        verdict.map_err(|error| match error {
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer.into(),
            webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature.into(),
            error => refusal(error),
        })
    }
}

fn is_guest(leaf: &CertificateDer<'_>) -> Verdict<bool> {
    grant_in(leaf).map(|grant| grant.is_some()).map_err(refusal)
}

fn refusal(cause: impl std::error::Error + Send + Sync + 'static) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(cause))).into()
}

/// The methods that the two verifiers' traits share.
macro_rules! signatures_by_stock {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            (self.stock).verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            (self.stock).verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.stock.supported_verify_schemes()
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
        self.verify_as_server(leaf, intermediates, now)?;
        Ok(ServerCertVerified::assertion())
    }

    signatures_by_stock!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.stock.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        if !is_guest(leaf)? {
            return self.stock.verify_client_cert(leaf, intermediates, now);
        }
        self.verify_guest(leaf, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    signatures_by_stock!();
}

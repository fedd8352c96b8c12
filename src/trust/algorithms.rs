//! The kinds of keys and signatures that work, and errors that say so.

use std::sync::Arc;

use rustls::{CertificateError, crypto::CryptoProvider};

pub(crate) const KEY_KINDS: &str = "use Ed25519, P-256, P-384, or RSA of 2048, 3072 or 4096 bits";
pub(crate) const SIGNATURE_KINDS: &str =
    "sign with Ed25519, ECDSA with SHA-256 or SHA-384, or RSA with SHA-256, SHA-384 or SHA-512";

#[cfg(not(any(feature = "peer", feature = "peer-aws-lc")))]
compile_error!("enable the feature `peer` or `peer-aws-lc`, and not `peer-base` alone");

/// Never the process's default, which is the app's to choose.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    // rustls deprecates ring for having no post-quantum key exchange. It is much smaller, though.
    #[cfg(not(feature = "peer-aws-lc"))]
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    #[cfg(feature = "peer-aws-lc")]
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    Arc::new(provider)
}

pub(crate) fn is_unsupported_signature(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
        )
    )
}

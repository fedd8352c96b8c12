//! The kinds of keys and signatures that work, and errors that say so.

use std::sync::Arc;

use rustls::{CertificateError, crypto::CryptoProvider};

pub(crate) const KEY_KINDS: &str = "use Ed25519, P-256, P-384, or RSA of 2048, 3072 or 4096 bits";
pub(crate) const SIGNATURE_KINDS: &str =
    "sign with Ed25519, ECDSA with SHA-256 or SHA-384, or RSA with SHA-256, SHA-384 or SHA-512";

// rustls deprecates ring for having no post-quantum key exchange. The alternative, aws-lc, is a
// second and much larger C library.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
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

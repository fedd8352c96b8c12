//! Certificates that come from the user's own authority.

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{Certificate, Error, authority::KeyedAuthority, blob::Blob, identity::Credentials};

/// A device's certificate and key from an authority of your own, as PEM.
///
/// The certificate's common name is the device's name, and it must allow both server and client
/// use. Whatever the authority has signed in that way is a member, so give the group an authority
/// of its own. The PEM is checked when a peer is set up with it.
#[derive(Clone, Debug)]
pub struct Pki {
    authority: Blob,
    chain: Blob,
    key: Blob,
    authority_key: Option<Blob>,
}

impl Pki {
    /// Takes the authority's certificate, the device's (then any intermediates), and its key.
    pub fn new(
        ca_pem: impl AsRef<[u8]>,
        cert_pem: impl AsRef<[u8]>,
        key_pem: impl AsRef<[u8]>,
    ) -> Self {
        Self {
            authority: without_byte_order_mark(ca_pem.as_ref()),
            chain: without_byte_order_mark(cert_pem.as_ref()),
            key: without_byte_order_mark(key_pem.as_ref()),
            authority_key: None,
        }
    }

    /// Adds the authority's key (PKCS #8), which lets the device invite and revoke.
    #[must_use]
    pub fn with_authority_key(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.authority_key = Some(without_byte_order_mark(pem.as_ref()));
        self
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, Error> {
        let authority_key = self.authority_key.as_ref();
        Ok(Credentials {
            authority: authority(&self.authority)?,
            chain: Certificate(certificates(&self.chain, "device")?),
            key: key(&self.key, "device")?,
            authority_key: authority_key.map(|pem| key(pem, "authority")).transpose()?,
            contacts: Vec::new(),
        })
    }
}

pub(super) fn keyed_authority(pem: &[u8], key_pem: &[u8]) -> Result<KeyedAuthority, Error> {
    Ok(KeyedAuthority {
        certificate: authority(&without_byte_order_mark(pem))?,
        key: key(&without_byte_order_mark(key_pem), "authority")?,
    })
}

fn authority(pem: &Blob) -> Result<Blob, Error> {
    let [authority] = certificates(pem, "authority")?.try_into().map_err(|_| {
        Error::Credentials("the authority's PEM holds several certificates: keep only the one that the group trusts".into())
    })?;
    Ok(authority)
}

/// Some editors start a file with a byte-order mark, which hides the first PEM header.
fn without_byte_order_mark(pem: &[u8]) -> Blob {
    Blob(
        pem.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(pem)
            .to_vec(),
    )
}

// These leave out the PEM parser's message, which can quote a line of a key.

fn certificates(pem: &Blob, owner: &str) -> Result<Vec<Blob>, Error> {
    CertificateDer::pem_slice_iter(&pem.0)
        .map(|certificate| Some(Blob(certificate.ok()?.to_vec())))
        .collect::<Option<Vec<_>>>()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| {
            Error::Credentials(format!(
                "the {owner}'s certificate is not whole PEM: it must be UTF-8 text from BEGIN CERTIFICATE to END CERTIFICATE"
            ))
        })
}

fn key(pem: &Blob, owner: &str) -> Result<Blob, Error> {
    let key = PrivateKeyDer::from_pem_slice(&pem.0).map_err(|_| {
        Error::Credentials(format!(
            "the {owner}'s key is not a PEM private key without a passphrase: `openssl pkcs8 -topk8 -nocrypt` makes one"
        ))
    })?;
    Ok(Blob(key.secret_der().to_vec()))
}

//! A group's certificate authority: it signs devices, rulings, and its own successor.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyIdMethod,
    KeyPair, KeyUsagePurpose, PublicKeyData, SigningKey, SubjectPublicKeyInfo,
};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::{RootCertStore, pki_types::PrivateKeyDer};
use x509_parser::{
    certificate::X509Certificate, extensions::ParsedExtension, public_key::PublicKey,
    time::ASN1Time,
};

use super::{
    AuthorityId, access,
    algorithms::KEY_KINDS,
    blob::Blob,
    certificate::GENERATION,
    error::{Error, Explain},
};
use crate::device::{DeviceName, Grant};

const UNREADABLE: &str = "the authority's certificate cannot be read";
pub(super) const OTHER_KEY: &str =
    "the authority's key does not go with the authority's certificate";
const CANNOT_SIGN: &str = "cannot sign a certificate";

/// What every member knows of the authority.
pub(crate) struct Authority {
    pub id: AuthorityId,
    pub certificate: Blob,
    /// Whether the user supplied it, in which case only the user can supply its successor.
    pub is_supplied: bool,
    pub roots: Arc<RootCertStore>,
    public_key: UnparsedPublicKey<Vec<u8>>,
    expires: ASN1Time,
}

impl Authority {
    pub fn from_certificate(certificate: &Blob) -> Result<Self, Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&certificate.0).explain(UNREADABLE)?;
        let mut roots = RootCertStore::empty();
        roots
            .add(certificate.as_certificate())
            .explain(UNREADABLE)?;
        let key_info = parsed.public_key().raw;
        let is_short = matches!(parsed.public_key().parsed(), Ok(PublicKey::RSA(key)) if key.modulus.len() < 256);
        let public_key = verifying_key(key_info)
            .filter(|_| !is_short)
            .ok_or(KEY_KINDS)
            .explain("the authority has a kind of key that is not supported")?;
        let id = AuthorityId::of_key(key_info);
        let mut names = parsed.subject().iter_common_name();
        Ok(Self {
            id,
            certificate: certificate.clone(),
            is_supplied: !names.any(|name| name.as_str() == Ok(&own_subject(id))),
            roots: Arc::new(roots),
            public_key,
            expires: parsed.validity().not_after,
        })
    }

    /// TLS takes no dates from an authority that it is told to trust.
    pub fn has_expired(&self) -> bool {
        self.expires < ASN1Time::now()
    }

    pub fn has_signed(&self, statement: &[u8], signature: &Blob) -> bool {
        self.public_key.verify(statement, &signature.0).is_ok()
    }
}

/// A subject of its own lets TLS tell another group from a bad signature.
fn own_subject(id: AuthorityId) -> String {
    format!("dotset {}", id.as_group())
}

pub(super) fn verifying_key(key_info: &[u8]) -> Option<UnparsedPublicKey<Vec<u8>>> {
    let key = SubjectPublicKeyInfo::from_der(key_info).ok()?;
    let algorithms: [(_, &'static dyn VerificationAlgorithm); 4] = [
        (&rcgen::PKCS_ED25519, &signature::ED25519),
        (
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &signature::ECDSA_P256_SHA256_ASN1,
        ),
        (
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &signature::ECDSA_P384_SHA384_ASN1,
        ),
        (
            &rcgen::PKCS_RSA_SHA256,
            &signature::RSA_PKCS1_2048_8192_SHA256,
        ),
    ];
    let (_, algorithm) = algorithms
        .into_iter()
        .find(|(kind, _)| *kind == key.algorithm())?;
    Some(UnparsedPublicKey::new(algorithm, key.der_bytes().to_vec()))
}

/// An authority's certificate and its key.
#[derive(Clone, Debug)]
pub(crate) struct KeyedAuthority {
    pub certificate: Blob,
    pub key: Blob,
}

impl KeyedAuthority {
    pub fn new() -> Result<Self, Error> {
        Self::with_key(&new_key()?)
    }

    pub(super) fn with_key(key: &KeyPair) -> Result<Self, Error> {
        let id = AuthorityId::of_key(&key.subject_public_key_info());
        let mut params = timeless_params(&own_subject(id));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let certificate = params.self_signed(key).explain(CANNOT_SIGN)?;
        Ok(Self {
            certificate: Blob(certificate.der().to_vec()),
            key: Blob(key.serialize_der()),
        })
    }

    pub fn signer(&self) -> Result<Signer, Error> {
        Signer::new(&self.certificate, &self.key)
    }
}

/// The authority together with its key, as an admin holds it.
pub(crate) struct Signer {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's, as DER.
    subject: Vec<u8>,
}

/// Reads an authority's private key.
fn read_key(key: &Blob) -> Result<KeyPair, Error> {
    let Ok(PrivateKeyDer::Pkcs8(key)) = PrivateKeyDer::try_from(key.0.as_slice()) else {
        return Err("`openssl pkcs8 -topk8 -nocrypt` makes that")
            .explain("the authority's key must be PKCS #8");
    };
    KeyPair::try_from(&key)
        .map_err(|_| KEY_KINDS)
        .explain("the authority's key is of a kind that is not supported")
}

/// The authority whose private key this is.
pub(super) fn owner_of_key(key: &Blob) -> Result<AuthorityId, Error> {
    let key_info = read_key(key)?.subject_public_key_info();
    Ok(AuthorityId::of_key(&key_info))
}

fn key_identifier(certificate: &X509Certificate<'_>) -> Option<KeyIdMethod> {
    (certificate.extensions().iter()).find_map(|each| match each.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(KeyIdMethod::PreSpecified(id.0.into())),
        _ => None,
    })
}

impl Signer {
    pub fn new(certificate: &Blob, key: &Blob) -> Result<Self, Error> {
        let key = read_key(key)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&certificate.0).explain(UNREADABLE)?;
        if key.subject_public_key_info() != parsed.public_key().raw {
            return Err(Error::Credentials(OTHER_KEY.into()));
        }
        let mut params = CertificateParams::default();
        params.key_identifier_method = key_identifier(&parsed).unwrap_or(KeyIdMethod::Sha256);
        Ok(Self {
            issuer: Issuer::new(params, key),
            subject: parsed.subject().as_raw().to_vec(),
        })
    }

    /// A device's certificate. `key_info` is its SubjectPublicKeyInfo, as DER.
    pub fn certify(
        &self,
        key_info: &[u8],
        name: &DeviceName,
        generation: u64,
        grant: Option<&Grant>,
    ) -> Result<Blob, Error> {
        let mut params = timeless_params(name.as_str());
        if generation > 0 {
            let qualifier = DnType::CustomDnType(GENERATION.into());
            params
                .distinguished_name
                .push(qualifier, generation.to_string());
        }
        access::write_grant(&mut params, grant)?;
        self.issue(params, key_info, None)
    }

    /// The subject and key of another authority's certificate, as an intermediate of this one.
    pub fn certify_successor(&self, successor: &Blob) -> Result<Blob, Error> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&successor.0).explain(UNREADABLE)?;
        let mut params = timeless_params("");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params.key_identifier_method = key_identifier(&parsed).unwrap_or(KeyIdMethod::Sha256);
        let subject = parsed.subject().as_raw();
        self.issue(params, parsed.public_key().raw, Some(subject))
    }

    /// rcgen cannot spell a name that repeats an attribute, as `DC=com, DC=example` does. So the
    /// issuer, and `subject` if there is one, are put in byte for byte, and the result signed again.
    fn issue(
        &self,
        mut params: CertificateParams,
        key_info: &[u8],
        subject: Option<&[u8]>,
    ) -> Result<Blob, Error> {
        const ISSUER_FIELD: usize = 3;
        const SUBJECT_FIELD: usize = 5;
        params.use_authority_key_identifier_extension = true;
        let key = SubjectPublicKeyInfo::from_der(key_info).explain(CANNOT_SIGN)?;
        let draft = params.signed_by(&key, &self.issuer).explain(CANNOT_SIGN)?;
        let fields_of = |sequence: &[u8]| {
            yasna::parse_der(sequence, |all| {
                all.collect_sequence_of(|field| field.read_der())
            })
            .explain(CANNOT_SIGN)
        };
        let sequence = |fields: &[Vec<u8>]| {
            yasna::construct_der(|all| {
                all.write_sequence(|all| {
                    fields.iter().for_each(|field| all.next().write_der(field))
                })
            })
        };
        // The signed part, the algorithm and the signature.
        let mut parts = fields_of(draft.der())?;
        let mut signed = fields_of(&parts[0])?;
        signed[ISSUER_FIELD] = self.subject.clone();
        if let Some(subject) = subject {
            signed[SUBJECT_FIELD] = subject.into();
        }
        parts[0] = sequence(&signed);
        let signature = self.sign(&parts[0])?.0;
        parts[2] =
            yasna::construct_der(|bits| bits.write_bitvec_bytes(&signature, 8 * signature.len()));
        Ok(Blob(sequence(&parts)))
    }

    pub fn sign(&self, statement: &[u8]) -> Result<Blob, Error> {
        let signature = self.issuer.key().sign(statement);
        signature
            .map(Blob)
            .explain("the authority's key cannot sign")
    }
}

pub(crate) fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ED25519).explain("cannot make a key")
}

/// Valid on any clock: a board without a battery boots at 1970, and revocation ends trust.
fn timeless_params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 12, 31);
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

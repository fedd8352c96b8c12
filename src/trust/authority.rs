//! A group's certificate authority: it names the group, and signs devices and revocations.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SigningKey, SubjectPublicKeyInfo,
};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::{RootCertStore, pki_types::PrivateKeyDer};
use x509_parser::{public_key::PublicKey, time::ASN1Time};

use super::{
    GroupId, access,
    algorithms::KEY_KINDS,
    blob::Blob,
    error::{Error, Explain},
    exclusion::GENERATION,
};
use crate::device::{DeviceName, Grant};

const UNREADABLE: &str = "the authority's certificate cannot be read";
const CANNOT_SIGN: &str = "cannot sign a certificate";

/// What every member knows of the authority.
pub(crate) struct Authority {
    pub group: GroupId,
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
        Ok(Self {
            group: GroupId::of_key(key_info),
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

fn verifying_key(key_info: &[u8]) -> Option<UnparsedPublicKey<Vec<u8>>> {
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

/// A new certificate and its key.
pub(crate) struct Certified {
    pub certificate: Blob,
    pub key: Blob,
}

impl Certified {
    pub fn new_authority() -> Result<Self, Error> {
        Self::authority_with(new_key()?)
    }

    pub(super) fn authority_with(key: KeyPair) -> Result<Self, Error> {
        // A subject of its own lets TLS tell another group from a bad signature.
        let group = GroupId::of_key(&key.subject_public_key_info());
        let mut params = timeless_params(&format!("dotset {group}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let certificate = params.self_signed(&key).explain(CANNOT_SIGN)?;
        Ok(Self::new(certificate.der().to_vec(), &key))
    }

    fn new(certificate: Vec<u8>, key: &KeyPair) -> Self {
        Self {
            certificate: Blob(certificate),
            key: Blob(key.serialize_der()),
        }
    }
}

/// The authority together with its key, as an admin holds it.
pub(crate) struct Signer {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's, as DER.
    subject: Vec<u8>,
}

impl Signer {
    pub fn new(certificate: &Blob, key: &Blob) -> Result<Self, Error> {
        let Ok(PrivateKeyDer::Pkcs8(key)) = PrivateKeyDer::try_from(key.0.as_slice()) else {
            return Err("`openssl pkcs8 -topk8 -nocrypt` makes that")
                .explain("the authority's key must be PKCS #8");
        };
        let key = KeyPair::try_from(&key)
            .map_err(|_| KEY_KINDS)
            .explain("the authority's key is of a kind that is not supported")?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&certificate.0).explain(UNREADABLE)?;
        Ok(Self {
            issuer: Issuer::new(CertificateParams::default(), key),
            subject: parsed.subject().as_raw().to_vec(),
        })
    }

    pub fn group(&self) -> GroupId {
        GroupId::of_key(&self.issuer.key().subject_public_key_info())
    }

    pub fn certify(
        &self,
        name: &DeviceName,
        generation: u64,
        grant: Option<&Grant>,
    ) -> Result<Certified, Error> {
        self.certify_key(new_key()?, name, generation, grant)
    }

    pub(super) fn certify_key(
        &self,
        key: KeyPair,
        name: &DeviceName,
        generation: u64,
        grant: Option<&Grant>,
    ) -> Result<Certified, Error> {
        let mut params = timeless_params(name.as_str());
        if generation > 0 {
            let qualifier = DnType::CustomDnType(GENERATION.into());
            params
                .distinguished_name
                .push(qualifier, generation.to_string());
        }
        access::write_grant(&mut params, grant)?;
        let draft = params.signed_by(&key, &self.issuer).explain(CANNOT_SIGN)?;
        Ok(Certified::new(self.with_exact_issuer(draft.der())?, &key))
    }

    /// Signs a certificate again, with the authority's subject as its issuer, byte for byte. rcgen
    /// cannot spell a name that repeats an attribute, as `DC=com, DC=example` does.
    fn with_exact_issuer(&self, certificate: &[u8]) -> Result<Vec<u8>, Error> {
        const ISSUER_FIELD: usize = 3;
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
        let mut parts = fields_of(certificate)?;
        let mut signed = fields_of(&parts[0])?;
        signed[ISSUER_FIELD] = self.subject.clone();
        parts[0] = sequence(&signed);
        let signature = self.sign(&parts[0])?.0;
        parts[2] =
            yasna::construct_der(|bits| bits.write_bitvec_bytes(&signature, 8 * signature.len()));
        Ok(sequence(&parts))
    }

    pub fn sign(&self, statement: &[u8]) -> Result<Blob, Error> {
        let signature = self.issuer.key().sign(statement);
        signature
            .map(Blob)
            .explain("the authority's key cannot sign")
    }
}

fn new_key() -> Result<KeyPair, Error> {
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

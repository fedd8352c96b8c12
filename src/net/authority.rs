//! A group's certificate authority: it names the group, and signs devices and revocations.

use std::{fmt, sync::Arc};

use data_encoding::HEXLOWER;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SigningKey, SubjectPublicKeyInfo,
};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::{RootCertStore, pki_types::CertificateDer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::error::{Error, Explain};
use crate::sync::DeviceName;

/// Names a group: a hash of its authority's public key. It is no secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId([u8; 16]);

impl GroupId {
    /// The id as bytes.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    pub(super) fn from_hex(hex: &str) -> Option<Self> {
        let bytes = HEXLOWER.decode(hex.as_bytes()).ok()?;
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&HEXLOWER.encode(&self.0))
    }
}

impl fmt::Debug for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GroupId({self})")
    }
}

impl Serialize for GroupId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GroupId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_hex(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("a group id is 32 hex digits"))
    }
}

/// The first `N` bytes of the SHA-256 of `bytes`.
pub(super) fn short_hash<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    std::array::from_fn(|index| hash.as_ref()[index])
}

/// A certificate, a key or a signature: base64 in files, and bytes elsewhere. Never printed.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Blob(pub Vec<u8>);

impl Blob {
    pub fn as_certificate(&self) -> CertificateDer<'static> {
        self.0.clone().into()
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} bytes]", self.0.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&data_encoding::BASE64.encode(&self.0))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            let bytes = data_encoding::BASE64.decode(text.as_bytes());
            bytes.map(Self).map_err(de::Error::custom)
        } else {
            serde_bytes::deserialize(deserializer).map(Self)
        }
    }
}

/// The authority's word that a name is shut out for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Revocation {
    pub name: DeviceName,
    pub signature: Blob,
}

/// What every member knows of the authority.
pub(super) struct Authority {
    pub group: GroupId,
    pub roots: Arc<RootCertStore>,
    public_key: UnparsedPublicKey<Vec<u8>>,
}

impl Authority {
    pub fn from_certificate(certificate: &Blob) -> Result<Self, Error> {
        const UNREADABLE: &str = "the authority's certificate cannot be read";
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&certificate.0).explain(UNREADABLE)?;
        let mut roots = RootCertStore::empty();
        roots
            .add(certificate.as_certificate())
            .explain(UNREADABLE)?;
        let key_info = parsed.public_key().raw;
        let public_key = verifying_key(key_info)
            .ok_or("use Ed25519, P-256, P-384 or RSA")
            .explain("the authority has a kind of key that is not supported")?;
        Ok(Self {
            group: GroupId(short_hash(key_info)),
            roots: Arc::new(roots),
            public_key,
        })
    }

    pub fn has_signed(&self, revocation: &Revocation) -> bool {
        let statement = revocation_statement(self.group, &revocation.name);
        let signature = &revocation.signature.0;
        self.public_key.verify(&statement, signature).is_ok()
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

/// The prefix keeps this from being mistaken for anything else that the key signs.
fn revocation_statement(group: GroupId, name: &DeviceName) -> Vec<u8> {
    [
        b"dotset revocation 1\0".as_slice(),
        &group.0,
        name.as_str().as_bytes(),
    ]
    .concat()
}

/// A new certificate and its key.
pub(super) struct Certified {
    pub certificate: Blob,
    pub key: Blob,
}

impl Certified {
    pub fn new_authority() -> Result<Self, Error> {
        let key = new_key()?;
        // A subject of its own lets TLS tell another group from a bad signature.
        let group = GroupId(short_hash(&key.subject_public_key_info()));
        let mut params = timeless_params(&format!("dotset {group}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Self::new(params.self_signed(&key), &key)
    }

    fn new(signed: Result<rcgen::Certificate, rcgen::Error>, key: &KeyPair) -> Result<Self, Error> {
        Ok(Self {
            certificate: Blob(signed.explain("cannot sign a certificate")?.der().to_vec()),
            key: Blob(key.serialize_der()),
        })
    }
}

/// The authority together with its key, as an admin holds it.
pub(super) struct Signer(Issuer<'static, KeyPair>);

impl Signer {
    pub fn new(certificate: &Blob, key: &Blob) -> Result<Self, Error> {
        let key = KeyPair::try_from(key.0.as_slice()).explain(
            "the authority's key cannot be used: it must be PKCS #8, which \
             `openssl pkcs8 -topk8 -nocrypt` makes",
        )?;
        Issuer::from_ca_cert_der(&certificate.as_certificate(), key)
            .map(Self)
            .explain("the authority's certificate cannot be used to invite")
    }

    pub fn group(&self) -> GroupId {
        GroupId(short_hash(&self.0.key().subject_public_key_info()))
    }

    pub fn certify(&self, name: &DeviceName) -> Result<Certified, Error> {
        let key = new_key()?;
        let mut params = timeless_params(name.as_str());
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        Certified::new(params.signed_by(&key, &self.0), &key)
    }

    pub fn revoke(&self, name: &DeviceName) -> Result<Revocation, Error> {
        let signature = self.0.key().sign(&revocation_statement(self.group(), name));
        Ok(Revocation {
            name: name.clone(),
            signature: Blob(signature.explain("cannot sign the revocation")?),
        })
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

/// The device that a certificate stands for.
pub(super) fn name_in(certificate: &[u8]) -> Result<DeviceName, Error> {
    const NAMELESS: &str =
        "the device's certificate must have the device's name as its one common name";
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .explain("the device's certificate cannot be read")?;
    let names: Vec<_> = parsed.subject().iter_common_name().collect();
    let [name] = names[..] else {
        return Err(format!("it has {}", names.len())).explain(NAMELESS);
    };
    name.as_str().explain(NAMELESS)?.parse().explain(NAMELESS)
}

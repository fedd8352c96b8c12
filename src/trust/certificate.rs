//! What a device's certificate says: its name, its key and its rights.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde::{Deserialize, Serialize};

use super::{
    Access, AuthorityId, Error, Explain, access::grant_in, authority::Authority, blob::Blob,
    group_id::short_hash, verify::verify_chain_at,
};
use crate::device::DeviceName;

/// X.520's generationQualifier, in a certificate's subject.
pub(super) const GENERATION: [u64; 4] = [2, 5, 4, 44];

/// One key of a device, as its certificate gives it. Of two for one name, the greater is the later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DeviceKey {
    pub name: DeviceName,
    pub generation: u64,
    /// The SHA-256 of the public key.
    pub id: Blob,
}

impl DeviceKey {
    /// `key_info` is a SubjectPublicKeyInfo, as DER.
    pub(super) fn new(name: DeviceName, generation: u64, key_info: &[u8]) -> Self {
        Self {
            name,
            generation,
            id: Blob(short_hash::<32>(key_info).into()),
        }
    }

    /// The id of a key that came from a certificate.
    pub fn id_bytes(&self) -> [u8; 32] {
        self.id.0.as_slice().try_into().unwrap_or_default()
    }
}

/// A device's certificate, then any intermediates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Certificate(pub Vec<Blob>);

impl Certificate {
    /// What it claims, whoever signed it. No certificate tells an admin from a member.
    pub fn read(&self) -> Result<(DeviceKey, Access), Error> {
        const NAMELESS: &str =
            "the device's certificate must have the device's name as its one common name";
        let leaf = self.0.first().map_or(&[][..], |leaf| &leaf.0);
        let access = grant_in(leaf)?.map_or(Access::Member, Access::Guest);
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf)
            .explain("the device's certificate cannot be read")?;
        let names: Vec<_> = parsed.subject().iter_common_name().collect();
        let [name] = names[..] else {
            return Err(format!("it has {}", names.len())).explain(NAMELESS);
        };
        let generation = (parsed.subject().iter_attributes())
            .find(|each| {
                each.attr_type()
                    .iter()
                    .is_some_and(|arcs| arcs.eq(GENERATION))
            })
            .and_then(|each| each.as_str().ok()?.parse().ok());
        let name = name.as_str().explain(NAMELESS)?.parse().explain(NAMELESS)?;
        let key = DeviceKey::new(name, generation.unwrap_or(0), parsed.public_key().raw);
        Ok((key, access))
    }

    /// Whether `authority` signed it. It may have expired since.
    pub(super) fn is_from(&self, authority: &Authority) -> bool {
        let starts = self.0.iter().filter_map(|it| Some(validity(it)?.0));
        let start = u64::try_from(starts.max().unwrap_or(0)).unwrap_or(0);
        let start = UnixTime::since_unix_epoch(Duration::from_secs(start));
        verify_chain_at(&self.to_der(), authority, start).is_ok()
    }

    /// When the first of its certificates expires, in seconds since 1970.
    pub(super) fn expiry(&self) -> Option<i64> {
        self.0.iter().filter_map(|it| Some(validity(it)?.1)).min()
    }

    pub(super) fn to_der(&self) -> Vec<CertificateDer<'static>> {
        self.0.iter().map(Blob::as_certificate).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|each| each.0.len()).sum()
    }
}

fn validity(certificate: &Blob) -> Option<(i64, i64)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(&certificate.0).ok()?;
    let validity = parsed.validity();
    Some((
        validity.not_before.timestamp(),
        validity.not_after.timestamp(),
    ))
}

/// The certificate that the other end of a connection has proved to be its own.
#[derive(Clone, Debug)]
pub(crate) struct Presented {
    pub key: DeviceKey,
    pub(super) access: Access,
    pub(super) certificate: Arc<Certificate>,
    /// The latest answer of [`is_from`](Self::is_from), which is asked at each change of the roster.
    checked: Arc<Mutex<Option<(AuthorityId, bool)>>>,
}

impl Presented {
    pub fn new(chain: &[CertificateDer<'_>]) -> Result<Self, Error> {
        let certificate = Certificate(chain.iter().map(|der| Blob(der.to_vec())).collect());
        let (key, access) = certificate.read()?;
        Ok(Self {
            key,
            access,
            certificate: certificate.into(),
            checked: Arc::default(),
        })
    }

    pub fn is_guest(&self) -> bool {
        self.access.is_guest()
    }

    pub(super) fn is_from(&self, authority: &Authority) -> bool {
        let mut checked = self.checked.lock();
        checked.take_if(|(id, _)| *id != authority.id);
        let check = || (authority.id, self.certificate.is_from(authority));
        checked.get_or_insert_with(check).1
    }
}

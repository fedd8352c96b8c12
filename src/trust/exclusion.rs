//! The authority's word that a name, or one key of a name, may no longer connect.

use serde::{Deserialize, Serialize};

use super::{
    Error, Explain, GroupId,
    authority::{Authority, Signer},
    blob::Blob,
    group_id::short_hash,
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
    pub fn from_certificate(certificate: &[u8]) -> Result<Self, Error> {
        const NAMELESS: &str =
            "the device's certificate must have the device's name as its one common name";
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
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
        Ok(Self {
            name: name.as_str().explain(NAMELESS)?.parse().explain(NAMELESS)?,
            generation: generation.unwrap_or(0),
            id: Blob(short_hash::<32>(parsed.public_key().raw).into()),
        })
    }

    /// The id of a key that came from a certificate.
    pub fn id_bytes(&self) -> [u8; 32] {
        self.id.0.as_slice().try_into().unwrap_or_default()
    }
}

/// Shuts a name out for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Revocation {
    pub name: DeviceName,
    pub signature: Blob,
}

impl Revocation {
    pub fn new(name: DeviceName, signer: &Signer) -> Result<Self, Error> {
        let signature = signer.sign(&Self::statement(signer.group(), &name))?;
        Ok(Self { name, signature })
    }

    pub fn is_from(&self, authority: &Authority) -> bool {
        authority.has_signed(
            &Self::statement(authority.group, &self.name),
            &self.signature,
        )
    }

    /// The prefix keeps this from being mistaken for anything else that the key signs.
    fn statement(group: GroupId, name: &DeviceName) -> Vec<u8> {
        [
            b"dotset revocation 1\0".as_slice(),
            &group.to_bytes(),
            name.as_str().as_bytes(),
        ]
        .concat()
    }
}

/// Makes `key` the successor of every earlier key of its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replacement {
    pub key: DeviceKey,
    pub signature: Blob,
}

impl Replacement {
    pub fn new(key: DeviceKey, signer: &Signer) -> Result<Self, Error> {
        let signature = signer.sign(&Self::statement(signer.group(), &key))?;
        Ok(Self { key, signature })
    }

    pub fn is_from(&self, authority: &Authority) -> bool {
        authority.has_signed(
            &Self::statement(authority.group, &self.key),
            &self.signature,
        )
    }

    /// The one of `all` that is in force for `name`.
    pub fn latest<'a>(all: &'a [Self], name: &DeviceName) -> Option<&'a Self> {
        let of_name = all.iter().filter(|each| each.key.name == *name);
        of_name.max_by_key(|each| &each.key)
    }

    /// Those of `all` that show `key` to be void, if it is.
    ///
    /// Two admins may each make a replacement of one generation, and the lesser is then void. Any
    /// other key of that generation came from a later plain invite, and stands.
    pub fn against(all: &[Self], key: &DeviceKey) -> Option<Vec<Self>> {
        let latest = Self::latest(all, &key.name).filter(|latest| latest.key > *key)?;
        if key.generation < latest.key.generation {
            return Some(vec![latest.clone()]);
        }
        let rival = all.iter().find(|each| each.key == *key)?;
        Some(vec![latest.clone(), rival.clone()])
    }

    pub(super) fn statement(group: GroupId, key: &DeviceKey) -> Vec<u8> {
        let prefix = [b"dotset replacement 1\0".as_slice(), &group.to_bytes()].concat();
        postcard::to_extend(key, prefix).expect("a key holds nothing that postcard refuses")
    }
}

/// The proof that a device may not connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Exclusion {
    Revoked(Revocation),
    Replaced(Vec<Replacement>),
}

impl Exclusion {
    pub fn is_of(&self, name: &DeviceName) -> bool {
        match self {
            Self::Revoked(proof) => proof.name == *name,
            Self::Replaced(proof) => proof.iter().any(|each| each.key.name == *name),
        }
    }
}

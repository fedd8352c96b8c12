//! What a device proves itself with.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{pki_types::PrivateKeyDer, sign::CertifiedKey};
use serde::{Deserialize, Serialize};

use super::{
    Access, DeviceKey, EarlierKey, GroupId, KnownAccess, Pki,
    address::Contact,
    algorithms::{KEY_KINDS, provider},
    authority::{Authority, Certified, Signer},
    blob::Blob,
    error::{Error, Explain},
    files, grant_in,
    verify::verify_chain,
};
use crate::{
    crdt::Author,
    device::{DeviceName, Grant},
};

/// Versions 1 and 2 differ only in one more field, `founder`, which is ignored.
const FILE_VERSION: u32 = 3;

/// All that a device is given when it is set up: the body of an invite, and of the identity file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub authority: Blob,
    /// The device's certificate, then any intermediates.
    pub chain: Vec<Blob>,
    pub key: Blob,
    pub authority_key: Option<Blob>,
    /// Where to look for the group at first.
    pub contacts: Vec<Contact>,
}

#[derive(Serialize, Deserialize)]
struct IdentityFile {
    #[serde(flatten)]
    credentials: Credentials,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_keys: Vec<EarlierKey>,
}

/// A device's certificate and keys, and the authority that it trusts. A guest's also has its
/// earlier keys, newest first.
#[derive(Clone)]
pub(crate) struct Identity(Arc<Parsed>, Arc<[EarlierKey]>);

struct Parsed {
    credentials: Credentials,
    key: DeviceKey,
    access: Access,
    authority: Authority,
    certified_key: Arc<CertifiedKey>,
    signer: Option<Signer>,
}

impl Identity {
    /// Makes a new group, with this device as its admin.
    pub(crate) fn found(name: DeviceName) -> Result<Self, Error> {
        let authority = Certified::new_authority()?;
        let device =
            Signer::new(&authority.certificate, &authority.key)?.certify(&name, 0, None)?;
        let credentials = Credentials {
            authority: authority.certificate,
            chain: vec![device.certificate],
            key: device.key,
            authority_key: Some(authority.key),
            contacts: Vec::new(),
        };
        Self::parse(credentials)
    }

    pub(crate) fn from_pki(pki: &Pki) -> Result<Self, Error> {
        Self::verified(pki.credentials()?)
    }

    /// `None` when the directory was never set up.
    pub(crate) fn load(dir: &Path) -> Result<Option<Self>, Error> {
        let path = identity_path(dir);
        let decode = |bytes: Vec<u8>| Self::decode(&path, &bytes);
        files::read_bytes(&path)?.map(decode).transpose()
    }

    /// Reads what [`to_file`](Self::to_file) gave.
    pub(crate) fn from_file(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(&identity_path(Path::new("")), bytes)
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let file: IdentityFile = files::decode(path, bytes, FILE_VERSION)?;
        let parsed = Self::parse(file.credentials).map_err(|error| files::damaged(path, error))?;
        Ok(parsed.with_earlier_keys(file.earlier_keys, |_| true))
    }

    /// Whether the directory was set up. Unlike `load`, it reads and checks no key.
    pub(crate) fn exists(dir: &Path) -> Result<bool, Error> {
        let path = identity_path(dir);
        path.try_exists()
            .map_err(|cause| Error::File { path, cause })
    }

    /// This identity with whatever is better in `offered`, which is for the same device: a
    /// certificate of a later generation or expiry, or the authority's key. `None` if nothing is.
    pub(crate) fn improved_by(&self, offered: &Self) -> Result<Option<Self>, Error> {
        if offered.key().generation < self.key().generation {
            return Ok(None);
        }
        let is_replacement = offered.key().generation > self.key().generation;
        let (is_guest, offers_guest) = (self.grant().is_some(), offered.grant().is_some());
        let (mut best, offered) = (self.credentials().clone(), offered.credentials());
        let newer_chain =
            is_replacement || first_expiry(&offered.chain) > first_expiry(&best.chain);
        let newer_authority = first_expiry([&offered.authority]) > first_expiry([&best.authority]);
        let ends_as_guest = if newer_chain { offers_guest } else { is_guest };
        let adds_key =
            !ends_as_guest && best.authority_key.is_none() && offered.authority_key.is_some();
        if newer_chain {
            (best.chain, best.key) = (offered.chain.clone(), offered.key.clone());
        }
        if newer_authority {
            best.authority = offered.authority.clone();
        }
        if adds_key || (newer_chain && ends_as_guest) {
            best.authority_key = offered.authority_key.clone();
        }
        if !(newer_chain || newer_authority || adds_key) {
            return Ok(None);
        }
        let improved = Self::parse(best)?;
        verify_chain(&improved.certified_key().cert, improved.authority())?;
        Ok(Some(improved.with_earlier_keys(self.1.to_vec(), |_| true)))
    }

    /// This identity as the successor of `previous`, with those of its keys that are `needed`.
    pub(crate) fn succeeding(
        self,
        previous: Option<&Self>,
        needed: impl Fn(&[u8; 32]) -> bool,
    ) -> Self {
        let keys = previous.into_iter().flat_map(|previous| {
            let latest = EarlierKey(previous.credentials().chain.clone());
            [latest].into_iter().chain(previous.1.iter().cloned())
        });
        self.with_earlier_keys(keys, needed)
    }

    /// Keeps only what a member will accept.
    fn with_earlier_keys(
        self,
        keys: impl IntoIterator<Item = EarlierKey>,
        needed: impl Fn(&[u8; 32]) -> bool,
    ) -> Self {
        let is_kept = |key: &EarlierKey| {
            self.grant().is_some()
                && (key.id_before(self.key(), self.authority())).is_some_and(|id| needed(&id))
        };
        let keys = keys.into_iter().filter(is_kept).take(EarlierKey::MAX);
        Self(self.0.clone(), keys.collect())
    }

    pub(crate) fn earlier_keys(&self) -> &[EarlierKey] {
        &self.1
    }

    pub(crate) fn earlier_key_ids(&self) -> Vec<[u8; 32]> {
        let id = |key: &EarlierKey| key.id_before(self.key(), self.authority());
        self.1.iter().filter_map(id).collect()
    }

    /// Whether the group may have had sets before this device. The first device of a group is the
    /// one that holds the authority's key and came by no invite.
    pub(crate) fn has_joined(&self) -> bool {
        !(self.is_admin() && self.credentials().contacts.is_empty())
    }

    pub(crate) fn save(&self, dir: &Path) -> Result<(), Error> {
        files::write_bytes(&identity_path(dir), &self.to_file())
    }

    pub(crate) fn to_file(&self) -> Vec<u8> {
        let file = IdentityFile {
            credentials: self.credentials().clone(),
            earlier_keys: self.1.to_vec(),
        };
        files::encode(FILE_VERSION, &file)
    }

    pub(crate) fn name(&self) -> &DeviceName {
        &self.0.key.name
    }

    pub(crate) fn key(&self) -> &DeviceKey {
        &self.0.key
    }

    pub(crate) fn group(&self) -> GroupId {
        self.0.authority.group
    }

    /// Who this device writes as.
    pub(crate) fn author(&self) -> Author {
        Author::new(
            self.name().as_str(),
            self.0.access.role(),
            self.key().id_bytes(),
        )
    }

    /// `None` for a member.
    pub(crate) fn grant(&self) -> Option<&Grant> {
        self.0.access.grant()
    }

    pub(crate) fn access(&self) -> KnownAccess {
        KnownAccess {
            name: self.name().clone(),
            generation: self.key().generation,
            access: self.0.access.clone(),
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.0.signer.is_some()
    }

    /// Makes the identity of another device of this group.
    pub(crate) fn issue(
        &self,
        name: &DeviceName,
        generation: u64,
        access: &Access,
        contacts: Vec<Contact>,
    ) -> Result<Self, Error> {
        let own = self.credentials();
        let device = self.signer()?.certify(name, generation, access.grant())?;
        Self::verified(Credentials {
            authority: own.authority.clone(),
            chain: vec![device.certificate],
            key: device.key,
            authority_key: own
                .authority_key
                .clone()
                .filter(|_| *access == Access::Admin),
            contacts,
        })
    }

    /// Checks now what every other device will check in each handshake.
    pub(crate) fn verified(credentials: Credentials) -> Result<Self, Error> {
        let identity = Self::parse(credentials)?;
        if identity.authority().has_expired() {
            let reason =
                "the authority's certificate has expired: renew it with the same key and subject";
            return Err(Error::Credentials(reason.into()));
        }
        verify_chain(&identity.certified_key().cert, identity.authority())?;
        Ok(identity)
    }

    pub(crate) fn parse(credentials: Credentials) -> Result<Self, Error> {
        let authority = Authority::from_certificate(&credentials.authority)?;
        let leaf = credentials.chain.first().map_or(&[][..], |leaf| &leaf.0);
        let grant = grant_in(leaf)?;
        let device_key = DeviceKey::from_certificate(leaf)?;
        let key = PrivateKeyDer::try_from(credentials.key.0.clone())
            .explain("the device's key cannot be read")?;
        let key = (provider().key_provider.load_private_key(key))
            .map_err(|_| KEY_KINDS)
            .explain("the device's key is of a kind that is not supported")?;
        let chain = credentials.chain.iter().map(Blob::as_certificate).collect();
        let certified_key = CertifiedKey::new(chain, key);
        certified_key
            .keys_match()
            .explain("the device's key does not go with its X.509 version 3 certificate")?;
        let signer = (credentials.authority_key.as_ref())
            .map(|key| Signer::new(&credentials.authority, key))
            .transpose()?;
        if signer
            .as_ref()
            .is_some_and(|signer| signer.group() != authority.group)
        {
            let reason = "the authority's key does not go with the authority's certificate";
            return Err(Error::Credentials(reason.into()));
        }
        let access = match (grant, &signer) {
            (None, None) => Access::Member,
            (None, Some(_)) => Access::Admin,
            (Some(grant), None) => Access::Guest(grant),
            (Some(_), Some(_)) => return Err(Error::GuestAsAdmin),
        };
        let parsed = Parsed {
            credentials,
            key: device_key,
            access,
            authority,
            certified_key: Arc::new(certified_key),
            signer,
        };
        Ok(Self(Arc::new(parsed), Arc::default()))
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.0.authority
    }

    pub(crate) fn certified_key(&self) -> &Arc<CertifiedKey> {
        &self.0.certified_key
    }

    pub(crate) fn signer(&self) -> Result<&Signer, Error> {
        self.0.signer.as_ref().ok_or(Error::NotAdmin)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("name", self.name())
            .field("group", &self.group())
            .field("admin", &self.is_admin())
            .finish_non_exhaustive()
    }
}

/// When the first of `certificates` expires, in seconds since 1970.
fn first_expiry<'a>(certificates: impl IntoIterator<Item = &'a Blob>) -> Option<i64> {
    let expiry = |certificate: &Blob| {
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate.0).ok()?;
        Some(parsed.validity().not_after.timestamp())
    };
    certificates.into_iter().filter_map(expiry).min()
}

/// Keys have a directory of their own, which stays private when the outer one is shared.
fn identity_path(dir: &Path) -> PathBuf {
    dir.join("keys").join("identity.json")
}

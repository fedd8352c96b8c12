//! What a device proves itself with.

mod offer;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rcgen::{KeyPair, PublicKeyData};
use rustls::{
    pki_types::{PrivateKeyDer, UnixTime},
    sign::{CertifiedKey, SigningKey},
};
use serde::{Deserialize, Serialize};

pub(crate) use self::offer::Offer;
use super::{
    Access, AuthorityId, Certificate, DeviceKey, GroupId, Pki,
    address::Contact,
    algorithms::{KEY_KINDS, provider},
    authority::{KeyedAuthority, OTHER_KEY, Signer, new_key, owner_of_key},
    blob::Blob,
    error::{Error, Explain},
    files,
    invite::Ticket,
    lineage::{HandOver, Lineage},
    register::Register,
    verify::verify_chain_at,
};
use crate::{
    crdt::Author,
    device::{DeviceName, Grant},
};

/// Each earlier version only lacks some fields, or has `founder`, which is ignored.
const FILE_VERSION: u32 = 4;
/// The most earlier keys that a guest keeps, and that a member checks.
pub(crate) const MAX_EARLIER_KEYS: usize = 16;

/// The body of an offline invite, and the main part of the identity file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    /// The group's first. It is empty until the device has joined.
    pub authority: Blob,
    /// Empty while the device waits for an invite to be redeemed.
    pub chain: Certificate,
    pub key: Blob,
    pub authority_key: Option<Blob>,
    /// Where to look for the group at first.
    pub contacts: Vec<Contact>,
}

impl Credentials {
    /// Those of the device that founds a group.
    pub(super) fn first_of(
        authority: KeyedAuthority,
        key: &KeyPair,
        name: &DeviceName,
        grant: Option<&Grant>,
    ) -> Result<Self, Error> {
        let key_info = key.subject_public_key_info();
        let certificate = authority.signer()?.certify(&key_info, name, 0, grant)?;
        Ok(Self {
            authority: authority.certificate,
            chain: Certificate(vec![certificate]),
            key: Blob(key.serialize_der()),
            authority_key: Some(authority.key),
            contacts: Vec::new(),
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Later {
    /// Those that had been made when the device got its certificate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hand_overs: Vec<HandOver>,
    /// Saved before the roster has its hand-over, so that a kill leaves either authority usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_authority_key: Option<Blob>,
    /// The invite that is yet to be redeemed.
    #[serde(skip_serializing_if = "Option::is_none")]
    invite: Option<Ticket>,
    /// Hashes of the invites that it has taken, the latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spent: Vec<Blob>,
    /// A guest's, the latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_keys: Vec<Certificate>,
}

#[derive(Clone, Serialize, Deserialize)]
struct IdentityFile {
    #[serde(flatten)]
    credentials: Credentials,
    #[serde(flatten)]
    later: Later,
}

/// A device's keys and certificate, and what they are worth now.
///
/// Its rights and authorities are those of its certificate, unless the [`Roster`](super::Roster)
/// gave it out: then they follow the rulings and hand-overs since.
#[derive(Clone)]
pub(crate) struct Identity(Arc<Parsed>);

#[derive(Clone)]
struct Parsed {
    file: IdentityFile,
    key: DeviceKey,
    signing_key: Arc<dyn SigningKey>,
    certified_key: Option<Arc<CertifiedKey>>,
    /// As the certificate or the invite has it.
    first_grant: Option<Grant>,
    authority_keys: Vec<(AuthorityId, Blob)>,
    lineage: Lineage,
    access: Access,
    /// Those that members will accept.
    earlier_keys: Vec<(Certificate, [u8; 32])>,
}

impl Identity {
    /// Makes a new group, with this device as its admin.
    pub(crate) fn found(name: DeviceName) -> Result<Self, Error> {
        let (authority, key) = (KeyedAuthority::new()?, new_key()?);
        Self::parse(Credentials::first_of(authority, &key, &name, None)?)
    }

    pub(crate) fn from_pki(pki: &Pki) -> Result<Self, Error> {
        Self::verified(pki.credentials()?, Vec::new())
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
        let file = files::decode(path, bytes, FILE_VERSION)?;
        Self::parse_file(file).map_err(|error| files::damaged(path, error))
    }

    /// Whether the directory was set up. Unlike `load`, it reads and checks no key.
    pub(crate) fn exists(dir: &Path) -> Result<bool, Error> {
        let path = identity_path(dir);
        path.try_exists()
            .map_err(|cause| Error::File { path, cause })
    }

    pub(crate) fn save(&self, dir: &Path) -> Result<(), Error> {
        files::write_bytes(&identity_path(dir), &self.to_file())
    }

    pub(crate) fn to_file(&self) -> Vec<u8> {
        files::encode(FILE_VERSION, &self.0.file)
    }

    /// Checks now what every other device will check in each handshake.
    pub(crate) fn verified(
        credentials: Credentials,
        hand_overs: Vec<HandOver>,
    ) -> Result<Self, Error> {
        let later = Later {
            hand_overs,
            ..Later::default()
        };
        let identity = Self::parse_file(IdentityFile { credentials, later })?;
        if !identity.0.authority_keys.is_empty() && !identity.is_admin() {
            return Err(Error::Credentials(OTHER_KEY.into()));
        }
        identity.verify()
    }

    fn verify(self) -> Result<Self, Error> {
        let authority = self.lineage().current().ok_or(Error::NotJoined)?;
        if authority.has_expired() {
            return Err(Error::authority_expired());
        }
        let chain = self.credentials().chain.to_der();
        verify_chain_at(&chain, authority, UnixTime::now())?;
        Ok(self)
    }

    pub(crate) fn parse(credentials: Credentials) -> Result<Self, Error> {
        let later = Later::default();
        Self::parse_file(IdentityFile { credentials, later })
    }

    fn parse_file(file: IdentityFile) -> Result<Self, Error> {
        let IdentityFile { credentials, later } = &file;
        let waits_for = later
            .invite
            .as_ref()
            .filter(|_| credentials.chain.len() == 0);
        let lineage = match waits_for {
            Some(ticket) if credentials.authority.0.is_empty() => Lineage::unknown(ticket.group),
            _ => Lineage::new(&credentials.authority, &later.hand_overs)?,
        };
        let signing_key = PrivateKeyDer::try_from(credentials.key.0.clone())
            .explain("the device's key cannot be read")?;
        let signing_key = (provider().key_provider.load_private_key(signing_key))
            .map_err(|_| KEY_KINDS)
            .explain("the device's key is of a kind that is not supported")?;
        let ((key, access), certified_key) = match waits_for {
            Some(ticket) => {
                let key = ticket.key_for(&key_info_of(&*signing_key));
                ((key, ticket.access.clone()), None)
            }
            None => {
                let claims = credentials.chain.read()?;
                let certified = CertifiedKey::new(credentials.chain.to_der(), signing_key.clone());
                (certified.keys_match())
                    .explain("the device's key does not go with its X.509 version 3 certificate")?;
                (claims, Some(certified.into()))
            }
        };
        let authority_keys = (credentials.authority_key.iter())
            .chain(&later.next_authority_key)
            .map(|key| Ok((owner_of_key(key)?, key.clone())))
            .collect::<Result<Vec<_>, Error>>()?;
        if access.is_guest() && !authority_keys.is_empty() {
            return Err(Error::GuestAsAdmin);
        }
        let register = Register::new(lineage.clone());
        let parsed = Parsed {
            file,
            key,
            signing_key,
            certified_key,
            first_grant: access.grant().cloned(),
            authority_keys,
            lineage,
            access,
            earlier_keys: Vec::new(),
        };
        Ok(Self(parsed.into()).under(&register))
    }

    /// The same device, with the authorities and the rights that `register` has for it.
    pub(super) fn under(&self, register: &Register) -> Self {
        let mut parsed = Parsed::clone(&self.0);
        let (key, records) = (self.key(), register.of(self.name()));
        parsed.lineage = register.lineage().clone();
        let current = parsed.lineage.current_id();
        let holds_authority = (parsed.authority_keys.iter()).any(|(id, _)| Some(*id) == current);
        parsed.access = match &parsed.first_grant {
            Some(first) => {
                let first = Access::Guest(first.clone());
                let admitted = records.admitted_access(key).filter(|it| it.is_guest());
                records.with_latest_grant(key, admitted.unwrap_or(&first))
            }
            None if holds_authority && self.has_certificate() => Access::Admin,
            None => Access::Member,
        };
        let with_id = |it: &Certificate| Some((it.clone(), register.earlier_key(it, key)?));
        let earlier_keys = parsed.file.later.earlier_keys.iter();
        parsed.earlier_keys = earlier_keys.filter_map(with_id).collect();
        Self(parsed.into())
    }

    /// This identity as the successor of `previous`, with those of its keys that are `needed`.
    pub(crate) fn succeeding(
        self,
        previous: Option<&Self>,
        needed: impl Fn(&[u8; 32]) -> bool,
    ) -> Self {
        // Members take no earlier key on the word of an authority that has handed over.
        let is_provable = |previous: &&Self| {
            self.grant().is_some() && previous.lineage().current_id() == self.issuer()
        };
        let keys = previous.filter(is_provable).into_iter().flat_map(|it| {
            let has_new_key = it.key().id != self.key().id;
            let latest = (it.grant().is_some() && it.has_certificate() && has_new_key)
                .then(|| (it.credentials().chain.clone(), it.key().id_bytes()));
            latest.into_iter().chain(it.0.earlier_keys.iter().cloned())
        });
        let keys = keys.filter(|(_, id)| needed(id)).take(MAX_EARLIER_KEYS);
        let mut parsed = Parsed::clone(&self.0);
        parsed.earlier_keys = keys.collect();
        let certificates = parsed.earlier_keys.iter().map(|(it, _)| it.clone());
        parsed.file.later.earlier_keys = certificates.collect();
        Self(parsed.into())
    }

    /// The authority that it has, or will have, its rights from.
    fn issuer(&self) -> Option<AuthorityId> {
        match self.ticket() {
            Some(ticket) if !self.has_certificate() => Some(ticket.authority()),
            _ => self.lineage().current_id(),
        }
    }

    pub(crate) fn earlier_keys(&self) -> impl Iterator<Item = &Certificate> {
        self.0.earlier_keys.iter().map(|(it, _)| it)
    }

    pub(crate) fn earlier_key_ids(&self) -> Vec<[u8; 32]> {
        self.0.earlier_keys.iter().map(|(_, id)| *id).collect()
    }

    /// Whether the group may have had sets before this device. The first device of a group is the
    /// one that was set up with the authority's key, and by no invite.
    pub(crate) fn has_joined(&self) -> bool {
        self.0.authority_keys.is_empty() || !self.credentials().contacts.is_empty()
    }

    pub(crate) fn name(&self) -> &DeviceName {
        &self.0.key.name
    }

    pub(crate) fn key(&self) -> &DeviceKey {
        &self.0.key
    }

    pub(crate) fn group(&self) -> GroupId {
        self.0.lineage.group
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

    #[cfg(feature = "sim")]
    pub(crate) fn access(&self) -> &Access {
        &self.0.access
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.0.access == Access::Admin
    }

    pub(crate) fn has_certificate(&self) -> bool {
        self.certified_key().is_some()
    }

    pub(crate) fn certified_key(&self) -> Option<&Arc<CertifiedKey>> {
        self.0.certified_key.as_ref()
    }

    /// The admin that has yet to redeem this device's invite.
    pub(crate) fn inviter(&self) -> Option<&DeviceName> {
        self.ticket().map(Ticket::inviter)
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.file.credentials
    }

    pub(crate) fn lineage(&self) -> &Lineage {
        &self.0.lineage
    }

    pub(super) fn ticket(&self) -> Option<&Ticket> {
        self.0.file.later.invite.as_ref()
    }

    pub(super) fn signing_key(&self) -> &dyn SigningKey {
        &*self.0.signing_key
    }

    pub(super) fn authority_key(&self) -> Result<&Blob, Error> {
        let current = self.lineage().current_id().filter(|_| self.is_admin());
        let held = (self.0.authority_keys.iter()).find(|(id, _)| Some(*id) == current);
        held.map(|(_, key)| key).ok_or(Error::NotAdmin)
    }

    pub(crate) fn signer(&self) -> Result<Signer, Error> {
        let authority = self.lineage().current().ok_or(Error::NotAdmin)?;
        Signer::new(&authority.certificate, self.authority_key()?)
    }

    /// This admin, with the key of the authority that it is about to hand over to.
    pub(super) fn with_next_authority(&self, key: Blob) -> Result<Self, Error> {
        let mut file = self.0.file.clone();
        file.credentials.authority_key = Some(self.authority_key()?.clone());
        file.later.next_authority_key = Some(key);
        Self::parse_file(file)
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

/// The SubjectPublicKeyInfo, as DER. Each kind of key that is supported has one.
pub(super) fn key_info_of(key: &dyn SigningKey) -> Vec<u8> {
    key.public_key().map_or(Vec::new(), |der| der.to_vec())
}

/// Keys have a directory of their own, which stays private when the outer one is shared.
fn identity_path(dir: &Path) -> PathBuf {
    dir.join("keys").join("identity.json")
}

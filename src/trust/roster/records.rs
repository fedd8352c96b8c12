//! What the roster holds, as it is in `roster.json`. Each change says whether it changed anything.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use serde::{Deserialize, Serialize};

use super::MAX_DEVICES;
use crate::{
    device::DeviceName,
    trust::{
        DeviceKey, Error, Exclusion, GroupId, Identity, KnownAccess, Replacement, Revocation,
        address::Contact, files,
    },
};

pub(super) const FILE_VERSION: u32 = 1;

/// Counts the roster's changes in this run, so that a reader can ask for what is new to it.
pub(super) type Revision = u64;

/// What was loaded from disk is new to a reader that has seen nothing.
fn first_revision() -> Revision {
    1
}

/// A file may lack the fields that have a default. Fields that are not named here are ignored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Records {
    group: GroupId,
    /// Where this device last listened.
    pub listen: Option<SocketAddr>,
    pub devices: BTreeMap<DeviceName, KnownDevice>,
    /// Only ever added to, as are the replacements.
    pub revocations: Vec<Revocation>,
    #[serde(default)]
    pub replacements: Vec<Replacement>,
    /// No name is both here and in `devices`.
    #[serde(default)]
    pub forgotten: BTreeMap<DeviceName, ForgottenDevice>,
    /// It outlasts a forgetting, so that a forgotten guest keeps its grant.
    #[serde(default)]
    pub access: BTreeMap<DeviceName, AccessRecord>,
    /// The devices to dial first after a restart.
    #[serde(default)]
    pub latest_neighbours: Vec<DeviceName>,
    /// The devices to dial after those: the one that was last heard to be running comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_heard: Vec<DeviceName>,
    #[serde(skip, default = "first_revision")]
    pub revision: Revision,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KnownDevice {
    pub version: u64,
    pub advertised: Vec<SocketAddr>,
    /// Where a handshake found it, latest first. Never passed on.
    pub seen: Vec<SocketAddr>,
    /// When `version` and `advertised` last changed.
    #[serde(skip, default = "first_revision")]
    pub revision: Revision,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ForgottenDevice {
    /// Contacts up to this version are ignored.
    pub version: u64,
    /// Its addresses, in case it turns out to be connected and is listed again.
    #[serde(skip)]
    last_known: KnownDevice,
    #[serde(skip, default = "first_revision")]
    pub revision: Revision,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AccessRecord {
    #[serde(flatten)]
    pub known: KnownAccess,
    #[serde(skip, default = "first_revision")]
    pub revision: Revision,
}

impl Records {
    pub fn new(group: GroupId) -> Self {
        Self {
            group,
            listen: None,
            devices: BTreeMap::new(),
            revocations: Vec::new(),
            replacements: Vec::new(),
            forgotten: BTreeMap::new(),
            access: BTreeMap::new(),
            latest_neighbours: Vec::new(),
            last_heard: Vec::new(),
            revision: first_revision(),
        }
    }

    /// Errors name `path` as the place of `bytes`.
    pub fn decode(path: &Path, bytes: &[u8], identity: &Identity) -> Result<Self, Error> {
        let mut records: Self = files::decode(path, bytes, FILE_VERSION)?;
        if records.group != identity.group() {
            return Err(files::damaged(path, "it belongs to another group"));
        }
        // Passing on a bad one would get this device disconnected by every other.
        let authority = identity.authority();
        if !records
            .revocations
            .iter()
            .all(|each| each.is_from(authority))
        {
            return Err(files::damaged(path, "a revocation has a bad signature"));
        }
        if !records
            .replacements
            .iter()
            .all(|each| each.is_from(authority))
        {
            return Err(files::damaged(path, "a replacement has a bad signature"));
        }
        records.devices.remove(identity.name());
        Ok(records)
    }

    pub fn revocation_of(&self, name: &DeviceName) -> Option<&Revocation> {
        self.revocations.iter().find(|each| each.name == *name)
    }

    pub fn generation_of(&self, name: &DeviceName) -> u64 {
        Replacement::latest(&self.replacements, name).map_or(0, |latest| latest.key.generation)
    }

    pub fn is_guest(&self, name: &DeviceName) -> bool {
        self.access
            .get(name)
            .is_some_and(|record| record.known.access.grant().is_some())
    }

    pub fn note_access(&mut self, known: KnownAccess) -> bool {
        let is_news =
            (self.access.get(&known.name)).is_none_or(|record| known.outranks(&record.known));
        if is_news {
            let revision = self.revision + 1;
            self.access
                .insert(known.name.clone(), AccessRecord { known, revision });
        }
        is_news
    }

    /// The other devices that are not guests, which are the only ones to be dialled.
    pub fn members(&self) -> impl Iterator<Item = (&DeviceName, &KnownDevice)> {
        self.devices.iter().filter(|(name, _)| !self.is_guest(name))
    }

    /// Those of `names` that are still [`members`](Self::members).
    pub fn members_among(&self, names: &[DeviceName]) -> Vec<DeviceName> {
        let is_member =
            |name: &&DeviceName| self.devices.contains_key(name) && !self.is_guest(name);
        names.iter().filter(is_member).cloned().collect()
    }

    pub fn exclusion_of(&self, key: &DeviceKey) -> Option<Exclusion> {
        let revoked = self
            .revocation_of(&key.name)
            .cloned()
            .map(Exclusion::Revoked);
        revoked.or_else(|| Replacement::against(&self.replacements, key).map(Exclusion::Replaced))
    }

    pub fn revoke(&mut self, revocation: Revocation) -> bool {
        let is_new = self.revocation_of(&revocation.name).is_none();
        if is_new {
            self.devices.remove(&revocation.name);
            self.revocations.push(revocation);
        }
        is_new
    }

    /// Whether a replacement by `key` could void anything that is not void yet.
    pub fn lacks_replacement(&self, key: &DeviceKey) -> bool {
        key.generation >= self.generation_of(&key.name)
            && self.replacements.iter().all(|each| each.key != *key)
    }

    pub fn replace(&mut self, replacement: Replacement) -> bool {
        let is_new = self.lacks_replacement(&replacement.key);
        if is_new {
            self.replacements.push(replacement);
        }
        is_new
    }

    /// Lists a device that is new or was forgotten.
    pub fn list(&mut self, name: &DeviceName) -> bool {
        if self.devices.contains_key(name) {
            return false;
        }
        let forgotten = self.forgotten.remove(name);
        let (version, last_known) = forgotten.map_or_else(Default::default, |old| {
            (old.version.saturating_add(1), old.last_known)
        });
        let revision = self.revision + 1;
        self.devices.insert(
            name.clone(),
            KnownDevice {
                version,
                revision,
                ..last_known
            },
        );
        true
    }

    pub fn advertise(
        &mut self,
        name: DeviceName,
        version: u64,
        addresses: Vec<SocketAddr>,
    ) -> bool {
        self.forgotten.remove(&name);
        let device = self.devices.entry(name).or_default();
        device.version = version;
        device.advertised = addresses;
        device.revision = self.revision + 1;
        true
    }

    /// Of too many, those with the least versions are dropped.
    pub fn forget(&mut self, name: &DeviceName, version: u64) -> bool {
        if self
            .forgotten
            .get(name)
            .is_some_and(|record| record.version >= version)
        {
            return false;
        }
        let removed = self.devices.remove(name);
        let was_listed = removed.is_some();
        let (last_known, revision) = (removed.unwrap_or_default(), self.revision + 1);
        self.forgotten.insert(
            name.clone(),
            ForgottenDevice {
                version,
                last_known,
                revision,
            },
        );
        if self.forgotten.len() > MAX_DEVICES
            && let Some((oldest, _)) = self
                .forgotten
                .iter()
                .min_by_key(|(_, record)| record.version)
        {
            self.forgotten.remove(&oldest.clone());
        }
        was_listed || self.forgotten.contains_key(name)
    }
}

impl KnownDevice {
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let unseen = self.advertised.iter().filter(|at| !self.seen.contains(at));
        self.seen.iter().chain(unseen).copied()
    }

    pub fn contact(&self, name: &DeviceName) -> Contact {
        Contact {
            name: name.clone(),
            version: self.version,
            addresses: self.advertised.clone(),
        }
    }
}

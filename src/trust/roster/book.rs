//! The devices that are listed, and where they are. Each change says whether it changed anything.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::MAX_DEVICES;
use crate::{
    device::DeviceName,
    trust::{address::Contact, register::Revision},
};

/// What was loaded from disk is new to a reader that has seen nothing.
fn first_revision() -> Revision {
    1
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Book {
    /// Where this device last listened.
    pub listen: Option<SocketAddr>,
    pub devices: BTreeMap<DeviceName, KnownDevice>,
    /// No name is both here and in `devices`.
    #[serde(default)]
    pub forgotten: BTreeMap<DeviceName, ForgottenDevice>,
    /// The devices to dial first after a restart.
    #[serde(default)]
    pub latest_neighbours: Vec<DeviceName>,
    /// The devices to dial after those: the one that was last heard to be running comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_heard: Vec<DeviceName>,
    /// Counts every change of the roster.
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

impl Book {
    pub fn new() -> Self {
        Self {
            listen: None,
            devices: BTreeMap::new(),
            forgotten: BTreeMap::new(),
            latest_neighbours: Vec::new(),
            last_heard: Vec::new(),
            revision: first_revision(),
        }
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

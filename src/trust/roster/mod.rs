//! The devices that this one knows of, where they are, and which are shut out.

mod admin;
mod records;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use self::records::{FILE_VERSION, KnownDevice, Records, Revision};
use super::{
    Access, DeviceKey, Error, Exclusion, Identity, KnownAccess, Replacement, Revocation,
    address::{self, Contact},
    files,
};
use crate::device::DeviceName;

/// Past this many, names that come by gossip alone are ignored. It has room for 1,000 members,
/// their guests, and those that have left.
pub(crate) const MAX_DEVICES: usize = 4096;
/// Past this many, what gossip says of the access of further names is ignored.
const MAX_ACCESS_RECORDS: usize = 4 * MAX_DEVICES;
const FILE_NAME: &str = "roster.json";
const MAX_SEEN_ADDRESSES: usize = 3;

/// A handle to the roster. It works with no network running.
#[derive(Clone)]
pub(crate) struct Roster(Arc<Inner>);

struct Inner {
    identity: Identity,
    path: Option<PathBuf>,
    records: watch::Sender<Records>,
    /// The revision on disk. Held while writing, so that an older one never replaces a newer.
    saved: Mutex<Revision>,
}

/// What the group should hear of.
#[derive(Default)]
pub(crate) struct Gossip {
    pub revocations: Vec<Revocation>,
    pub replacements: Vec<Replacement>,
    pub access: Vec<KnownAccess>,
    pub contacts: Vec<Contact>,
    pub forgettings: Vec<Forgetting>,
}

/// Drops a device's contacts up to `version`. A later one lists it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forgetting {
    pub name: DeviceName,
    pub version: u64,
}

/// How much of the roster a reader has had.
#[derive(Default)]
pub(crate) struct GossipCursor {
    /// A guest is told nothing of other guests.
    for_guest: bool,
    revision: Revision,
    revocations: usize,
    replacements: usize,
}

impl GossipCursor {
    pub fn new(for_guest: bool) -> Self {
        Self {
            for_guest,
            ..Self::default()
        }
    }
}

/// The authority did not sign an exclusion.
#[derive(Debug)]
pub(crate) struct Forged;

impl Roster {
    /// Blocks on the disk.
    pub(crate) fn open(identity: Identity, dir: Option<&Path>) -> Result<Self, Error> {
        let path = dir.map(|dir| dir.join(FILE_NAME));
        let mut stored = None;
        if let Some(path) = &path
            && let Some(bytes) = files::read_bytes(path)?
        {
            stored = Some(Records::decode(path, &bytes, &identity)?);
        }
        Ok(Self::new(identity, path, stored))
    }

    /// A roster in memory, from what [`to_file`](Self::to_file) gave.
    pub(crate) fn from_file(identity: Identity, bytes: &[u8]) -> Result<Self, Error> {
        let records = Records::decode(Path::new(FILE_NAME), bytes, &identity)?;
        Ok(Self::new(identity, None, Some(records)))
    }

    pub(crate) fn to_file(&self) -> Vec<u8> {
        let records = self.records().clone();
        files::encode(FILE_VERSION, &records)
    }

    /// Saves a copy, for a peer that is yet to start in `dir`.
    pub(crate) fn save_in(&self, dir: &Path) -> Result<(), Error> {
        files::write_bytes(&dir.join(FILE_NAME), &self.to_file())
    }

    fn new(identity: Identity, path: Option<PathBuf>, stored: Option<Records>) -> Self {
        let records = stored.unwrap_or_else(|| Records::new(identity.group()));
        let roster = Self(Arc::new(Inner {
            identity,
            path,
            saved: Mutex::new(records.revision),
            records: watch::Sender::new(records),
        }));
        for contact in &roster.identity().credentials().contacts {
            if !roster.records().devices.contains_key(&contact.name) {
                roster.merge_contact(contact.clone());
            }
        }
        roster
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The other devices that are not revoked, by name, each with its likeliest address.
    pub(crate) fn devices(&self) -> Vec<(DeviceName, Option<SocketAddr>)> {
        let records = self.records();
        let address = |name, device: &KnownDevice| {
            device
                .addresses()
                .next()
                .filter(|_| !records.is_guest(name))
        };
        (records.devices.iter())
            .map(|(name, device)| (name.clone(), address(name, device)))
            .collect()
    }

    /// Whether `name` is one of [`devices`](Self::devices).
    pub(crate) fn lists(&self, name: &DeviceName) -> bool {
        self.records().devices.contains_key(name)
    }

    pub(crate) fn access_of(&self, name: &DeviceName) -> Option<Access> {
        Some(self.records().access.get(name)?.known.access.clone())
    }

    /// The grant of each guest that it has heard of, even one that was revoked or forgotten.
    pub(crate) fn grants(&self) -> Vec<(DeviceName, crate::device::Grant)> {
        let records = self.records();
        let grants = records.access.iter().filter_map(|(name, record)| {
            Some((name.clone(), record.known.access.grant()?.clone()))
        });
        grants.collect()
    }

    pub(crate) fn is_guest(&self, name: &DeviceName) -> bool {
        self.records().is_guest(name)
    }

    /// Whether `name` is neither revoked nor known as a guest.
    pub(crate) fn may_be_member(&self, name: &DeviceName) -> bool {
        let is_this_guest = name == self.identity().name() && self.identity().grant().is_some();
        !(is_this_guest || self.is_guest(name) || self.is_revoked(name))
    }

    /// Whether every other device that it has heard of, and that is not revoked, is a guest.
    pub(crate) fn knows_only_guests(&self) -> bool {
        let records = self.records();
        let mut names = records.devices.keys().chain(records.forgotten.keys());
        names.all(|name| records.is_guest(name) || records.revocation_of(name).is_some())
    }

    pub(crate) fn revoked(&self) -> Vec<DeviceName> {
        let records = self.records();
        let names = records.revocations.iter().map(|each| each.name.clone());
        names
            .filter(|name| name != self.identity().name() && !records.forgotten.contains_key(name))
            .collect()
    }

    pub(crate) fn is_revoked(&self, name: &DeviceName) -> bool {
        self.records().revocation_of(name).is_some()
    }

    pub(crate) fn exclusion_of(&self, key: &DeviceKey) -> Option<Exclusion> {
        self.records().exclusion_of(key)
    }

    pub(crate) fn own_exclusion(&self) -> Option<Exclusion> {
        self.exclusion_of(self.identity().key())
    }

    /// What forbids a connection to `other`, on either side.
    pub(crate) fn exclusion_between(&self, other: &DeviceKey) -> Option<Exclusion> {
        self.exclusion_of(other).or_else(|| self.own_exclusion())
    }

    /// Returns once this device is revoked, or its key is replaced.
    pub(crate) async fn until_excluded(&self) {
        let mut changes = self.changes();
        while self.own_exclusion().is_none() {
            changes.next().await;
        }
    }

    /// The likeliest first. A guest has none, since it is the one that dials.
    pub(crate) fn addresses_of(&self, name: &DeviceName) -> Vec<SocketAddr> {
        let records = self.records();
        let member = records
            .devices
            .get(name)
            .filter(|_| !records.is_guest(name));
        member
            .into_iter()
            .flat_map(KnownDevice::addresses)
            .collect()
    }

    pub(crate) fn device_at(&self, addresses: &[SocketAddr]) -> Option<DeviceName> {
        let records = self.records();
        let is_there = |device: &KnownDevice| device.addresses().any(|at| addresses.contains(&at));
        let (name, _) = records.members().find(|(_, device)| is_there(device))?;
        Some(name.clone())
    }

    pub(crate) fn gossip_since(&self, cursor: &mut GossipCursor) -> Gossip {
        let records = self.records();
        if cursor.revision == records.revision {
            return Gossip::default();
        }
        let is_news = |name, revision| {
            revision > cursor.revision && !(cursor.for_guest && records.is_guest(name))
        };
        let own = (cursor.revision == 0).then(|| self.identity().access());
        let access = (records.access.iter())
            .filter(|(name, record)| is_news(name, record.revision))
            .map(|(_, record)| record.known.clone());
        let gossip = Gossip {
            access: own.into_iter().chain(access).collect(),
            revocations: records.revocations[cursor.revocations..].to_vec(),
            replacements: records.replacements[cursor.replacements..].to_vec(),
            forgettings: (records.forgotten.iter())
                .filter(|(name, device)| is_news(name, device.revision))
                .map(|(name, device)| Forgetting {
                    name: name.clone(),
                    version: device.version,
                })
                .collect(),
            contacts: (records.devices.iter())
                .filter(|(name, device)| is_news(name, device.revision))
                .map(|(name, device)| device.contact(name))
                .collect(),
        };
        *cursor = GossipCursor {
            for_guest: cursor.for_guest,
            revision: records.revision,
            revocations: records.revocations.len(),
            replacements: records.replacements.len(),
        };
        gossip
    }

    pub(crate) fn changes(&self) -> RosterChanges {
        RosterChanges(self.0.records.subscribe())
    }

    pub(crate) fn set_listen(&self, listen: SocketAddr) {
        self.change(|records| records.listen.replace(listen) != Some(listen));
    }

    pub(crate) fn latest_neighbours(&self) -> Vec<DeviceName> {
        let records = self.records();
        records.members_among(&records.latest_neighbours)
    }

    pub(crate) fn last_heard(&self) -> Vec<DeviceName> {
        let records = self.records();
        records.members_among(&records.last_heard)
    }

    pub(crate) fn set_last_heard(&self, names: &[DeviceName]) {
        self.change(|records| {
            let differs = records.last_heard != names;
            if differs {
                records.last_heard = names.to_vec();
            }
            differs
        });
    }

    pub(crate) fn set_latest_neighbours(&self, names: Vec<DeviceName>) {
        self.change(|records| {
            std::mem::replace(&mut records.latest_neighbours, names) != records.latest_neighbours
        });
    }

    pub(crate) fn merge_exclusion(&self, exclusion: Exclusion) -> Result<(), Forged> {
        let authority = self.identity().authority();
        match exclusion {
            Exclusion::Revoked(revocation) if self.is_revoked(&revocation.name) => {}
            Exclusion::Revoked(revocation) => {
                revocation.is_from(authority).then_some(()).ok_or(Forged)?;
                tracing::info!(device = %revocation.name, "learned of a revocation");
                self.change(|records| records.revoke(revocation));
            }
            Exclusion::Replaced(replacements) => {
                for replacement in replacements {
                    if self.records().lacks_replacement(&replacement.key) {
                        replacement.is_from(authority).then_some(()).ok_or(Forged)?;
                        tracing::info!(device = %replacement.key.name, "learned of a replaced key");
                        self.change(|records| records.replace(replacement));
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes another device's word for where a third one is.
    pub(crate) fn merge_contact(&self, mut contact: Contact) {
        contact.addresses = address::shareable(contact.addresses);
        self.change_device(&contact.name.clone(), |records| {
            let forgotten = records.forgotten.get(&contact.name);
            let is_news = match records.devices.get(&contact.name) {
                Some(known) => contact > known.contact(&contact.name),
                None if forgotten.is_some_and(|record| record.version >= contact.version) => false,
                None => records.devices.len() < MAX_DEVICES,
            };
            is_news && records.advertise(contact.name, contact.version, contact.addresses)
        });
    }

    pub(crate) fn merge_access(&self, known: KnownAccess) {
        self.change_device(&known.name.clone(), |records| {
            let has_room = records.access.len() < MAX_ACCESS_RECORDS
                || records.access.contains_key(&known.name);
            has_room && records.note_access(known)
        });
    }

    pub(crate) fn merge_forgetting(&self, Forgetting { name, version }: Forgetting) {
        // No contact could outrank the greatest version.
        if name != *self.identity().name() && version < u64::MAX {
            self.change(|records| {
                let known = records.devices.get(&name);
                known.is_none_or(|known| known.version <= version) && records.forget(&name, version)
            });
        }
    }

    /// Lists a device that has proved its name, whatever others have forgotten.
    pub(crate) fn keep_listed(&self, name: &DeviceName) {
        self.change_device(name, |records| records.list(name));
    }

    /// Takes a device's own word for where it is, which outranks all earlier gossip.
    pub(crate) fn note_advertised(&self, name: &DeviceName, addresses: Vec<SocketAddr>) {
        let addresses = address::shareable(addresses);
        self.change_device(name, |records| {
            let is_new = records.list(name);
            let known = &records.devices[name];
            let next = known.version.saturating_add(1).max(unix_seconds());
            (is_new || known.advertised != addresses)
                && records.advertise(name.clone(), next, addresses)
        });
    }

    /// A handshake proved that `name`, and so no other device, is at `address`.
    pub(crate) fn note_seen(&self, name: &DeviceName, address: SocketAddr) {
        self.change_device(name, |records| {
            if records
                .devices
                .get(name)
                .is_some_and(|known| known.seen.contains(&address))
            {
                return false;
            }
            for device in records.devices.values_mut() {
                // A device's last address stays, so that it is still tried, and diagnosed.
                if device.addresses().any(|other| other != address) {
                    device.seen.retain(|seen| *seen != address);
                }
            }
            records.list(name);
            let seen = &mut records.devices.entry(name.clone()).or_default().seen;
            seen.insert(0, address);
            seen.truncate(MAX_SEEN_ADDRESSES);
            true
        });
    }

    /// Blocks until every change so far is on disk.
    pub(crate) fn save(&self) -> Result<(), Error> {
        let Some(path) = &self.0.path else {
            return Ok(());
        };
        let mut saved = self.0.saved.lock();
        let records = self.records().clone();
        if records.revision != *saved {
            files::write(path, FILE_VERSION, &records)?;
            *saved = records.revision;
        }
        Ok(())
    }

    fn records(&self) -> watch::Ref<'_, Records> {
        self.0.records.borrow()
    }

    /// `edit` says whether it changed anything.
    fn change(&self, edit: impl FnOnce(&mut Records) -> bool) {
        self.0.records.send_if_modified(|records| {
            let changed = edit(records);
            records.revision += Revision::from(changed);
            changed
        });
    }

    /// Neither this device nor a revoked one is ever listed.
    fn change_device(&self, name: &DeviceName, edit: impl FnOnce(&mut Records) -> bool) {
        if name != self.identity().name() {
            self.change(|records| records.revocation_of(name).is_none() && edit(records));
        }
    }
}

/// Wakes its holder when the roster changes.
pub(crate) struct RosterChanges(watch::Receiver<Records>);

impl RosterChanges {
    /// Returns once there has been a change since the last call. Cancel-safe.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The clock only helps to outrank versions that this device has not heard of yet.
fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

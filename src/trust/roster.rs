//! The devices that this one knows of, where they are, and which were revoked.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Error, GroupId, Identity, Invite,
    address::{self, Contact, DEFAULT_LISTEN},
    authority::Revocation,
    files,
};
use crate::sync::DeviceName;

/// Past this many, names that come by gossip alone are ignored.
pub(crate) const MAX_DEVICES: usize = 1024;
const MAX_SEEN_ADDRESSES: usize = 3;
/// An invite names a few devices besides the inviter, so that it works while that one is away.
const OTHERS_IN_INVITE: usize = 3;

/// Counts the roster's changes in this run, so that a reader can ask for what is new to it.
pub(crate) type Revision = u64;

/// What was loaded from disk is new to a reader that has seen nothing.
fn first_revision() -> Revision {
    1
}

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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Records {
    group: GroupId,
    /// Where this device last listened.
    listen: Option<SocketAddr>,
    devices: BTreeMap<DeviceName, KnownDevice>,
    revocations: Vec<Revocation>,
    /// The devices to dial first after a restart.
    #[serde(default)]
    latest_neighbours: Vec<DeviceName>,
    #[serde(skip, default = "first_revision")]
    revision: Revision,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct KnownDevice {
    version: u64,
    advertised: Vec<SocketAddr>,
    /// Where a handshake found it, latest first. Never passed on.
    seen: Vec<SocketAddr>,
    /// When `version` and `advertised` last changed.
    #[serde(skip, default = "first_revision")]
    revision: Revision,
}

/// What the group should hear of.
pub(crate) struct Gossip {
    pub revocations: Vec<Revocation>,
    pub contacts: Vec<Contact>,
}

/// How much of the roster a reader has had.
#[derive(Default)]
pub(crate) struct Cursor {
    revision: Revision,
    revocations: usize,
}

/// The authority did not sign a revocation.
#[derive(Debug)]
pub(crate) struct Forged;

impl Roster {
    /// Blocks on the disk.
    pub(crate) fn open(identity: Identity, dir: Option<&Path>) -> Result<Self, Error> {
        let path = dir.map(|dir| dir.join("roster.json"));
        let stored = match &path {
            Some(path) => Records::load(path, &identity)?,
            None => None,
        };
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
        Ok(roster)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// Blocks until the new name is on disk.
    pub(crate) fn invite(&self, name: DeviceName, admin: bool) -> Result<Invite, Error> {
        self.check_may_act_on(&name)?;
        if self.is_revoked(&name) {
            return Err(Error::Revoked(name));
        }
        let identity = self
            .identity()
            .issue(&name, admin, self.contacts_for(&name))?;
        self.change(|records| {
            !records.devices.contains_key(&name) && records.advertise(name, 0, Vec::new())
        });
        self.save()?;
        Ok(Invite::new(identity))
    }

    /// Blocks until the revocation is on disk. If the disk fails, a running network still obeys
    /// and spreads it.
    pub(crate) fn revoke(&self, name: &DeviceName) -> Result<(), Error> {
        self.check_may_act_on(name)?;
        let known: Vec<_> = self.records().devices.keys().cloned().collect();
        // A member could fill the roster with false names to keep a real one out of it.
        let is_complete = known.len() < MAX_DEVICES;
        if is_complete && !known.contains(name) && !self.is_revoked(name) {
            return Err(Error::UnknownDevice {
                name: name.clone(),
                known,
            });
        }
        let revocation = self.identity().signer()?.revoke(name)?;
        self.change(|records| records.revoke(revocation));
        self.save()
    }

    /// The other devices that are not revoked, by name, each with its likeliest address.
    pub(crate) fn devices(&self) -> Vec<(DeviceName, Option<SocketAddr>)> {
        (self.records().devices.iter())
            .map(|(name, device)| (name.clone(), device.addresses().next()))
            .collect()
    }

    pub(crate) fn revoked(&self) -> Vec<DeviceName> {
        let records = self.records();
        let names = records.revocations.iter().map(|each| each.name.clone());
        names
            .filter(|name| name != self.identity().name())
            .collect()
    }

    pub(crate) fn is_revoked(&self, name: &DeviceName) -> bool {
        self.records().revocation_of(name).is_some()
    }

    /// Returns once this device has been revoked.
    pub(crate) async fn until_revoked(&self) {
        let mut changes = self.changes();
        while !self.is_revoked(self.identity().name()) {
            changes.next().await;
        }
    }

    /// The revocation, of either side, that forbids a connection to `other`.
    pub(crate) fn revocation_between(&self, other: &DeviceName) -> Option<Revocation> {
        let records = self.records();
        let own = self.identity().name();
        records
            .revocation_of(other)
            .or(records.revocation_of(own))
            .cloned()
    }

    /// The likeliest first.
    pub(crate) fn addresses_of(&self, name: &DeviceName) -> Vec<SocketAddr> {
        self.records()
            .devices
            .get(name)
            .into_iter()
            .flat_map(KnownDevice::addresses)
            .collect()
    }

    pub(crate) fn device_at(&self, addresses: &[SocketAddr]) -> Option<DeviceName> {
        let records = self.records();
        let is_there = |device: &KnownDevice| device.addresses().any(|at| addresses.contains(&at));
        let (name, _) = records
            .devices
            .iter()
            .find(|(_, device)| is_there(device))?;
        Some(name.clone())
    }

    pub(crate) fn gossip_since(&self, cursor: &mut Cursor) -> Gossip {
        let records = self.records();
        let gossip = Gossip {
            revocations: records.revocations[cursor.revocations..].to_vec(),
            contacts: (records.devices.iter())
                .filter(|(_, device)| device.revision > cursor.revision)
                .map(|(name, device)| device.contact(name))
                .collect(),
        };
        *cursor = Cursor {
            revision: records.revision,
            revocations: records.revocations.len(),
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
        let names = records.latest_neighbours.iter();
        let known = names.filter(|name| records.devices.contains_key(name));
        known.cloned().collect()
    }

    pub(crate) fn set_latest_neighbours(&self, names: Vec<DeviceName>) {
        self.change(|records| {
            std::mem::replace(&mut records.latest_neighbours, names) != records.latest_neighbours
        });
    }

    pub(crate) fn merge_revocation(&self, revocation: Revocation) -> Result<(), Forged> {
        if self.is_revoked(&revocation.name) {
            return Ok(());
        }
        if !self.identity().authority().has_signed(&revocation) {
            return Err(Forged);
        }
        tracing::info!(device = %revocation.name, "learned of a revocation");
        self.change(|records| records.revoke(revocation));
        Ok(())
    }

    /// Takes another device's word for where a third one is.
    pub(crate) fn merge_contact(&self, mut contact: Contact) {
        contact.addresses = address::shareable(contact.addresses);
        self.change_device(&contact.name.clone(), |records| {
            let is_news = match records.devices.get(&contact.name) {
                Some(known) => contact > known.contact(&contact.name),
                None => records.devices.len() < MAX_DEVICES,
            };
            is_news && records.advertise(contact.name, contact.version, contact.addresses)
        });
    }

    /// Takes a device's own word for where it is, which outranks all earlier gossip.
    pub(crate) fn note_advertised(&self, name: &DeviceName, addresses: Vec<SocketAddr>) {
        let addresses = address::shareable(addresses);
        // The clock only helps to outrank versions that this device has not heard of yet.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.change_device(name, |records| match records.devices.get(name) {
            Some(known) if known.advertised == addresses => false,
            known => {
                let next = known.map_or(1, |known| known.version.saturating_add(1));
                records.advertise(name.clone(), next.max(now), addresses)
            }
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
            files::write(path, &records)?;
            *saved = records.revision;
        }
        Ok(())
    }

    fn check_may_act_on(&self, name: &DeviceName) -> Result<(), Error> {
        let own = self.identity().name();
        self.identity().signer()?;
        if self.is_revoked(own) {
            Err(Error::Revoked(own.clone()))
        } else if name == own {
            Err(Error::OwnName(name.clone()))
        } else {
            Ok(())
        }
    }

    fn contacts_for(&self, invited: &DeviceName) -> Vec<Contact> {
        let records = self.records().clone();
        let own = Contact {
            name: self.identity().name().clone(),
            version: 0,
            addresses: address::for_invite(records.listen.unwrap_or(DEFAULT_LISTEN)),
        };
        let mut others: Vec<_> = (records.devices.iter())
            .filter(|(name, device)| *name != invited && !device.advertised.is_empty())
            .map(|(name, device)| device.contact(name))
            .collect();
        // The latest neighbours are the likeliest to be running.
        let latest = &records.latest_neighbours;
        others.sort_by_key(|other| {
            latest
                .iter()
                .take_while(|name| **name != other.name)
                .count()
        });
        others.truncate(OTHERS_IN_INVITE);
        [vec![own], others].concat()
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

impl Records {
    fn new(group: GroupId) -> Self {
        Self {
            group,
            listen: None,
            devices: BTreeMap::new(),
            revocations: Vec::new(),
            latest_neighbours: Vec::new(),
            revision: first_revision(),
        }
    }

    fn load(path: &Path, identity: &Identity) -> Result<Option<Self>, Error> {
        let Some(mut records) = files::read::<Self>(path)? else {
            return Ok(None);
        };
        if records.group != identity.group() {
            return Err(files::damaged(path, "it belongs to another group"));
        }
        // Passing on a bad one would get this device disconnected by every other.
        if !records
            .revocations
            .iter()
            .all(|each| identity.authority().has_signed(each))
        {
            return Err(files::damaged(path, "a revocation has a bad signature"));
        }
        records.devices.remove(identity.name());
        Ok(Some(records))
    }

    fn revocation_of(&self, name: &DeviceName) -> Option<&Revocation> {
        self.revocations.iter().find(|each| each.name == *name)
    }

    fn revoke(&mut self, revocation: Revocation) -> bool {
        let is_new = self.revocation_of(&revocation.name).is_none();
        if is_new {
            self.devices.remove(&revocation.name);
            self.revocations.push(revocation);
        }
        is_new
    }

    fn advertise(&mut self, name: DeviceName, version: u64, addresses: Vec<SocketAddr>) -> bool {
        let device = self.devices.entry(name).or_default();
        device.version = version;
        device.advertised = addresses;
        device.revision = self.revision + 1;
        true
    }
}

impl KnownDevice {
    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let unseen = self.advertised.iter().filter(|at| !self.seen.contains(at));
        self.seen.iter().chain(unseen).copied()
    }

    fn contact(&self, name: &DeviceName) -> Contact {
        Contact {
            name: name.clone(),
            version: self.version,
            addresses: self.advertised.clone(),
        }
    }
}

//! All that the roster holds, and how it is in `roster.json`.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};

use super::{
    MAX_DEVICES,
    book::{Book, KnownDevice},
    issued::Issued,
};
use crate::{
    device::DeviceName,
    trust::{
        Access, AuthorityId, Barred, DeviceKey, Error, Exclusion, GroupId, Identity, JoinObstacle,
        Kinship, Presented, Record, Records, Rejected, SignedRuling,
        address::{self, Contact},
        blob::Blob,
        files,
        register::{DeviceRecords, Register},
        ruling::Ruling,
    },
};

const FILE_VERSION: u32 = 2;

#[derive(Clone)]
pub(super) struct State {
    pub identity: Identity,
    pub register: Register,
    pub book: Book,
    pub issued: Issued,
    /// Roles that the current authority has not signed: those from version 1 of the file, and guests'
    /// from before a hand-over. They count only where the register knows nothing better, and are
    /// not passed on.
    pub hearsay: BTreeMap<DeviceName, Hearsay>,
    /// Why this device's invite is not redeemed, if it has one or a final refusal ended it.
    pub obstacle: Option<(DeviceName, JoinObstacle)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hearsay {
    pub access: Access,
}

/// Fields that are not named here are ignored.
#[derive(Serialize, Deserialize)]
struct RosterFile {
    group: GroupId,
    #[serde(flatten)]
    book: Book,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    successors: Vec<AuthorityId>,
    #[serde(default)]
    records: Vec<Record>,
    #[serde(flatten)]
    issued: Issued,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    access: BTreeMap<DeviceName, Hearsay>,
    /// Version 1 has these two in place of `records`.
    #[serde(default, skip_serializing)]
    revocations: Vec<RevocationOfVersion1>,
    #[serde(default, skip_serializing)]
    replacements: Vec<ReplacementOfVersion1>,
}

#[derive(Deserialize)]
struct RevocationOfVersion1 {
    name: DeviceName,
    signature: Blob,
}

#[derive(Deserialize)]
struct ReplacementOfVersion1 {
    key: DeviceKey,
    signature: Blob,
}

impl State {
    pub fn new(identity: Identity) -> Self {
        Self {
            register: Register::new(identity.lineage().clone()),
            identity,
            book: Book::new(),
            issued: Issued::default(),
            hearsay: BTreeMap::new(),
            obstacle: None,
        }
    }

    /// Errors name `path` as the place of `bytes`.
    pub fn decode(path: &Path, bytes: &[u8], identity: Identity) -> Result<Self, Error> {
        let file: RosterFile = files::decode(path, bytes, FILE_VERSION)?;
        if file.group != identity.group() {
            return Err(files::damaged(path, "it belongs to another group"));
        }
        let revoked =
            (file.revocations.into_iter()).map(|it| (Ruling::Revoked(it.name), it.signature));
        let replaced =
            (file.replacements.into_iter()).map(|it| (Ruling::Replaced(it.key), it.signature));
        let rulings = revoked.chain(replaced).map(|(ruling, signature)| {
            Record::Ruling(SignedRuling {
                ruling,
                signature,
                earlier_signature: None,
            })
        });
        let stored = Records {
            successors: file.successors,
            records: file.records.into_iter().chain(rulings).collect(),
        };
        let mut state = Self {
            book: file.book,
            issued: file.issued,
            hearsay: file.access,
            ..Self::new(identity)
        };
        state.book.devices.remove(state.identity.name());
        // An invite may have moved the identity to another authority, which ends these records.
        let can_verify = state.register.lineage().current().is_some();
        if can_verify && state.register.merge(&stored) == Err(Rejected::Forged) {
            // Passing on a bad one would get this device disconnected by every other.
            return Err(files::damaged(path, "a record has a bad signature"));
        }
        Ok(state)
    }

    pub fn encode(&self) -> Vec<u8> {
        let Records {
            successors,
            records,
        } = self.register.since(0, None);
        let file = RosterFile {
            group: self.identity.group(),
            book: self.book.clone(),
            successors,
            records,
            issued: self.issued.clone(),
            access: self.hearsay.clone(),
            revocations: Vec::new(),
            replacements: Vec::new(),
        };
        files::encode(FILE_VERSION, &file)
    }

    pub fn set_identity(&mut self, identity: Identity) {
        self.register.adopt(identity.lineage());
        if identity.ticket().is_some() || identity.key() != self.identity.key() {
            self.obstacle = None;
        }
        self.identity = identity;
        self.follow_register();
        if let Some(inviter) = self.identity.inviter() {
            self.obstacle = Some((inviter.clone(), JoinObstacle::NotReached));
        }
        for contact in self.identity.credentials().contacts.clone() {
            if !self.book.devices.contains_key(&contact.name) {
                self.merge_contact(contact);
            }
        }
    }

    /// Call it after each change to the register.
    pub fn follow_register(&mut self) {
        self.identity = self.identity.under(&self.register);
        // No certificate shows who holds the authority's key, so each admin signs that it does.
        let key = self.identity.key().clone();
        let is_admitted = self.records_of_own().admin_keys().any(|it| *it == key);
        if self.identity.is_admin() && !is_admitted {
            let access = Access::Admin;
            if let Ok(record) = self.sign(Ruling::Admitted { key, access }) {
                self.register.merge_record(&record).ok();
            }
        }
        let register = &self.register;
        (self.book.devices).retain(|name, _| !register.of(name).is_revoked());
        if !register.lineage().hand_overs().is_empty() {
            let is_needed = |name: &_| register.of(name).access().is_none();
            (self.hearsay).retain(|name, it| it.access.is_guest() && is_needed(name));
        }
    }

    fn records_of_own(&self) -> &DeviceRecords {
        self.register.of(self.identity.name())
    }

    pub fn merge_records(&mut self, news: &Records) -> Result<(), Rejected> {
        // A guest that brings a hand-over brings nothing of the other guests.
        if self.register.lineage().kinship(&news.successors) == Kinship::Ahead {
            for (name, records) in self.register.devices() {
                if let Some(access @ Access::Guest(_)) = records.access() {
                    self.hearsay.insert(name.clone(), Hearsay { access });
                }
            }
        }
        self.register.merge(news)
    }

    pub fn sign(&self, ruling: Ruling) -> Result<Record, Error> {
        let (group, signer) = (self.identity.group(), self.identity.signer()?);
        SignedRuling::new(ruling, group, &signer).map(Record::Ruling)
    }

    /// Takes another device's word for where a third one is.
    pub fn merge_contact(&mut self, mut contact: Contact) -> bool {
        contact.addresses = address::shareable(contact.addresses);
        let book = &self.book;
        let forgotten = book.forgotten.get(&contact.name);
        let is_news = match book.devices.get(&contact.name) {
            Some(known) => contact > known.contact(&contact.name),
            None if forgotten.is_some_and(|record| record.version >= contact.version) => false,
            None => book.devices.len() < MAX_DEVICES,
        };
        is_news
            && self.may_list(&contact.name)
            && (self.book).advertise(contact.name, contact.version, contact.addresses)
    }

    /// Neither this device nor a revoked one is ever listed.
    pub fn may_list(&self, name: &DeviceName) -> bool {
        name != self.identity.name() && !self.register.of(name).is_revoked()
    }

    pub fn access_of(&self, name: &DeviceName) -> Option<Access> {
        let heard = self.hearsay.get(name).map(|it| &it.access);
        match self.register.of(name).access() {
            // A certificate cannot tell.
            Some(Access::Member) if heard == Some(&Access::Admin) => Some(Access::Admin),
            known => known.or(heard.cloned()),
        }
    }

    pub fn is_guest(&self, name: &DeviceName) -> bool {
        self.access_of(name).is_some_and(|it| it.is_guest())
    }

    /// Whether any device of that name was given the key of the current authority.
    pub fn holds_authority(&self, name: &DeviceName) -> bool {
        self.register.of(name).admin_keys().next().is_some()
            || (self.hearsay.get(name)).is_some_and(|it| it.access == Access::Admin)
    }

    /// The other devices that are not guests, which are the only ones to be dialled.
    pub fn members(&self) -> impl Iterator<Item = (&DeviceName, &KnownDevice)> {
        (self.book.devices.iter()).filter(|(name, _)| !self.is_guest(name))
    }

    /// Those of `names` that are still [`members`](Self::members).
    pub fn members_among(&self, names: &[DeviceName]) -> Vec<DeviceName> {
        let is_member =
            |name: &&DeviceName| self.book.devices.contains_key(name) && !self.is_guest(name);
        names.iter().filter(is_member).cloned().collect()
    }

    /// A device that is yet to be certified is judged by the admin that it asks.
    pub fn own_exclusion(&self) -> Option<Exclusion> {
        let exclusion = self.register.exclusion_of(self.identity.key());
        exclusion.filter(|_| self.identity.ticket().is_none())
    }

    /// Why others refuse this device, as far as it knows.
    pub fn own_bar(&self) -> Option<Barred> {
        let own = Presented::new(&self.identity.certified_key()?.cert).ok()?;
        self.register.judge(&own).err()
    }
}

//! All that the current authority has signed, and from that, who may do what.
//!
//! Records merge in any order and any number of times, so devices that have had the same ones
//! agree. A hand-over drops every record of the authority before it.

mod device;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) use self::device::DeviceRecords;
use super::{
    Access, AuthorityId, Certificate, DeviceKey, Exclusion, Presented, SignedRuling,
    lineage::{HandOver, Kinship, Lineage},
    ruling::Ruling,
};
use crate::device::DeviceName;

/// Past this many names, only revocations and replacements bring new ones.
const MAX_NAMES: usize = 16_384;
/// The most records that a neighbour may send at once.
pub(crate) const MAX_RECORDS: usize = 4 * MAX_NAMES;
/// A longer certificate works for its own connections, and is not passed on.
const MAX_CERTIFICATE_BYTES: usize = 16 << 10;

/// The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    HandOver(HandOver),
    Ruling(SignedRuling),
    /// Makes a key known that has no admission, as when an authority of your own signed it.
    Certificate(Certificate),
}

impl Record {
    /// The device that it is about.
    pub fn name(&self) -> Option<DeviceName> {
        match self {
            Self::HandOver(_) => None,
            Self::Ruling(signed) => Some(signed.ruling.name().clone()),
            Self::Certificate(certificate) => Some(certificate.read().ok()?.0.name),
        }
    }
}

/// Records that are merged in one step, so that a hand-over never shows without those it keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Records {
    /// The sender's authorities after the first. The last has signed all but the hand-overs.
    pub successors: Vec<AuthorityId>,
    pub records: Vec<Record>,
}

/// Why records were not merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    /// The authority did not sign one.
    Forged,
    /// They come with a hand-over that this device does not follow.
    Rival,
}

/// Why a key may not connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Barred {
    Excluded(Exclusion),
    /// An earlier authority certified it, and the current one is not known to have kept it.
    NotKept,
}

/// Counts the changes in this run, so that a reader can ask for what is new to it.
pub(super) type Revision = u64;

#[derive(Clone)]
pub(super) struct Register {
    lineage: Lineage,
    devices: BTreeMap<DeviceName, (DeviceRecords, Revision)>,
    revision: Revision,
    lineage_revision: Revision,
}

impl Register {
    pub fn new(lineage: Lineage) -> Self {
        Self {
            lineage,
            devices: BTreeMap::new(),
            revision: 1,
            lineage_revision: 1,
        }
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Goes over to `lineage`, unless it is there or further.
    pub fn adopt(&mut self, lineage: &Lineage) {
        match self.lineage.kinship(&lineage.successors()) {
            _ if lineage.current().is_none() => {}
            Kinship::Same => self.lineage = lineage.clone(),
            Kinship::Behind => {}
            Kinship::Ahead | Kinship::Rival => self.start_afresh(lineage.clone()),
        }
    }

    fn start_afresh(&mut self, lineage: Lineage) {
        self.revision += 1;
        (self.lineage, self.lineage_revision) = (lineage, self.revision);
        self.devices.clear();
    }

    /// After an error, the records before the bad one have been merged.
    pub fn merge(&mut self, news: &Records) -> Result<(), Rejected> {
        match self.lineage.kinship(&news.successors) {
            Kinship::Same => {}
            Kinship::Behind => return Ok(()),
            Kinship::Rival => return Err(Rejected::Rival),
            Kinship::Ahead => {
                self.start_afresh(self.lineage_after(&news.records, &news.successors)?);
                tracing::info!("learned that the group has a new authority");
            }
        }
        (news.records.iter()).try_for_each(|record| self.merge_record(record))
    }

    /// This lineage with the hand-overs among `records`, which must lead to `successors`.
    pub fn lineage_after(
        &self,
        records: &[Record],
        successors: &[AuthorityId],
    ) -> Result<Lineage, Rejected> {
        let hand_overs = records.iter().filter_map(|record| match record {
            Record::HandOver(hand_over) => Some(hand_over),
            _ => None,
        });
        let mut unheard = hand_overs.skip(self.lineage.hand_overs().len()).peekable();
        let is_by_excluded = (unheard.peek()).is_some_and(|it| self.exclusion_of(&it.by).is_some());
        let lineage = unheard.try_fold(self.lineage.clone(), Lineage::followed_by);
        let lineage = lineage.ok().filter(|it| it.successors() == successors);
        let lineage = lineage.ok_or(Rejected::Forged)?;
        (!is_by_excluded).then_some(lineage).ok_or(Rejected::Rival)
    }

    /// Takes a record of the current authority.
    pub fn merge_record(&mut self, record: &Record) -> Result<(), Rejected> {
        let authority = self.lineage.current().ok_or(Rejected::Forged)?;
        let (name, edited) = match record {
            Record::HandOver(_) => return Ok(()),
            Record::Ruling(signed) => {
                let name = signed.ruling.name();
                (name.clone(), self.of(name).with_ruling(signed))
            }
            Record::Certificate(certificate) => {
                let (key, access) = certificate.read().or(Err(Rejected::Forged))?;
                let known = self.of(&key.name);
                (key.name.clone(), known.with_key(key, access, record))
            }
        };
        let Some(edited) = edited else {
            return Ok(());
        };
        let is_signed = match record {
            Record::Ruling(signed) => signed.is_from(self.lineage.group, authority),
            Record::Certificate(certificate) => certificate.is_from(authority),
            Record::HandOver(_) => false,
        };
        is_signed.then_some(()).ok_or(Rejected::Forged)?;
        let has_room = self.devices.len() < MAX_NAMES || self.devices.contains_key(&name);
        let is_too_long =
            matches!(record, Record::Certificate(it) if it.len() > MAX_CERTIFICATE_BYTES);
        if (has_room || edited.excludes_any()) && !is_too_long {
            self.revision += 1;
            self.devices.insert(name, (edited, self.revision));
        }
        Ok(())
    }

    /// Takes what it can verify of the proof with which a connection was closed.
    pub fn merge_exclusion(&mut self, proof: &Exclusion) {
        for signed in proof.forms() {
            self.merge_record(&Record::Ruling(signed)).ok();
        }
    }

    /// Makes the key of a connection known, if the current authority certified it.
    pub fn note(&mut self, presented: &Presented) {
        if self.has_certified(presented) && !self.of(&presented.key.name).knows(&presented.key) {
            let record = Record::Certificate(Certificate::clone(&presented.certificate));
            self.merge_record(&record).ok();
        }
    }

    /// What has changed after `revision`. A guest, named by `for_guest`, hears of no other guest's
    /// key or grant.
    pub fn since(&self, revision: Revision, for_guest: Option<&DeviceName>) -> Records {
        let hand_overs = (self.lineage.hand_overs().iter())
            .filter(|_| self.lineage_revision > revision)
            .map(|each| Record::HandOver(each.clone()));
        let changed = self.devices.iter().filter(|(_, (_, at))| *at > revision);
        let records = changed.flat_map(|(name, (device, _))| {
            device.records(for_guest.is_none_or(|guest| guest == name))
        });
        Records {
            successors: self.lineage.successors(),
            records: hand_overs.chain(records).collect(),
        }
    }

    pub fn of(&self, name: &DeviceName) -> &DeviceRecords {
        static NONE: DeviceRecords = DeviceRecords::NONE;
        self.devices.get(name).map_or(&NONE, |(device, _)| device)
    }

    pub fn has(&self, name: &DeviceName) -> bool {
        self.devices.contains_key(name)
    }

    pub fn devices(&self) -> impl Iterator<Item = (&DeviceName, &DeviceRecords)> {
        (self.devices.iter()).map(|(name, (device, _))| (name, device))
    }

    pub fn exclusion_of(&self, key: &DeviceKey) -> Option<Exclusion> {
        self.of(&key.name).exclusion_of(key)
    }

    /// What the other end of a connection may do.
    pub fn judge(&self, presented: &Presented) -> Result<Access, Barred> {
        let (key, device) = (&presented.key, self.of(&presented.key.name));
        if let Some(proof) = device.exclusion_of(key) {
            return Err(Barred::Excluded(proof));
        }
        let certified = || self.has_certified(presented).then_some(&presented.access);
        // A store is either a guest's or a member's, so no ruling makes one of the other.
        let access = (device.admitted_access(key).or_else(certified))
            .filter(|access| access.is_guest() == presented.is_guest());
        Ok(device.with_latest_grant(key, access.ok_or(Barred::NotKept)?))
    }

    /// The id of the key in `certificate`, if a guest had it under the name of `present`, and in no
    /// later generation. It may have expired or been replaced since.
    pub fn earlier_key(&self, certificate: &Certificate, present: &DeviceKey) -> Option<[u8; 32]> {
        let (key, access) = certificate.read().ok()?;
        let is_known = self.of(&key.name).guest_keys().any(|known| *known == key);
        let is_earlier = key.name == present.name && key.generation <= present.generation;
        (access.is_guest()
            && is_earlier
            && (is_known || certificate.is_from(self.lineage.current()?)))
        .then(|| key.id_bytes())
    }

    /// The ruling that admits `key`.
    pub fn admission_of(&self, key: &DeviceKey) -> Option<SignedRuling> {
        match &self.of(&key.name).key(key)?.proof {
            Record::Ruling(signed) if matches!(signed.ruling, Ruling::Admitted { .. }) => {
                Some(signed.clone())
            }
            _ => None,
        }
    }

    fn has_certified(&self, presented: &Presented) -> bool {
        (self.lineage.current()).is_some_and(|authority| presented.is_from(authority))
    }
}

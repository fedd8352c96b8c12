//! The records about one name. Each kind keeps only those that still bear on anything.

use std::cmp::Reverse;

use super::Record;
use crate::{
    device::Grant,
    trust::{
        Access, DeviceKey, Exclusion, SignedRuling, blob::Blob, group_id::short_hash,
        ruling::Ruling,
    },
};

/// Of more keys than this, an admin's and then the latest are kept.
const MAX_KEYS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::trust) struct DeviceRecords {
    revocation: Option<SignedRuling>,
    /// Those of the greatest generation, in order.
    replacements: Vec<(DeviceKey, SignedRuling)>,
    /// The one in force, and then one rival of the same serial.
    grants: Vec<KnownGrant>,
    keys: Vec<KnownKey>,
    /// The latest first.
    earlier_keys: Vec<(DeviceKey, SignedRuling)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct KnownGrant {
    serial: u64,
    grant: Grant,
    signed: SignedRuling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::trust) struct KnownKey {
    pub key: DeviceKey,
    /// Before any later grant.
    pub access: Access,
    pub proof: Record,
}

impl KnownKey {
    fn is_admitted(&self) -> bool {
        matches!(self.proof, Record::Ruling(_))
    }
}

impl DeviceRecords {
    pub const NONE: Self = Self {
        revocation: None,
        replacements: Vec::new(),
        grants: Vec::new(),
        keys: Vec::new(),
        earlier_keys: Vec::new(),
    };

    /// `None` if the ruling would change nothing.
    pub fn with_ruling(&self, signed: &SignedRuling) -> Option<Self> {
        match &signed.ruling {
            Ruling::Revoked(_) => self.revocation.is_none().then(|| Self {
                revocation: Some(signed.clone()),
                ..self.clone()
            }),
            Ruling::Replaced(key) => self.with_replacement(key, signed),
            Ruling::Granted { serial, grant, .. } => self.with_grant(*serial, grant, signed),
            Ruling::EarlierKey(key) if self.earlier_keys.iter().any(|(it, _)| it == key) => None,
            Ruling::EarlierKey(key) => {
                let mut edited = self.clone();
                edited.earlier_keys.push((key.clone(), signed.clone()));
                edited.earlier_keys.sort_by(|a, b| b.0.cmp(&a.0));
                edited.earlier_keys.truncate(MAX_KEYS);
                Some(edited).filter(|edited| edited != self)
            }
            Ruling::Admitted { key, access } => {
                self.with_key(key.clone(), access.clone(), &Record::Ruling(signed.clone()))
            }
        }
    }

    fn with_replacement(&self, key: &DeviceKey, signed: &SignedRuling) -> Option<Self> {
        let is_known = self.replacements.iter().any(|(known, _)| known == key);
        if is_known || key.generation < self.replaced_generation() {
            return None;
        }
        let mut edited = self.clone();
        let replacements = &mut edited.replacements;
        replacements.retain(|(known, _)| known.generation == key.generation);
        replacements.push((key.clone(), signed.clone()));
        replacements.sort_by(|a, b| a.0.cmp(&b.0));
        Some(edited)
    }

    fn with_grant(&self, serial: u64, grant: &Grant, signed: &SignedRuling) -> Option<Self> {
        if (self.grants.iter()).any(|known| (known.serial, &known.grant) == (serial, grant)) {
            return None;
        }
        let mut edited = self.clone();
        let grants = &mut edited.grants;
        grants.push(KnownGrant {
            serial,
            grant: grant.clone(),
            signed: signed.clone(),
        });
        grants.sort_by_key(|it| (Reverse(it.serial), short_hash::<32>(&it.grant.to_bytes())));
        let greatest = grants[0].serial;
        grants.retain(|known| known.serial == greatest);
        grants.truncate(2);
        Some(edited).filter(|edited| edited != self)
    }

    /// `None` if the key is known by as good a proof.
    pub fn with_key(&self, key: DeviceKey, access: Access, proof: &Record) -> Option<Self> {
        let new = KnownKey {
            key,
            access,
            proof: proof.clone(),
        };
        let rank = |known: &KnownKey| (known.is_admitted(), known.access.rank());
        if self
            .key(&new.key)
            .is_some_and(|old| rank(old) >= rank(&new))
        {
            return None;
        }
        let mut edited = self.clone();
        let keys = &mut edited.keys;
        keys.retain(|known| known.key != new.key);
        keys.push(new);
        keys.sort_by_key(|known| Reverse((known.access == Access::Admin, known.key.clone())));
        keys.truncate(MAX_KEYS);
        Some(edited).filter(|edited| edited != self)
    }

    pub fn records(&self, shows_guests: bool) -> impl Iterator<Item = Record> {
        let grants = self.grants.iter().map(|known| &known.signed);
        let of_guest = grants.chain(self.earlier_keys.iter().map(|(_, signed)| signed));
        let rulings = self
            .exclusions()
            .chain(of_guest.filter(move |_| shows_guests));
        let keys = (self.keys.iter()).filter(move |it| shows_guests || !it.access.is_guest());
        (rulings.cloned().map(Record::Ruling)).chain(keys.map(|known| known.proof.clone()))
    }

    /// Its revocation and replacements.
    pub fn exclusions(&self) -> impl Iterator<Item = &SignedRuling> {
        let replacements = self.replacements.iter().map(|(_, signed)| signed);
        self.revocation.iter().chain(replacements)
    }

    pub fn excludes_any(&self) -> bool {
        self.exclusions().next().is_some()
    }

    pub fn is_revoked(&self) -> bool {
        self.revocation.is_some()
    }

    /// Two admins may each make a replacement of one generation, and the lesser key is then void.
    /// Any other key of that generation came from a later plain invite, and stands.
    pub fn exclusion_of(&self, key: &DeviceKey) -> Option<Exclusion> {
        if let Some(revocation) = &self.revocation {
            return Some(Exclusion(vec![revocation.clone()]));
        }
        let (latest, proof) = self.replacements.last().filter(|(it, _)| it > key)?;
        if key.generation < latest.generation {
            return Some(Exclusion(vec![proof.clone()]));
        }
        let (_, rival) = self.replacements.iter().find(|(each, _)| each == key)?;
        Some(Exclusion(vec![proof.clone(), rival.clone()]))
    }

    /// Keys of a lesser generation are void.
    pub fn replaced_generation(&self) -> u64 {
        (self.replacements.last()).map_or(0, |(key, _)| key.generation)
    }

    /// The generation of a new key that replaces none.
    pub fn generation(&self) -> u64 {
        let generations = self.keys.iter().map(|known| known.key.generation);
        generations.fold(self.replaced_generation(), Ord::max)
    }

    /// The next generation or serial. The two share one count, so a new key ends earlier grants.
    /// The clock lets it outrank those that this device has not heard of.
    pub fn next_serial(&self, unix_seconds: u64) -> u64 {
        let serial = self.grants.first().map_or(0, |known| known.serial);
        (serial.max(self.generation()).saturating_add(1)).max(unix_seconds)
    }

    pub fn key(&self, key: &DeviceKey) -> Option<&KnownKey> {
        self.keys.iter().find(|known| known.key == *key)
    }

    pub fn knows(&self, key: &DeviceKey) -> bool {
        self.key(key).is_some()
    }

    pub fn admitted_access(&self, key: &DeviceKey) -> Option<&Access> {
        let admitted = self.key(key).filter(|known| known.is_admitted());
        admitted.map(|known| &known.access)
    }

    /// What `key` may do now, if it began with `access`.
    pub fn with_latest_grant(&self, key: &DeviceKey, access: &Access) -> Access {
        match self.grant_after(key.generation) {
            Some(grant) if access.is_guest() => Access::Guest(grant.clone()),
            _ => access.clone(),
        }
    }

    pub fn grant_after(&self, generation: u64) -> Option<&Grant> {
        let latest = self.grants.first().filter(|it| it.serial > generation);
        latest.map(|known| &known.grant)
    }

    /// Whether two admins gave it different grants at once, and nobody has given another since.
    pub fn has_rival_grants(&self) -> bool {
        self.grants.len() > 1 && self.grant_after(self.generation()).is_some() && !self.is_revoked()
    }

    /// The keys that may connect, each with what it may do now.
    pub fn valid_keys(&self) -> impl Iterator<Item = (&DeviceKey, Access)> {
        let valid = (self.keys.iter()).filter(|known| self.exclusion_of(&known.key).is_none());
        valid.map(|known| {
            (
                &known.key,
                self.with_latest_grant(&known.key, &known.access),
            )
        })
    }

    /// The keys that the authority knows a guest of this name to have had, void or not.
    pub fn guest_keys(&self) -> impl Iterator<Item = &DeviceKey> {
        let present = self.keys.iter().filter(|known| known.access.is_guest());
        (present.map(|known| &known.key)).chain(self.earlier_keys.iter().map(|(key, _)| key))
    }

    pub fn key_ids(&self) -> impl Iterator<Item = &Blob> {
        self.keys.iter().map(|known| &known.key.id)
    }

    /// The most that a valid key may do; with none, what the name was last given.
    pub fn access(&self) -> Option<Access> {
        let latest = || {
            let latest = self.keys.iter().max_by_key(|known| &known.key)?;
            Some(self.with_latest_grant(&latest.key, &latest.access))
        };
        let granted = |since| {
            let latest = self.grants.first().filter(|known| known.serial >= since);
            latest.map(|known| Access::Guest(known.grant.clone()))
        };
        let power = |access: &Access| (!access.is_guest(), access.rank());
        let valid = self
            .valid_keys()
            .map(|(_, access)| access)
            .max_by_key(power);
        (valid.or_else(|| granted(self.generation())))
            .or_else(latest)
            .or_else(|| granted(0))
    }

    /// Each key that was given the authority's key, even one that is void.
    pub fn admin_keys(&self) -> impl Iterator<Item = &DeviceKey> {
        let admins = self.keys.iter().filter(|it| it.access == Access::Admin);
        admins.map(|known| &known.key)
    }
}

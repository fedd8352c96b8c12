//! Replacing the authority, and deciding which devices stay.
//!
//! Whoever had the old key could certify any name, and a second key for any device. So a device
//! stays unasked only if this admin gave it its one key and its rights.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Roster, issued::Vouched, state::State};
use crate::{
    crdt::Role,
    device::{DeviceName, Grant},
    trust::{
        Access, DeviceKey, Error, Record, Records, SignedRuling,
        authority::{KeyedAuthority, Signer},
        lineage::HandOver,
        pki::keyed_authority,
        ruling::Ruling,
    },
};

/// The choices for [`Peer::rotate`](crate::Peer::rotate).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RotateOptions {
    keep: BTreeSet<DeviceName>,
    drop: BTreeSet<DeviceName>,
    dry_run: bool,
    successor: Option<KeyedAuthority>,
}

impl RotateOptions {
    /// Keeps a [doubtful](Fate::Doubtful) device, with the rights that it has. Repeatable.
    pub fn keep(mut self, name: DeviceName) -> Self {
        self.keep.insert(name);
        self
    }

    /// Leaves a device out. It comes back only by a new invite. Repeatable.
    pub fn drop(mut self, name: DeviceName) -> Self {
        self.drop.insert(name);
        self
    }

    /// Whether only to say what would happen.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Hands over to an authority of your own, given its certificate and its PKCS #8 key as PEM.
    pub fn authority(
        self,
        ca_pem: impl AsRef<[u8]>,
        key_pem: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        let successor = Some(keyed_authority(ca_pem.as_ref(), key_pem.as_ref())?);
        Ok(Self { successor, ..self })
    }
}

/// What replacing the authority did, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rotation {
    /// The other devices that were not shut out before, by name.
    pub devices: Vec<RotatedDevice>,
    /// The names whose unused invites from this device are void.
    pub void_invites: Vec<DeviceName>,
}

/// One device in a [`Rotation`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RotatedDevice {
    /// Its name.
    pub name: DeviceName,
    /// Its role before, if that is known. An admin that is kept becomes a member.
    pub role: Option<Role>,
    /// What it may do, if it is a guest.
    pub grant: Option<Grant>,
    /// How many valid keys of it are known here.
    pub keys: usize,
    /// What becomes of it.
    pub fate: Fate,
}

/// What a [`Rotation`] does to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// It goes on with the key that it has.
    Kept,
    /// It is refused until it has a new invite.
    Dropped,
    /// It must be kept or dropped by name, since this admin did not itself give it its one key
    /// and its rights.
    Doubtful,
}

impl Roster {
    pub(crate) fn rotate(&self, options: &RotateOptions) -> Result<Rotation, Error> {
        let (transaction, state) = self.begin();
        let (rotation, kept) = state.plan_rotation(options)?;
        if options.dry_run {
            return Ok(rotation);
        }
        let with_fate = |fate| {
            let devices = rotation.devices.iter().filter(move |it| it.fate == fate);
            Vec::from_iter(devices.map(|device| device.name.clone()))
        };
        let doubtful = with_fate(Fate::Doubtful);
        if !doubtful.is_empty() {
            return Err(Error::Doubtful(doubtful));
        }
        let is_supplied = (state.register.lineage().current()).is_some_and(|it| it.is_supplied);
        let successor = match &options.successor {
            Some(successor) => successor.clone(),
            None if is_supplied => return Err(Error::NeedsOwnAuthority),
            None => KeyedAuthority::new()?,
        };
        let records = state.hand_over(&successor, &kept)?;
        let signer = successor.signer()?;
        let identity = state.identity.with_next_authority(successor.key)?;
        transaction.save_identity(&identity)?;
        transaction.commit(|state| {
            // Gossip may have brought more since the plan.
            let mut records = records.clone();
            records.records.extend(state.exclusions_by(&signer)?);
            state.register.merge(&records).or(Err(Error::NotAdmin))?;
            state.set_identity(identity.clone());
            state.issued.vouched = kept.clone();
            with_fate(Fate::Dropped)
                .iter()
                .for_each(|it| state.forget(it));
            Ok(())
        })?;
        Ok(rotation)
    }

    /// The names that are shut out, or have a void key, and that hold the current authority's key.
    pub(crate) fn excluded_admins(&self) -> Vec<DeviceName> {
        let state = self.state();
        let excluded = state.register.devices().filter(|(name, records)| {
            let has_void_key = |key| records.exclusion_of(key).is_some();
            *name != state.identity.name()
                && (records.admin_keys().any(has_void_key)
                    || (records.is_revoked() && state.holds_authority(name)))
        });
        excluded.map(|(name, _)| name.clone()).collect()
    }

    /// The names that this device shut out, or whose key it replaced, and that a hand-over has kept.
    pub(crate) fn undone_exclusions(&self) -> Vec<DeviceName> {
        let state = self.state();
        let is_undone = |ruling: &&Ruling| {
            let mut keys = state.register.of(ruling.name()).valid_keys();
            keys.any(|(key, _)| match ruling {
                Ruling::Replaced(successor) => key.generation < successor.generation,
                _ => true,
            })
        };
        let undone = state.issued.exclusions.iter().filter(is_undone);
        undone.map(|ruling| ruling.name().clone()).collect()
    }

    /// Whether the group takes this device for an admin, though it lacks the authority's key.
    pub(crate) fn lacks_authority_key(&self) -> bool {
        let State {
            identity, register, ..
        } = &*self.state();
        let mut admin_keys = register.of(identity.name()).admin_keys();
        !identity.is_admin()
            && identity.ticket().is_none()
            && admin_keys.any(|it| it == identity.key())
    }

    /// Whether this device has replaced the authority, and alone has its key, with no backup.
    pub(crate) fn is_only_admin(&self) -> bool {
        let state = self.state();
        let (lineage, own) = (state.register.lineage(), state.identity.name());
        state.identity.is_admin()
            && !lineage.hand_overs().is_empty()
            && state.issued.backed_up != lineage.current_id()
            && !(state.register.devices())
                .any(|(name, _)| name != own && state.holds_authority(name))
    }
}

impl State {
    /// Also yields the keys that stay, with their rights.
    fn plan_rotation(&self, options: &RotateOptions) -> Result<(Rotation, Vec<Vouched>), Error> {
        self.check_admin()?;
        for name in options.keep.iter().chain(&options.drop) {
            self.check_not_own(name)?;
            self.check_known(name)?;
        }
        if let Some(name) = options.keep.intersection(&options.drop).next() {
            return Err(Error::KeptAndDropped(name.clone()));
        }
        options
            .keep
            .iter()
            .try_for_each(|it| self.check_not_revoked(it))?;
        let with_keys =
            (self.register.devices()).filter(|(_, it)| it.valid_keys().next().is_some());
        let names = self
            .book
            .devices
            .keys()
            .chain(with_keys.map(|(name, _)| name));
        let names: BTreeSet<_> = names.filter(|it| *it != self.identity.name()).collect();
        let (mut devices, mut kept) = (Vec::new(), Vec::new());
        for name in names {
            let keys = Vec::from_iter(self.register.of(name).valid_keys());
            let (fate, staying) = self.fate_of(name, &keys, options)?;
            kept.extend(staying);
            let access = self.access_of(name);
            devices.push(RotatedDevice {
                name: name.clone(),
                role: access.as_ref().map(Access::role),
                grant: access.as_ref().and_then(Access::grant).cloned(),
                keys: keys.len(),
                fate,
            });
        }
        let void_invites: BTreeSet<_> = self.unused_invites().map(|it| it.name.clone()).collect();
        let rotation = Rotation {
            devices,
            void_invites: void_invites.into_iter().collect(),
        };
        Ok((rotation, kept))
    }

    fn fate_of(
        &self,
        name: &DeviceName,
        keys: &[(&DeviceKey, Access)],
        options: &RotateOptions,
    ) -> Result<(Fate, Vec<Vouched>), Error> {
        let stays = |(key, access): &(&DeviceKey, Access)| Vouched {
            key: DeviceKey::clone(key),
            access: access
                .grant()
                .cloned()
                .map_or(Access::Member, Access::Guest),
        };
        let is_own = |(key, _): &&(&DeviceKey, Access)| self.issued.vouched_for(key).is_some();
        let own: Vec<_> = keys.iter().filter(is_own).map(stays).collect();
        let is_wanted = options.keep.contains(name);
        let records = self.register.of(name);
        Ok(match keys {
            _ if options.drop.contains(name) => (Fate::Dropped, Vec::new()),
            [only @ (key, access)] if is_wanted || self.issued.vouched_for(key) == Some(access) => {
                (Fate::Kept, vec![stays(only)])
            }
            _ if is_wanted && !own.is_empty() => (Fate::Kept, own),
            _ if is_wanted => {
                let (name, keys) = (name.clone(), keys.len());
                return Err(Error::NoKeyToKeep { name, keys });
            }
            // Its keys are void, and it waits for an invite as it is.
            [] if records.replaced_generation() > 0 => (Fate::Dropped, Vec::new()),
            _ => (Fate::Doubtful, Vec::new()),
        })
    }

    /// What the next authority says first, beside the revocations and replacements.
    fn first_rulings(&self, kept: &[Vouched]) -> Vec<Ruling> {
        let own = (self.identity.key(), &Access::Admin);
        let admitted = kept.iter().map(|it| (&it.key, &it.access)).chain([own]);
        let mut rulings = Vec::from_iter(admitted.map(|(key, access)| Ruling::Admitted {
            key: key.clone(),
            access: access.clone(),
        }));
        let kept: BTreeSet<_> = kept.iter().map(|it| &it.key.name).collect();
        let names = self.register.devices().map(|(name, _)| name);
        for name in BTreeSet::from_iter(names.chain(self.hearsay.keys())) {
            if kept.contains(name) {
                rulings.extend(self.earlier_keys_of(name).cloned().map(Ruling::EarlierKey));
            } else if let Some(Access::Guest(grant)) = self.access_of(name) {
                // What a guest wrote is judged by its grant for good.
                let (name, serial) = (name.clone(), 0);
                rulings.push(Ruling::Granted {
                    name,
                    serial,
                    grant,
                });
            }
        }
        rulings
    }

    /// The void keys under which a guest may have unsent writes. The old authority could have given
    /// it another device's, to pass for that one's writer.
    fn earlier_keys_of(&self, guest: &DeviceName) -> impl Iterator<Item = &DeviceKey> {
        let is_only_its_own = move |key: &&DeviceKey| {
            let mut others = self.register.devices().filter(|(name, _)| *name != guest);
            !others.any(|(_, records)| records.key_ids().any(|id| *id == key.id))
        };
        let records = self.register.of(guest);
        let void = records
            .guest_keys()
            .filter(|key| records.exclusion_of(key).is_some());
        void.filter(is_only_its_own)
    }

    /// The hand-overs up to `successor`, and its first rulings.
    fn hand_over(&self, successor: &KeyedAuthority, kept: &[Vouched]) -> Result<Records, Error> {
        let (group, own) = (self.identity.group(), self.identity.key().clone());
        let signer = successor.signer()?;
        let hand_over =
            HandOver::new(&successor.certificate, own, group, &self.identity.signer()?)?;
        let lineage = self.register.lineage().clone().followed_by(&hand_over)?;
        let mut records =
            Vec::from_iter(lineage.hand_overs().iter().cloned().map(Record::HandOver));
        for ruling in self.first_rulings(kept) {
            records.push(Record::Ruling(SignedRuling::new(ruling, group, &signer)?));
        }
        let successors = lineage.successors();
        Ok(Records {
            successors,
            records,
        })
    }

    /// Every revocation and replacement, signed again.
    fn exclusions_by(&self, signer: &Signer) -> Result<Vec<Record>, Error> {
        let sign = |old: &SignedRuling| {
            Ok(Record::Ruling(SignedRuling {
                earlier_signature: Some(old.signature.clone()),
                ..SignedRuling::new(old.ruling.clone(), self.identity.group(), signer)?
            }))
        };
        let exclusions = (self.register.devices()).flat_map(|(_, device)| device.exclusions());
        exclusions.map(sign).collect()
    }
}

//! What a user does to the roster. Each call blocks until its change is on disk. If the disk
//! fails, a running network still obeys and spreads the change.

use super::{MAX_DEVICES, Roster, unix_seconds};
use crate::{
    device::DeviceName,
    trust::{
        Access, Error, Exclusion, Invite, InviteOptions, Replacement, Revocation,
        address::{self, Contact, DEFAULT_LISTEN},
    },
};

/// An invite names a few devices besides the inviter, so that it works while that one is away.
const OTHERS_IN_INVITE: usize = 3;

impl Roster {
    pub(crate) fn invite(
        &self,
        name: DeviceName,
        options: &InviteOptions,
    ) -> Result<Invite, Error> {
        self.check_admin_over(&name)?;
        if self.is_revoked(&name) {
            return Err(Error::Revoked(name));
        }
        let access = self.access_for(&name, options)?;
        let current = self.records().generation_of(&name);
        let generation = current.saturating_add(options.replace.into());
        let contacts = self.contacts_for(&name);
        let identity = self
            .identity()
            .issue(&name, generation, &access, contacts)?;
        if options.replace {
            let replacement = Replacement::new(identity.key().clone(), self.identity().signer()?)?;
            self.change(|records| records.replace(replacement));
        }
        self.change_device(&name, |records| {
            records.note_access(identity.access()) | records.list(&name)
        });
        self.save()?;
        Ok(Invite::new(identity))
    }

    /// Refuses a name that is not known here, since that is usually a slip.
    pub(crate) fn revoke(&self, name: &DeviceName) -> Result<(), Error> {
        self.check_admin_over(name)?;
        // A member could fill the roster with false names to keep a real one out of it.
        if self.records().devices.len() < MAX_DEVICES {
            self.check_known(name)?;
        }
        self.revoke_unseen(name)
    }

    pub(crate) fn revoke_unseen(&self, name: &DeviceName) -> Result<(), Error> {
        self.check_admin_over(name)?;
        let revocation = Revocation::new(name.clone(), self.identity().signer()?)?;
        self.change(|records| records.revoke(revocation));
        self.save()
    }

    pub(crate) fn forget(&self, name: &DeviceName) -> Result<(), Error> {
        self.check_not_own(name)?;
        self.check_known(name)?;
        self.change(|records| {
            let version = records.devices.get(name).map_or(0, |known| known.version);
            records.forget(name, version.max(unix_seconds()).min(u64::MAX - 1))
        });
        self.save()
    }

    fn access_for(&self, name: &DeviceName, options: &InviteOptions) -> Result<Access, Error> {
        let known_grant = self
            .access_of(name)
            .and_then(|access| access.grant().cloned());
        let access = match (&options.grant, &known_grant) {
            (Some(_), _) if options.admin => return Err(Error::GuestAsAdmin),
            _ if options.admin => Access::Admin,
            _ if options.member => Access::Member,
            (Some(grant), _) | (None, Some(grant)) => Access::Guest(grant.clone()),
            (None, None) => Access::Member,
        };
        if access.grant() != known_grant.as_ref()
            && !options.replace
            && self.check_known(name).is_ok()
        {
            return Err(Error::OtherRights(name.clone()));
        }
        Ok(access)
    }

    fn check_admin_over(&self, name: &DeviceName) -> Result<(), Error> {
        self.identity().signer()?;
        match self.own_exclusion() {
            Some(Exclusion::Revoked(proof)) => Err(Error::Revoked(proof.name)),
            Some(Exclusion::Replaced(_)) => Err(Error::KeyReplaced),
            None => self.check_not_own(name),
        }
    }

    fn check_not_own(&self, name: &DeviceName) -> Result<(), Error> {
        match name == self.identity().name() {
            true => Err(Error::OwnName(name.clone())),
            false => Ok(()),
        }
    }

    fn check_known(&self, name: &DeviceName) -> Result<(), Error> {
        let records = self.records();
        let is_known = records.devices.contains_key(name)
            || records.access.contains_key(name)
            || records.forgotten.contains_key(name)
            || records.revocation_of(name).is_some();
        is_known.then_some(()).ok_or_else(|| Error::UnknownDevice {
            name: name.clone(),
            known: records.devices.keys().cloned().collect(),
        })
    }

    fn contacts_for(&self, invited: &DeviceName) -> Vec<Contact> {
        let records = self.records().clone();
        let own = Contact {
            name: self.identity().name().clone(),
            version: 0,
            addresses: address::for_invite(records.listen.unwrap_or(DEFAULT_LISTEN)),
        };
        let mut others: Vec<_> = records
            .members()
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
}

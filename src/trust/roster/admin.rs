//! Revoking, granting and forgetting. Each call blocks until its change is on disk.

use super::{MAX_DEVICES, Roster, Rotation, state::State, unix_seconds};
use crate::{
    device::{DeviceName, Grant},
    trust::{Access, Error, Record, RotateOptions, ruling::Ruling},
};

impl Roster {
    /// Unless `is_unseen`, refuses a name that is not known here, since that is usually a slip.
    /// For an admin, it also replaces the authority.
    pub(crate) fn revoke(
        &self,
        name: &DeviceName,
        is_unseen: bool,
    ) -> Result<Option<Rotation>, Error> {
        let (transaction, state) = self.begin();
        state.check_admin_over(name)?;
        // A member could fill the roster with false names to keep a real one out of it.
        if !is_unseen && state.book.devices.len() < MAX_DEVICES {
            state.check_known(name)?;
        }
        // Unlike other changes, this is safer made than not, so it does not wait for the disk.
        let revocation = state.sign(Ruling::Revoked(name.clone()))?;
        self.try_change(|state| state.take_own(&revocation))?;
        drop(transaction);
        (self.save()).map_err(|error| Error::RevocationNotSaved(error.into()))?;
        self.take_authority_from(name)
    }

    /// Replaces the authority, if `name` has its key.
    pub(super) fn take_authority_from(&self, name: &DeviceName) -> Result<Option<Rotation>, Error> {
        let holds_it = self.state().holds_authority(name);
        let rotated = holds_it.then(|| self.rotate(&RotateOptions::default()));
        rotated.transpose().map_err(|cause| Error::RotationDue {
            name: name.clone(),
            cause: cause.into(),
        })
    }

    pub(crate) fn grant(&self, name: &DeviceName, grant: Grant) -> Result<(), Error> {
        let (transaction, state) = self.begin();
        state.check_admin_over(name)?;
        state.check_not_revoked(name)?;
        state.check_known(name)?;
        let invited = || {
            Some(
                state
                    .unused_invites()
                    .find(|it| it.name == *name)?
                    .access
                    .clone(),
            )
        };
        if !(state.access_of(name).or_else(invited)).is_some_and(|access| access.is_guest()) {
            return Err(Error::NotGuest(name.clone()));
        }
        let record = state.sign(Ruling::Granted {
            name: name.clone(),
            serial: state.register.of(name).next_serial(unix_seconds()),
            grant: grant.clone(),
        })?;
        transaction.commit(|state| {
            let vouched = state.issued.vouched.iter_mut();
            for guest in vouched.filter(|it| it.key.name == *name && it.access.is_guest()) {
                guest.access = Access::Guest(grant.clone());
            }
            for invite in (state.issued.invites.iter_mut()).filter(|it| it.name == *name) {
                invite.later_grant = invite.access.is_guest().then(|| grant.clone());
            }
            state.take_own(&record)
        })
    }

    pub(crate) fn forget(&self, name: &DeviceName) -> Result<(), Error> {
        let (transaction, state) = self.begin();
        state.check_not_own(name)?;
        state.check_known(name)?;
        transaction.commit(|state| {
            state.forget(name);
            Ok(())
        })
    }
}

impl State {
    /// Takes a record that this device has just signed.
    pub(super) fn take_own(&mut self, record: &Record) -> Result<(), Error> {
        if let Record::Ruling(signed) = record {
            self.issued.note_exclusion(&signed.ruling);
        }
        // It fails only if a hand-over has come in between.
        self.register.merge_record(record).or(Err(Error::NotAdmin))
    }

    pub(super) fn forget(&mut self, name: &DeviceName) {
        let version = self.book.devices.get(name).map_or(0, |known| known.version);
        (self.book).forget(name, version.max(unix_seconds()).min(u64::MAX - 1));
    }

    pub(super) fn check_admin(&self) -> Result<(), Error> {
        self.identity.authority_key()?;
        match self.own_exclusion() {
            Some(proof) if proof.is_revocation() => Err(Error::ThisDeviceRevoked),

            Some(_) => Err(Error::KeyReplaced),
            None => Ok(()),
        }
    }

    pub(super) fn check_admin_over(&self, name: &DeviceName) -> Result<(), Error> {
        self.check_admin()?;
        self.check_not_own(name)
    }

    pub(super) fn check_not_own(&self, name: &DeviceName) -> Result<(), Error> {
        match name == self.identity.name() {
            true => Err(Error::OwnName(name.clone())),
            false => Ok(()),
        }
    }

    pub(super) fn check_not_revoked(&self, name: &DeviceName) -> Result<(), Error> {
        match self.register.of(name).is_revoked() {
            true => Err(Error::Revoked(name.clone())),
            false => Ok(()),
        }
    }

    /// Whether any device may have had that name.
    pub(super) fn has_heard_of(&self, name: &DeviceName) -> bool {
        self.book.devices.contains_key(name)
            || self.book.forgotten.contains_key(name)
            || self.hearsay.contains_key(name)
            || self.register.has(name)
    }

    pub(super) fn check_known(&self, name: &DeviceName) -> Result<(), Error> {
        let is_known = self.has_heard_of(name) || self.unused_invites().any(|it| it.name == *name);
        is_known.then_some(()).ok_or_else(|| Error::UnknownDevice {
            name: name.clone(),
            known: self.book.devices.keys().cloned().collect(),
        })
    }
}

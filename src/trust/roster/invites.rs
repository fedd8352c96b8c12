//! Making invites, and certifying the keys that they are for.

use std::time::SystemTime;

use rcgen::PublicKeyData;

use super::{
    Roster, Rotation, UnusedInvite,
    issued::{InviteState, IssuedInvite},
    state::State,
    unix_seconds,
};
use crate::{
    crdt::Timestamp,
    device::DeviceName,
    trust::{
        Access, AuthorityId, Certificate, DeviceKey, Error, Identity, Invite, InviteOptions,
        JoinObstacle, Offer, Record,
        address::{self, DEFAULT_LISTEN},
        authority::new_key,
        blob::Blob,
        identity::Credentials,
        invite::{Place, Ticket},
        joining::Welcome,
        ruling::Ruling,
    },
};

/// An invite names a few members besides the inviter, which may be reached when that one cannot.
const OTHERS_IN_INVITE: usize = 3;

/// A key that this admin has certified, with the rulings that make it known.
pub(super) struct Admission {
    key: DeviceKey,
    access: Access,
    chain: Certificate,
    records: Vec<Record>,
}

impl Roster {
    /// Replacing an admin's key replaces the authority first.
    pub(crate) fn invite(
        &self,
        name: &DeviceName,
        options: &InviteOptions,
    ) -> Result<(Invite, Option<Rotation>), Error> {
        let access = self.state().access_for(name, options)?;
        let mut rotation = None;
        if options.replace && self.state().holds_authority(name) {
            let (transaction, state) = self.begin();
            let (_, replacement) = state.void_keys_of(name)?;
            transaction.commit(|state| state.take_own(&replacement))?;
            rotation = self.take_authority_from(name)?;
        }
        let invite = match options.offline {
            true => self.invite_offline(name, access, options.replace),
            false => self.invite_once(name, access, options),
        };
        Ok((Invite(invite?), rotation))
    }

    fn invite_once(
        &self,
        name: &DeviceName,
        access: Access,
        options: &InviteOptions,
    ) -> Result<Offer, Error> {
        let (transaction, state) = self.begin();
        let (generation, replacement) = match options.replace {
            true => state.void_keys_of(name).map(|(at, it)| (at, Some(it)))?,
            false => (state.register.of(name).generation(), None),
        };
        // Until the new key is known, this tells the group what the name may do.
        let granted = access.grant().filter(|_| options.replace).map(|grant| {
            let (name, serial, grant) = (name.clone(), generation, grant.clone());
            state.sign(Ruling::Granted {
                name,
                serial,
                grant,
            })
        });
        let records = Vec::from_iter(replacement.into_iter().chain(granted.transpose()?));
        let lifetime = options.lifetime.unwrap_or(InviteOptions::DEFAULT_LIFETIME);
        let (lineage, now) = (state.register.lineage(), now());
        let issued = IssuedInvite {
            name: name.clone(),
            generation,
            access: access.clone(),
            replaces: options.replace,
            authority: lineage.current_id().ok_or(Error::NotAdmin)?,
            secret: Ticket::new_secret()?,
            expires_ms: now.saturating_add(lifetime),
            later_grant: None,
            state: InviteState::Unused,
        };
        transaction.commit(|state| {
            state.cancel_other_rights(name, &access);
            state.issued.add(issued.clone(), now)?;
            records.iter().try_for_each(|it| state.take_own(it))
        })?;
        let (inviter, others) = state.places_for(name);
        let ticket = Ticket {
            group: lineage.group,
            successor: lineage.successors().pop(),
            name: issued.name,
            generation,
            access,
            secret: issued.secret,
            inviter,
            others,
        };
        Ok(Offer::Ticket(ticket.shortened()))
    }

    fn invite_offline(
        &self,
        name: &DeviceName,
        access: Access,
        replaces: bool,
    ) -> Result<Offer, Error> {
        let (transaction, state) = self.begin();
        let records = state.register.of(name);
        let generation = match replaces {
            true => records.next_serial(unix_seconds()),
            false => records.generation(),
        };
        let key = new_key()?;
        let key_info = key.subject_public_key_info();
        let admission = state.admit(&key_info, name, generation, &access, replaces)?;
        let welcome = state.welcome(&admission)?;
        let (inviter, others) = state.places_for(name);
        let credentials = Credentials {
            authority: welcome.authority,
            chain: welcome.chain,
            key: Blob(key.serialize_der()),
            authority_key: welcome.authority_key,
            contacts: [inviter]
                .iter()
                .chain(&others)
                .map(Place::to_contact)
                .collect(),
        };
        let identity = Identity::verified(credentials, welcome.hand_overs)?;
        transaction.commit(|state| {
            state.cancel_other_rights(name, &access);
            state.take_admission(&admission)
        })?;
        Ok(Offer::Identity(identity))
    }

    /// Says how many there were.
    pub(crate) fn cancel_invites(&self, name: &DeviceName) -> Result<usize, Error> {
        let (transaction, state) = self.begin();
        let count = state.unused_invites().filter(|it| it.name == *name).count();
        if count == 0 {
            return Err(Error::NoInvite(name.clone()));
        }
        transaction.commit(|state| {
            state.issued.cancel(|invite| invite.name == *name);
            Ok(())
        })?;
        Ok(count)
    }

    /// The oldest first.
    pub(crate) fn unused_invites(&self) -> Vec<UnusedInvite> {
        let state = self.state();
        let with_latest_grant = |invite: &IssuedInvite| {
            let mut unused = UnusedInvite::from(invite);
            let latest = state
                .register
                .of(&invite.name)
                .grant_after(invite.generation);
            unused.grant = unused.grant.map(|first| latest.cloned().unwrap_or(first));
            unused
        };
        state.unused_invites().map(with_latest_grant).collect()
    }
}

impl State {
    fn access_for(&self, name: &DeviceName, options: &InviteOptions) -> Result<Access, Error> {
        self.check_admin_over(name)?;
        self.check_not_revoked(name)?;
        if (self.register.lineage().current()).is_some_and(|it| it.has_expired()) {
            return Err(Error::authority_expired());
        }
        let current = self.register.lineage().current_id();
        let latest_invite = self.issued.invites.iter().rfind(|it| it.name == *name);
        let invited = latest_invite.filter(|it| Some(it.authority) == current);
        let is_dropped = self.is_dropped(name);
        let records = self.register.of(name);
        let awaited = invited.filter(|it| {
            it.replaces
                && it.generation == records.generation()
                && records.valid_keys().next().is_none()
                && records.grant_after(it.generation).is_none()
        });
        let present = (awaited.map(|invite| invite.access.clone()))
            .or(self.access_of(name).filter(|_| !is_dropped));
        let is_present = present.is_some() || self.book.devices.contains_key(name);
        let known = present.or(invited.map(|invite| invite.access.clone()));
        let known_grant = known.as_ref().and_then(Access::grant);
        let may_have_been_guest = known.is_none()
            && !is_present
            && (options.replace || is_dropped || latest_invite.is_some());
        let access = match (&options.grant, known_grant) {
            (Some(_), _) if options.admin => return Err(Error::GuestAsAdmin),
            _ if options.admin => Access::Admin,
            _ if options.member => Access::Member,
            (Some(grant), _) | (None, Some(grant)) => Access::Guest(grant.clone()),
            (None, None) if may_have_been_guest => {
                return Err(Error::UnknownRights(name.clone()));
            }
            (None, None) => Access::Member,
        };
        match is_present && access.grant() != known_grant && !options.replace {
            true => Err(Error::OtherRights(name.clone())),
            false => Ok(access),
        }
    }

    /// Whether a device had that name before a hand-over, and none has since.
    fn is_dropped(&self, name: &DeviceName) -> bool {
        let records = self.register.of(name);
        !self.register.lineage().hand_overs().is_empty()
            && self.has_heard_of(name)
            && records.key_ids().next().is_none()
            && records.grant_after(0).is_none()
    }

    /// The next generation of `name`, and the ruling that voids all before it.
    fn void_keys_of(&self, name: &DeviceName) -> Result<(u64, Record), Error> {
        let generation = self.register.of(name).next_serial(unix_seconds());
        let key = DeviceKey {
            name: name.clone(),
            generation,
            id: Blob::default(),
        };
        Ok((generation, self.sign(Ruling::Replaced(key))?))
    }

    /// An unused invite must not outlive a change of mind about the rights.
    fn cancel_other_rights(&mut self, name: &DeviceName, access: &Access) {
        let generation = self.register.of(name).generation();
        (self.issued).cancel(|old| {
            old.name == *name && old.access != *access && old.generation >= generation
        });
    }

    pub(super) fn admit(
        &self,
        key_info: &[u8],
        name: &DeviceName,
        generation: u64,
        access: &Access,
        replaces: bool,
    ) -> Result<Admission, Error> {
        let key = DeviceKey::new(name.clone(), generation, key_info);
        let certificate =
            (self.identity.signer()?).certify(key_info, name, generation, access.grant())?;
        let intermediates = self.register.lineage().intermediates();
        let admitted = Ruling::Admitted {
            key: key.clone(),
            access: access.clone(),
        };
        let rulings = [admitted].into_iter();
        let rulings = rulings.chain(replaces.then(|| Ruling::Replaced(key.clone())));
        Ok(Admission {
            records: rulings.map(|it| self.sign(it)).collect::<Result<_, _>>()?,
            chain: Certificate([certificate].into_iter().chain(intermediates).collect()),
            access: access.clone(),
            key,
        })
    }

    pub(super) fn take_admission(
        &mut self,
        Admission {
            key,
            access,
            records,
            ..
        }: &Admission,
    ) -> Result<(), Error> {
        records.iter().try_for_each(|it| self.take_own(it))?;
        self.issued.vouch(key, access);
        self.book.list(&key.name);
        Ok(())
    }

    pub(super) fn welcome(&self, admission: &Admission) -> Result<Welcome, Error> {
        let lineage = self.register.lineage();
        let authority_key = self.identity.authority_key()?;
        Ok(Welcome {
            authority: lineage.first().ok_or(Error::NotAdmin)?.certificate.clone(),
            hand_overs: lineage.hand_overs().into(),
            chain: admission.chain.clone(),
            authority_key: (admission.access == Access::Admin).then(|| authority_key.clone()),
        })
    }

    /// Why `invite` would be refused to `key`; with `None`, to a key that has not used it.
    pub(super) fn obstacle_to(
        &self,
        invite: &IssuedInvite,
        key: Option<&DeviceKey>,
    ) -> Option<JoinObstacle> {
        let records = self.register.of(&invite.name);
        let is_replaced = invite.generation < records.replaced_generation()
            || key.is_some_and(|key| records.exclusion_of(key).is_some());
        Some(match &invite.state {
            InviteState::UsedBy(id) if key.is_none_or(|key| key.id != *id) => JoinObstacle::Used,
            _ if records.is_revoked() => JoinObstacle::Revoked,
            InviteState::Cancelled => JoinObstacle::Cancelled,
            _ if is_replaced => JoinObstacle::Replaced,
            _ if !self.is_admin_under(invite.authority) => JoinObstacle::Void,
            InviteState::Unused if invite.expires_ms <= now() => JoinObstacle::Expired,
            InviteState::Unused | InviteState::UsedBy(_) => return None,
        })
    }

    fn is_admin_under(&self, authority: AuthorityId) -> bool {
        self.register.lineage().current_id() == Some(authority) && self.check_admin().is_ok()
    }

    pub(super) fn unused_invites(&self) -> impl Iterator<Item = &IssuedInvite> {
        (self.issued.invites.iter()).filter(|invite| self.obstacle_to(invite, None).is_none())
    }

    /// This device, and a few other members.
    fn places_for(&self, invited: &DeviceName) -> (Place, Vec<Place>) {
        let own = Place {
            name: self.identity.name().clone(),
            addresses: address::for_invite(self.book.listen.unwrap_or(DEFAULT_LISTEN)),
        };
        let mut others: Vec<_> = (self.members())
            .map(|(name, device)| Place {
                name: name.clone(),
                addresses: address::shareable(device.addresses().collect()),
            })
            .filter(|other| other.name != *invited && !other.addresses.is_empty())
            .collect();
        // The latest neighbours are the likeliest to be running.
        let latest = &self.book.latest_neighbours;
        others.sort_by_key(|other| latest.iter().take_while(|it| **it != other.name).count());
        others.truncate(OTHERS_IN_INVITE);
        (own, others)
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

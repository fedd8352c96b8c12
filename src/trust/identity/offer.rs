//! What a device takes of an invite or a certificate. Repeating an older one changes nothing.

use super::{Credentials, Identity, IdentityFile, Later};
use crate::{
    device::DeviceName,
    trust::{
        Access, AuthorityId, Barred, Certificate, Error, GroupId, authority::new_key, blob::Blob,
        group_id::short_hash, invite::Ticket, joining::Welcome,
    },
};

/// How many of the invites that it has taken a device remembers.
const MAX_SPENT: usize = 16;

/// A way into a group.
#[derive(Clone, Debug)]
pub(crate) enum Offer {
    /// The device makes a key, and an admin certifies it later.
    Ticket(Ticket),
    /// A key that is certified already.
    Identity(Identity),
}

impl Offer {
    pub fn name(&self) -> &DeviceName {
        match self {
            Self::Ticket(ticket) => &ticket.name,
            Self::Identity(identity) => identity.name(),
        }
    }

    pub fn group(&self) -> GroupId {
        match self {
            Self::Ticket(ticket) => ticket.group,
            Self::Identity(identity) => identity.group(),
        }
    }

    /// The identity of a device that had none.
    pub fn accept(&self) -> Result<Identity, Error> {
        let mut file = match self {
            Self::Identity(identity) => identity.0.file.clone(),
            Self::Ticket(ticket) => {
                let (credentials, later) = Default::default();
                let mut file = IdentityFile { credentials, later };
                file.take_new_key()?;
                file.take_ticket(ticket);
                file
            }
        };
        file.later.spent = vec![self.hash()];
        Identity::parse_file(file)
    }

    fn hash(&self) -> Blob {
        let unique = match self {
            Self::Ticket(ticket) => crate::crdt::encode(&ticket.secret),
            Self::Identity(identity) => crate::crdt::encode(&identity.0.file.credentials.chain),
        };
        Blob(short_hash::<8>(&unique).into())
    }

    fn authority(&self) -> Option<AuthorityId> {
        match self {
            Self::Ticket(ticket) => Some(ticket.authority()),
            Self::Identity(identity) => identity.lineage().current_id(),
        }
    }
}

impl IdentityFile {
    fn take_new_key(&mut self) -> Result<(), Error> {
        self.credentials.key = Blob(new_key()?.serialize_der());
        self.credentials.chain = Certificate::default();
        Ok(())
    }

    fn take_ticket(&mut self, ticket: &Ticket) {
        if ticket.access.is_guest() {
            self.drop_authority_keys();
        }
        self.credentials.contacts = ticket.contacts();
        self.later.invite = Some(ticket.clone());
    }

    fn drop_authority_keys(&mut self) {
        (
            self.credentials.authority_key,
            self.later.next_authority_key,
        ) = (None, None);
    }
}

impl Identity {
    /// An authority of your own knows nothing of the group's first. So this gives a certificate of
    /// the current one, which looks like another group's, the hand-overs that lead to it.
    pub(crate) fn place(&self, offer: Offer) -> Result<Offer, Error> {
        let lineage = self.lineage();
        match (&offer, lineage.first()) {
            (Offer::Identity(offered), Some(first))
                if offer.group() != self.group() && offer.authority() == lineage.current_id() =>
            {
                let mut credentials = offered.credentials().clone();
                credentials.authority = first.certificate.clone();
                credentials.chain.0.extend(lineage.intermediates());
                Self::verified(credentials, lineage.hand_overs().into()).map(Offer::Identity)
            }
            _ => Ok(offer),
        }
    }

    /// This identity with whatever is better in `offer`, which is for the same device. `None` if
    /// nothing is. `barred` is why others refuse this device, as far as it knows.
    pub(in crate::trust) fn improved_by(
        &self,
        offer: &Offer,
        barred: Option<&Barred>,
    ) -> Result<Option<Self>, Error> {
        let (lineage, hash) = (self.lineage(), offer.hash());
        let is_known = offer.authority().is_some_and(|id| lineage.has(id));
        let is_spent = self.0.file.later.spent.contains(&hash);
        if is_known && offer.authority() != lineage.current_id() {
            return Ok(None);
        }
        let needs_certificate = !is_spent && (!is_known || barred == Some(&Barred::NotKept));
        let improved = match offer {
            Offer::Ticket(_) if is_spent => None,
            Offer::Ticket(ticket) => {
                let is_void = matches!(barred, Some(Barred::Excluded(it)) if !it.is_revocation());
                self.with_ticket(ticket, needs_certificate, is_void)?
            }
            Offer::Identity(offered) => self.with_better_of(offered, needs_certificate),
        };
        let Some(mut file) = improved else {
            return Ok(None);
        };
        file.later.spent.retain(|spent| *spent != hash);
        file.later.spent.insert(0, hash);
        file.later.spent.truncate(MAX_SPENT);
        let has_new_chain = file.credentials.chain != self.credentials().chain;
        let improved = Self::parse_file(file)?;
        match has_new_chain && improved.has_certificate() {
            true => improved.verify().map(Some),
            false => Ok(Some(improved)),
        }
    }

    /// A device that keeps its key also keeps its certificate, and syncs by that meanwhile.
    fn with_ticket(
        &self,
        ticket: &Ticket,
        needs_certificate: bool,
        is_void: bool,
    ) -> Result<Option<IdentityFile>, Error> {
        let (mut file, generation) = (self.0.file.clone(), self.key().generation);
        let changes_store = ticket.access.is_guest() != self.grant().is_some();
        let is_promotion = ticket.access == Access::Admin && !self.is_admin() && !changes_store;
        if let Some(present) = self.ticket()
            && ticket.generation < present.generation
            && (ticket.successor.is_none() || ticket.successor == present.successor)
        {
            return Ok(None);
        }
        if self.has_certificate() {
            if ticket.generation > generation
                || (is_void && ticket.generation == generation)
                || (needs_certificate && changes_store)
            {
                file.take_new_key()?;
            } else if !(needs_certificate || (is_promotion && ticket.generation == generation)) {
                return Ok(None);
            }
        }
        file.take_ticket(ticket);
        Ok(Some(file))
    }

    /// Takes a certificate of a later generation or expiry, and the authority's key.
    fn with_better_of(&self, offered: &Self, needs_certificate: bool) -> Option<IdentityFile> {
        let (own, theirs) = (self.credentials(), offered.credentials());
        let generations = offered.key().generation.cmp(&self.key().generation);
        if generations.is_lt() && !needs_certificate {
            return None;
        }
        let expiry = |it: &Credentials| Certificate(vec![it.authority.clone()]).expiry();
        let newer_authority = expiry(theirs) > expiry(own);
        let newer_chain =
            needs_certificate || generations.is_gt() || theirs.chain.expiry() > own.chain.expiry();
        let ends_as_guest = if newer_chain { offered } else { self }.grant().is_some();
        let adds_key = !ends_as_guest && !self.is_admin() && offered.is_admin();
        let mut file = self.0.file.clone();
        if newer_chain {
            file.credentials.chain = theirs.chain.clone();
            file.credentials.key = theirs.key.clone();
            file.later.hand_overs = offered.lineage().hand_overs().into();
            file.later.invite = None;
        }
        if newer_authority {
            file.credentials.authority = theirs.authority.clone();
        }
        if ends_as_guest {
            file.drop_authority_keys();
        } else if offered.is_admin() {
            file.credentials.authority_key = theirs.authority_key.clone();
        }
        (newer_chain || newer_authority || adds_key).then_some(file)
    }

    /// This identity once its invite is redeemed, if `welcome` is all that the invite promised.
    pub(in crate::trust) fn welcomed(&self, welcome: Welcome) -> Option<Self> {
        let (ticket, own) = (self.ticket()?, &self.0.file);
        let credentials = Credentials {
            authority: welcome.authority,
            chain: welcome.chain,
            authority_key: (welcome.authority_key).or(own.credentials.authority_key.clone()),
            ..own.credentials.clone()
        };
        let later = Later {
            hand_overs: welcome.hand_overs,
            invite: None,
            ..own.later.clone()
        };
        let joined = Self::parse_file(IdentityFile { credentials, later }).ok()?;
        let authority = joined.lineage().current()?;
        let is_as_promised = (joined.group(), authority.id) == (ticket.group, ticket.authority())
            && (joined.name(), joined.key().generation) == (&ticket.name, ticket.generation)
            && joined.grant() == ticket.access.grant()
            && (joined.is_admin() || ticket.access != Access::Admin)
            && joined.credentials().chain.is_from(authority);
        is_as_promised.then_some(joined)
    }

    /// This identity with no invite to redeem, unless it has nothing else.
    pub(in crate::trust) fn without_ticket(&self) -> Option<Self> {
        let mut file = self.0.file.clone();
        file.later
            .invite
            .take()
            .filter(|_| self.has_certificate())?;
        Self::parse_file(file).ok()
    }
}

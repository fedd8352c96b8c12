//! Which identity a device starts with: the one that it has, a better one, or a new one.

use std::path::Path;

use super::{
    builder::{Builder, Membership},
    succession::{self, owner_of},
};
use crate::{
    crdt::Writer,
    device::DeviceName,
    net::Network,
    peer::{Error, IdentityChange, driver::host::random},
    store::Store,
    trust::{Identity, Offer, Roster},
};

/// The roster of the directory's identity, if that agrees with what was asked for, or else of a
/// new one, saved.
pub(super) fn choose(
    choices: &Builder,
    dir: Option<&Path>,
) -> Result<(Roster, IdentityChange), Error> {
    let name: Option<DeviceName> = choices.name.as_deref().map(str::parse).transpose()?;
    let offer = match &choices.membership {
        Membership::Found => None,
        Membership::Join(invite) => Some(invite.0.clone()),
        Membership::Pki(pki) => Some(Offer::Identity(Identity::from_pki(pki)?)),
    };
    if let Some(offer) = &offer {
        check_name(offer.name(), name.as_ref())?;
    }
    if let Some(dir) = dir
        && let Some(present) = Identity::load(dir)?
    {
        let roster = Roster::open(present, Some(dir))?;
        Store::settle_successor(dir, owner_of(&roster.identity()))?;
        let improved = match offer {
            Some(offer) => improvement(&roster, offer, dir)?,
            None => check_name(roster.name(), name.as_ref()).map(|()| None)?,
        };
        return take(roster, improved, dir);
    }
    let mut identity = match &offer {
        Some(offer) => offer.accept()?,
        None if let Some(dir) = dir.filter(|dir| Store::exists(dir)) => {
            return Err(Error::NoIdentity(dir.into()));
        }
        None => Identity::found(name.map_or_else(host_name, Ok)?)?,
    };
    let Some(dir) = dir else {
        return Ok((Roster::open(identity, None)?, IdentityChange::Created));
    };
    // An identity of another group, once saved, would shut the right one out.
    match Store::owner(dir, identity.group().to_bytes())? {
        Some(owner) if owner.guest.is_some() => {
            identity = succession::prepare(dir, None, identity)?
        }
        // Without its keys, a member's store may be all that is left of the group's sets.
        Some(_) => _ = Store::open(dir, owner_of(&identity), Writer::new(random()))?,
        None => {}
    }
    // A first start that fails must not leave a group behind, or joining one would be refused.
    choices
        .net_config()
        .as_ref()
        .map(Network::check)
        .transpose()?;
    save(&identity, dir)?;
    let (roster, _) = take(Roster::open(identity, Some(dir))?, None, dir)?;
    Ok((roster, IdentityChange::Created))
}

/// What the device of `roster` would be with `offer`. `None` if it would be the same.
pub(in crate::peer) fn improvement(
    roster: &Roster,
    offer: Offer,
    dir: &Path,
) -> Result<Option<Identity>, Error> {
    let offer = roster.identity().place(offer)?;
    if offer.group() != roster.group() {
        return Err(Error::OtherGroup {
            dir: dir.into(),
            present: roster.group(),
            wanted: offer.group(),
        });
    }
    check_name(roster.name(), Some(offer.name()))?;
    Ok(roster.improved_by(&offer)?)
}

/// Saves `improved`, if there is one, and sees that the store is that of the key and the grant.
fn take(
    roster: Roster,
    improved: Option<Identity>,
    dir: &Path,
) -> Result<(Roster, IdentityChange), Error> {
    let present = roster.identity();
    let Some(improved) = improved else {
        // A guest may have been stopped between hearing of a grant and taking it up.
        succession::prepare(dir, Some(&present), present.clone())?;
        return Ok((roster, IdentityChange::Unchanged));
    };
    let improved = succession::prepare(dir, Some(&present), improved)?;
    save(&improved, dir)?;
    let change = match improved.is_admin() && !present.is_admin() {
        _ if improved.key().id != present.key().id && improved.inviter().is_some() => {
            IdentityChange::Replaced
        }
        _ if improved.inviter().is_some() => IdentityChange::Invited,
        _ if improved.key().generation > present.key().generation => IdentityChange::Replaced,
        true => IdentityChange::MadeAdmin,
        false => IdentityChange::Renewed,
    };
    Ok((Roster::open(improved, Some(dir))?, change))
}

fn save(identity: &Identity, dir: &Path) -> Result<(), Error> {
    identity.save(dir)?;
    Ok(Store::settle_successor(dir, owner_of(identity))?)
}

fn check_name(present: &DeviceName, wanted: Option<&DeviceName>) -> Result<(), Error> {
    match wanted.filter(|wanted| *wanted != present) {
        Some(wanted) => Err(Error::OtherName {
            present: present.clone(),
            wanted: wanted.clone(),
        }),
        None => Ok(()),
    }
}

fn host_name() -> Result<DeviceName, Error> {
    Ok(gethostname::gethostname()
        .to_string_lossy()
        .parse()
        .or_else(|_| "founder".parse())?)
}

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
    trust::Identity,
};

/// The directory's identity, if it agrees with what was asked for, or else a new one, saved.
pub(super) fn choose(
    choices: &Builder,
    dir: Option<&Path>,
) -> Result<(Identity, IdentityChange), Error> {
    let name: Option<DeviceName> = choices.name.as_deref().map(str::parse).transpose()?;
    let mut offered = match &choices.membership {
        Membership::Found => None,
        Membership::Join(invite) => Some(invite.identity().clone()),
        Membership::Pki(pki) => Some(Identity::from_pki(pki)?),
    };
    if let Some(offered) = &offered {
        check_name(offered, name.as_ref())?;
    }
    if let Some(dir) = dir
        && let Some(present) = Identity::load(dir)?
    {
        Store::settle_successor(dir, owner_of(&present))?;
        if let Some(offered) = offered
            .as_ref()
            .filter(|offered| offered.group() != present.group())
        {
            return Err(Error::OtherGroup {
                dir: dir.into(),
                present: present.group(),
                wanted: offered.group(),
            });
        }
        check_name(
            &present,
            offered.as_ref().map(Identity::name).or(name.as_ref()),
        )?;
        return improve(present, offered, dir);
    }
    if let Some(dir) = dir.filter(|dir| Store::exists(dir)) {
        // An identity of another group, once saved, would shut the right one out.
        let offered = offered.as_mut().ok_or(Error::NoIdentity(dir.into()))?;
        // Without its keys, a member's store may be all that is left of the group's sets.
        let owner = Store::owner(dir, offered.group().to_bytes())?;
        if owner.is_some_and(|owner| owner.guest.is_some()) {
            *offered = succession::prepare(dir, None, offered.clone())?;
        } else {
            Store::open(dir, owner_of(offered), Writer::new(random()))?;
        }
    }
    let identity = match offered {
        Some(identity) => identity,
        None => Identity::found(name.map_or_else(host_name, Ok)?)?,
    };
    if let Some(dir) = dir {
        // A first start that fails must not leave a group behind, or joining one would be refused.
        choices
            .net_config()
            .as_ref()
            .map(Network::check)
            .transpose()?;
        save(&identity, dir)?;
    }
    Ok((identity, IdentityChange::Created))
}

/// Takes and saves what is better in `offered`, so that repeating an older one is harmless.
fn improve(
    present: Identity,
    offered: Option<Identity>,
    dir: &Path,
) -> Result<(Identity, IdentityChange), Error> {
    let improved = offered.map(|offered| present.improved_by(&offered));
    let Some(improved) = improved.transpose()?.flatten() else {
        return Ok((present, IdentityChange::Unchanged));
    };
    let improved = succession::prepare(dir, Some(&present), improved)?;
    save(&improved, dir)?;
    let change = match improved.is_admin() && !present.is_admin() {
        _ if improved.key().generation > present.key().generation => IdentityChange::Replaced,
        true => IdentityChange::MadeAdmin,
        false => IdentityChange::Renewed,
    };
    Ok((improved, change))
}

fn save(identity: &Identity, dir: &Path) -> Result<(), Error> {
    identity.save(dir)?;
    Ok(Store::settle_successor(dir, owner_of(identity))?)
}

fn check_name(identity: &Identity, wanted: Option<&DeviceName>) -> Result<(), Error> {
    match wanted.filter(|wanted| *wanted != identity.name()) {
        Some(wanted) => Err(Error::OtherName {
            present: identity.name().clone(),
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

//! From a directory, or from nothing, to an identity and a replica.

use std::{
    fs::DirBuilder,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Builder, Error, builder::Membership, catch_up, disk::DiskThread, simulator::Simulator, unsent,
};
use crate::{
    crdt::{Replica, Writer},
    device::DeviceName,
    history::{Archive, History, Recorder},
    net::Network,
    store::{self, DirLock, Store},
    trust::{Identity, Roster},
};

const LOCK_RETRY: Duration = Duration::from_millis(20);

/// What starting a peer did to its device's certificate and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdentityChange {
    /// The device is new: it founded or joined a group.
    Created,
    /// It took a certificate that expires later than the one that it had.
    Renewed,
    /// It took a key that replaces the one that it had.
    Replaced,
    /// It took the authority's key, and may now invite and revoke.
    MadeAdmin,
    /// It was set up before, and was offered nothing better.
    Unchanged,
}

/// All that a peer starts from.
pub(crate) struct Opened {
    pub identity: Identity,
    pub identity_change: IdentityChange,
    pub roster: Roster,
    pub replica: Replica,
    /// Whether it has yet to catch up with a neighbour for the first time.
    pub starts_behind: bool,
    pub dir: Option<PathBuf>,
    pub disk: Option<DiskThread>,
    pub history: Option<(Recorder, History)>,
    pub simulator: Option<Arc<dyn Simulator>>,
}

/// Bits from the system, afresh at each call.
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => Err(Error::ShutDown),
    }
}

pub(crate) async fn open(choices: &Builder) -> Result<Opened, Error> {
    let choices = choices.clone();
    let Some(dir) = choices.dir.clone() else {
        return blocking(move || {
            let (identity, identity_change) = identity(&choices, None)?;
            let roster = Roster::open(identity.clone(), None)?;
            Ok(Opened {
                starts_behind: identity.has_joined(),
                identity,
                identity_change,
                roster,
                replica: Replica::new(Writer::new(random())),
                dir: None,
                disk: None,
                history: None,
                simulator: None,
            })
        })
        .await;
    };
    blocking({
        let (choices, dir) = (choices.clone(), dir.clone());
        move || prepare(&choices, &dir)
    })
    .await?;
    let (lock, read_only) = match lock(&dir, DirLock::try_acquire, &choices).await {
        Err(store::Error::Io {
            kind: ErrorKind::ReadOnlyFilesystem,
            ..
        }) if choices.existing && choices.net_config().is_none() => (
            lock(&dir, DirLock::try_acquire_read_only, &choices).await?,
            true,
        ),
        outcome => (outcome?, false),
    };
    blocking(move || {
        let (identity, identity_change) = identity(&choices, Some(&dir))?;
        let lost_store = identity_change != IdentityChange::Created && !Store::exists(&dir);
        if lost_store {
            // Before the new store is made, which would hide the loss from the next start.
            catch_up::mark(&dir);
        }
        let open_store = if read_only {
            Store::open_read_only
        } else {
            Store::open
        };
        let (store, replica) =
            open_store(&dir, unsent::owner_of(&identity), Writer::new(random()))?;
        let just_joined = identity.has_joined() && replica.seen().next().is_none();
        if just_joined {
            catch_up::mark(&dir);
        }
        let starts_behind = lost_store || just_joined || catch_up::is_marked(&dir);
        let roster = Roster::open(identity.clone(), Some(&dir))?;
        let no_thread = |cause| Error::Directory {
            dir: dir.clone(),
            cause,
        };
        let archive = choices
            .history
            .apply(&dir)
            .map(|retention| Archive::open(&dir, retention, &replica));
        let (archive, history) = archive.transpose().map_err(no_thread)?.unzip();
        let disk = DiskThread::spawn(store, lock, archive).map_err(no_thread)?;
        Ok(Opened {
            identity,
            identity_change,
            roster,
            replica,
            starts_behind,
            dir: Some(dir),
            disk: Some(disk),
            history,
            simulator: None,
        })
    })
    .await
}

/// Makes the directory, for its owner only. One that must exist is left untouched if it does not.
fn prepare(choices: &Builder, dir: &Path) -> Result<(), Error> {
    if choices.existing && !Identity::exists(dir)? {
        return Err(if Store::exists(dir) {
            Error::NoIdentity(dir.into())
        } else {
            Error::NotSetUp(dir.into())
        });
    }
    make_dir(dir)
}

pub(crate) fn make_dir(dir: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(dir)
        .map_err(|cause| Error::Directory {
            dir: dir.into(),
            cause,
        })
}

async fn lock(
    dir: &Path,
    try_acquire: fn(&Path) -> Result<DirLock, store::Error>,
    choices: &Builder,
) -> Result<DirLock, store::Error> {
    let started = Instant::now();
    loop {
        match try_acquire(dir) {
            Err(store::Error::Locked { .. }) if started.elapsed() < choices.lock_timeout => {
                tokio::time::sleep(LOCK_RETRY).await
            }
            outcome => return outcome,
        }
    }
}

/// The directory's identity, if it agrees with what was asked for, or else a new one, saved.
fn identity(choices: &Builder, dir: Option<&Path>) -> Result<(Identity, IdentityChange), Error> {
    let name: Option<DeviceName> = choices.name.as_deref().map(str::parse).transpose()?;
    let offered = match &choices.membership {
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
        let offered = offered.as_ref().ok_or(Error::NoIdentity(dir.into()))?;
        // Without its keys, a member's store may be all that is left of the group's sets.
        let owner = Store::owner(dir, offered.group().to_bytes())?;
        if owner.is_some_and(|owner| owner.guest.is_some()) {
            unsent::set_store_aside(dir, offered)?;
        } else {
            Store::open(dir, unsent::owner_of(offered), Writer::new(random()))?;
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
        identity.save(dir)?;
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
    unsent::set_store_aside(dir, &improved)?;
    improved.save(dir)?;
    let change = match improved.is_admin() && !present.is_admin() {
        _ if improved.key().generation > present.key().generation => IdentityChange::Replaced,
        true => IdentityChange::MadeAdmin,
        false => IdentityChange::Renewed,
    };
    Ok((improved, change))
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

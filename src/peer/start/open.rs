//! From a builder's choices to a running peer.

use std::{
    io::ErrorKind,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{builder::Builder, identity, succession::owner_of, unsent};
use crate::{
    crdt::{Replica, Writer},
    history::{self, Archive, History, Recorder, Shelf},
    net::{FleetFile, Network},
    os,
    peer::{
        Error, IdentityChange, Peer,
        driver::{
            disk::DiskThread,
            host::{Reach, RealHost, blocking, random},
            jobs::Jobs,
            shared::{Parts, Shared},
            tasks,
        },
    },
    store::{self, DirLock, Store, catch_up},
    sync::Settings,
    trust::{Identity, Roster},
};

const LOCK_RETRY: Duration = Duration::from_millis(20);

/// What a directory holds, or what stands in for that in memory.
struct Opened {
    identity_change: IdentityChange,
    roster: Roster,
    fleet_file: FleetFile,
    jobs: Jobs,
    replica: Replica,
    starts_behind: bool,
    disk: Option<DiskThread>,
    history: Option<(Recorder, History)>,
    diskless: Option<Archive>,
}

impl Builder {
    /// Sets the device up if it is new, loads its sets, and starts it on the current tokio runtime.
    ///
    /// The runtime needs its I/O and time drivers, and must last until the peer has shut down.
    pub async fn start(self) -> Result<Peer, Error> {
        let mut opened = open(self.clone()).await?;
        // Before the network starts, which may bring a grant that the store does not have yet.
        let (roster, identity) = (opened.roster.clone(), opened.roster.identity());
        let (reach, links) = match self.net_config() {
            Some(config) => {
                let (network, links) = Network::start(roster, opened.fleet_file, config)?;
                (Reach::Online(network.into()), Some(links))
            }
            None => {
                let fleet = opened.fleet_file.take_fleet(&roster, 0);
                (Reach::Offline(roster, fleet.into()), None)
            }
        };
        let parts = Parts {
            host: Arc::new(RealHost {
                disk: opened.disk.into(),
                reach,
            }),
            identity,
            roster: opened.roster,
            replica: opened.replica,
            starts_behind: opened.starts_behind,
            jobs: opened.jobs,
            is_roaming: self.roaming,
            dir: self.dir,
            history: opened.history,
            diskless: opened.diskless,
        };
        let settings = Settings {
            fault_seed: self.seed.unwrap_or_else(random),
            ..self.settings
        };
        let shared = Shared::new(parts, settings, self.faults);
        tasks::start(&shared, links);
        Ok(Peer::new(shared, opened.identity_change))
    }
}

async fn open(choices: Builder) -> Result<Opened, Error> {
    let Some(dir) = choices.dir.clone() else {
        return blocking(move || {
            let (roster, identity_change) = identity::choose(&choices, None)?;
            let (replica, now) = (
                Replica::new(Writer::new(random())),
                SystemTime::now().into(),
            );
            let (diskless, history) = match choices.history {
                history::Choice::Keep(it) => {
                    Some(Archive::open(Shelf::in_memory(), it, &replica, now))
                }
                _ => None,
            }
            .unzip();
            Ok(Opened {
                starts_behind: roster.identity().has_joined(),
                identity_change,
                roster,
                fleet_file: FleetFile::default(),
                jobs: Jobs::default(),
                replica,
                disk: None,
                history,
                diskless,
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
        let (roster, identity_change) = identity::choose(&choices, Some(&dir))?;
        let identity = roster.identity();
        if !read_only {
            unsent::convert_old_file(&dir)?;
        }
        unsent::remind(&dir)?;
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
        let (store, replica) = open_store(&dir, owner_of(&identity), Writer::new(random()))?;
        let just_joined = identity.has_joined() && replica.seen().next().is_none();
        if just_joined {
            catch_up::mark(&dir);
        }
        let starts_behind = lost_store || just_joined || catch_up::is_marked(&dir);
        let (fleet_file, jobs) = (FleetFile::open(&dir)?, Jobs::open(&dir)?);
        let no_thread = |cause| Error::Directory {
            dir: dir.clone(),
            cause,
        };
        let (shelf, now) = (history::shelf_in(&dir), SystemTime::now().into());
        let retention = choices.history.apply(&dir);
        let (mut archive, history) =
            (retention.map(|it| Archive::open(shelf, it, &replica, now))).unzip();
        (archive.iter_mut().try_for_each(Archive::start_thread)).map_err(no_thread)?;
        let disk = DiskThread::spawn(store, lock, archive).map_err(no_thread)?;
        Ok(Opened {
            identity_change,
            roster,
            fleet_file,
            jobs,
            replica,
            starts_behind,
            disk: Some(disk),
            history,
            diskless: None,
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

pub(super) fn make_dir(dir: &Path) -> Result<(), Error> {
    os::private_dir()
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

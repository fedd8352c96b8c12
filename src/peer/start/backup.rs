//! One file with a device's keys, roster and sets, taken while it runs.

use std::{
    fmt,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use super::{open::make_dir, succession::owner_under, unsent};
use crate::{
    crdt::Writer,
    device::{DeviceName, Grant},
    peer::{
        Error, Peer,
        driver::host::{blocking, random},
    },
    store::{
        DirLock, Store,
        backup::{self, BackupError, Contents},
        catch_up,
    },
    sync::{Commit, Engine, Now, Settings},
    trust::{GroupId, Identity, Roster},
};

/// A device's keys, known devices, sets and maps at one moment, from [`Peer::backup`]. Whoever has
/// it can act as that device, so keep it secret. It holds no history, and no unused invite.
pub struct Backup {
    bytes: Vec<u8>,
    identity: Identity,
}

/// A backup whose every part has been checked.
struct Unpacked<'a> {
    contents: Contents<'a>,
    identity: Identity,
    roster: Roster,
    state: Commit,
    /// That of the state.
    grant: Option<Grant>,
}

impl Peer {
    /// Takes a backup, while writes and sync go on. It has every write that had returned, and
    /// works even if the disk is failing.
    pub async fn backup(&self) -> Result<Backup, Error> {
        let backup = self.take_backup().await?;
        self.note_backed_up().await.map(|()| backup)
    }

    /// Ends the notice that asks for a backup.
    pub(crate) async fn note_backed_up(&self) -> Result<(), Error> {
        let roster = self.shared.roster.clone();
        self.running()?;
        blocking(move || {
            roster.note_backed_up();
            Ok(())
        })
        .await
    }

    pub(crate) async fn take_backup(&self) -> Result<Backup, Error> {
        let shared = self.shared.clone();
        self.running()?;
        let whole = shared.with(|core, _| {
            (!core.panicked).then(|| (core.engine.snapshot(), core.is_catching_up))
        });
        let (state, catching_up) = whole.ok_or(Error::ShutDown)?;
        blocking(move || {
            let unsent = shared.dir.as_deref().map(unsent::read).transpose()?;
            let (identity, roster) = shared.roster.to_backup();
            let contents = Contents {
                identity: &identity.to_file(),
                roster: &roster,
                catching_up,
                unsent: &unsent.unwrap_or_default(),
                state: &state.to_bytes(),
            };
            Ok(Backup {
                bytes: contents.to_bytes(),
                identity,
            })
        })
        .await
    }
}

impl Backup {
    /// Takes the bytes of a backup, and checks all of them.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, BackupError> {
        let identity = unpack(&bytes)?.identity;
        Ok(Self { bytes, identity })
    }

    /// What to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The device that it is of.
    pub fn name(&self) -> &DeviceName {
        self.identity.name()
    }

    /// That device's group.
    pub fn group(&self) -> GroupId {
        self.identity.group()
    }

    /// Writes a file that only this account can read, and blocks until it is on disk. An earlier
    /// backup at `path` is replaced all at once, and any other file is refused.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), BackupError> {
        backup::save(&self.bytes, path.as_ref())
    }

    /// Sets `dir` up as the device that was backed up, and blocks until that is on disk. It
    /// refuses a directory that holds a device or other sets, and can be run again after a kill.
    /// Start a peer there with
    /// [`Builder::dir`](crate::Builder::dir), once the original has stopped for good.
    pub fn restore(&self, dir: impl AsRef<Path>) -> Result<(), Error> {
        let (dir, unpacked) = (dir.as_ref(), unpack(&self.bytes)?);
        let not_empty = || Error::from(BackupError::NotEmpty(dir.into()));
        let check_no_device = || match Identity::exists(dir)? {
            true => Err(not_empty()),
            false => Ok(()),
        };
        check_no_device()?;
        make_dir(dir)?;
        let _lock = DirLock::try_acquire(dir)?;
        check_no_device()?;
        let owner = owner_under(&unpacked.identity, unpacked.grant.as_ref());
        let had_store = Store::exists(dir);
        let (mut store, found) = Store::open(dir, owner, Writer::new(random()))
            .map_err(|error| if had_store { not_empty() } else { error.into() })?;
        // A restore that was killed leaves a store with nothing in it, or with just this state.
        if found.seen().next().is_some() && !unpacked.state.holds_just(&found) {
            return Err(not_empty());
        }
        unpacked.write(&mut store, dir).inspect_err(|_| {
            // So that it can be tried again. The first error is the one to tell.
            store.delete().ok();
        })
    }
}

impl Unpacked<'_> {
    /// The identity goes last, since no peer starts without it.
    fn write(&self, store: &mut Store, dir: &Path) -> Result<(), Error> {
        store.commit(&self.state)?;
        self.roster.save_in(dir)?;
        unsent::restore(dir, self.contents.unsent)?;
        if self.contents.catching_up {
            catch_up::mark(dir);
        }
        Ok(self.identity.save(dir)?)
    }
}

fn unpack(bytes: &[u8]) -> Result<Unpacked<'_>, BackupError> {
    let contents = Contents::from_bytes(bytes)?;
    let unreadable = |part| move |_| BackupError::damaged(format!("its {part} cannot be read"));
    let identity = Identity::from_file(contents.identity).map_err(unreadable("keys"))?;
    let roster =
        Roster::from_backup(identity.clone(), contents.roster).map_err(unreadable("roster"))?;
    // A guest's roster may have had a grant that its state had not taken up yet.
    let grant = Commit::grant_in(contents.state).map_err(BackupError::damaged)?;
    if grant.is_some() != identity.grant().is_some() {
        return Err(BackupError::damaged("its sets are not those of its keys"));
    }
    let settings = Settings {
        grant: grant.clone(),
        ..Settings::default()
    };
    let before_any_deadline = Now {
        monotonic: Duration::ZERO,
        wall: UNIX_EPOCH.into(),
    };
    let engine = Engine::open([contents.state], settings, random, before_any_deadline);
    Ok(Unpacked {
        state: engine.map_err(BackupError::damaged)?.snapshot(),
        contents,
        identity,
        roster,
        grant,
    })
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup")
            .field("name", self.name())
            .field("group", &self.group())
            .finish_non_exhaustive()
    }
}

//! The file `subscriptions.json` in a device's directory.

use std::{
    collections::BTreeMap,
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::download::Validators;
use crate::{
    cli::write::RemovalGuard,
    crdt::Timestamp,
    lists::ListOptions,
    private_files,
    trust::{self, files},
};

const FILE: &str = "subscriptions.json";
const LOCK: &str = "subscriptions.lock";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub url: String,
    pub every_ms: u64,
    pub timeout_ms: u64,
    pub list: ListOptions,
    pub guard: RemovalGuard,
    pub note: Option<String>,
    pub loaded: Loaded,
}

/// The latest success.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub at_ms: Timestamp,
    pub validators: Validators,
    /// A hash of the members that the set then had.
    pub members_hash: u64,
}

/// By the set, spelled with its policy.
pub type Subscriptions = BTreeMap<String, Subscription>;

#[derive(Serialize, Deserialize)]
struct Contents {
    subscriptions: Subscriptions,
}

impl Subscription {
    pub fn every(&self) -> Duration {
        Duration::from_millis(self.every_ms)
    }

    /// A success that lies ahead was timed by a wrong clock, and does not count.
    pub fn is_due(&self, now: Timestamp) -> bool {
        now < self.loaded.at_ms || now.since(self.loaded.at_ms) >= self.every()
    }
}

pub fn read(dir: &Path) -> Result<Subscriptions> {
    let contents: Option<Contents> = match files::read(&dir.join(FILE), VERSION) {
        // That error says to restore a backup, which has no subscriptions.
        Err(trust::Error::FileDamaged { path, reason }) => {
            bail!("cannot read {}: it is damaged {reason}", path.display())
        }
        read => read?,
    };
    Ok(contents.map(|it| it.subscriptions).unwrap_or_default())
}

/// The subscriptions, which no other thread or process changes until this is dropped.
pub struct Locked {
    pub subscriptions: Subscriptions,
    path: PathBuf,
    _lock: File,
}

impl Locked {
    /// `dir` is the device's own, which only its account and root can write to.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(LOCK);
        let lock = private_files::create(&path).or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => File::open(&path),
            _ => Err(error),
        });
        let lock = (lock.and_then(|lock| lock.lock().map(|()| lock))).with_context(|| {
            format!(
                "only the peer's own account and root may change subscriptions, in {}: use sudo",
                dir.display()
            )
        })?;
        Ok(Self {
            subscriptions: read(dir)?,
            path: dir.join(FILE),
            _lock: lock,
        })
    }

    pub fn save(self) -> Result<()> {
        let subscriptions = self.subscriptions;
        Ok(files::write(
            &self.path,
            VERSION,
            &Contents { subscriptions },
        )?)
    }
}

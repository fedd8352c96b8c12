//! What changed on this device, kept beside the store so that it can be read and undone.
//!
//! The `recorder` collects each batch's entries under the peer's lock. Once the store has them, the
//! `archive` hands them to the `keeper`, which appends each `record` to a `lane` of files on the
//! `shelf`. The `reader` merges the lanes again, for `log`, and for the `survey` from which `undo`
//! plans its writes.

mod archive;
mod clock;
mod filter;
mod first_format;
mod keeper;
mod lane;
mod log;
mod outline;
mod reader;
mod record;
mod recorder;
mod shelf;
mod survey;
#[cfg(test)]
mod tests;
mod undo;

use std::{fs, io, path::Path, time::Duration};

use serde::{Deserialize, Serialize};

pub(crate) use archive::{Archive, History, is_full};
pub use clock::ClockStep;
pub use filter::{Committed, Filter};
pub(crate) use log::LogReader;
pub use log::{Gap, LogItem, Logged, LoggedChange};
pub(crate) use reader::Authors;
pub use record::recode_history;
pub(crate) use record::{Arrival, Serial};
pub(crate) use recorder::{Cut, Recorder};
pub(crate) use shelf::Shelf;
pub(crate) use survey::Survey;
pub use undo::Undone;
pub(crate) use undo::order_undo;

use crate::private_files;

const DIR_NAME: &str = "history";
const RETENTION_NAME: &str = "retention.json";
const RETENTION_VERSION: u32 = 1;

/// How much history a peer keeps. The oldest goes first, at whichever limit it meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    /// The age of the oldest change. The default is 30 days.
    pub max_age: Duration,
    /// The bytes on disk, or in memory for a peer with no directory. The default is 256 MB.
    pub max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredRetention {
    version: u32,
    #[serde(flatten)]
    retention: Retention,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            max_age: Duration::from_secs(30 * 86_400),
            max_bytes: 256_000_000,
        }
    }
}

impl Retention {
    /// The limits that the history in a peer's directory was last given, or else the defaults.
    pub fn in_dir(peer_dir: impl AsRef<Path>) -> Self {
        let path = peer_dir.as_ref().join(DIR_NAME).join(RETENTION_NAME);
        let stored: Option<StoredRetention> =
            (fs::read(path).ok()).and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let known = stored.filter(|stored| stored.version <= RETENTION_VERSION);
        known.map_or_else(Self::default, |stored| stored.retention)
    }

    /// The same, with another limit on age.
    #[must_use]
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    /// The same, with another limit on size.
    #[must_use]
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    fn save(self, path: &Path) -> io::Result<()> {
        let stored = StoredRetention {
            version: RETENTION_VERSION,
            retention: self,
        };
        private_files::replace(path, &serde_json::to_vec_pretty(&stored)?)
    }
}

/// Deletes the changes that a peer's directory has recorded, and leaves the limits.
pub(crate) fn erase(peer_dir: &Path) -> io::Result<()> {
    keeper::erase(&shelf_in(peer_dir))
}

pub(crate) fn shelf_in(peer_dir: &Path) -> Shelf {
    Shelf::Dir(peer_dir.join(DIR_NAME))
}

/// What a builder was told about history.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    AsBefore,
    Keep(Retention),
    Delete,
}

impl Choice {
    /// Carries the choice out in a peer's directory, and returns the retention if there is to be
    /// a history. Trouble is only logged, since it must not keep a peer from starting.
    pub fn apply(self, peer_dir: &Path) -> Option<Retention> {
        let dir = peer_dir.join(DIR_NAME);
        let path = dir.join(RETENTION_NAME);
        match self {
            Self::AsBefore => dir.is_dir().then(|| Retention::in_dir(peer_dir)),
            Self::Keep(retention) => {
                if (!path.exists() || Retention::in_dir(peer_dir) != retention)
                    && let Err(error) = retention.save(&path)
                {
                    tracing::warn!(%error, "the history's limits cannot be saved");
                }
                Some(retention)
            }
            Self::Delete => {
                match fs::remove_dir_all(&dir) {
                    Ok(()) => tracing::info!("the history is off, and was deleted"),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => tracing::warn!(%error, "the history cannot be deleted"),
                }
                None
            }
        }
    }
}

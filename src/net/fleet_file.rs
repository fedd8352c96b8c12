//! `fleet.json`: what a peer remembers of the other devices' jobs, and of members' addresses.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    crdt::Timestamp,
    sync::{Fleet, FleetMemory, seconds},
    trust::{Error, Roster, files},
};

const FILE_NAME: &str = "fleet.json";
const FILE_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    /// When the addresses had the ages that they state, by this device's clock.
    saved_ms: Timestamp,
    #[serde(flatten)]
    memory: FleetMemory,
}

impl Contents {
    fn into_memory_at(mut self, now: Timestamp) -> FleetMemory {
        let passed = seconds(now.since(self.saved_ms));
        for seen in &mut self.memory.addresses {
            seen.age_seconds = seen.age_seconds.saturating_add(passed);
        }
        self.memory
    }
}

/// The file and what it held at the start. The default is for a peer in memory.
#[derive(Default)]
pub(crate) struct FleetFile {
    path: Option<PathBuf>,
    memory: FleetMemory,
    /// The revision on disk. Held while writing, so that an older one never replaces a newer.
    saved: Mutex<u64>,
}

impl FleetFile {
    /// Blocks on the disk.
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE_NAME);
        let contents: Option<Contents> = files::read(&path, FILE_VERSION)?;
        let memory = contents.map(|contents| contents.into_memory_at(SystemTime::now().into()));
        Ok(Self {
            path: Some(path),
            memory: memory.unwrap_or_default(),
            saved: Mutex::new(0),
        })
    }

    /// Moves what was read into a new fleet.
    pub(crate) fn take_fleet(&mut self, roster: &Roster, first_serial: u64) -> Fleet {
        let own = roster.identity();
        let mut fleet = Fleet::new(own.name().clone(), own.grant().is_some(), first_serial);
        fleet.recall(std::mem::take(&mut self.memory), Duration::ZERO);
        let is_member = |name: &_| roster.may_be_member(name);
        fleet.prune(|name| roster.lists(name), is_member, Duration::ZERO);
        fleet
    }

    /// Blocks on the disk. `newer_than` gives the memory and its revision, unless that is the one given.
    pub(super) fn save(
        &self,
        newer_than: impl FnOnce(u64) -> Option<(FleetMemory, u64)>,
    ) -> Result<(), Error> {
        let mut saved = self.saved.lock();
        if let Some(path) = &self.path
            && let Some((memory, revision)) = newer_than(*saved)
        {
            let saved_ms = SystemTime::now().into();
            files::write(path, FILE_VERSION, &Contents { saved_ms, memory })?;
            *saved = revision;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const GOLDEN: &str = r#"{
  "version": 1,
  "saved_ms": 1000000,
  "devices": {
    "web1": {
      "serial": 7,
      "version": "0.3.0",
      "roaming": true,
      "jobs": [
        {
          "kind": "firewall",
          "name": "dotset",
          "sets": [
            "bans"
          ],
          "except": []
        }
      ]
    }
  },
  "addresses": [
    {
      "name": "hub",
      "address": "192.0.2.1",
      "age_seconds": 5
    }
  ]
}"#;

    #[test]
    fn the_file_has_its_golden_bytes_and_its_addresses_age_while_the_peer_is_down() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        fs::write(&path, GOLDEN).unwrap();
        let read = || -> Contents { files::read(&path, FILE_VERSION).unwrap().unwrap() };
        files::write(&path, FILE_VERSION, &read()).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), GOLDEN);

        let age_at = |millis| {
            read()
                .into_memory_at(Timestamp::from_millis(millis))
                .addresses[0]
                .age_seconds
        };
        assert_eq!((age_at(1_060_000), age_at(0)), (65, 5));
    }
}

//! The requests about this device, and how it syncs.

use std::time::Duration;

use data_encoding::BASE64;

use super::{
    account::Account,
    failure::{Code, Failure},
    lines::PART_BYTES,
    reply::{BackedUp, Done, FaultsInForce, Greeting, Reply, Synced},
    request::{AssumeCaughtUp, Backup, BackupSaved, Faults, Hello, Status, Wait},
    session::{Outcome, Session},
};
use crate::{faults::FaultSpec, peer::VERSION};

const PROTOCOL: u32 = 1;
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

impl Session<'_> {
    pub fn hello(&mut self, _: Hello) -> Outcome<Hello> {
        let dir = self
            .peer
            .dir()
            .and_then(|dir| std::path::absolute(dir).ok());
        Ok(Greeting {
            protocol: PROTOCOL,
            version: VERSION.into(),
            name: self.peer.name().clone(),
            dir: dir.and_then(|dir| dir.to_str().map(String::from)),
        })
    }

    pub fn status(&mut self, _: Status) -> Outcome<Status> {
        Ok(self.peer.status().into())
    }

    pub fn wait(&mut self, Wait { peers, timeout_ms }: Wait) -> Outcome<Wait> {
        let timeout = timeout_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
        let synced = match peers {
            Some(peers) => self.while_connected(self.peer.wait_for(peers, timeout))??,
            None => self.while_connected(self.peer.wait_for_all(timeout))??,
        };
        let disk_error = self.peer.status().disk_error;
        Ok(Synced { synced, disk_error })
    }

    pub fn assume_caught_up(&mut self, _: AssumeCaughtUp) -> Outcome<AssumeCaughtUp> {
        self.block_on(self.peer.assume_caught_up())?;
        Ok(Done {})
    }

    pub fn faults(&mut self, Faults { spec }: Faults) -> Outcome<Faults> {
        let spec: FaultSpec = spec
            .parse()
            .map_err(|error| Failure::new(Code::Invalid, error))?;
        let known = self.peer.status().peers;
        let unknown = spec
            .named_devices()
            .filter(|name| known.iter().all(|device| device.name != **name));
        let unknown_devices = unknown.cloned().collect();
        self.peer.set_faults(spec.clone());
        Ok(FaultsInForce {
            spec,
            unknown_devices,
        })
    }

    pub fn backup(&mut self, _: Backup) -> Outcome<Backup> {
        self.check_owner()?;
        let backup = self.block_on(self.peer.take_backup())?;
        for part in backup.as_bytes().chunks(PART_BYTES) {
            self.lines.queue(Reply::Backup(BASE64.encode(part)))?;
        }
        let bytes = backup.as_bytes().len();
        Ok(BackedUp { bytes })
    }

    pub fn backup_saved(&mut self, _: BackupSaved) -> Outcome<BackupSaved> {
        self.check_owner()?;
        self.block_on(self.peer.note_backed_up())?;
        Ok(Done {})
    }

    /// An invite and a backup hold keys, which the socket's group is not trusted with.
    pub fn check_owner(&self) -> Result<(), Failure> {
        let refusal = "only the peer's own account and root may change who belongs to the group, and back up: use sudo";
        (self.client.account == Account::Owner)
            .then_some(())
            .ok_or_else(|| Failure::new(Code::Forbidden, refusal))
    }
}

//! One real peer's directory, and the peer while it runs.

use std::{
    fs, io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    chaos::{Stats, step::PeerId},
    crdt::{Replica, Timestamp, Writer},
    faults::FaultSpec,
    peer::{Builder, Error, Peer},
    store::{Owner, Store},
    trust::{GroupId, Invite, InviteOptions},
};

const READS_OF_A_STORE: usize = 100;

pub(super) struct Device {
    pub peer: Option<Peer>,
    pub killed: bool,
    pub faults: FaultSpec,
    invite: Invite,
    dir: PathBuf,
    backup: PathBuf,
}

impl Device {
    /// The founder only invites, so that every device can be wiped and join again.
    pub async fn group(peers: usize, root: &Path) -> Result<Vec<Self>, Error> {
        let founder = Peer::builder().name("founder").offline().start().await?;
        let mut devices = Vec::new();
        for id in PeerId::all(peers) {
            devices.push(Self {
                peer: None,
                killed: false,
                faults: FaultSpec::default(),
                invite: founder
                    .invite_with(id.name().as_str(), InviteOptions::default().offline())
                    .await?,
                dir: root.join(id.to_string()),
                backup: root.join(format!("{id}.backup")),
            });
        }
        founder.shutdown().await?;
        Ok(devices)
    }

    pub async fn start(&mut self, builder: Builder, has_disk: bool) -> Result<&Peer, Error> {
        let builder = if has_disk {
            builder.dir(&self.dir)
        } else {
            builder
        };
        let builder = builder
            .join(self.invite.clone())
            .listen((Ipv4Addr::LOCALHOST, 0).into())
            .discovery(false);
        Ok(self.peer.insert(builder.start().await?))
    }

    /// Adds the peer's counts to `stats`, and returns it, stopped, if it was running.
    pub async fn stop(&mut self, stats: &mut Stats) -> Result<Option<Peer>, Error> {
        let Some(peer) = self.peer.take() else {
            return Ok(None);
        };
        peer.shutdown().await?;
        let status = peer.status();
        stats.faults += status.faults;
        stats.bytes += status.bytes_sent;
        Ok(Some(peer))
    }

    /// What its store holds at this moment. A read that meets a commit is refused, and tried again.
    pub fn stored(&self, group: GroupId) -> Result<Replica, Error> {
        let owner = Owner {
            group: group.to_bytes(),
            guest: None,
        };
        let read = || Store::open_read_only(&self.dir, owner, Writer::new(0));
        if !Store::exists(&self.dir) {
            return Ok(Replica::new(Writer::new(0)));
        }
        let (_, stored) =
            (0..READS_OF_A_STORE).fold(read(), |found, _| found.or_else(|_| read()))?;
        Ok(stored)
    }

    pub fn back_up(&self) -> io::Result<()> {
        mirror(&self.dir, &self.backup)
    }

    pub fn restore(&self) -> io::Result<()> {
        mirror(&self.backup, &self.dir)
    }

    pub fn wipe(&self) -> io::Result<()> {
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir)?;
        }
        Ok(())
    }
}

/// Makes `to` a copy of the directory `from`, or makes it missing too.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    if from.exists() {
        fs::create_dir(to)?;
        for file in fs::read_dir(from)? {
            let file = file?;
            let copy = to.join(file.file_name());
            if file.file_type()?.is_dir() {
                mirror(&file.path(), &copy)?;
            } else {
                fs::copy(file.path(), copy)?;
            }
        }
    }
    Ok(())
}

/// A copy of the peer's state, for the judge to look into.
pub(super) fn replica_of(peer: &Peer) -> Replica {
    let mut replica = Replica::new(Writer::new(0));
    replica.merge(&peer.state().without_names());
    replica
}

pub(super) fn wall_clock() -> Timestamp {
    SystemTime::now().into()
}

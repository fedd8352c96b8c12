//! The handle to a running peer.

use std::{
    fmt,
    net::SocketAddr,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Error, driver::shared::Shared};
use crate::{
    crdt::{Replica, Right, SetId, Timestamp, WriteError},
    device::DeviceName,
    faults::FaultSpec,
    net::Network,
    trust::GroupId,
};

/// A running peer: one device of a group, with its copy of the group's sets.
///
/// Clones are cheap, and are the same peer. It runs until [`shutdown`](Self::shutdown), or until
/// the last clone, [`Set`](crate::Set) and [`Watch`](crate::Watch) is dropped.
#[derive(Clone)]
pub struct Peer {
    pub(super) shared: Arc<Shared>,
    identity_change: IdentityChange,
    _stop_on_drop: Option<Arc<DropGuard>>,
}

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
    /// It took a new invite for the key that it has, which an admin has yet to redeem.
    Invited,
}

impl Peer {
    pub(super) fn new(shared: Arc<Shared>, identity_change: IdentityChange) -> Self {
        Self {
            _stop_on_drop: Some(Arc::new(shared.stopping.clone().drop_guard())),
            shared,
            identity_change,
        }
    }

    /// A handle for the peer's own tasks, which must not keep it running.
    pub(crate) fn for_task(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            identity_change: self.identity_change,
            _stop_on_drop: None,
        }
    }

    /// This device's name.
    pub fn name(&self) -> &DeviceName {
        self.shared.roster.name()
    }

    /// The group that it belongs to.
    pub fn group(&self) -> GroupId {
        self.shared.roster.group()
    }

    /// Its directory, unless it runs in memory.
    pub fn dir(&self) -> Option<&Path> {
        self.shared.dir.as_deref()
    }

    /// Where it listens, if it has a UDP socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.shared.host.network().and_then(Network::local_addr)
    }

    /// The time on this device's clock, which deadlines and stamps go by. An app that asks this,
    /// and not the system, gets the simulated clock in a simulation.
    pub fn now(&self) -> Timestamp {
        self.shared.now().wall
    }

    /// Replaces the faults that this peer injects into what it sends.
    pub fn set_faults(&self, faults: FaultSpec) {
        self.shared
            .with(|core, now| core.engine.set_faults(faults, now));
    }

    /// Stops the peer, for every clone, and returns once its port and directory are free. It
    /// fails if the disk could not take what had last arrived.
    ///
    /// It does not wait for other devices: call [`wait_for_all`](Self::wait_for_all) first for that.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.shared.stopping.cancel();
        self.stopped().await;
        self.shared.with(|core, _| match &core.disk_error {
            _ if core.panicked => Err(Error::Panicked),
            Some(error) => Err(Error::Store(error.clone())),
            None => Ok(()),
        })
    }

    /// Returns once the peer has stopped, whether by [`shutdown`](Self::shutdown) or after a panic.
    pub async fn stopped(&self) {
        self.shared.stopped.cancelled().await;
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Replica) -> T) -> T {
        self.shared.with(|core, _| read(core.engine.replica()))
    }

    /// Runs `task` until it ends or the peer stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.spawn(task);
    }

    /// Runs a task that must end by itself once its token is cancelled. A shutdown waits for it.
    pub(crate) fn spawn_graceful<F>(&self, task: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.shared.tasks.spawn(task(self.shared.stopping.clone()));
    }

    /// A stopped peer no longer owns its directory, and must not write there.
    pub(crate) fn running(&self) -> Result<(), Error> {
        match self.shared.stopping.is_cancelled() {
            true => Err(Error::ShutDown),
            false => Ok(()),
        }
    }

    /// What this peer's start did to the device's certificate and keys.
    pub fn identity_change(&self) -> IdentityChange {
        self.identity_change
    }

    /// Whether this device knows that it was revoked, or that its key was replaced. Its writes
    /// then stay with it.
    pub fn is_revoked(&self) -> bool {
        self.shared.roster.own_exclusion().is_some()
    }

    /// Logs the first write that can never leave this device.
    pub(super) fn warn_if_revoked(&self) {
        if self.is_revoked() && !self.shared.warned_of_revocation.swap(true, Relaxed) {
            tracing::warn!(target: "dotset::revoked", "this device was revoked or its key replaced, so its writes reach no other device");
        }
    }

    /// Returns once all that the replica now holds is on disk.
    pub(super) async fn saved(&self) -> Result<(), Error> {
        self.shared
            .with(|core, _| core.acknowledgement())
            .wait()
            .await
    }

    /// Refuses a set or map that this device may not read. On a guest, reads of one find nothing,
    /// so a handle that is made from a name checks this first. One that is made from an id does not.
    pub fn check_readable(&self, set: &SetId) -> Result<(), Error> {
        match self.shared.grant() {
            Some(grant) if grant.right(set.name()).is_none() => {
                let (set, needs) = (set.clone(), Right::Read);
                Err(WriteError::Forbidden { set, needs }.into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_member(&self) -> Result<(), Error> {
        match self.shared.grant() {
            Some(_) => Err(Error::MembersOnly),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("name", self.name())
            .field("listen", &self.local_addr())
            .finish_non_exhaustive()
    }
}

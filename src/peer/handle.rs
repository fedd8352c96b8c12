//! The handle to a running peer.

use std::{fmt, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Builder, Error, Set, codec::Codec, shared::Shared};
use crate::{
    crdt::{Delta, Fingerprint, Replica, SetId, SetSummary, Timestamp, Write},
    device::DeviceName,
    faults::FaultSpec,
    net::Network,
    sync::{WaitId, WaitProgress},
    trust::GroupId,
};

/// A running peer: one device of a group, with its copy of the group's sets.
///
/// Clones are cheap, and are the same peer. It runs until [`shutdown`](Self::shutdown), or until
/// the last clone, [`Set`] and [`Watch`](crate::Watch) is dropped.
#[derive(Clone)]
pub struct Peer {
    pub(crate) shared: Arc<Shared>,
    _stop_on_drop: Option<Arc<DropGuard>>,
}

impl Peer {
    /// The choices for starting a peer.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            _stop_on_drop: Some(Arc::new(shared.stopping.clone().drop_guard())),
            shared,
        }
    }

    /// A handle for the peer's own tasks, which must not keep it running.
    pub(crate) fn for_task(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            _stop_on_drop: None,
        }
    }

    /// This device's name.
    pub fn name(&self) -> &DeviceName {
        self.shared.identity.name()
    }

    /// The group that it belongs to.
    pub fn group(&self) -> GroupId {
        self.shared.identity.group()
    }

    /// Its directory, unless it runs in memory.
    pub fn dir(&self) -> Option<&Path> {
        self.shared.dir.as_deref()
    }

    /// Where it listens, if it has a UDP socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.shared.network.as_ref().and_then(Network::local_addr)
    }

    /// The time on this device's clock, which deadlines and stamps go by. An app that asks this,
    /// and not the system, gets the simulated clock in a simulation.
    pub fn now(&self) -> Timestamp {
        self.shared.now().wall
    }

    /// The set `NAME` (add-wins) or `NAME:POLICY`, with text for members. The command line sees
    /// them as they are. A set needs no creating: one that nobody wrote to is empty.
    pub fn strings(&self, set: &str) -> Result<Set<str>, Error> {
        Ok(self.strings_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), with any bytes for members.
    pub fn bytes(&self, set: &str) -> Result<Set<[u8]>, Error> {
        Ok(self.bytes_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), with values of a serde type for members.
    ///
    /// A value is stored as compact JSON with sorted keys, and two values are one member when
    /// that text is equal. So avoid fields without a fixed order, such as a `HashSet`, and give a
    /// field that you add later `#[serde(default, skip_serializing_if = "...")]`. A value that
    /// would not read back, such as NaN, is [refused](Error::Unencodable).
    pub fn typed<T: Clone + Serialize + DeserializeOwned>(
        &self,
        set: &str,
    ) -> Result<Set<T>, Error> {
        Ok(self.typed_by_id(&self.readable(set)?))
    }

    /// As [`strings`](Self::strings), for an id from [`sets`](Self::sets) or [`SetId::from_text`].
    pub fn strings_by_id(&self, id: &SetId) -> Set<str> {
        self.set(id.clone(), Codec::TEXT)
    }

    /// As [`bytes`](Self::bytes), for an id.
    pub fn bytes_by_id(&self, id: &SetId) -> Set<[u8]> {
        self.set(id.clone(), Codec::BYTES)
    }

    /// As [`typed`](Self::typed), for an id.
    pub fn typed_by_id<T: Clone + Serialize + DeserializeOwned>(&self, id: &SetId) -> Set<T> {
        self.set(id.clone(), Codec::JSON)
    }

    /// The sets that have live entries, sorted.
    pub fn sets(&self) -> Vec<SetSummary> {
        self.read(Replica::sets)
    }

    /// The writes that would make `set` again in another group: see [`Replica::export`].
    pub fn export(&self, set: &SetId) -> Vec<Write> {
        self.read(|replica| replica.snapshot(set)).export()
    }

    /// Equal at two peers exactly when their states are.
    pub fn digest(&self) -> Fingerprint {
        self.read(Replica::fingerprint)
    }

    /// All that this peer knows, as a delta that any peer of its group can [`merge`](Self::merge).
    /// It is empty once a panic has stopped the peer.
    ///
    /// A guest gives its entries alone, since all that it may not read counts as removed there.
    pub fn state(&self) -> Delta {
        if self.shared.with(|core, _| core.panicked) {
            return Delta::default();
        }
        self.read(Replica::state_snapshot).to_delta()
    }

    /// Returns once every connected device, and at least one, has on disk all that this peer
    /// held at the call, and this peer has all that they held. Returns their names.
    ///
    /// It returns while other writes keep coming. Only neighbours count. One without a directory
    /// has no disk, and counts once it has the writes in memory. While this peer's own disk is
    /// failing ([`Status::disk_error`](crate::Status::disk_error)), it has theirs in memory only.
    /// On a peer that is [offline](Error::Offline) or [revoked](Error::Revoked), it fails at once.
    pub async fn wait_for_all(&self, timeout: Duration) -> Result<Vec<DeviceName>, Error> {
        self.wait(None, timeout).await
    }

    /// As [`wait_for_all`](Self::wait_for_all), for any `devices` other devices, which need not
    /// be connected yet.
    pub async fn wait_for(
        &self,
        devices: usize,
        timeout: Duration,
    ) -> Result<Vec<DeviceName>, Error> {
        self.wait(Some(devices), timeout).await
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

    fn set<T: ?Sized + ToOwned>(&self, id: SetId, codec: Codec<T>) -> Set<T> {
        Set {
            peer: self.clone(),
            id,
            codec,
        }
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
    pub(crate) fn running(&self) -> Result<&Shared, Error> {
        if self.shared.stopping.is_cancelled() {
            Err(Error::ShutDown)
        } else {
            Ok(&self.shared)
        }
    }

    async fn wait(
        &self,
        needed: Option<usize>,
        timeout: Duration,
    ) -> Result<Vec<DeviceName>, Error> {
        tokio::select! {
            biased;
            outcome = self.wait_until_timeout(needed, timeout) => outcome,
            error = self.until_unable_to_sync(), if needed != Some(0) => Err(error),
        }
    }

    async fn until_unable_to_sync(&self) -> Error {
        if self.shared.network.is_none() && self.shared.simulator.is_none() {
            return Error::Offline;
        }
        self.shared.roster.until_excluded().await;
        Error::Revoked
    }

    async fn wait_until_timeout(
        &self,
        needed: Option<usize>,
        timeout: Duration,
    ) -> Result<Vec<DeviceName>, Error> {
        let (started, settled) = (Instant::now(), self.shared.unsent_settled.cancelled());
        if needed != Some(0) {
            tokio::time::timeout(timeout, settled).await.ok();
        }
        let timeout = timeout.saturating_sub(started.elapsed());
        let (nonce, mut news) = self.shared.with(|core, now| core.begin_wait(needed, now))?;
        let wait = OpenWait {
            shared: &self.shared,
            nonce,
        };
        let over = match tokio::time::timeout(timeout, &mut news).await {
            Ok(over) => over.ok(),
            Err(_) => match wait.cancel() {
                Some(WaitProgress { synced, behind }) => {
                    return Err(Error::TimedOut { synced, behind });
                }
                None => news.try_recv().ok(),
            },
        };
        over.map(|progress| progress.synced).ok_or(Error::ShutDown)
    }
}

/// Ends the engine's wait when its caller gives up, or is dropped.
struct OpenWait<'a> {
    shared: &'a Arc<Shared>,
    nonce: WaitId,
}

impl OpenWait<'_> {
    fn cancel(&self) -> Option<WaitProgress> {
        self.shared.with(|core, _| core.cancel_wait(self.nonce))
    }
}

impl Drop for OpenWait<'_> {
    fn drop(&mut self) {
        self.cancel();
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

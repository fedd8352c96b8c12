//! Waiting until other devices have what this one holds.

use std::{sync::Arc, time::Duration};

use crate::{
    device::DeviceName,
    peer::{Error, Peer, driver::shared::Shared},
    sync::{WaitId, WaitProgress},
    trust::Roster,
};

impl Peer {
    /// Returns once every connected device, and at least one, has on disk all that this peer
    /// held at the call, and this peer has all that they held. Returns their names.
    ///
    /// It returns while other writes keep coming. Only neighbours count. One without a directory
    /// has no disk, and counts once it has the writes in memory. While this peer's own disk is
    /// failing ([`Status::disk_error`](crate::Status::disk_error)), it has theirs in memory only.
    /// On a peer that is [offline](Error::Offline) or [revoked](Error::Revoked), or whose
    /// [invite was refused](Error::InviteRefused), it fails at once.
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

    /// Ends [`Status::catching_up`](crate::Status::catching_up) without a neighbour's help, by taking
    /// what this device holds to be the group's sets. Other devices can then catch up with it.
    ///
    /// It is for a group in which no device has caught up, as when every store was lost. It removes
    /// nothing, but whatever waits for the first sync then acts on the sets as they are here.
    pub async fn assume_caught_up(&self) -> Result<(), Error> {
        self.running()?;
        self.shared.with(|core, _| core.engine.note_caught_up());
        self.saved().await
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
        if !self.shared.host.is_online() {
            return Error::Offline;
        }
        let roster = &self.shared.roster;
        let refusal = |roster: &Roster| {
            let (_, obstacle) = roster.join_obstacle()?;
            (obstacle.is_final() && !roster.identity().has_certificate()).then_some(obstacle)
        };
        (roster.until(|it| it.own_exclusion().is_some() || refusal(it).is_some())).await;
        refusal(roster).map_or(Error::Revoked, Error::InviteRefused)
    }

    async fn wait_until_timeout(
        &self,
        needed: Option<usize>,
        timeout: Duration,
    ) -> Result<Vec<DeviceName>, Error> {
        let (id, mut news) = self.shared.with(|core, now| core.begin_wait(needed, now))?;
        let wait = OpenWait {
            shared: &self.shared,
            id,
        };
        let over = match tokio::time::timeout(timeout, &mut news).await {
            Ok(over) => over.ok(),
            Err(_) => match wait.cancel() {
                Some(WaitProgress { synced, behind }) => {
                    let holdback = self.shared.with(|core, _| {
                        let mut links = behind.iter().filter_map(|it| core.engine.link_status(it));
                        links.find_map(|link| link.holdback)
                    });
                    return Err(Error::TimedOut {
                        synced,
                        behind,
                        holdback,
                    });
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
    id: WaitId,
}

impl OpenWait<'_> {
    fn cancel(&self) -> Option<WaitProgress> {
        self.shared.with(|core, _| core.cancel_wait(self.id))
    }
}

impl Drop for OpenWait<'_> {
    fn drop(&mut self) {
        self.cancel();
    }
}

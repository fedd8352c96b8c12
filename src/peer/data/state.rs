//! The replica as a whole: copying it out, merging into it and sweeping it.

use crate::{
    crdt::{Delta, Fingerprint, Merged, Replica, SetId, Write},
    history::Arrival,
    peer::{Error, Peer},
    sync::{Engine, Now},
};

impl Peer {
    /// The writes that would make `set` again in another group: see [`Replica::export`].
    pub fn export(&self, set: &SetId) -> Vec<Write> {
        self.read(|replica| replica.snapshot(set)).export()
    }

    /// On a guest with no directory, takes the writes that a new grant forbade before they were
    /// known to be delivered. Its status has [`Notice::LeftOver`](crate::Notice::LeftOver) while there are any.
    pub fn take_left_over(&self) -> Vec<Write> {
        self.shared
            .with(|core, _| std::mem::take(&mut core.left_over))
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

    /// Merges a delta that came by some other way than the network, however old it is, and
    /// returns once the result is on disk. It is one batch of this device's, so every device shows
    /// it whole, and reads wait for a large one.
    pub async fn merge(&self, delta: &Delta) -> Result<Merged, Error> {
        self.check_member()?;
        let merged = self.change(|engine, now| engine.merge(delta, now)).await?;
        self.saved().await.map(|()| merged)
    }

    /// Retires every entry that has expired by this device's clock, and returns how many.
    ///
    /// That removes them on every device, so be sure that the clock is right. A peer does it by
    /// itself once a neighbour's clock agrees with its own, so only a lone device needs this.
    /// It works in steps, each of which is a batch of this device's.
    pub async fn sweep(&self) -> Result<usize, Error> {
        self.check_member()?;
        let mut total = 0;
        while let count @ 1.. = self.change(Engine::sweep_by_own_clock).await? {
            total += count;
        }
        self.saved().await.map(|()| total)
    }

    async fn change<T>(&self, change: impl FnOnce(&mut Engine, Now) -> T) -> Result<T, Error> {
        let outcome = self.shared.with(|core, now| {
            core.check_writable().map(|()| {
                core.record_as(Arrival::Merge, |engine| change(engine, now))
                    .0
            })
        });
        tokio::task::yield_now().await;
        outcome
    }
}

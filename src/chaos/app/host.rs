//! A simulated machine, as the peer that runs on it sees it.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    chaos::step::Skew,
    crdt::Timestamp,
    history::{Archive, Cut},
    net::DeviceReport,
    peer::{self, Save},
    sync::Commit,
};

/// It lasts as long as one process.
pub(super) struct Host {
    pub started: Instant,
    /// The true time at that moment.
    pub started_at: Timestamp,
    pub skew: Mutex<Skew>,
    pub rng: Mutex<Rng>,
    pub devices: Vec<DeviceReport>,
    /// A commit that the world has yet to hear of.
    pub commit: Mutex<Option<Commit>>,
    /// The history, and what that commit adds to it.
    pub archive: Mutex<Option<Archive>>,
    pub cut: Mutex<Option<Cut>>,
    pub wake_world: Arc<Notify>,
}

impl peer::Host for Host {
    fn wall_clock(&self) -> Timestamp {
        let truth = self.started_at.saturating_add(self.started.elapsed());
        self.skew.lock().reading(truth)
    }

    fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    fn devices(&self) -> Vec<DeviceReport> {
        self.devices.clone()
    }

    fn has_threads(&self) -> bool {
        false
    }

    fn has_disk(&self) -> bool {
        true
    }

    fn is_online(&self) -> bool {
        true
    }

    /// The world reports the outcome, by `Peer::handle_commit`.
    fn save(&self, save: Save) {
        *self.commit.lock() = Some(save.commit);
        *self.cut.lock() = save.cut;
        self.wake_world.notify_one();
    }
}

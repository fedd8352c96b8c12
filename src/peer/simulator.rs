//! The seam at which a simulator takes the place of a peer's clock, randomness, disk and network.

use crate::{crdt::Timestamp, net::DeviceReport, sync::Commit};

/// What a simulated peer asks instead of the system. Such a peer has no thread for its disk, and
/// no tasks for its links.
pub(crate) trait Simulator: Send + Sync {
    fn wall_clock(&self) -> Timestamp;

    fn random(&self) -> u64;

    /// The other devices, for the status.
    fn devices(&self) -> Vec<DeviceReport>;

    /// Begins a commit. It is called under the peer's lock.
    fn save(&self, commit: Commit);
}

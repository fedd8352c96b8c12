//! What the group is told of one device.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::device::DeviceName;

const MAX_VERSION_LEN: usize = 32;

/// What a device says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Health {
    pub version: String,
    pub disk_failing: bool,
    pub hook_failing: bool,
}

impl Health {
    /// A version is shown to people and passed on, so it is kept short and plain.
    pub(super) fn sanitise(&mut self) {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || ".-+".contains(*c);
        let plain = self.version.chars().filter(is_plain);
        self.version = plain.take(MAX_VERSION_LEN).collect();
    }
}

/// The news that a device was running. The order of the fields is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub name: DeviceName,
    /// Rises with each sighting of this name.
    pub serial: u64,
    /// Whether a neighbour has lost its link to the device since.
    pub lost: bool,
    /// How long ago it was. A moment would need the clocks to agree.
    pub age_seconds: u32,
    /// The age at which the next is made.
    pub period_seconds: u16,
    pub health: Health,
}

impl Sighting {
    /// Of two sightings of one name, the one with the greater rank is kept.
    pub(super) fn rank(&self) -> (u64, bool) {
        (self.serial, self.lost)
    }

    pub(super) fn period(&self) -> Duration {
        Duration::from_secs(self.period_seconds.into())
    }
}

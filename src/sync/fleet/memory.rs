//! What of the fleet's news outlives a restart. The names of the fields are a file's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{job::JobDescription, message::MemberAddress};
use crate::device::DeviceName;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FleetMemory {
    pub devices: BTreeMap<DeviceName, RememberedDevice>,
    pub addresses: Vec<MemberAddress>,
}

/// What decides whether a device's absence needs attention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RememberedDevice {
    /// Of a sighting that said so. It tells whose memory is the later.
    pub serial: u64,
    pub version: String,
    pub roaming: bool,
    pub jobs: Vec<JobDescription>,
}

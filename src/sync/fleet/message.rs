//! What neighbours tell each other of the fleet. The order of fields and variants is the wire format.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::health::{Health, HealthHash};
use crate::device::DeviceName;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FleetMessage {
    Sighting(Sighting),
    /// The sender has had a sighting of this name, with a hash that it does not know.
    HealthWanted(DeviceName),
    Address(MemberAddress),
}

/// The news that a device was running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub name: DeviceName,
    /// Rises with each sighting of this name.
    pub serial: u64,
    /// Whether a neighbour has lost its link to the device since.
    pub lost: bool,
    /// How long ago it was, if that is known.
    pub age_seconds: Option<u32>,
    /// The age at which the next is made.
    pub period_seconds: u16,
    pub health: SentHealth,
    /// For each job, how long ago it last succeeded. A change of these causes no sighting.
    pub success_ages_seconds: Vec<Option<u32>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SentHealth {
    Whole(Health),
    /// In place of one that the receiver should have.
    Hash(HealthHash),
}

/// The news that some device had a link to the member `name` at `address`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberAddress {
    pub name: DeviceName,
    pub address: IpAddr,
    pub age_seconds: u32,
}

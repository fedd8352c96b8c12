//! Answers to "why is this not syncing?".

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::fleet::News;
use crate::{
    device::DeviceName,
    trust::{Access, Exclusion, GroupId, Roster, listed},
};

/// Stands for the other end of a byte stream.
pub(super) const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

const MEND_TWINS: &str = "an invite was used twice or a directory was copied. Give one of the \
    machines an invite under a new name";

/// What is known of another device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceReport {
    pub name: DeviceName,
    pub access: Option<Access>,
    pub connected: bool,
    /// Where it is connected, or else its likeliest address.
    pub address: Option<SocketAddr>,
    pub rtt: Option<Duration>,
    /// Why it is not connected, or why it is suspect although it is.
    pub problem: Option<Problem>,
    pub news: News,
}

impl DeviceReport {
    /// Every other device, by name, as far as the roster alone can tell.
    pub(crate) fn from_roster(roster: &Roster) -> Vec<Self> {
        let report = |name: DeviceName, address, problem| Self {
            access: roster.access_of(&name),
            name,
            connected: false,
            address,
            rtt: None,
            news: News::default(),
            problem,
        };
        let members = (roster.devices().into_iter()).map(|(name, at)| {
            let absent = if roster.is_guest(&name) {
                Problem::GuestAway
            } else {
                Problem::NoAddress
            };
            report(name, at, at.is_none().then_some(absent))
        });
        let revoked = roster.revoked().into_iter();
        let revoked = revoked.map(|name| report(name, None, Some(Problem::Revoked)));
        let mut reports: Vec<_> = members.chain(revoked).collect();
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }
}

/// Why a device is not connected, or is suspect. It displays as the cause and the way out.
///
/// The other end of a byte stream has the address `0.0.0.0:0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// The first try has not ended yet.
    Connecting,
    /// No address is known. Usually the device was invited and has not joined.
    NoAddress,
    /// Nothing answers.
    #[non_exhaustive]
    Unreachable {
        /// Where it was looked for.
        addresses: Vec<SocketAddr>,
    },
    /// A host name has no address.
    #[non_exhaustive]
    Unresolved {
        /// What the resolver said.
        reason: String,
    },
    /// What answers belongs to another group.
    #[non_exhaustive]
    AnotherGroup {
        /// Where it answers.
        address: SocketAddr,
    },
    /// Another device of this group has the address now.
    #[non_exhaustive]
    AnotherDevice {
        /// Where it answers.
        address: SocketAddr,
        /// Who answers.
        name: DeviceName,
    },
    /// What answers speaks another version of the protocol.
    #[non_exhaustive]
    AnotherVersion {
        /// Where it answers.
        address: SocketAddr,
    },
    /// One side did not accept the other's certificate.
    #[non_exhaustive]
    Certificate {
        /// The other side.
        address: SocketAddr,
        /// What TLS said.
        reason: String,
    },
    /// The device was revoked.
    Revoked,
    /// This device was revoked, so it connects to none.
    ThisDeviceRevoked,
    /// Two peers run under the device's name.
    RunningTwice,
    /// The device is connected to another peer that runs under this one's name.
    ThisDeviceRunningTwice,
    /// The device broke the protocol, and was disconnected.
    #[non_exhaustive]
    Misbehaved {
        /// What it did.
        reason: String,
    },
    /// The device says that this one broke the protocol.
    #[non_exhaustive]
    ThisDeviceMisbehaved {
        /// Its own words, which may hold anything.
        reason: String,
    },
    /// The group is too large for a full mesh. Nothing is wrong.
    NotNeighbour,
    /// The route from this host carries only packets that are too small for QUIC.
    #[non_exhaustive]
    MtuTooSmall {
        /// Where the route leads.
        address: SocketAddr,
    },
    /// A byte stream to it has ended or stalled, or this peer uses only streams and has none.
    NoStream,
    /// What answers under the device's name has a key that was replaced.
    KeyReplaced,
    /// This device's key was replaced, so it connects to none.
    ThisDeviceKeyReplaced,
    /// The device is a guest, and has not dialled this one. Nothing is wrong.
    GuestAway,
    /// Both are guests, which sync with members only.
    BothGuests,
    /// It cannot be dialled, as behind NAT, but others reach it and pass writes on.
    Indirect,
    /// It is no neighbour, and no current news of it has come through one.
    NotHeard,
}

impl Problem {
    /// Whether it only says that the device is not where this one looked.
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(
            self,
            Self::NoAddress
                | Self::NoStream
                | Self::Unreachable { .. }
                | Self::AnotherDevice { .. }
                | Self::AnotherGroup { .. }
        )
    }

    /// Whether there is nothing to mend.
    pub(crate) fn is_harmless(&self) -> bool {
        matches!(
            self,
            Self::Connecting
                | Self::Revoked
                | Self::GuestAway
                | Self::NotNeighbour
                | Self::Indirect
        )
    }

    /// What `exclusion` means for a connection to `other`.
    pub(super) fn from_exclusion(exclusion: &Exclusion, other: &DeviceName) -> Self {
        match (exclusion, exclusion.is_of(other)) {
            (Exclusion::Revoked(_), true) => Self::Revoked,
            (Exclusion::Revoked(_), false) => Self::ThisDeviceRevoked,
            (Exclusion::Replaced(_), true) => Self::KeyReplaced,
            (Exclusion::Replaced(_), false) => Self::ThisDeviceKeyReplaced,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting => write!(f, "connecting"),
            Self::NoAddress => write!(
                f,
                "not seen yet: start it with its invite, or give its address"
            ),
            Self::Unreachable { addresses } => write!(
                f,
                "unreachable at {}: check that it is running, that no firewall blocks that UDP port, and that no link on the way has an MTU under 1280",
                listed(addresses)
            ),
            Self::Unresolved { reason } => write!(
                f,
                "the host name does not resolve ({reason}): check its spelling, or give an IP address"
            ),
            Self::AnotherGroup { address } => {
                write!(
                    f,
                    "the device at {} belongs to another group",
                    place(address)
                )
            }
            Self::AnotherDevice { address, name } => write!(
                f,
                "another device, {name}, answers at {address}: start this one, or give its new address"
            ),
            Self::AnotherVersion { address } => write!(
                f,
                "the device at {} speaks another protocol version: run the same release of dotset on both",
                place(address)
            ),
            Self::Certificate { address, reason } if reason.contains("extended key usage") => {
                write!(
                    f,
                    "a certificate's usage was refused in the handshake with {}: release 1 refuses every guest, so upgrade it, or else check the extended key usage of your own certificates",
                    place(address)
                )
            }
            Self::Certificate { address, reason } => write!(
                f,
                "a certificate was refused in the handshake with {} ({reason:?}): check both devices' certificates and clocks",
                place(address)
            ),
            Self::Revoked => write!(
                f,
                "revoked: it can come back only with an invite under a new name"
            ),
            Self::ThisDeviceRevoked => write!(f, "not tried, because this device was revoked"),
            Self::GuestAway => write!(
                f,
                "a guest, which is not connected here: it dials the members itself"
            ),
            Self::BothGuests => write!(
                f,
                "it is a guest, as this device is: give the address of a member"
            ),
            Self::KeyReplaced => write!(
                f,
                "it has a key that was replaced, and is refused: give it the newest invite for its name"
            ),
            Self::ThisDeviceKeyReplaced => {
                write!(f, "not tried, because this device's key was replaced")
            }
            Self::RunningTwice => write!(
                f,
                "its identity is running twice, and only one copy syncs: {MEND_TWINS}"
            ),
            Self::ThisDeviceRunningTwice => write!(
                f,
                "it is connected to another copy of this device: {MEND_TWINS}"
            ),
            Self::Misbehaved { reason } => write!(
                f,
                "it broke the protocol ({reason:?}) and was disconnected: if this goes on, upgrade or revoke it"
            ),
            Self::ThisDeviceMisbehaved { reason } => write!(
                f,
                "it says that this device broke the protocol ({reason:?}): if this goes on, run the same release of dotset on both"
            ),
            Self::MtuTooSmall { address } => write!(
                f,
                "the route to {address} has an MTU that is too small for QUIC: raise it to 1280 or more"
            ),
            Self::NoStream => write!(
                f,
                "no stream to it is open: the last one ended or stalled, or there was none"
            ),
            Self::NotNeighbour => write!(
                f,
                "not chosen as a neighbour: in a large group, each device connects to only a few"
            ),
            Self::Indirect => write!(
                f,
                "it cannot be dialled from here, as behind NAT or a firewall, so other devices pass writes on"
            ),
            Self::NotHeard => write!(
                f,
                "no neighbour has current news of it: check that it is running and can reach a member; news does not pass through release 1"
            ),
        }
    }
}

/// Something worth knowing that belongs to no other device of the group. It displays as the cause
/// and the way out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Notice {
    /// An address that was given as a peer, or announced nearby, leads to no connection.
    #[non_exhaustive]
    PeerFailed {
        /// The address, as `HOST:PORT`.
        peer: String,
        /// Why not.
        problem: Problem,
    },
    /// Something dialled this device and failed the handshake.
    #[non_exhaustive]
    Refused {
        /// Why.
        problem: Problem,
    },
    /// Another group announces itself on the local network.
    #[non_exhaustive]
    AnotherGroupNearby {
        /// The group that it claims.
        group: GroupId,
        /// Where it claims to be.
        address: SocketAddr,
    },
    /// This device was revoked.
    Revoked,
    /// Another peer runs under this device's name.
    RunningTwice,
    /// mDNS could not be started.
    #[non_exhaustive]
    DiscoveryFailed {
        /// What the system said.
        reason: String,
    },
    /// Known devices and revocations cannot be written to disk. They still hold in memory.
    #[non_exhaustive]
    RosterNotSaved {
        /// What the system said.
        reason: String,
    },
    /// The certificate of the group's authority has expired. Devices that are set up go on syncing.
    AuthorityExpired,
    /// A later invite for this device's name has replaced its key.
    KeyReplaced,
    /// A key was replaced, and devices that run release 1 still let it in.
    #[non_exhaustive]
    ReplacementNotEnforced {
        /// Those that this device has met.
        devices: Vec<DeviceName>,
    },
    /// A program that acts on this device's sets cannot, and has
    /// [said so](crate::Peer::report_failing_hook).
    #[non_exhaustive]
    HookFailing {
        /// Its own words, which may hold anything.
        reason: String,
    },
}

impl Notice {
    /// Those that hold whether or not the network runs.
    pub(crate) fn from_roster(roster: &Roster) -> Vec<Self> {
        let excluded = roster.own_exclusion().map(|exclusion| match exclusion {
            Exclusion::Revoked(_) => Self::Revoked,
            Exclusion::Replaced(_) => Self::KeyReplaced,
        });
        let expired = roster.identity().authority().has_expired();
        let devices = roster.ignoring_replacements();
        let unenforced = (!devices.is_empty()).then_some(Self::ReplacementNotEnforced { devices });
        [
            excluded,
            expired.then_some(Self::AuthorityExpired),
            unenforced,
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeerFailed { peer, problem } => write!(f, "peer {peer}: {problem}"),
            Self::HookFailing { reason } => write!(f, "a hook is failing: {reason}"),
            Self::Refused { problem } => write!(f, "refused a connection: {problem}"),
            Self::AnotherGroupNearby { group, address } => {
                write!(f, "another group ({group}) is nearby, at {address}")
            }
            Self::Revoked => write!(
                f,
                "this device was revoked and syncs no more: join again in an empty directory, with an invite under a new name"
            ),
            Self::RunningTwice => write!(
                f,
                "this device's identity is running twice, and only one copy syncs: {MEND_TWINS}"
            ),
            Self::KeyReplaced => write!(
                f,
                "this device's key was replaced, and it syncs no more: join again with the newest invite for its name"
            ),
            Self::ReplacementNotEnforced { devices } => write!(
                f,
                "a replaced key can still sync through the devices that run release 1 ({}): upgrade them, or revoke the name",
                listed(devices)
            ),
            Self::AuthorityExpired => write!(
                f,
                "the authority's certificate has expired, so no device can be invited or set up: renew it with the same key and subject"
            ),
            Self::DiscoveryFailed { reason } => write!(
                f,
                "discovery is off ({reason}): other devices are found only at known addresses"
            ),
            Self::RosterNotSaved { reason } => write!(
                f,
                "known devices and revocations are not being saved ({reason}): mend the disk, and they will be"
            ),
        }
    }
}

fn place(address: &SocketAddr) -> String {
    match *address {
        NO_ADDRESS => "the other end of the stream".into(),
        address => address.to_string(),
    }
}

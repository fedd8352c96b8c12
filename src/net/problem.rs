//! Why a device does not sync, and what to do about it.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use crate::{
    device::DeviceName,
    trust::{Exclusion, listed},
};

/// Stands for the other end of a byte stream.
pub(super) const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub(super) const RUNNING_TWICE_ADVICE: &str = "a name was invited twice or a directory was copied. Give one of the \
    machines an invite under a new name";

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
    /// What answers has no protocol in common with this device. It may run a much newer dotset, or
    /// be another program.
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
    /// In its latest handshake the device proved its name, and spoke only an older protocol. It is
    /// refused until it is upgraded.
    OlderVersion,
    /// It answers, and this device has no certificate yet. A [notice](crate::Notice::NotJoined) says why.
    NotJoined,
    /// Its key is from an earlier authority, and is not known here to have been kept.
    LeftOut,
    /// It says the same of this device's key.
    ThisDeviceLeftOut,
    /// The authority was replaced twice at once, and the two devices follow different successors.
    RivalAuthority,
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
                | Self::NotJoined
                | Self::Revoked
                | Self::GuestAway
                | Self::NotNeighbour
                | Self::Indirect
        )
    }

    /// What `exclusion` means for a connection to `other`.
    pub(super) fn from_exclusion(exclusion: &Exclusion, other: &DeviceName) -> Self {
        match (exclusion.is_revocation(), exclusion.is_of(other)) {
            (true, true) => Self::Revoked,
            (true, false) => Self::ThisDeviceRevoked,
            (false, true) => Self::KeyReplaced,
            (false, false) => Self::ThisDeviceKeyReplaced,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting => write!(f, "connecting"),
            Self::NotJoined => write!(f, "this device's invite has not been redeemed"),
            Self::LeftOut => write!(
                f,
                "its key was not kept when the group's authority was replaced, and is refused: give it a new invite"
            ),
            Self::ThisDeviceLeftOut => write!(
                f,
                "it says that this device's key was not kept when the group's authority was replaced: join again with a new invite"
            ),
            Self::RivalAuthority => write!(
                f,
                "the group's authority was replaced twice, and it follows the other successor, so the two do not sync: choose one admin, and give each device of the other side a new invite from it"
            ),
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
                    describe_address(address)
                )
            }
            Self::AnotherDevice { address, name } => write!(
                f,
                "another device, {name}, answers at {address}: start this one, or give its new address"
            ),
            Self::AnotherVersion { address } => write!(
                f,
                "what answers at {} has no protocol in common with this device: if it is dotset, run the same release on both",
                describe_address(address)
            ),
            Self::OlderVersion => write!(
                f,
                "it ran an older version of dotset when last met, so the two do not sync: upgrade it, and the writes of both will merge"
            ),
            Self::Certificate { address, reason } => write!(
                f,
                "a certificate was refused in the handshake with {} ({reason:?}): check both devices' certificates and clocks",
                describe_address(address)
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
                "its identity is running twice, and only one copy syncs: {RUNNING_TWICE_ADVICE}"
            ),
            Self::ThisDeviceRunningTwice => write!(
                f,
                "it is connected to another copy of this device: {RUNNING_TWICE_ADVICE}"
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
                "no neighbour has current news of it: check that it is running and can reach a member"
            ),
        }
    }
}

fn describe_address(address: &SocketAddr) -> String {
    match *address {
        NO_ADDRESS => "the other end of the stream".into(),
        address => address.to_string(),
    }
}

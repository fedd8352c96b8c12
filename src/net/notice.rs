//! Trouble that belongs to no other device of the group, and what to do about it.

use std::{fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Problem, problem::RUNNING_TWICE_ADVICE};
use crate::{
    device::DeviceName,
    trust::{GroupId, JoinObstacle, Roster},
};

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
    /// mDNS could not be started, or fails on an interface that may lead to other machines.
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
    /// This device's jobs cannot be written to disk, so a restart would lose the latest changes to them.
    #[non_exhaustive]
    JobsNotSaved {
        /// What the system said.
        reason: String,
    },
    /// Devices declared different kinds for one set at once, which leaves it none.
    #[non_exhaustive]
    RivalKinds {
        /// The set's name.
        set: String,
    },
    /// This device's invite has not been redeemed. If it had no certificate before, it syncs with none.
    #[non_exhaustive]
    NotJoined {
        /// The admin that made the invite.
        inviter: DeviceName,
        /// Why not.
        obstacle: JoinObstacle,
    },
    /// An admin was shut out, and the authority has not been replaced since.
    #[non_exhaustive]
    RotationDue {
        /// That admin.
        device: DeviceName,
    },
    /// A device that is shut out has replaced the authority too. Devices that have not heard may follow it.
    #[non_exhaustive]
    RivalAuthority {
        /// That device.
        device: DeviceName,
    },
    /// This device revoked another, or replaced its key, and an admin that had not heard of that
    /// has replaced the authority and kept it.
    #[non_exhaustive]
    RevocationUndone {
        /// The device that is let in again.
        device: DeviceName,
    },
    /// Two admins gave a guest different grants at once. Every device has chosen the same one.
    #[non_exhaustive]
    RivalGrants {
        /// The guest.
        device: DeviceName,
    },
    /// A new key or grant forbade writes that may not have reached the group. They are in the
    /// directory's `unsent.jsonl`, until someone deletes it.
    UnsentFile,
    /// The same on a guest with no directory. They are in memory, for [`Peer::take_left_over`](crate::Peer::take_left_over).
    LeftOver,
    /// The group takes this device for an admin, and it lacks the authority's key, as after a restore
    /// from before a rotation.
    AuthorityKeyLost,
    /// Since the authority was replaced, only this device has its key, and no backup does.
    OnlyAdmin,
}

impl Notice {
    /// Those that hold whether or not the network runs.
    pub(crate) fn from_roster(roster: &Roster) -> Vec<Self> {
        let excluded = roster.own_exclusion().map(|it| match it.is_revocation() {
            true => Self::Revoked,
            false => Self::KeyReplaced,
        });
        let not_joined = roster.join_obstacle();
        let expired = (roster.identity().lineage().current()).is_some_and(|it| it.has_expired());
        let (admins, guests) = (roster.excluded_admins(), roster.rival_grants());
        let undone = roster.undone_exclusions();
        (excluded.into_iter())
            .chain(not_joined.map(|(inviter, obstacle)| Self::NotJoined { inviter, obstacle }))
            .chain(
                admins
                    .into_iter()
                    .map(|device| Self::RotationDue { device }),
            )
            .chain(
                guests
                    .into_iter()
                    .map(|device| Self::RivalGrants { device }),
            )
            .chain(
                undone
                    .into_iter()
                    .map(|device| Self::RevocationUndone { device }),
            )
            .chain(
                roster
                    .lacks_authority_key()
                    .then_some(Self::AuthorityKeyLost),
            )
            .chain(roster.is_only_admin().then_some(Self::OnlyAdmin))
            .chain(expired.then_some(Self::AuthorityExpired))
            .collect()
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeerFailed { peer, problem } => write!(f, "peer {peer}: {problem}"),
            Self::JobsNotSaved { reason } => write!(
                f,
                "jobs are not being saved ({reason}): mend the disk, and they will be"
            ),
            Self::RivalKinds { set } => write!(
                f,
                "the set {set} was given different kinds at once, so it has none: declare one with `dotset kind {set} KIND`"
            ),
            Self::NotJoined { inviter, obstacle } => write!(
                f,
                "this device's invite from {inviter} {}: {obstacle}",
                if obstacle.is_final() {
                    "was refused"
                } else {
                    "is not redeemed yet"
                }
            ),
            Self::RotationDue { device } => write!(
                f,
                "{device} is refused, but holds the authority's key, and can let itself in again: replace the authority, on an admin"
            ),
            Self::RivalAuthority { device } => write!(
                f,
                "{device} is refused, and has replaced the authority itself, so a device that has not heard may follow it: give any such device a new invite, and stop or forget {device}"
            ),
            Self::RevocationUndone { device } => write!(
                f,
                "{device} was shut out here, and an admin that had not heard has replaced the authority and kept it: revoke it or replace its key again, on that admin"
            ),
            Self::RivalGrants { device } => write!(
                f,
                "two admins gave {device} different grants at once, and one of them holds: give it the right one again"
            ),
            Self::UnsentFile => write!(
                f,
                "writes that this device can no longer send are in unsent.jsonl, in its directory: import those still wanted on a device that may make them, and delete the file"
            ),
            Self::LeftOver => write!(
                f,
                "a new grant forbids writes that may not have reached the group: the app can get them with `Peer::take_left_over`, until it stops"
            ),
            Self::AuthorityKeyLost => write!(
                f,
                "this admin lacks the key of the present authority, as after a restore from before a rotation: restore a later backup, or get an admin's invite; with neither, the group can no longer invite or revoke"
            ),
            Self::OnlyAdmin => write!(
                f,
                "only this device has the new authority's key: invite a second admin, or take a backup"
            ),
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
                "this device's identity is running twice, and only one copy syncs: {RUNNING_TWICE_ADVICE}"
            ),
            Self::KeyReplaced => write!(
                f,
                "this device's key was replaced, and it syncs no more: join again with the newest invite for its name"
            ),
            Self::AuthorityExpired => write!(
                f,
                "the authority's certificate has expired, so no device can be invited or set up: renew it with the same key and subject"
            ),
            Self::DiscoveryFailed { reason } => write!(
                f,
                "discovery is failing ({reason}): other devices may be found only at known addresses"
            ),
            Self::RosterNotSaved { reason } => write!(
                f,
                "known devices and revocations are not being saved ({reason}): mend the disk, and they will be"
            ),
        }
    }
}

//! What can go wrong in setting up a device or starting its network.

use std::{fmt::Display, io, net::SocketAddr, path::PathBuf};

use crate::device::DeviceName;

/// The most invites that an admin remembers, used or not.
pub(super) const MAX_INVITES: usize = 4096;

/// A failure to set up a device, to change who belongs to the group, or to listen.
///
/// Trouble with a connection is no error: it is retried, and reported as a
/// [`Problem`](crate::Problem).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not an invite at all.
    #[error(
        "this is not an invite: an invite is one line that starts with \"dotset3-\" or \"dotset1-\""
    )]
    NotAnInvite,
    /// The end of the invite is missing.
    #[error("the invite is cut short: copy the whole line again")]
    InviteCut,
    /// The invite was changed on its way.
    #[error("the invite is damaged: copy the line again, with nothing after it")]
    InviteDamaged,
    /// The invite has a format that this release does not know.
    #[error("the invite comes from a newer dotset: upgrade this one")]
    InviteTooNew,
    /// A certificate or key cannot be used. The text says which, and why.
    #[error("{0}")]
    Credentials(String),
    /// Inviting and revoking need the authority's key.
    #[error(
        "this device does not hold the group's authority key: do this on an admin, which `status` marks"
    )]
    NotAdmin,
    /// The name was revoked.
    #[error("{0:?} was revoked, and that is for good: invite the device under a new name")]
    Revoked(DeviceName),
    /// This device was revoked.
    #[error("this device was revoked, so it can change nothing in its group")]
    ThisDeviceRevoked,
    /// A later invite for this device's name has replaced its key.
    #[error("this device's key was replaced: join again with the newest invite for its name")]
    KeyReplaced,
    /// An invite would give a known name other rights, and leave its earlier keys valid.
    #[error("{0:?} has other rights, which an invite changes only by replacing its key")]
    OtherRights(DeviceName),
    /// The authority's key would let a guest give itself any right.
    #[error("a guest cannot be an admin, nor hold the authority's key")]
    GuestAsAdmin,
    /// The device has no certificate yet.
    #[error("this device has not joined its group yet")]
    NotJoined,
    /// An invite gave no rights, for a name that may have been a guest's: one that a rotation dropped,
    /// or an unknown one whose key is to be replaced.
    #[error("the rights of {0:?} are not known here: give them with the invite")]
    UnknownRights(DeviceName),
    /// Only a guest has a grant.
    #[error("{0:?} is a member, and becomes a guest only by replacing its key")]
    NotGuest(DeviceName),
    /// There is no invite to cancel.
    #[error("this device has no unused invite for {0:?}")]
    NoInvite(DeviceName),
    /// There are too many unused invites.
    #[error("this device has {MAX_INVITES} unused invites: cancel some, or let them expire")]
    TooManyInvites,
    /// A rotation needs a decision on each of these names. Nothing was changed.
    #[error(
        "this admin cannot vouch for the keys or rights of some devices, which must each be kept or dropped ({})", listed(.0)
    )]
    Doubtful(Vec<DeviceName>),
    /// A name cannot be kept, since it is not known which key is its own. Nothing was changed.
    #[error(
        "{name:?} cannot be kept, since {keys} valid keys of it are known here, and this admin made none: drop it, and invite it again"
    )]
    #[non_exhaustive]
    NoKeyToKeep {
        /// The name.
        name: DeviceName,
        /// How many of its keys are known.
        keys: usize,
    },
    /// A name was both to be kept and to be dropped. Nothing was changed.
    #[error("{0:?} cannot be both kept and dropped")]
    KeptAndDropped(DeviceName),
    /// The group's authority is one of your own, so its successor must be too. Nothing was changed.
    #[error("the group has an authority of your own, so you must supply the new one")]
    NeedsOwnAuthority,
    /// The group has replaced its authority too often. Nothing was changed.
    #[error("the group has no room for another authority: found a new group, and move the sets")]
    TooManyHandOvers,
    /// An admin's name was revoked or its key replaced, and the authority was not.
    #[error(
        "{name:?} is refused from now on, but can let itself in again until the authority is replaced, and that has not happened: {cause}"
    )]
    #[non_exhaustive]
    RotationDue {
        /// The admin.
        name: DeviceName,
        /// Why the authority was not replaced.
        cause: Box<Error>,
    },
    /// A revocation holds in this run and spreads, and could not be saved.
    #[error("the revocation holds while this peer runs, and is not on its disk: {0}")]
    RevocationNotSaved(Box<Error>),
    /// A device that is connected cannot be forgotten.
    #[error("{0:?} is connected, so it would be listed again at once: stop it first, or revoke it")]
    StillConnected(DeviceName),
    /// A device cannot invite, revoke or forget itself.
    #[error("{0:?} is this device's own name: give the name of another device")]
    OwnName(DeviceName),
    /// No device of that name is known here.
    #[error("no device is named {name:?}; the other devices known here: {}", listed(.known))]
    #[non_exhaustive]
    UnknownDevice {
        /// The name that was asked for.
        name: DeviceName,
        /// The names that would do.
        known: Vec<DeviceName>,
    },
    /// The text is not a peer's address.
    #[error(
        "{0:?} is not a peer's address: write HOST or HOST:PORT, as in nas.lan, 192.168.1.5:7380 or [fd00::5]:7380"
    )]
    InvalidPeer(String),
    /// The port cannot be opened.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// A file cannot be read or written. What it held before is intact.
    #[error("cannot use {}: {cause}", .path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not hold what it should. It is left as it is.
    #[error("{} is damaged ({reason}): restore it from a backup, or join again in an empty directory", .path.display())]
    #[non_exhaustive]
    FileDamaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file has a format that this release does not know. It is left as it is.
    #[error("{} has format version {version}, from a newer dotset: upgrade this one", .path.display())]
    #[non_exhaustive]
    FileTooNew {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u32,
    },
}

impl Error {
    pub(super) fn authority_expired() -> Self {
        let reason =
            "the authority's certificate has expired: renew it with the same key and subject";
        Self::Credentials(reason.into())
    }
}

/// Turns a dependency's error into [`Error::Credentials`].
pub(crate) trait Explain<T> {
    fn explain(self, what_failed: &str) -> Result<T, Error>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn explain(self, what_failed: &str) -> Result<T, Error> {
        self.map_err(|cause| {
            // The cause may quote a certificate, which is anyone's text.
            let cause = cause.to_string().replace(char::is_control, "\u{fffd}");
            Error::Credentials(format!("{what_failed} ({cause})"))
        })
    }
}

pub(crate) fn listed(items: &[impl ToString]) -> String {
    if items.is_empty() {
        return "none".into();
    }
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}

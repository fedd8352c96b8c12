//! What can go wrong in a peer.

use std::{io, path::PathBuf};

use crate::{
    crdt::{InvalidSetId, SetId, WriteError},
    device::{DeviceName, InvalidDeviceName},
    net::Problem,
    store::{self, backup::BackupError},
    sync::{Holdback, MAX_DESCRIPTION_BYTES, MAX_JOBS},
    trust::{self, GroupId, JoinObstacle},
};

/// What a [`Peer`](crate::Peer) can refuse or fail to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The set's policy or a limit forbids the write. Nothing was written.
    #[error(transparent)]
    Refused(#[from] WriteError),
    /// The text names no set.
    #[error(transparent)]
    InvalidSet(#[from] InvalidSetId),
    /// The text names no device.
    #[error(transparent)]
    InvalidName(#[from] InvalidDeviceName),
    /// The value has no JSON form that reads back, as NaN and a map with tuples for keys have none.
    #[error("the member cannot be encoded as JSON: {0}")]
    Unencodable(String),
    /// A batch of one peer has a write to a set or map of another. Nothing was written.
    #[error("{0} belongs to another peer than the batch does")]
    OtherPeer(SetId),
    /// This device is a guest, and no grant allows a merge, a sweep, a drop or a forget.
    #[error("this device is a guest, and only a member can do that")]
    MembersOnly,
    /// The store cannot be opened, or the disk refused a commit. A write that fails so may still
    /// take effect. Reads go on, and the peer recovers when the disk does.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// A certificate, an invite, a revocation or the network.
    #[error(transparent)]
    Net(#[from] trust::Error),
    /// A job cannot be started or forgotten. Nothing was changed.
    #[error(transparent)]
    Job(#[from] JobError),
    /// A backup cannot be restored.
    #[error(transparent)]
    Backup(#[from] BackupError),
    /// The directory, or a thread for it, cannot be made.
    #[error("cannot set up {}: {cause}", dir.display())]
    #[non_exhaustive]
    Directory {
        /// The peer's directory.
        dir: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The directory holds no device, and [`Builder::existing`](crate::Builder::existing) forbade
    /// making one.
    #[error("{} was never set up", .0.display())]
    NotSetUp(PathBuf),
    /// The directory has a group's store, and no keys for that group. It is unchanged.
    #[error(
        "{} has a store but no keys/identity.json: restore that file from a backup, or join \
         with a new invite to the same group, or move the directory away to start afresh",
        .0.display()
    )]
    NoIdentity(PathBuf),
    /// The directory belongs to another group than the invite or certificate. It is unchanged.
    #[error(
        "{} already belongs to group {present}, and cannot join group {wanted}: join from a new directory",
        dir.display()
    )]
    #[non_exhaustive]
    OtherGroup {
        /// The peer's directory.
        dir: PathBuf,
        /// The group that it belongs to.
        present: GroupId,
        /// The group that it was to join.
        wanted: GroupId,
    },
    /// A device's name is in its certificate, and another was asked for. Nothing was changed.
    #[error(
        "this device's certificate names it {present}, so it cannot be {wanted}: for that name, \
         use an invite made for it, in a new directory"
    )]
    #[non_exhaustive]
    OtherName {
        /// The name in the certificate.
        present: DeviceName,
        /// The name that was asked for.
        wanted: DeviceName,
    },
    /// The local socket cannot be opened. The peer goes on without it.
    #[error("cannot open the local socket in {}: {cause}", dir.display())]
    #[non_exhaustive]
    Socket {
        /// The directory that was to hold it.
        dir: PathBuf,
        /// What stood in the way.
        cause: io::Error,
    },
    /// A peer in memory was asked to open the local socket in its directory.
    #[error("this peer runs in memory: say where its socket goes, with `open_socket_in`")]
    NoDirectory,
    /// The peer keeps no [history](crate::Builder::history), so it has nothing to list or undo.
    #[error("this device keeps no history")]
    NoHistory,
    /// A wait ran out of time. Sync goes on.
    #[error("timed out with {}", describe_wait(synced, behind, *holdback))]
    #[non_exhaustive]
    TimedOut {
        /// The devices that had caught up.
        synced: Vec<DeviceName>,
        /// The connected devices that had not.
        behind: Vec<DeviceName>,
        /// On a guest, why one of those has not taken its writes, if one has said.
        holdback: Option<Holdback>,
    },
    /// The peer was started without a network, so it cannot wait or connect.
    #[error("this peer is offline, so it syncs with no device")]
    Offline,
    /// A wait cannot end, because this device was revoked.
    #[error("this device was revoked or its key replaced, so it syncs with no device")]
    Revoked,
    /// A wait cannot end, because this device's invite can never be redeemed.
    #[error("this device has not joined, so it syncs with no device: {0}")]
    InviteRefused(JoinObstacle),
    /// An address was given to a peer that uses only byte streams.
    #[error("this peer has no UDP socket, so it cannot dial an address")]
    NoUdp,
    /// A byte stream led to no link. It has been dropped.
    #[error("no link over the stream: {0}")]
    Stream(Problem),
    /// A panic stopped the peer. What it had acknowledged is on disk.
    #[error("the peer stopped after a panic; what it had acknowledged is on disk")]
    Panicked,
    /// The peer has shut down.
    #[error("the peer has shut down")]
    ShutDown,
}

/// Why a [job](crate::Peer::start_job) cannot be started or forgotten.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// A job of this name is running.
    #[error("the job {0} is already running on this device: stop that one first")]
    Running(String),
    /// A reader of the local socket named a job that is not its own.
    #[error(
        "the job {0} belongs to another account: `dotset jobs --forget` drops it, from one that may write"
    )]
    OtherAccount(String),
    /// Its name, or one of its sets', is empty or has a control character.
    #[error("a job's name and sets must not be empty, or hold control characters")]
    NotPlain,
    /// The device has no room for it.
    #[error(
        "a device has at most {MAX_JOBS} jobs, whose names and sets take {} KiB together: end or forget one",
        MAX_DESCRIPTION_BYTES >> 10
    )]
    TooMany,
}

pub(crate) fn describe_holdback(holdback: Holdback) -> &'static str {
    match holdback {
        Holdback::OverQuota => "this guest's writes are held back, since they would pass its quota",
        Holdback::OverLimit => {
            "this guest's writes are held back, since they would pass a limit on guests"
        }
        Holdback::UnseenEntry => "this guest removed an entry that the member has not seen yet",
    }
}

fn describe_wait(
    synced: &[DeviceName],
    behind: &[DeviceName],
    holdback: Option<Holdback>,
) -> String {
    let list = |names: &[DeviceName]| {
        names
            .iter()
            .map(DeviceName::as_str)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let progress = match (synced, behind) {
        ([], []) => "no device connected".into(),
        (_, []) => format!("{} in sync, and no other device connected", list(synced)),
        ([], _) => format!("{} behind", list(behind)),
        _ => format!("{} behind, and {} in sync", list(behind), list(synced)),
    };
    match holdback {
        Some(holdback) => format!("{progress}: {}", describe_holdback(holdback)),
        None => progress,
    }
}

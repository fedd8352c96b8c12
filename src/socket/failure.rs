//! How a request fails: a code for programs, and a sentence for people.

use std::io;

use serde::{Deserialize, Serialize};

use crate::{
    crdt::{InvalidSetId, Right, WriteError},
    device::DeviceName,
    peer::{Error, JobError},
    sync::Holdback,
    trust::Error as NetError,
};

/// The spelling of each code is part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    UnknownOp,
    TooLarge,
    Busy,
    Invalid,
    OtherPolicy,
    Refused,
    TooManyRemoved,
    Forbidden,
    UnknownDevice,
    OtherRights,
    UnknownRights,
    Doubtful,
    RotationDue,
    JobRunning,
    TimedOut,
    Disk,
    ShutDown,
    Failed,
    /// The client has gone or stalled, so this is never sent.
    Disconnected,
}

/// What lies behind a general [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Offline,
    Revoked,
    InviteRefused,
    OwnAuthority,
    NotGuest,
    NoHistory,
    NotAdmin,
    NeedsWrite,
    BeyondGrant,
    OverQuota,
    OverLimit,
    UnseenEntry,
}

impl From<Holdback> for Cause {
    fn from(holdback: Holdback) -> Self {
        match holdback {
            Holdback::OverQuota => Self::OverQuota,
            Holdback::OverLimit => Self::OverLimit,
            Holdback::UnseenEntry => Self::UnseenEntry,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(flatten)]
    pub wait: Option<Box<WaitDetails>>,
}

/// How far a `wait` had come when it failed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WaitDetails {
    pub synced: Vec<DeviceName>,
    pub behind: Vec<DeviceName>,
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
            cause: None,
            wait: None,
        }
    }

    /// Whether what the client sends next might be the rest of the request that failed.
    pub fn ends_connection(&self) -> bool {
        matches!(
            self.code,
            Code::BadRequest | Code::UnknownOp | Code::TooLarge | Code::Busy | Code::ShutDown
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let cause = match error {
            Error::Offline => Some(Cause::Offline),
            Error::NoHistory => Some(Cause::NoHistory),
            Error::Revoked => Some(Cause::Revoked),
            Error::InviteRefused(_) => Some(Cause::InviteRefused),
            Error::Net(NetError::NotGuest(_)) => Some(Cause::NotGuest),
            Error::Net(NetError::NeedsOwnAuthority) => Some(Cause::OwnAuthority),
            Error::TimedOut { holdback, .. } => holdback.map(Cause::from),
            Error::Refused(WriteError::Forbidden {
                needs: Right::Write,
                ref set,
            }) if !set.is_map() => Some(Cause::NeedsWrite),
            Error::Refused(WriteError::Forbidden { .. }) => Some(Cause::BeyondGrant),
            Error::Refused(WriteError::OverQuota(_)) => Some(Cause::OverQuota),
            Error::Net(NetError::NotAdmin) => Some(Cause::NotAdmin),
            _ => None,
        };
        let (code, wait) = match error {
            Error::TimedOut { synced, behind, .. } => (
                Code::TimedOut,
                Some(Box::new(WaitDetails { synced, behind })),
            ),
            Error::Offline | Error::Revoked | Error::InviteRefused(_) => {
                (Code::TimedOut, Some(Box::default()))
            }
            Error::Refused(_) | Error::MembersOnly => (Code::Refused, None),
            Error::InvalidSet(_) | Error::InvalidName(_) => (Code::Invalid, None),
            Error::Net(NetError::UnknownDevice { .. }) => (Code::UnknownDevice, None),
            Error::Net(NetError::OtherRights(_)) => (Code::OtherRights, None),
            Error::Net(NetError::UnknownRights(_)) => (Code::UnknownRights, None),
            Error::Net(NetError::Doubtful(_)) => (Code::Doubtful, None),
            Error::Net(NetError::RotationDue { .. }) => (Code::RotationDue, None),
            Error::Job(JobError::Running(_)) => (Code::JobRunning, None),
            Error::Job(JobError::OtherAccount(_)) => (Code::Forbidden, None),
            Error::Job(_) => (Code::Invalid, None),
            Error::Store(_) => (Code::Disk, None),
            Error::ShutDown => (Code::ShutDown, None),
            _ => (Code::Failed, None),
        };
        Self {
            code,
            message,
            cause,
            wait,
        }
    }
}

impl From<InvalidSetId> for Failure {
    fn from(error: InvalidSetId) -> Self {
        Error::from(error).into()
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        Error::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Code::Disconnected, error)
    }
}

//! How a request fails: a code for programs, and a sentence for people.

use std::io;

use serde::Serialize;

use crate::{
    NetError,
    crdt::{InvalidSetId, Right, WriteError},
    device::DeviceName,
    peer::Error,
};

/// The spelling of each code is part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    BadRequest,
    UnknownOp,
    TooLarge,
    Busy,
    Invalid,
    OtherPolicy,
    Refused,
    TooManyRemoved,
    Forbidden,
    TimedOut,
    Disk,
    ShutDown,
    Failed,
    /// The client has gone or stalled, so this is never sent.
    Disconnected,
}

#[derive(Debug, Serialize)]
pub(super) struct Failure {
    pub code: Code,
    message: String,
    /// A more exact word, where an earlier release promised a general `code`.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'static str>,
    #[serde(flatten)]
    wait: Option<Box<WaitDetails>>,
}

#[derive(Debug, Default, Serialize)]
struct WaitDetails {
    synced: Vec<DeviceName>,
    behind: Vec<DeviceName>,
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
            Error::Offline => Some("offline"),
            Error::NoHistory => Some("no_history"),
            Error::Revoked => Some("revoked"),
            Error::Refused(WriteError::Forbidden {
                needs: Right::Write,
                ref set,
            }) if !set.is_map() => Some("needs_write"),
            Error::Refused(WriteError::Forbidden { .. }) => Some("beyond_grant"),
            Error::Refused(WriteError::OverQuota(_)) => Some("over_quota"),
            Error::Net(NetError::UnknownDevice { .. }) => Some("unknown_device"),
            Error::Net(NetError::OtherRights(_)) => Some("other_rights"),
            Error::Net(NetError::NotAdmin) => Some("not_admin"),
            _ => None,
        };
        let (code, wait) = match error {
            Error::TimedOut { synced, behind } => (
                Code::TimedOut,
                Some(Box::new(WaitDetails { synced, behind })),
            ),
            Error::Offline | Error::Revoked => (Code::TimedOut, Some(Box::default())),
            Error::Refused(_) | Error::MembersOnly => (Code::Refused, None),
            Error::InvalidSet(_) | Error::InvalidName(_) => (Code::Invalid, None),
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

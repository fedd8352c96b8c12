//! How a request fails: a code for programs, and a sentence for people.

use std::io;

use serde::Serialize;

use crate::{
    crdt::{InvalidSetId, WriteError},
    peer::Error,
    sync::DeviceName,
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
    #[serde(flatten)]
    wait: Option<Box<WaitDetails>>,
}

#[derive(Debug, Serialize)]
struct WaitDetails {
    synced: Vec<DeviceName>,
    behind: Vec<DeviceName>,
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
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
        let (code, wait) = match error {
            Error::TimedOut { synced, behind } => (
                Code::TimedOut,
                Some(Box::new(WaitDetails { synced, behind })),
            ),
            Error::Refused(_) => (Code::Refused, None),
            Error::InvalidSet(_) | Error::InvalidName(_) => (Code::Invalid, None),
            Error::Store(_) => (Code::Disk, None),
            Error::ShutDown => (Code::ShutDown, None),
            _ => (Code::Failed, None),
        };
        Self {
            code,
            message,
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

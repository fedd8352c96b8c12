//! Who is at the other end of a connection.

use std::ops::RangeInclusive;

use nix::unistd::{User, geteuid};

use crate::peer::Reader;

/// The uids that systemd lends to units with `DynamicUser`.
const DYNAMIC_UIDS: RangeInclusive<u32> = 61_184..=65_519;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Account {
    /// The peer's own, or root.
    Owner,
    /// One in the socket's group.
    Operator,
    /// One that came by the readers' socket.
    Reader(Reader),
}

impl Account {
    pub fn of_writer(uid: u32) -> Self {
        match [0, geteuid().as_raw()].contains(&uid) {
            true => Self::Owner,
            false => Self::Operator,
        }
    }

    /// Blocks on the system's list of accounts.
    pub fn of_reader(uid: u32) -> Self {
        let is_temporary =
            DYNAMIC_UIDS.contains(&uid) || matches!(User::from_uid(uid.into()), Ok(None));
        Self::Reader(Reader { uid, is_temporary })
    }

    pub fn reader(self) -> Option<Reader> {
        match self {
            Self::Reader(reader) => Some(reader),
            Self::Owner | Self::Operator => None,
        }
    }
}

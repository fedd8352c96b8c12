//! The flags and commands that mend a trouble. The library states only facts, so that an app can
//! show its messages.

use std::io::ErrorKind;

use crate::{Error, NetError};

const TWO_GROUPS: &str = "if they should sync, two machines each founded a group: run `dotset invite \
    NAME` on the one to keep, and on the other `dotset export` its sets, start again in an empty \
    directory with --join, and `dotset import` them";

/// For an error that the library returned in this process.
pub fn for_error(error: &anyhow::Error) -> Option<&'static str> {
    let net = |error: &NetError| match error {
        NetError::NotAnInvite => Some("paste the line that `dotset invite NAME` prints"),
        NetError::Listen { cause, .. } => matches!(
            cause.kind(),
            ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable | ErrorKind::PermissionDenied
        )
        .then_some("choose another address with --listen"),
        _ => None,
    };
    match error.downcast_ref() {
        Some(Error::NotSetUp(_)) => Some("run `dotset init` or `dotset serve` there first"),
        Some(Error::NoIdentity(_)) => Some("`dotset init --join INVITE` joins again"),
        Some(Error::OtherGroup { .. }) => {
            Some("`dotset export` and `dotset import` bring the sets along")
        }
        Some(Error::Net(error)) => net(error),
        _ => net(error.downcast_ref()?),
    }
}

/// For the code of an error, a problem or a notice on the local socket.
pub fn for_code(code: &str) -> Option<&'static str> {
    Some(match code {
        "no_address" | "another_device" | "discovery_failed" => {
            "`dotset serve --peer HOST:PORT` gives an address"
        }
        "not_heard" => "if it has left for good, `dotset forget` it",
        "another_group" | "another_group_nearby" => TWO_GROUPS,
        "too_many_removed" => "if the list is whole, allow it with --max-remove 100%",
        "unknown_device" => {
            "`dotset revoke NAME --unseen` shuts out a name that has never connected"
        }
        "key_replaced" => "`dotset init --join INVITE` takes it, and keeps this device's writes",
        "beyond_grant" => "`dotset status` shows the grant",
        "needs_write" => {
            "with the right to add, `remove --mine` and `undo --by NAME --since TIME` take back its own entries"
        }
        "over_quota" => "`dotset remove --mine` makes room, and an admin can give another --quota",
        "other_policy" => "`dotset drop` removes a set that was made by mistake",
        "no_history" => {
            "`dotset serve` starts one, unless it has --history off; another device may have one"
        }
        "other_rights" => "add --replace",
        "unknown_op" | "bad_request" => {
            "if the running peer is of an older release than this command, restart it"
        }
        "not_admin" => "`dotset invite NAME --admin` makes an admin",
        _ => return None,
    })
}

/// `message`, and then `advice` if there is any.
pub fn join(message: impl std::fmt::Display, advice: Option<&str>) -> String {
    match advice {
        Some(advice) => format!("{message:#}; {advice}"),
        None => format!("{message:#}"),
    }
}

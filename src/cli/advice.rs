//! The flags and commands that mend a trouble. The library states only facts, so that an app can
//! show its messages.

use std::{fmt::Display, io::ErrorKind};

use super::output::note;
use crate::{
    peer::Error,
    socket::{
        Cause, ClientError, Code, Explained, Failure,
        reply::{Warning, WarningCode},
    },
    trust::Error as NetError,
};

const TWO_GROUPS: &str = "if they should sync, two machines each founded a group: run `dotset invite \
    NAME` on the one to keep, and on the other `dotset export` its sets, start again in an empty \
    directory with --join, and `dotset import` them";
const MAKE_ROOM: &str =
    "`dotset remove --mine` makes room, and an admin can give another --quota with `dotset grant`";
const GIVE_ADDRESS: &str = "`dotset serve --peer HOST:PORT` gives an address";
const ROTATE: &str = "`dotset rotate --dry-run` shows the devices, and `dotset rotate` takes --keep NAME and --drop NAME; an authority of your own also needs --ca and --ca-key";
const DROP_A_SET: &str = "`dotset drop` removes a set that was made by mistake";

/// The error of a command, with advice.
pub fn error(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(ClientError::Failed(failure)) => join(error, for_failure(failure)),
        _ => join(error, for_library_error(error)),
    }
}

/// A problem, a holdback or a notice, with advice.
pub fn explained(explained: &Explained) -> String {
    let advice = match explained.cause.as_ref().unwrap_or(&explained.code).as_str() {
        "no_address" | "another_device" | "discovery_failed" => Some(GIVE_ADDRESS),
        "over_quota" => Some(MAKE_ROOM),
        "unseen_entry" => {
            Some("that ends once the member has synced with a device that has seen it")
        }
        "not_heard" => Some("if it has left for good, `dotset forget` it"),
        "another_group" | "another_group_nearby" => Some(TWO_GROUPS),
        "key_replaced"
        | "this_device_left_out"
        | "unknown"
        | "expired"
        | "cancelled"
        | "replaced"
        | "void" => Some(
            "with the peer stopped, `dotset init --join -` takes it, and keeps the device's writes",
        ),
        "not_reached" | "needs_direct_link" => Some(GIVE_ADDRESS),
        "rotation_due" => Some(ROTATE),
        "rival_grants" => Some("`dotset grant` does that"),
        _ => None,
    };
    join(&explained.message, advice)
}

/// Writes the peer's warning to stderr, with advice.
pub fn warn(Warning { code, message }: Warning) {
    let advice = matches!(code, WarningCode::OtherPolicy).then_some(DROP_A_SET);
    note(format_args!("warning: {}", join(message, advice)));
}

fn for_library_error(error: &anyhow::Error) -> Option<&'static str> {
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
        Some(Error::NoIdentity(_)) => Some("`dotset init --join -` joins again"),
        Some(Error::OtherGroup { .. }) => {
            Some("`dotset export` and `dotset import` bring the sets along")
        }
        Some(Error::Net(error)) => net(error),
        _ => net(error.downcast_ref()?),
    }
}

fn for_failure(failure: &Failure) -> Option<&'static str> {
    Some(match (failure.code, failure.cause) {
        (Code::TooManyRemoved, _) => "if the list is whole, allow it with --max-remove 100%",
        (Code::UnknownDevice, _) => {
            "only `revoke` takes a name that has never connected, with --unseen"
        }
        (Code::OtherPolicy, _) => DROP_A_SET,
        (Code::OtherRights, _) => {
            "add --replace, or for a guest that is to stay one, use `dotset grant`"
        }
        (Code::UnknownRights, _) => "add --member, --admin, or a guest's --read, --add and --write",
        (Code::RotationDue | Code::Doubtful, _) | (_, Some(Cause::OwnAuthority)) => ROTATE,
        (_, Some(Cause::NotGuest)) => "`dotset invite NAME --replace` takes the same flags",
        (_, Some(Cause::BeyondGrant)) => "`dotset status` shows the grant",
        (_, Some(Cause::NeedsWrite)) => {
            "with the right to add, `remove --mine` and `undo --by NAME --since TIME` retract its own entries"
        }
        (_, Some(Cause::OverQuota)) => MAKE_ROOM,
        (_, Some(Cause::NoHistory)) => {
            "`dotset serve` starts one, unless it has --history off; another device may have one"
        }
        (_, Some(Cause::NotAdmin)) => "`dotset invite NAME --admin` makes an admin",
        _ => return None,
    })
}

fn join(message: impl Display, advice: Option<&str>) -> String {
    match advice {
        Some(advice) => format!("{message:#}; {advice}"),
        None => format!("{message:#}"),
    }
}

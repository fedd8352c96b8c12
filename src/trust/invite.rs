//! The line that lets a new device in.

use std::{fmt, str::FromStr};

use data_encoding::BASE64URL_NOPAD;

use super::{Error, GroupId, Identity, group_id::short_hash};
use crate::device::{DeviceName, Grant};

const PREFIX: &str = "dotset1-";
/// Some stored invites of guests start with this. What follows is the same.
const OTHER_PREFIX: &str = "dotset2-";
/// The body's length takes three bytes, so that it is exactly the first four characters.
const LENGTH_BYTES: usize = 3;
const CHECKSUM_BYTES: usize = 4;

/// All that a new device needs to join a group: its key and certificate, the authority's
/// certificate, and addresses to try.
///
/// It displays as one line that is safe in a shell, and parses back from that. **The line is a
/// secret**: whoever has it is that device. `Debug` does not show it.
#[derive(Clone, Debug)]
pub struct Invite(Identity);

impl Invite {
    /// The name that the new device will have.
    pub fn name(&self) -> &DeviceName {
        self.0.name()
    }

    /// The group that it joins.
    pub fn group(&self) -> GroupId {
        self.0.group()
    }

    /// What the new device may do, if it is a guest.
    pub fn grant(&self) -> Option<&Grant> {
        self.0.grant()
    }

    pub(crate) fn new(identity: Identity) -> Self {
        Self(identity)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0
    }
}

/// The choices for [`Peer::invite_with`](crate::Peer::invite_with).
///
/// The default is a plain member, or for a name that is known as a guest, the grant that it has.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InviteOptions {
    pub(super) admin: bool,
    pub(super) replace: bool,
    pub(super) member: bool,
    pub(super) grant: Option<Grant>,
}

impl InviteOptions {
    /// Whether the device may invite and revoke too.
    pub fn admin(self, admin: bool) -> Self {
        Self { admin, ..self }
    }

    /// Invites a guest. To change what a known name may do, [`replace`](Self::replace) its key too.
    pub fn guest(self, grant: Grant) -> Self {
        Self {
            grant: Some(grant),
            member: false,
            ..self
        }
    }

    /// Invites a member even if the name is known as a guest, which takes
    /// [`replace`](Self::replace) too.
    pub fn member(self) -> Self {
        Self {
            grant: None,
            member: true,
            ..self
        }
    }

    /// Whether every earlier key and invite of the name becomes void. This suits a stolen key, or a
    /// rebuilt host that keeps its name. It cannot take the authority's key back from an admin.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = postcard::to_stdvec(self.0.credentials()).map_err(|_| fmt::Error)?;
        f.write_str(&wrap(&body))
    }
}

impl FromStr for Invite {
    type Err = Error;

    fn from_str(pasted: &str) -> Result<Self, Error> {
        let credentials =
            postcard::from_bytes(&unwrap(pasted)?).map_err(|_| Error::InviteDamaged)?;
        Identity::verified(credentials).map(Self)
    }
}

pub(super) fn wrap(body: &[u8]) -> String {
    let [_, length @ ..] = (body.len() as u32).to_be_bytes();
    let bytes = [&length, body, &short_hash::<CHECKSUM_BYTES>(body)].concat();
    format!("{PREFIX}{}", BASE64URL_NOPAD.encode(&bytes))
}

fn unwrap(pasted: &str) -> Result<Vec<u8>, Error> {
    // Terminals and mail wrap long lines, and editors add a byte-order mark.
    let line = pasted.replace(|c: char| c.is_whitespace() || c == '\u{feff}', "");
    let text = line
        .strip_prefix(PREFIX)
        .or(line.strip_prefix(OTHER_PREFIX))
        .ok_or_else(|| why_no_prefix(&line))?
        .as_bytes();
    let decode = |text| {
        BASE64URL_NOPAD
            .decode(text)
            .map_err(|_| Error::InviteDamaged)
    };

    let header = text
        .get(..BASE64URL_NOPAD.encode_len(LENGTH_BYTES))
        .ok_or(Error::InviteCut)?;
    let length = decode(header)?
        .into_iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(byte));
    if text.len() < BASE64URL_NOPAD.encode_len(LENGTH_BYTES + length + CHECKSUM_BYTES) {
        return Err(Error::InviteCut);
    }
    match decode(&text[header.len()..])?.split_at_checked(length) {
        Some((body, checksum)) if checksum == short_hash::<CHECKSUM_BYTES>(body) => {
            Ok(body.to_vec())
        }
        _ => Err(Error::InviteDamaged),
    }
}

fn why_no_prefix(line: &str) -> Error {
    let version = line
        .strip_prefix("dotset")
        .and_then(|rest| rest.split_once('-'));
    match version.map(|(version, _)| version.parse::<u32>()) {
        Some(Ok(3..)) => Error::InviteTooNew,
        _ => Error::NotAnInvite,
    }
}

//! The line that lets a new device in.

pub(super) mod text;
mod ticket;

use std::{fmt, str::FromStr, time::Duration};

use self::text::Form;
pub(super) use self::ticket::{Place, Ticket};
use super::{Error, GroupId, Identity, Offer};
use crate::{
    crdt::{decode_whole, encode},
    device::{DeviceName, Grant},
};

/// What a new device needs to join a group.
///
/// It is a short secret that works once, until it expires. The device makes its own key, and the
/// admin that made the invite certifies it when the two first reach each other. An
/// [offline](InviteOptions::offline) invite holds a certified key instead.
///
/// It displays as one line that is safe in a shell, and parses back from that. **The line is a
/// secret**: whoever uses it first is that device. `Debug` does not show it.
#[derive(Clone, Debug)]
pub struct Invite(pub(crate) Offer);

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
        match &self.0 {
            Offer::Ticket(ticket) => ticket.access.grant(),
            Offer::Identity(identity) => identity.grant(),
        }
    }
}

/// The choices for [`Peer::invite_with`](crate::Peer::invite_with).
///
/// The default works once within 24 hours. It is for a plain member, or for a name that is known as
/// a guest, with the grant that it has.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InviteOptions {
    pub(super) admin: bool,
    pub(super) replace: bool,
    pub(super) member: bool,
    pub(super) grant: Option<Grant>,
    pub(super) offline: bool,
    pub(super) lifetime: Option<Duration>,
}

impl InviteOptions {
    /// For how long an invite works, unless [`expires_in`](Self::expires_in) says otherwise.
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);

    /// Whether the device may invite and revoke too.
    pub fn admin(self, admin: bool) -> Self {
        Self { admin, ..self }
    }

    /// Invites a guest. [`Peer::grant`](crate::Peer::grant) changes what it may do later.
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
    /// rebuilt host that keeps its name. For an admin it also replaces the authority, as
    /// [`Peer::revoke`](crate::Peer::revoke) does.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// For how long the invite works, by this device's clock.
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self {
            lifetime: Some(lifetime),
            ..self
        }
    }

    /// Puts a certified key in the invite, for a device that can never reach this one. Such an
    /// invite is a password: it never expires, and works any number of times.
    pub fn offline(self) -> Self {
        Self {
            offline: true,
            ..self
        }
    }
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match &self.0 {
            Offer::Ticket(ticket) => text::wrap(Form::Once, &encode(ticket)),
            Offer::Identity(identity) => {
                let mut body = encode(identity.credentials());
                if let hand_overs @ [_, ..] = identity.lineage().hand_overs() {
                    body.extend(encode(&hand_overs));
                }
                text::wrap(Form::Offline, &body)
            }
        })
    }
}

impl FromStr for Invite {
    type Err = Error;

    fn from_str(pasted: &str) -> Result<Self, Error> {
        let (form, body) = text::unwrap(pasted)?;
        Ok(Self(match form {
            Form::Once => Offer::Ticket(decode_whole(&body).or(Err(Error::InviteDamaged))?),
            Form::Offline => {
                let decoded = decode_whole(&body).map(|credentials| (credentials, Vec::new()));
                let decoded = decoded.or_else(|_| decode_whole(&body));
                let (credentials, hand_overs) = decoded.or(Err(Error::InviteDamaged))?;
                Offer::Identity(Identity::verified(credentials, hand_overs)?)
            }
        }))
    }
}

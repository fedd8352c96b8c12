//! The requests that change who belongs to the group. Only the peer's own account may make them.

use std::time::Duration;

use super::{
    failure::{Code, Failure},
    reply::{CheckedInvite, Count, Done, Invited, Revoked},
    request::{CancelInvites, CheckInvite, Forget, Grant, Invite, Revoke, Rotate},
    session::{Outcome, Session},
};
use crate::{
    peer::Error,
    trust::{InviteOptions, RotateOptions},
};

impl Session<'_> {
    pub fn invite(&mut self, request: Invite) -> Outcome<Invite> {
        let options = InviteOptions::default()
            .admin(request.admin)
            .replace(request.replace);
        let options = match (request.grant, request.member) {
            (None, false) => options,
            (None, true) => options.member(),
            (Some(grant), false) => options.guest(grant),
            (Some(_), true) => return Err(Failure::new(Code::Invalid, "a member has no grant")),
        };
        let options = match (request.expires_in_ms, request.offline) {
            (None, false) => options,
            (None, true) => options.offline(),
            (Some(ms), false) => options.expires_in(Duration::from_millis(ms.get())),
            (Some(_), true) => {
                return Err(Failure::new(
                    Code::Invalid,
                    "an offline invite never expires",
                ));
            }
        };
        self.check_owner()?;
        let devices = self.peer.status().peers;
        let (invite, rotation) =
            self.block_on(self.peer.invite_and_rotate(&request.name, options))?;
        Ok(Invited {
            invite: invite.to_string(),
            known: devices
                .iter()
                .any(|device| device.name.as_str() == request.name),
            grant: invite.grant().cloned(),
            rotation,
        })
    }

    pub fn cancel_invites(
        &mut self,
        CancelInvites { name }: CancelInvites,
    ) -> Outcome<CancelInvites> {
        self.check_owner()?;
        let count = self.block_on(self.peer.cancel_invites(&name))?;
        Ok(Count { count })
    }

    pub fn check_invite(&mut self, CheckInvite { invite }: CheckInvite) -> Outcome<CheckInvite> {
        self.check_owner()?;
        let invite = (invite.parse()).map_err(|error| Failure::new(Code::Invalid, error))?;
        let needed = self.peer.needs(invite)?;
        Ok(CheckedInvite { needed })
    }

    pub fn grant(&mut self, Grant { name, grant }: Grant) -> Outcome<Grant> {
        self.check_owner()?;
        self.block_on(self.peer.grant(&name, grant))?;
        Ok(Done {})
    }

    pub fn revoke(&mut self, Revoke { name, unseen }: Revoke) -> Outcome<Revoke> {
        self.check_owner()?;
        let rotation = self.block_on(self.peer.revoke_and_rotate(&name, unseen))?;
        Ok(Revoked { rotation })
    }

    pub fn rotate(&mut self, request: Rotate) -> Outcome<Rotate> {
        self.check_owner()?;
        let options = RotateOptions::default().dry_run(request.dry_run);
        let options = request.keep.into_iter().fold(options, RotateOptions::keep);
        let options = request.drop.into_iter().fold(options, RotateOptions::drop);
        let options = match (request.ca, request.ca_key) {
            (None, None) => options,
            (Some(ca), Some(key)) => options.authority(ca, key).map_err(Error::from)?,
            _ => return Err(Failure::new(Code::Invalid, "ca and ca_key go together")),
        };
        Ok(self.block_on(self.peer.rotate(options))?)
    }

    pub fn forget(&mut self, Forget { name }: Forget) -> Outcome<Forget> {
        self.check_owner()?;
        self.block_on(self.peer.forget(&name))?;
        Ok(Done {})
    }
}

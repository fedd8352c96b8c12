//! What this device has done as an admin. Nothing of it is passed on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    crdt::{Role, Timestamp},
    device::{DeviceName, Grant},
    trust::{
        Access, AuthorityId, DeviceKey, Error, blob::Blob, error::MAX_INVITES, ruling::Ruling,
    },
};

/// For how long after its expiry an invite is remembered, so that its device is told why it failed.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Issued {
    /// The oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub invites: Vec<IssuedInvite>,
    /// The keys that it certified or kept, with the rights that it last gave them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vouched: Vec<Vouched>,
    /// Its revocations and replacements. A hand-over by an admin that had not heard of one ends it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclusions: Vec<Ruling>,
    /// The authority whose key was last in a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backed_up: Option<AuthorityId>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vouched {
    pub key: DeviceKey,
    pub access: Access,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IssuedInvite {
    pub name: DeviceName,
    pub generation: u64,
    pub access: Access,
    /// Whether its key is to be the successor of the earlier ones.
    pub replaces: bool,
    pub authority: AuthorityId,
    pub secret: Blob,
    pub expires_ms: Timestamp,
    /// What this admin has granted the name since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later_grant: Option<Grant>,
    pub state: InviteState,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InviteState {
    Unused,
    Cancelled,
    /// With the key's id.
    UsedBy(Blob),
}

/// An invite that this device made, and that still works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnusedInvite {
    /// The device that it is for.
    pub name: DeviceName,
    /// The role that it gives.
    pub role: Role,
    /// What that device may do, if it is a guest.
    pub grant: Option<Grant>,
    /// When it stops working, by this device's clock.
    pub expires: Timestamp,
}

impl Issued {
    pub fn add(&mut self, invite: IssuedInvite, now: Timestamp) -> Result<(), Error> {
        (self.invites).retain(|old| now < old.expires_ms.saturating_add(REMEMBERED_FOR));
        if self.invites.len() >= MAX_INVITES {
            let is_over =
                |it: &IssuedInvite| it.state != InviteState::Unused || it.expires_ms <= now;
            let oldest = self.invites.iter().position(is_over);
            self.invites.remove(oldest.ok_or(Error::TooManyInvites)?);
        }
        self.invites.push(invite);
        Ok(())
    }

    pub fn cancel(&mut self, is_meant: impl Fn(&IssuedInvite) -> bool) {
        for invite in &mut self.invites {
            if invite.state == InviteState::Unused && is_meant(invite) {
                invite.state = InviteState::Cancelled;
            }
        }
    }

    pub fn note_exclusion(&mut self, ruling: &Ruling) {
        if matches!(ruling, Ruling::Revoked(_) | Ruling::Replaced(_)) {
            self.exclusions.retain(|old| old.name() != ruling.name());
            self.exclusions.push(ruling.clone());
        }
    }

    pub fn vouch(&mut self, key: &DeviceKey, access: &Access) {
        let is_outdated = |old: &DeviceKey| {
            old == key || (old.name == key.name && old.generation < key.generation)
        };
        self.vouched.retain(|old| !is_outdated(&old.key));
        self.vouched.push(Vouched {
            key: key.clone(),
            access: access.clone(),
        });
    }

    pub fn vouched_for(&self, key: &DeviceKey) -> Option<&Access> {
        let vouched = self.vouched.iter().find(|it| it.key == *key);
        vouched.map(|it| &it.access)
    }
}

impl From<&IssuedInvite> for UnusedInvite {
    fn from(invite: &IssuedInvite) -> Self {
        Self {
            name: invite.name.clone(),
            role: invite.access.role(),
            grant: invite.access.grant().cloned(),
            expires: invite.expires_ms,
        }
    }
}

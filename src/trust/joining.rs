//! The request by which a device redeems its invite, and the answers.
//!
//! The request proves the invite's secret for one public key, so whoever passes it on can get a
//! certificate for no other. The device believes an answer only as far as it can check it.

use std::fmt;

use ring::hmac;
use rustls::SignatureScheme;
use serde::{Deserialize, Serialize};

use super::{
    Certificate, GroupId, Identity, authority::verifying_key, blob::Blob, identity::key_info_of,
    lineage::HandOver, ruling::statement,
};
use crate::{crdt::encode, device::DeviceName};

/// Bytes that the two ends of one TLS connection share, and nobody else has.
pub(crate) type ChannelBinding = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub group: GroupId,
    pub inviter: DeviceName,
    pub name: DeviceName,
    /// The device's SubjectPublicKeyInfo, as DER.
    pub(super) key_info: Blob,
    /// An HMAC of the above, by the invite's secret.
    pub(super) proof: Blob,
    /// The device's signature on the connection over which it sent this.
    pub(super) signature: Blob,
}

impl JoinRequest {
    /// `None` if `identity` has no invite to redeem.
    pub fn new(identity: &Identity, channel: &ChannelBinding) -> Option<Self> {
        use SignatureScheme::*;
        let (ticket, key) = (identity.ticket()?, identity.signing_key());
        let schemes = [
            ED25519,
            ECDSA_NISTP256_SHA256,
            ECDSA_NISTP384_SHA384,
            RSA_PKCS1_SHA256,
        ];
        let signed = statement("join channel", ticket.group, channel);
        let mut request = Self {
            group: ticket.group,
            inviter: ticket.inviter().clone(),
            name: ticket.name.clone(),
            key_info: Blob(key_info_of(key)),
            proof: Blob::default(),
            signature: Blob(key.choose_scheme(&schemes)?.sign(&signed).ok()?),
        };
        request.proof = tag(&ticket.secret, &request.claim());
        Some(request)
    }

    /// Whether it names a kind of key that can be certified, and comes from a holder of `secret`.
    pub(super) fn is_proved_by(&self, secret: &Blob) -> bool {
        is_tag(secret, &self.claim(), &self.proof) && verifying_key(&self.key_info.0).is_some()
    }

    /// Whether the holder of its key is at the other end of `channel`.
    pub(super) fn is_direct(&self, channel: &ChannelBinding) -> bool {
        let signed = statement("join channel", self.group, channel);
        verifying_key(&self.key_info.0)
            .is_some_and(|it| it.verify(&signed, &self.signature.0).is_ok())
    }

    pub(super) fn acceptance(&self, welcome: Welcome, secret: &Blob) -> JoinAnswer {
        let proof = tag(secret, &self.answer_claim("join welcome", &welcome));
        JoinAnswer::Welcome(welcome, proof)
    }

    pub(super) fn refusal(&self, obstacle: JoinObstacle, secret: &Blob) -> JoinAnswer {
        JoinAnswer::Refused(
            obstacle,
            tag(secret, &self.answer_claim("join refusal", &obstacle)),
        )
    }

    /// Whether `answer` to this request comes from a holder of `secret`.
    pub(super) fn is_answered_by(&self, answer: &JoinAnswer, secret: &Blob) -> bool {
        let (claim, proof) = match answer {
            JoinAnswer::Welcome(it, proof) => (self.answer_claim("join welcome", it), proof),
            JoinAnswer::Refused(it, proof) => (self.answer_claim("join refusal", it), proof),
            JoinAnswer::OtherGroup => return false,
        };
        is_tag(secret, &claim, proof)
    }

    fn claim(&self) -> Vec<u8> {
        let fields = encode(&(&self.inviter, &self.name, &self.key_info));
        statement("join request", self.group, &fields)
    }

    fn answer_claim(&self, kind: &str, answer: &impl Serialize) -> Vec<u8> {
        statement(kind, self.group, &encode(&(&self.key_info, answer)))
    }
}

fn tag(secret: &Blob, claim: &[u8]) -> Blob {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &secret.0);
    Blob(hmac::sign(&key, claim).as_ref().into())
}

fn is_tag(secret: &Blob, claim: &[u8], tag: &Blob) -> bool {
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &secret.0), claim, &tag.0).is_ok()
}

/// The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JoinAnswer {
    /// With an HMAC by the invite's secret, since no signature covers all of it.
    Welcome(Welcome, Blob),
    /// With an HMAC by the invite's secret, without which a final obstacle is not believed.
    Refused(JoinObstacle, Blob),
    OtherGroup,
}

impl From<JoinObstacle> for JoinAnswer {
    fn from(obstacle: JoinObstacle) -> Self {
        Self::Refused(obstacle, Blob::default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// The group's first.
    pub(super) authority: Blob,
    pub(super) hand_overs: Vec<HandOver>,
    pub(super) chain: Certificate,
    pub(super) authority_key: Option<Blob>,
}

/// Why a device's invite has not been redeemed. It displays as the cause and the way out.
// The order of the variants is the wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JoinObstacle {
    /// No device of the group has answered.
    NotReached,
    /// A member answered, and is not connected to the admin that made the invite.
    InviterAway,
    /// The group gets too many requests at the moment.
    Busy,
    /// An admin's invite came through a member.
    NeedsDirectLink,
    /// The admin or this device cannot save the result.
    DiskFailing,
    /// The admin has no record of the invite, as after it was restored from a backup.
    Unknown,
    /// Another key has used the invite.
    Used,
    /// The invite has expired.
    Expired,
    /// The invite was cancelled.
    Cancelled,
    /// A later invite has replaced every key of the name.
    Replaced,
    /// The name was revoked.
    Revoked,
    /// The authority was replaced after the invite was made, or its admin was shut out.
    Void,
}

impl JoinObstacle {
    /// Whether the invite can never work, so that the device has stopped asking.
    pub fn is_final(self) -> bool {
        use JoinObstacle::*;
        matches!(self, Used | Expired | Cancelled | Replaced | Revoked | Void)
    }
}

impl fmt::Display for JoinObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotReached => "neither that admin nor a member has answered yet: check that the admin runs, and can be reached",
            Self::InviterAway => "a member answered, and is not connected to that admin: start the admin",
            Self::Busy => "the group gets too many requests to join, so this device will ask again",
            Self::NeedsDirectLink => "an admin's invite needs a direct link to its maker: give this device that one's address",
            Self::DiskFailing => "that admin or this device cannot write to its disk: mend the disk",
            Self::Unknown => "that admin has no record of the invite: get a new one",
            Self::Used => "another machine has used the invite: if that was not yours, replace this name's key; otherwise get an invite under another name",
            Self::Expired => "the invite has expired: get a new one",
            Self::Cancelled => "the invite was cancelled: get a new one",
            Self::Replaced => "a later invite for this name has replaced the invite: use the newest one",
            Self::Revoked => "this name was revoked: get an invite under a new name, for an empty directory",
            Self::Void => "the invite is void, since the group's authority was replaced or that admin was shut out: get a new one",
        })
    }
}

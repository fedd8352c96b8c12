//! Who belongs to the group: certificates, invites, the authority's rulings and the known devices.
//!
//! An [`Identity`] proves which device this is, and the [`Roster`] remembers the others. The
//! authority signs certificates and `ruling`s, and may hand over to a new one, which makes a
//! `lineage`. The `register` merges all that is signed, and says who may do what. Nothing here
//! sends a packet. `docs/running/trust.md` has the model, and `docs/formats.md` the bytes.

mod access;
pub(crate) mod address;
mod algorithms;
mod authority;
mod blob;
mod certificate;
mod error;
pub(crate) mod files;
mod group_id;
mod identity;
pub(crate) mod interfaces;
mod invite;
mod joining;
mod lineage;
mod pki;
mod recode;
mod register;
mod roster;
mod ruling;
#[cfg(feature = "sim")]
mod simulated;
#[cfg(test)]
pub(crate) mod tests;
mod verify;

pub(crate) use access::Access;
pub(crate) use algorithms::provider;
pub(crate) use certificate::{Certificate, DeviceKey, Presented};
pub use error::Error;
pub(crate) use error::{Explain, listed};
pub(crate) use group_id::AuthorityId;
pub use group_id::{GroupId, InvalidGroupId};
pub(crate) use identity::{Identity, MAX_EARLIER_KEYS, Offer};
pub use invite::{Invite, InviteOptions};
pub use joining::JoinObstacle;
pub(crate) use joining::{ChannelBinding, JoinAnswer, JoinRequest};
pub(crate) use lineage::Kinship;
pub use pki::Pki;
pub use recode::{recode_identity, recode_roster};
pub(crate) use register::{Barred, MAX_RECORDS, Record, Records, Rejected};
pub use roster::{Fate, RotateOptions, RotatedDevice, Rotation, UnusedInvite};
pub(crate) use roster::{Forgetting, Gossip, GossipCursor, Roster};
pub(crate) use ruling::{Exclusion, SignedRuling};
pub(crate) use verify::{AnyServer, Verifier};

//! Who belongs to the group: certificates, invites, revocations and the known devices.
//!
//! An [`Identity`] proves which device this is, and the [`Roster`] remembers the others. Nothing
//! here sends a packet. `docs/trust.md` has the model and the formats.

mod access;
pub(crate) mod address;
mod algorithms;
mod authority;
mod blob;
mod earlier;
mod error;
mod exclusion;
pub(crate) mod files;
mod group_id;
mod identity;
pub(crate) mod interfaces;
mod invite;
mod pki;
mod roster;
#[cfg(feature = "sim")]
mod simulated;
#[cfg(test)]
pub(crate) mod tests;
mod verify;

pub(crate) use access::{Access, KnownAccess, grant_in};
pub(crate) use algorithms::provider;
pub(crate) use earlier::EarlierKey;
pub use error::Error;
pub(crate) use error::{Explain, listed};
pub(crate) use exclusion::{DeviceKey, Exclusion, Replacement, Revocation};
pub use group_id::{GroupId, InvalidGroupId};
pub(crate) use identity::Identity;
pub use invite::{Invite, InviteOptions};
pub use pki::Pki;
pub(crate) use roster::{Forgetting, Gossip, GossipCursor, Roster};
pub(crate) use verify::Verifier;

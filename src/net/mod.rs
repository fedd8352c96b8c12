//! Certificates, QUIC and discovery: everything between an invite and a [`Link`].
//!
//! An [`Identity`] proves which device this is, and the [`Roster`] remembers the others. A
//! [`Network`] dials and accepts them, and hands each connection over as a `Link` once both sides
//! have said hello and exchanged revocations. `docs/trust.md` has the model and the formats.

mod accept;
mod address;
mod algorithms;
mod authority;
mod control;
mod diagnosis;
mod dial;
mod discovery;
mod error;
mod files;
mod identity;
mod invite;
mod link;
mod neighbours;
mod network;
mod pki;
mod report;
mod roster;
mod session;
mod socket;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tls;

pub use authority::{GroupId, InvalidGroupId};
pub use error::Error;
pub(crate) use identity::Identity;
pub use invite::Invite;
pub(crate) use link::{Closed, FrameReceiver, FrameSender, Link, LinkControl};
pub(crate) use network::{NetConfig, Network};
pub use pki::Pki;
pub(crate) use report::DeviceReport;
pub use report::{Notice, Problem};
pub(crate) use roster::Roster;

//! QUIC and discovery: everything between the roster and a [`Link`].
//!
//! A [`Network`] dials and accepts the group's devices, and hands each connection over as a `Link`
//! once both sides have exchanged what the authority has signed. `dial`, `accept`, `discovery` and
//! `tunnel` make connections, `greeting` begins each one, `session` runs it, and `local` holds what
//! the sessions share. `joining` redeems invites, and `diagnosis` remembers what went wrong.
//! `docs/formats.md` has the bytes.

mod accept;
mod control;
mod diagnosis;
mod dial;
mod discovery;
mod fleet_file;
mod greeting;
mod join_budget;
mod joining;
mod link;
mod local;
mod multicast;
mod neighbours;
mod network;
mod notice;
mod peer_address;
mod problem;
mod report;
mod session;
mod socket;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;

pub use control::{recode_control, recode_farewell};
pub(crate) use fleet_file::FleetFile;
pub(crate) use link::{Closed, FrameReceiver, FrameSender, Link, LinkControl};
pub(crate) use network::{NetConfig, Network};
pub use notice::Notice;
pub use problem::Problem;
pub(crate) use report::DeviceReport;
pub use tunnel::StreamLink;

//! Push and repair, as a state machine without I/O.
//!
//! A write is *pushed* to every neighbour at once. Pushes may be lost, so neighbours also trade
//! digests of their state, and one that sees a difference *repairs* it: it asks about ever
//! smaller ranges of dots until it has pulled what it lacks. Repair alone is enough to converge.
//!
//! The machine is handed time, randomness, messages and finished commits, and makes every
//! decision. A running peer and the simulator are two drivers of it. `docs/protocol.md`
//! describes the protocol.

// The simulator drives all of it but what only a running peer's status and handle need.
#![cfg_attr(not(feature = "peer-base"), allow(dead_code, unused_imports))]

mod answer;
mod clock;
mod commit;
mod engine;
mod features;
mod gains;
pub mod internals;
mod journal;
mod link;
mod mesh;
mod message;
mod name;
mod pass;
mod push;
mod removals;
mod settings;
#[cfg(test)]
mod tests;
mod turns;
mod wait;

pub use name::{DeviceName, InvalidDeviceName};

pub(crate) use clock::{CLOCK_TOLERANCE, Now};
pub(crate) use commit::Commit;
pub(crate) use engine::{Engine, Event, Frame, LinkId, Made};
pub(crate) use features::{Feature, Features};
pub(crate) use journal::Ticket;
pub(crate) use link::{IDLE_TICK, LinkStatus};
pub(crate) use mesh::{Backoff, MAX_NEIGHBOURS, Mesh, MeshAction};
pub(crate) use message::{FRAME_HEADER, MAX_FRAME, Message, Nonce};
pub(crate) use removals::Removals;
pub(crate) use settings::Settings;
pub(crate) use wait::WaitProgress;

//! Push and repair, as a state machine without I/O.
//!
//! A write is *pushed* to every neighbour at once, or in a large group along a tree. Pushes may be
//! lost, so neighbours also trade digests of their state, and one that sees a difference *repairs*
//! it: it asks about ever smaller ranges of dots until it has pulled what it lacks. Repair alone is
//! enough to converge.
//!
//! The [`Engine`] is handed time, randomness, messages and finished commits, and makes every
//! decision. A running peer and the simulator are two drivers of it. `docs/protocol.md`
//! describes the protocol.

// The simulator drives all of it but what only a running peer's status and handle need.
#![cfg_attr(not(feature = "peer-base"), allow(dead_code, unused_imports))]

mod answer;
mod clock;
mod commit;
mod engine;
mod event;
mod fleet;
mod gains;
mod guests;
pub mod internals;
mod journal;
mod link;
mod mesh;
mod message;
mod pass;
mod push;
mod removals;
mod settings;
mod steady;
#[cfg(test)]
mod tests;
mod tree;
mod turns;
mod wait;

pub(crate) use self::{
    clock::CLOCK_TOLERANCE,
    engine::{Frame, Made},
    fleet::{FLEET_TICK, Fleet, Health, News, Parting, Sighting},
    link::IDLE_TICK,
    mesh::{Backoff, MAX_NEIGHBOURS, Mesh, MeshAction},
    message::{Ask, AskId, Digest, FRAME_HEADER, Item, MAX_FRAME, Maker, Message, TreeMessage},
    removals::Removals,
};
pub use self::{
    clock::Now,
    commit::Commit,
    engine::{Engine, LinkId},
    event::{Changes, Event, Origin},
    guests::{Guest, Refusals},
    journal::Ticket,
    link::LinkStatus,
    message::WaitId,
    settings::Settings,
    wait::WaitProgress,
};

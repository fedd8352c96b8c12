//! Push and repair, as a state machine without I/O.
//!
//! A batch is *pushed* to every neighbour at once, or in a large group along a tree. It is applied
//! only after all that its writer had seen. Neighbours also trade digests with their heads, so one
//! that lacks a push asks for it again, or else runs a *pass*: it asks about ever smaller ranges of
//! one snapshot, and applies all that it lacked in one step. Passes alone are enough to converge.
//!
//! The [`Engine`] is handed time, randomness, messages and finished commits, and makes every
//! decision. A running peer and the simulator are two drivers of it. `docs/formats.md`
//! describes the protocol.

// The simulator drives all of it but what only a running peer's status and handle need.
#![cfg_attr(not(feature = "peer-base"), allow(dead_code, unused_imports))]

mod answer;
mod clock;
mod commit;
mod engine;
mod event;
mod fleet;
mod guests;
pub mod internals;
mod journal;
mod link;
mod mesh;
mod message;
mod pass;
mod push;
mod receipts;
mod settings;
#[cfg(test)]
mod tests;
mod tree;
mod turns;
mod wait;

#[cfg(all(test, feature = "peer-base"))]
pub(crate) use self::event::Removals;
#[cfg(test)]
pub(crate) use self::fleet::{MemberAddress, SentHealth, Sighting};
pub(crate) use self::{
    clock::CLOCK_TOLERANCE,
    commit::{PageChange, Succession, masked},
    engine::{Frame, Made, WAIT_FOR_HEADS},
    fleet::{
        FLEET_TICK, Fleet, FleetMemory, FleetMessage, Health, JobHealth, MAX_DESCRIPTION_BYTES,
        MAX_JOBS, News, OwnNews, Parting, plain_failure, seconds,
    },
    guests::{Before, Carried, Heir, carry_over},
    link::IDLE_TICK,
    mesh::{Backoff, MAX_NEIGHBOURS, Mesh, MeshAction},
    message::{
        Answer, Ask, AskId, Basis, Digest, FRAME_HEADER, Item, MAX_FRAME, Maker, Message, Offer,
        Push, Reading, Standing, TreeMessage,
    },
    receipts::Mark,
};
pub use self::{
    clock::Now,
    commit::Commit,
    engine::{CatchUp, Engine, LinkId},
    event::{Changes, Event, Origin},
    fleet::{JobDescription, JobKind, JobState},
    guests::{Guest, Refusals},
    journal::Ticket,
    link::LinkStatus,
    message::Holdback,
    settings::Settings,
    wait::{WaitId, WaitProgress},
};

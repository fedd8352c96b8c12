//! Replicated sets that sync peer to peer over QUIC, with no server.
//!
//! A remove takes only the additions that it saw, so a concurrent add survives, and a stale
//! message brings nothing back. Every device reads and writes its own copy, online or not.
//!
//! ```
//! # #[cfg(feature = "peer-base")] #[tokio::main] async fn main() -> Result<(), dotset::Error> {
//! use dotset::{Event, Peer};
//!
//! let anywhere = ([127, 0, 0, 1], 0).into();
//! let desk = Peer::builder().name("desk").listen(anywhere).start().await?;
//! let invite = desk.invite("laptop").await?; // One line of text, for the other machine.
//! let laptop = Peer::builder().join(invite).listen(anywhere).start().await?;
//!
//! let mut changes = laptop.strings("banned")?.watch();
//! desk.strings("banned")?.add("203.0.113.7").await?;
//! assert_eq!(changes.next().await, Some(Event::Snapshot(vec![])));
//! assert_eq!(changes.next().await, Some(Event::Added("203.0.113.7".into())));
//! # Ok(()) }
//! # #[cfg(not(feature = "peer-base"))] fn main() {}
//! ```
//!
//! | to | start at |
//! | --- | --- |
//! | sync sets between devices | `Peer`, with the feature `peer` |
//! | sync them over a transport and a disk of your own | [`engine`] |
//! | use the CRDT alone | [`crdt`] |
//! | drop, repeat and delay your own messages | [`faults`] |
//! | test your app through partitions and crashes | `sim`, with the feature `sim` |
//! | test a protocol or a merge of your own, through faults | [`chaos`], [`lab`] |
//!
//! The features `peer` (network and disk) and `cli` (the binary) are on by default. An app
//! wants `default-features = false, features = ["peer"]`.

// Some items serve only `socket`, which needs Unix. What is dead everywhere still shows there.
#![cfg_attr(not(unix), allow(dead_code))]

mod addresses;
#[cfg(feature = "cli")]
mod blocking;
pub mod chaos;
#[cfg(feature = "cli")]
mod cli;
pub mod crdt;
mod device;
pub mod engine;
pub mod faults;
pub mod lab;
#[cfg(feature = "cli")]
mod lists;
mod named;
#[cfg(feature = "sim")]
pub mod sim;
mod sync;
mod words;

#[cfg(feature = "peer-base")]
mod history;
#[cfg(feature = "peer-base")]
mod net;
#[cfg(feature = "peer-base")]
mod os;
#[cfg(feature = "peer-base")]
mod peer;
#[cfg(feature = "peer-base")]
mod private_files;
#[cfg(all(feature = "peer-base", unix))]
pub mod socket;
#[cfg(feature = "peer-base")]
mod store;
#[cfg(feature = "peer-base")]
mod trust;

pub use crdt::{MapId, Policy, Right, SetId};
pub use device::{DeviceName, Grant, InvalidDeviceName, InvalidGrant};
pub use faults::FaultSpec;
#[cfg(feature = "peer-base")]
pub use history::{
    ClockStep, Committed, Filter, Gap, LogItem, Logged, LoggedChange, Retention, Undone,
};
#[cfg(feature = "peer-base")]
pub use net::{Notice, Problem, StreamLink};
#[cfg(feature = "peer-base")]
pub use peer::{
    Authored, Batch, Builder, DeviceStatus, Error, Event, IdentityChange, Map, MapEvent, MapWatch,
    Peer, Replaced, Replacement, Set, Status, Undecodable, Watch,
};
#[cfg(feature = "peer-base")]
pub use peer::{Backup, Contents, Feed, FeedItem, Job, JobError, JobStatus, Log, StatusWatch};
#[cfg(feature = "peer-base")]
pub use store::{Error as StoreError, backup::BackupError};
#[cfg(feature = "peer-base")]
pub use sync::{JobDescription, JobKind, JobState};
#[cfg(feature = "peer-base")]
pub use trust::{
    Error as NetError, Fate, GroupId, InvalidGroupId, Invite, InviteOptions, JoinObstacle, Pki,
    RotateOptions, RotatedDevice, Rotation, UnusedInvite,
};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as run_command;
#[doc(hidden)]
pub use sync::internals;

/// For the fuzzers: each decodes a private format and encodes it again. No part of the API.
#[cfg(feature = "peer-base")]
#[doc(hidden)]
pub mod recode {
    pub use crate::{
        history::recode_history,
        net::{recode_control, recode_farewell},
        trust::{recode_identity, recode_roster},
    };
}

#[cfg(all(doctest, feature = "peer-base"))]
#[doc = include_str!("../README.md")]
struct Readme;

//! A running peer: the sync state machine, driven with a disk, a network and faults.
//!
//! One lock guards all state (`core`). It is never held across I/O or an `await`: each link has
//! a task that reads and one that writes (`link`), and commits go to a thread (`disk`).

mod authored;
mod backup;
mod builder;
mod catch_up;
pub(crate) mod codec;
mod connect;
pub(crate) mod core;
mod disk;
mod error;
mod group;
mod guest;
mod handle;
mod health;
mod link;
mod map;
mod merge;
mod queues;
mod replace;
mod set;
pub(crate) mod setup;
pub(crate) mod shared;
#[cfg(feature = "sim")]
mod simulated;
mod simulator;
mod status;
mod status_watch;
mod subscription;
#[cfg(test)]
mod tests;
mod unsent;
mod watch;
mod write;

pub use authored::Authored;
pub use backup::{Backup, BackupError};
pub use builder::Builder;
pub use codec::Undecodable;
pub use error::Error;
pub use handle::Peer;
pub use health::FailingHook;
pub use map::Map;
pub use replace::{Replaced, Replacement};
pub use set::Set;
pub use setup::IdentityChange;
#[cfg(feature = "sim")]
pub(crate) use simulator::Simulator;
pub use status::{DeviceStatus, Status};
pub use status_watch::StatusWatch;
pub use unsent::recode_unsent;
pub use watch::{Contents, Event, Feed, FeedItem, MapEvent, MapWatch, Watch};
pub use write::Batch;

#[cfg(unix)]
pub(crate) use {codec::to_json, health::VERSION, setup::blocking, subscription::Update};

//! A running peer: the handles that an app holds, and the driver of the engine behind them.
//!
//! [`Peer`] is in `handle`, and holds the `driver`. The other three folders give it its methods.

mod error;
mod handle;

/// Runs the engine on a host. One lock guards all state, and is never held across I/O or an `await`.
mod driver {
    mod catch_up;
    pub(super) mod core;
    pub(super) mod disk;
    pub(super) mod host;
    pub(super) mod jobs;
    mod link;
    pub(super) mod queues;
    pub(super) mod regrant;
    pub(super) mod shared;
    pub(super) mod successor;
    pub(super) mod tasks;
}

/// Reading, writing and watching sets and maps.
mod data {
    pub(super) mod authored;
    pub(super) mod batch;
    pub(super) mod codec;
    pub(super) mod history;
    pub(super) mod map;
    mod range_rights;
    pub(super) mod replace;
    pub(super) mod set;
    #[cfg(unix)]
    pub(super) mod standing;
    mod state;
    pub(super) mod subscription;
    pub(super) mod watch;
    pub(super) mod write;
}

/// The other devices: letting them in, reaching them, waiting for them, and how they are doing.
mod group {
    mod devices;
    pub(super) mod jobs;
    mod membership;
    pub(super) mod status;
    mod wait;
}

/// From a directory, a backup or nothing to a running peer.
mod start {
    pub(super) mod backup;
    pub(super) mod builder;
    pub(super) mod identity;
    mod open;
    #[cfg(feature = "sim")]
    mod simulated;
    pub(super) mod succession;
    pub(super) mod unsent;
}

#[cfg(test)]
mod tests;

pub use data::{
    authored::Authored,
    batch::Batch,
    codec::Undecodable,
    history::Log,
    map::Map,
    replace::{Replaced, Replacement},
    set::Set,
    watch::{Contents, Event, Feed, FeedItem, MapEvent, MapWatch, Watch},
};
#[cfg(unix)]
pub(crate) use data::{
    codec::to_json,
    standing::{Standing, StandingUpdate},
    subscription::Update,
};
#[cfg(feature = "sim")]
pub(crate) use driver::{disk::Save, host::Host};
#[cfg(unix)]
pub(crate) use driver::{host::blocking, jobs::Reader, tasks::VERSION};
#[cfg(unix)]
pub(crate) use error::describe_holdback;
pub use error::{Error, JobError};
pub use group::{
    jobs::{Job, JobStatus},
    status::{DeviceStatus, Status, StatusWatch},
};
pub use handle::{IdentityChange, Peer};
pub use start::{backup::Backup, builder::Builder};

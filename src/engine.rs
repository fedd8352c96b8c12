//! dotset's sync with no I/O, for a transport and a disk of your own. `Peer` is built on it.
//!
//! An [`Engine`] holds a replica and makes every decision. You hand it the time, frames and finished
//! commits. After any such input, take its output:
//!
//! | call | and then |
//! | --- | --- |
//! | [`poll_frame`](Engine::poll_frame), for each link that has room | send the frame |
//! | [`poll_commit`](Engine::poll_commit) | store it, and call [`handle_saved`](Engine::handle_saved) |
//! | [`poll_event`](Engine::poll_event) | update your view, or tell whoever waits |
//! | [`poll_timeout`](Engine::poll_timeout) | call [`handle_timeout`](Engine::handle_timeout) at that time |
//!
//! Frames may be lost, repeated and reordered. The engine neither authenticates nor encrypts.
//!
//! ```
//! use std::time::Duration;
//! use dotset::{crdt::{Timestamp, Write}, engine::{Engine, Now, Settings}};
//!
//! // Outside a test, the wall clock is `SystemTime::now().into()`, or a browser's `Date.now()`.
//! let now = Now::new(Duration::ZERO, Timestamp::from_millis(1_800_000_000_000));
//! // And draw these from the system, as `getrandom::u64` does.
//! let mut desk = Engine::new(Settings::default(), || fastrand::Rng::with_seed(1).u64(..), now);
//! let mut laptop = Engine::new(Settings::default(), || fastrand::Rng::with_seed(2).u64(..), now);
//! let to_laptop = desk.open_link("laptop".parse()?, now);
//! let to_desk = laptop.open_link("desk".parse()?, now);
//!
//! let banned = "banned".parse()?;
//! desk.write(&[Write::add(&banned, "203.0.113.7")], now)?;
//! while let Some(frame) = desk.poll_frame(&to_laptop, now) {
//!     laptop.handle_frame(&to_desk, &frame, now)?;
//! }
//! assert!(laptop.replica().contains(&banned, "203.0.113.7"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::sync::{
    CatchUp, Changes, Commit, Engine, Event, Guest, Holdback, LinkId, LinkStatus, Now, Origin,
    Refusals, Settings, Ticket, WaitId, WaitProgress,
};

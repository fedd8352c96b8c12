//! Seeded, checked, shrinkable runs of the code that real peers run.
//!
//! A simulated peer is the shipped sync state machine with a simulated disk, clock and network.
//! Time is virtual, so a minute takes milliseconds and a seed always gives the same run. A judge
//! follows every write and every message in a record of its own, and holds each peer to it.
//!
//! To put a protocol of your own through the same faults and mishaps, implement [`Protocol`].
//!
//! Use a [`Group`] to tell a story by hand:
//!
//! ```
//! use dotset::chaos::Group;
//!
//! let bans = "bans".parse()?;
//! let mut group = Group::new(3, 7);
//! group.partition(&[0]);
//! group.add(0, &bans, "203.0.113.7")?;
//! group.add(1, &bans, "198.51.100.2")?;
//! group.heal();
//! group.assert_converged();
//! assert_eq!(group.members(2, &bans).len(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Or let a [`Plan`] draw a [`Schedule`] from each seed, as `dotset chaos` does:
//!
//! ```
//! use dotset::chaos::{Flaw, Invariant, Plan};
//!
//! let mut plan = Plan::default();
//! plan.ops = Some(20);
//! assert_eq!(plan.schedule(1)?.run().violation, None);
//!
//! plan.flaw = Some(Flaw::EarlyAck);
//! let mut schedules = (0..100).flat_map(|seed| plan.schedule(seed));
//! let failing = schedules.find(|schedule| schedule.run().violation.is_some());
//! let small = failing.expect("a flaw that shows").shrink();
//! assert_eq!(small.run().violation.unwrap().invariant, Invariant::Durability);
//! println!("{small}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "sim")]
pub(crate) mod app;
mod captions;
mod draw;
mod engine;
mod findings;
mod format;
mod group;
mod judge;
mod kinds;
mod operation;
mod outcome;
mod plan;
mod protocol;
#[cfg(feature = "peer-base")]
mod quic;
pub(crate) mod report;
mod schedule;
mod shrink;
mod step;
mod trace;
mod trial;
mod world;

pub use crate::named::UnknownName;
/// The seeded random numbers that a [`Trial`] hands out.
pub use fastrand::Rng;
pub(crate) use findings::{Ending, Findings};
pub use format::InvalidSchedule;
pub use group::Group;
pub use kinds::{Flaw, Invariant, Maps, Mishap, Topology, Workload};
pub use outcome::{Outcome, Stats, Violation};
pub use plan::{InvalidPlan, Plan};
pub use protocol::{Call, History, Io, Protocol, Rules, Ticket};
#[cfg(feature = "peer-base")]
pub use quic::QuicError;
pub use schedule::Schedule;
pub(crate) use trace::Trace;
use trace::{Moment, MomentKind, PeerSample, Sample};
pub use trial::{Report, Trial};

//! A seeded schedule that drops, duplicates, delays and blocks whole messages, of any type.
//!
//! A peer runs one between its sync and its QUIC streams, which never lose or reorder anything
//! themselves. It does no I/O and reads no clock, so it fits around your own messages too:
//!
//! ```
//! use std::time::Duration;
//! use dotset::faults::{Faults, Traffic};
//!
//! let mut faults = Faults::new("drop=0.3,duplicate=0.2,delay=0ms..200ms".parse()?, 7);
//! let laptop = "laptop".parse()?;
//! for number in 0..100 {
//!     faults.send(&laptop, number, Traffic::push(4), Duration::ZERO);
//! }
//!
//! let later = Duration::from_millis(200);
//! let arrived: Vec<u32> = std::iter::from_fn(|| faults.poll(&laptop, later)).collect();
//! let counts = faults.counts();
//! assert_eq!(arrived.len() as u64, 100 - counts.dropped + counts.duplicated);
//! assert!(!arrived.is_sorted());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod delivery;
mod schedule;
mod spec;

pub use delivery::Delivery;
pub use schedule::{FaultCounts, Faults, Traffic};
pub use spec::{FaultSpec, InvalidFaultSpec};

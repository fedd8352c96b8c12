//! Your app's own code on real [`Peer`](crate::Peer)s, with simulated links, disks and clocks, in virtual time.
//!
//! Tell one story by hand with a [`Simulation`]. Or implement [`App`], and let seeds draw the
//! operations, partitions and crashes: a failure is shrunk to a few steps, which replay from a file.
//! Both are for a plain `#[test]`, and make a tokio runtime of their own.
//!
//! This needs the feature `sim`, so ask for that under `[dev-dependencies]`.

pub use crate::chaos::app::{App, Group, Rules, Simulation};

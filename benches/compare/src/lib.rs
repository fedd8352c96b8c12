//! Measures dotset beside its alternatives. `docs/speed.md` has each row's method.

mod bare_quinn;
pub mod chart;
pub mod churn;
pub mod guest_heaps;
#[cfg(feature = "alternatives")]
mod iroh_nodes;
pub mod machine;
pub mod members;
mod peers;
pub mod probe;
pub mod rows;
pub mod sets;
pub mod table;
pub mod views;

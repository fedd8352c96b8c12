//! Measures dotset beside its alternatives. `docs/speed.md` has each row's method.

pub mod chart;
#[cfg(feature = "alternatives")]
mod iroh_nodes;
pub mod machine;
pub mod members;
mod peers;
pub mod probe;
pub mod rows;
pub mod sets;
pub mod table;

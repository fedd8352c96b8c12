//! Replicated sets that sync peer to peer.

pub mod chaos;
pub mod crdt;
pub mod faults;
pub mod lab;
#[cfg(feature = "peer")]
#[allow(dead_code, unused_imports)]
mod net;
#[cfg(feature = "peer")]
#[allow(dead_code)]
mod store;
pub mod sync;

#[cfg(feature = "peer")]
pub use store::Error as StoreError;

#[doc(hidden)]
pub use sync::internals;

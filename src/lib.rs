//! Replicated sets that sync peer to peer.

pub mod crdt;
pub mod faults;
pub mod sync;

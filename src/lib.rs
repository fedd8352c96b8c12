//! Replicated sets that sync peer to peer.

pub mod crdt;
pub mod sync;

//! Replicated sets that sync peer to peer.

pub mod sync;

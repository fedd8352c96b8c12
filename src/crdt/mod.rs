//! Observed-remove sets and maps, with no I/O: usable alone over any transport.
//!
//! Every write that makes something gets a name, a [`Dot`]: its [`Writer`] and that writer's
//! next counter. The dot names one [`Entry`]: a set, a member and a [`Mark`]. At a [`Replica`]
//! each dot is in one of three states, and only ever moves right:
//!
//! ```text
//! unseen  <  live(entry)  <  removed
//! ```
//!
//! A merge takes the larger state, dot by dot, and that is the whole CRDT. A remove names the
//! dots that it saw, so it cannot touch a concurrent add, and a stale add finds its dot already
//! removed. There are no tombstones: a replica keeps the live entries and the exact ranges of
//! dots that it has seen, and *removed* means seen and not live.
//!
//! A write returns a [`Delta`], which speaks of a few dots and says nothing of the others.
//! Deltas may be merged in any order, any number of times.
//!
//! ```
//! use dotset::crdt::{Replica, SetId, Writer};
//!
//! let beacons: SetId = "beacons".parse()?;
//! // Draw each writer at random, afresh at every start.
//! let (mut a, mut b) = (Replica::new(Writer::new(1)), Replica::new(Writer::new(2)));
//! let first = a.add(&beacons, "north")?;
//! b.merge(&first);
//!
//! let remove = a.remove(&beacons, "north")?;
//! let concurrent = b.add(&beacons, "north")?;
//! a.merge(&concurrent);
//! b.merge(&remove);
//! assert!(a.contains(&beacons, "north"));
//!
//! assert!(b.merge(&first).is_empty(), "a stale message changes nothing");
//! assert_eq!(a.fingerprint(), b.fingerprint());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Some snapshots and checks serve only a running peer.
#![cfg_attr(not(feature = "peer-base"), allow(dead_code, unused_imports))]

mod author;
mod blocks;
mod bytes;
mod change;
mod claim;
mod delta;
mod dot;
mod dot_set;
mod entry;
mod expiry;
mod filter;
mod fingerprint;
mod former_view;
mod guests;
mod heads;
mod index;
mod keys;
mod kind;
mod map;
mod marks;
mod member;
mod merge;
#[cfg(feature = "peer-base")]
mod pattern;
mod policy;
mod postings;
mod provenance;
mod ranges;
mod read;
mod replica;
mod right;
mod seen;
mod set_id;
mod shared_slab;
mod snapshot;
mod staged;
mod stamp;
mod sum_map;
mod time;
mod wire;
mod write;

pub use author::{Author, Role};
pub use change::{Change, ChangeKind, MapChange, Merged};
pub use delta::{DecodeError, Delta};
pub use dot::{Dot, Run, Writer};
pub use dot_set::DotSet;
pub use entry::{Entry, Mark, MarkKind};
pub use fingerprint::Fingerprint;
pub use kind::Kind;
pub use map::{LiveValue, MapSummary, Put};
pub use member::Member;
pub use provenance::Attributed;
pub use read::{LiveMark, SetSummary};
pub use replica::Replica;
pub use right::Right;
pub use set_id::{InvalidSetId, MapId, Policy, SetId};
pub use stamp::Stamp;
pub use time::Timestamp;
pub use write::{Action, Write, WriteError};

pub(crate) use blocks::{BLOCK_LEN, Block};
pub(crate) use change::Moves;
pub(crate) use claim::{Claim, ClaimKind, Item};
pub(crate) use delta::Packer;
pub(crate) use dot::Span;
pub(crate) use filter::Filter;
pub(crate) use former_view::FormerView;
pub(crate) use heads::{Batches, Heads, Ledger, Order};
#[cfg(feature = "peer-base")]
pub(crate) use pattern::SetPattern;
pub(crate) use policy::check_alone;
pub(crate) use ranges::{ExactState, Frozen, Ranges};
pub(crate) use seen::Seen;
pub(crate) use set_id::{name_matches, pattern_covers};
pub(crate) use snapshot::Snapshot;
pub(crate) use staged::Staged;
pub(crate) use wire::{WireDelta, WireDots, compact_dots, decode_whole, encode, encode_live};

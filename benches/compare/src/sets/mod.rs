//! dotset's kernel, std's collections and the other libraries, behind one interface.
//!
//! A map is measured as a set of its keys, in which each key has a copy of itself for its value.

#[cfg(feature = "alternatives")]
mod alternatives;
#[cfg(feature = "alternatives")]
mod crdts;
mod kernel;
mod local;
mod subject;

use anyhow::{Result, ensure};

#[cfg(feature = "alternatives")]
pub use self::{
    alternatives::{Automerge, Loro, Yrs},
    crdts::{CrdtsMap, Orswot},
};
pub use self::{
    kernel::{Kernel, KernelMap},
    local::{FastHashSet, StdMap, StdSet},
    subject::{Library, Shape, Subject},
};

use crate::members::Members;

/// The name of the set or the map.
pub const SET_NAME: &str = "members";

/// A set of strings.
pub trait Set: Sized {
    /// An empty set. Those that are to meet need different numbers.
    fn new(writer: u8) -> Self;
    /// Adds `member` as a write of its own, committed and not encoded.
    fn add(&mut self, member: &str) -> Result<()>;
    fn contains(&self, member: &str) -> bool;
    fn count(&self) -> usize;

    /// The set of `members`, added one by one.
    fn of(members: &Members) -> Result<Self> {
        let mut set = Self::new(0);
        members.iter().try_for_each(|member| set.add(member))?;
        Ok(set)
    }

    /// Fails unless the set holds exactly `expected`.
    fn check<'a>(&self, expected: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut count = 0;
        for member in expected {
            ensure!(self.contains(member), "{member} is missing");
            count += 1;
        }
        ensure!(
            self.count() == count,
            "{} members instead of {count}",
            self.count()
        );
        Ok(())
    }
}

/// A set that can tell another what it did.
pub trait Replicated: Set {
    /// A remote write, decoded as far as the library allows.
    type Delta;

    /// Adds `member`, and returns the bytes to send.
    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>>;
    fn decode(bytes: &[u8]) -> Result<Self::Delta>;
    fn merge(&mut self, delta: Self::Delta) -> Result<()>;
}

/// What the rows on bytes need, which are for sets only.
pub trait Repairable: Replicated {
    fn remove(&mut self, member: &str) -> Result<()>;
    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>>;
    /// The whole state, encoded.
    fn save(&mut self) -> Result<Vec<u8>>;
    fn merge_saved(&mut self, saved: &[u8]) -> Result<()>;
    /// Learns all that `ahead` knows, as on reconnecting. Returns the bytes sent both ways.
    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize>;
}

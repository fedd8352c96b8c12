//! dotset's kernel, `HashSet` and the other libraries, behind one interface.

#[cfg(feature = "alternatives")]
mod alternatives;
mod kernel;

use std::collections::HashSet;

use anyhow::{Result, ensure};

#[cfg(feature = "alternatives")]
pub use alternatives::{Automerge, Loro, Orswot, Yrs};
pub use kernel::Kernel;

use crate::members::Members;

/// The name of the set, or of the map that stands in for one.
pub const SET_NAME: &str = "members";

/// A set of strings.
pub trait Set: Sized {
    /// An empty set. Those that are to meet need different numbers.
    fn new(writer: u8) -> Self;
    /// Adds `member` as a write of its own, committed and not encoded.
    fn add(&mut self, member: &str) -> Result<()>;
    fn remove(&mut self, member: &str) -> Result<()>;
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
    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>>;
    fn decode(bytes: &[u8]) -> Result<Self::Delta>;
    fn merge(&mut self, delta: Self::Delta) -> Result<()>;
    /// The whole state, encoded.
    fn save(&mut self) -> Result<Vec<u8>>;
    fn merge_saved(&mut self, saved: &[u8]) -> Result<()>;
    /// Learns all that `ahead` knows, as on reconnecting. Returns the bytes sent both ways.
    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize>;
}

impl Set for HashSet<String> {
    fn new(_writer: u8) -> Self {
        Self::default()
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.insert(member.to_owned());
        Ok(())
    }

    fn remove(&mut self, member: &str) -> Result<()> {
        HashSet::remove(self, member);
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        HashSet::contains(self, member)
    }

    fn count(&self) -> usize {
        self.len()
    }
}

/// Names an implementation of [`Replicated`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Library {
    Dotset,
    #[cfg(feature = "alternatives")]
    Crdts,
    #[cfg(feature = "alternatives")]
    Yrs,
    #[cfg(feature = "alternatives")]
    Loro,
    #[cfg(feature = "alternatives")]
    Automerge,
}

impl Library {
    /// Those in this build, dotset first.
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as clap::ValueEnum>::value_variants().iter().copied()
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// `count`, or a `divisor`th of it for the one library that would take minutes.
    pub fn affordable(self, count: usize, divisor: usize) -> usize {
        if self.name() == "automerge" {
            count / divisor
        } else {
            count
        }
    }
}

/// Calls a function that is generic over [`Replicated`], for the given [`Library`].
#[macro_export]
macro_rules! with_library {
    ($library:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::sets::{self, Library};
        match $library {
            Library::Dotset => $function::<sets::Kernel>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Crdts => $function::<sets::Orswot>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Yrs => $function::<sets::Yrs>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Loro => $function::<sets::Loro>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Automerge => $function::<sets::Automerge>($($argument),*),
        }
    }};
}

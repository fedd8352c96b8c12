//! Hashes that add up, so that any range of dots has one.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Sub},
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128, xxh3_128_with_seed};

use super::{Dot, Entry, Run};

/// 128 bits that are equal when two replicas hold the same state, however they came by it.
///
/// It is no cryptographic hash: it detects differences between replicas that trust each other.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "postcard::fixint::le")] u128);

/// A sum of hashes, modulo 2^128.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct HashSum(u128);

impl HashSum {
    pub fn of_entry(dot: Dot, Entry { set, body }: &Entry) -> Self {
        let seed = xxh3_64_with_seed(&dot_bytes(dot), set.digest());
        Self(xxh3_128_with_seed(body.bytes(), seed))
    }

    /// Adjacent runs telescope, so the sum does not depend on how the dots are cut into runs.
    pub fn of_seen(run: Run) -> Self {
        let hash = |dot| Self(xxh3_128(&dot_bytes(dot)));
        hash(run.span().end) - hash(run.span().start)
    }
}

impl Fingerprint {
    /// That of two states together, if they share no dot.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    pub(crate) fn minus(self, part: Self) -> Self {
        Self(self.0.wrapping_sub(part.0))
    }
}

fn dot_bytes(dot: Dot) -> [u8; 16] {
    (u128::from(dot.counter) << 64 | u128::from(dot.writer.bits())).to_le_bytes()
}

impl Add for HashSum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl AddAssign for HashSum {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for HashSum {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

impl Sum for HashSum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self::default(), Add::add)
    }
}

impl From<HashSum> for Fingerprint {
    fn from(sum: HashSum) -> Self {
        Self(sum.0)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

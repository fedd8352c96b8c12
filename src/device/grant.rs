//! What a guest may do.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::crdt::{InvalidSetId, Policy, Right, SetId, name_matches, pattern_covers};

/// The sets and maps that a guest may use, by name, and how many entries it may have in them.
///
/// A right holds for a name under every policy. The default grant allows nothing.
///
/// ```
/// use dotset::{Grant, Right};
///
/// let grant = Grant::default().with(Right::Add, "bans")?.with(Right::Read, "dns-*")?;
/// assert_eq!(grant.right("dns-lan"), Some(Right::Read));
/// assert_eq!(grant.right("keys"), None);
/// # Ok::<(), dotset::InvalidGrant>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Listed", try_from = "Listed")]
pub struct Grant {
    rights: BTreeMap<String, Right>,
    quota: u64,
}

/// The grant cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidGrant {
    /// The pattern is no set's name.
    #[error("a grant names sets without their policy, and {0}")]
    Name(InvalidSetId),
    /// It would have too many patterns.
    #[error("a grant has at most {} names: let some end in *", Grant::MAX_PATTERNS)]
    TooMany,
}

/// A grant as it is stored and shown.
#[derive(Serialize, Deserialize)]
struct Listed {
    read: Vec<String>,
    add: Vec<String>,
    write: Vec<String>,
    quota: u64,
}

impl Default for Grant {
    fn default() -> Self {
        Self {
            rights: BTreeMap::new(),
            quota: Self::DEFAULT_QUOTA,
        }
    }
}

impl Grant {
    /// How many entries a guest may have, unless its grant says otherwise.
    pub const DEFAULT_QUOTA: u64 = 100_000;
    /// The most names and patterns in a grant.
    pub const MAX_PATTERNS: usize = 32;

    /// Also gives `right` for the name `pattern`, or if that ends in `*`, for each name that starts so.
    pub fn with(mut self, right: Right, pattern: &str) -> Result<Self, InvalidGrant> {
        SetId::new(pattern, Policy::AddWins).map_err(InvalidGrant::Name)?;
        let held = self.rights.entry(pattern.into()).or_insert(right);
        *held = right.max(*held);
        if self.rights.len() > Self::MAX_PATTERNS {
            return Err(InvalidGrant::TooMany);
        }
        Ok(self)
    }

    /// Allows `quota` unexpired entries, in all sets and maps together.
    pub fn with_quota(self, quota: u64) -> Self {
        Self { quota, ..self }
    }

    /// The greatest right that it gives for `name`.
    pub fn right(&self, name: &str) -> Option<Right> {
        let matching = (self.patterns()).filter(|(pattern, _)| name_matches(pattern, name));
        matching.map(|(_, right)| right).max()
    }

    /// The names and patterns that it allows reading, which are all that it has.
    pub(crate) fn readable(&self) -> Vec<String> {
        self.rights.keys().cloned().collect()
    }

    /// Whether it allows reading every name that `other` does.
    pub(crate) fn reads_all_of(&self, other: &Self) -> bool {
        (other.patterns()).all(|(pattern, _)| self.covers(pattern, Right::Read))
    }

    /// Whether it gives every right to add or write that `other` does.
    pub(crate) fn writes_all_of(&self, other: &Self) -> bool {
        (other.patterns()).all(|(pattern, right)| right < Right::Add || self.covers(pattern, right))
    }

    /// Whether it gives `right` for every name that `wanted` matches.
    fn covers(&self, wanted: &str, right: Right) -> bool {
        (self.patterns()).any(|(pattern, held)| held >= right && pattern_covers(pattern, wanted))
    }

    /// Its names and patterns, sorted, each with its right.
    pub fn patterns(&self) -> impl Iterator<Item = (&str, Right)> {
        self.rights
            .iter()
            .map(|(pattern, &right)| (pattern.as_str(), right))
    }

    /// How many unexpired entries the guest may have.
    pub fn quota(&self) -> u64 {
        self.quota
    }

    /// Equal grants have equal bytes.
    #[cfg(any(test, feature = "peer-base"))]
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        crate::crdt::encode(self)
    }
}

impl From<Grant> for Listed {
    fn from(grant: Grant) -> Self {
        let with = |wanted| {
            let patterns = grant.patterns().filter(|&(_, right)| right == wanted);
            patterns.map(|(pattern, _)| pattern.into()).collect()
        };
        Self {
            read: with(Right::Read),
            add: with(Right::Add),
            write: with(Right::Write),
            quota: grant.quota,
        }
    }
}

impl TryFrom<Listed> for Grant {
    type Error = InvalidGrant;

    fn try_from(listed: Listed) -> Result<Self, InvalidGrant> {
        let lists = [
            (Right::Read, listed.read),
            (Right::Add, listed.add),
            (Right::Write, listed.write),
        ];
        lists.iter().try_fold(
            Self::default().with_quota(listed.quota),
            |grant, (right, patterns)| {
                patterns
                    .iter()
                    .try_fold(grant, |grant, pattern| grant.with(*right, pattern))
            },
        )
    }
}

/// Such as `add bans, read dns, up to 100000 entries`.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (pattern, right) in self.patterns() {
            write!(f, "{right} {pattern}, ")?;
        }
        write!(f, "up to {} entries", self.quota)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_matching_right_holds_and_the_bytes_are_fixed() {
        let grant = Grant::default().with(Right::Read, "b*").unwrap();
        let grant = grant.with(Right::Add, "bans").unwrap().with_quota(300);
        let rights = ["bans", "bans2", "a"].map(|name| grant.right(name));
        assert_eq!(rights, [Some(Right::Add), Some(Right::Read), None]);
        assert_eq!(grant.to_bytes(), b"\x01\x02b*\x01\x04bans\x00\xac\x02");
        assert_eq!(
            crate::crdt::decode_whole(&grant.to_bytes()),
            Ok(grant.clone())
        );
        assert!(grant.with(Right::Read, "bans:map").is_err());
    }
}

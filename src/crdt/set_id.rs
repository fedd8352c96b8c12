//! What names a set or a map: a name and a policy code.

use std::{fmt, str::FromStr, sync::Arc};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What adds and removes do in a set, and so who wins when they are concurrent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// A remove takes only the adds that it saw, so a concurrent add survives.
    #[default]
    AddWins = 0,
    /// An add cancels only the removes that it saw, so a concurrent remove prevails.
    RemoveWins = 1,
    /// A member that was removed can never be added again.
    TwoPhase = 2,
    /// Nothing can be removed.
    GrowOnly = 3,
}

impl Policy {
    /// Every policy of this release.
    pub const ALL: &[Self] = &[
        Self::AddWins,
        Self::RemoveWins,
        Self::TwoPhase,
        Self::GrowOnly,
    ];

    /// The policy as it is spelled after a set's name, such as `remove-wins`.
    pub fn name(self) -> &'static str {
        match self {
            Self::AddWins => "add-wins",
            Self::RemoveWins => "remove-wins",
            Self::TwoPhase => "two-phase",
            Self::GrowOnly => "grow-only",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Policy {
    type Err = InvalidSetId;

    fn from_str(name: &str) -> Result<Self, InvalidSetId> {
        let policy = Self::ALL.iter().find(|policy| policy.name() == name);
        policy
            .copied()
            .ok_or_else(|| InvalidSetId::UnknownPolicy(name.chars().take(64).collect()))
    }
}

// The policy codes of entries that belong to no set.
const MAP: u8 = 4;
const BIRTHS: u8 = 5;
const STAMPS: u8 = 6;
const KIND: u8 = 7;

/// The text cannot name a set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSetId {
    /// The name is empty or too long.
    #[error("a set's name has 1 to {max} bytes, and this one has {0}", max = SetId::MAX_NAME_LEN)]
    Length(usize),
    /// The name holds a colon or a control character.
    #[error("a set's name cannot hold {0:?}")]
    Character(char),
    /// What follows the colon is no policy.
    #[error(
        "{0:?} follows a colon and is no policy: use add-wins, remove-wins, two-phase or grow-only"
    )]
    UnknownPolicy(String),
    /// A map was asked for, and something else than `map` follows the colon.
    #[error("a map is spelled NAME or NAME:map, so it cannot end in :{0}")]
    NotAMap(String),
}

/// A set's identity, spelled `NAME` (add-wins) or `NAME:POLICY`. Cheap to clone.
///
/// The policy is part of the identity, so a set needs no declaration, and two devices cannot
/// disagree about it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetId(Arc<Parts>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Parts {
    name: Box<str>,
    /// Kept as it came, so that a later release's policy passes through unchanged.
    policy_code: u8,
    digest: u64,
}

impl SetId {
    /// The longest name, in bytes.
    pub const MAX_NAME_LEN: usize = 255;

    /// The set `name` under `policy`.
    pub fn new(name: &str, policy: Policy) -> Result<Self, InvalidSetId> {
        Self::with_code(name, policy as u8)
    }

    /// The set for a title that may hold a colon, which a name cannot: `:` is spelled `%3A`, and
    /// `%` is spelled `%25`. [`text`](Self::text) gives the title back.
    pub fn from_text(text: &str, policy: Policy) -> Result<Self, InvalidSetId> {
        Self::new(&name_for(text), policy)
    }

    /// The title that [`from_text`](Self::from_text) made this name of.
    pub fn text(&self) -> String {
        self.name().replace("%3A", ":").replace("%25", "%")
    }

    pub(crate) fn with_code(name: &str, policy_code: u8) -> Result<Self, InvalidSetId> {
        if !(1..=Self::MAX_NAME_LEN).contains(&name.len()) {
            return Err(InvalidSetId::Length(name.len()));
        }
        if let Some(bad) = name.chars().find(|&c| c == ':' || c.is_control()) {
            return Err(InvalidSetId::Character(bad));
        }
        Ok(Self::unchecked(name, policy_code))
    }

    fn unchecked(name: &str, policy_code: u8) -> Self {
        let digest = xxh3_64_with_seed(name.as_bytes(), policy_code.into());
        Self(Arc::new(Parts {
            name: name.into(),
            policy_code,
            digest,
        }))
    }

    pub(crate) fn of_births() -> Self {
        Self::unchecked("births", BIRTHS)
    }

    /// Where the stamps of this set or map go.
    pub(super) fn for_stamps(&self) -> Self {
        Self::unchecked(self.name(), STAMPS)
    }

    /// Where the kind of this name is declared.
    pub(crate) fn for_kind(&self) -> Self {
        Self::unchecked(self.name(), KIND)
    }

    #[inline]
    pub(crate) fn holds_kind(&self) -> bool {
        self.0.policy_code == KIND
    }

    pub(crate) fn holds_births(&self) -> bool {
        self.0.policy_code == BIRTHS
    }

    pub(crate) fn holds_stamps(&self) -> bool {
        self.0.policy_code == STAMPS
    }

    /// Births, stamps and kinds, which no list or count of entries shows.
    pub(crate) fn is_bookkeeping(&self) -> bool {
        self.holds_births() || self.holds_stamps() || self.holds_kind()
    }

    /// The name, without the policy.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The policy. It is `None` for a [map](Self::as_map), and for a policy from a later release,
    /// whose sets are relayed but never read.
    #[inline]
    pub fn policy(&self) -> Option<Policy> {
        Policy::ALL.get(usize::from(self.0.policy_code)).copied()
    }

    /// The map that this names, if it came from one of a map's entries or writes.
    pub fn as_map(&self) -> Option<MapId> {
        self.is_map().then(|| MapId(self.clone()))
    }

    #[inline]
    pub(crate) fn is_map(&self) -> bool {
        self.0.policy_code == MAP
    }

    pub(crate) fn policy_code(&self) -> u8 {
        self.0.policy_code
    }

    /// A hash of the name and policy, the same on every replica.
    #[inline]
    pub(crate) fn digest(&self) -> u64 {
        self.0.digest
    }
}

fn name_for(text: &str) -> String {
    text.replace('%', "%25").replace(':', "%3A")
}

impl FromStr for SetId {
    type Err = InvalidSetId;

    fn from_str(text: &str) -> Result<Self, InvalidSetId> {
        match text.split_once(':') {
            Some((name, policy)) => Self::new(name, policy.parse()?),
            None => Self::new(text, Policy::AddWins),
        }
    }
}

impl fmt::Display for SetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.policy() {
            Some(Policy::AddWins) => f.pad(self.name()),
            Some(policy) => f.pad(&format!("{}:{policy}", self.name())),
            None if self.is_map() => f.pad(&format!("{}:map", self.name())),
            None => f.pad(&format!("{}:policy-{}", self.name(), self.policy_code())),
        }
    }
}

impl fmt::Debug for SetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A map's identity, spelled `NAME:map`. The bare name parses too. Cheap to clone.
///
/// A map and a set with the same name have nothing to do with each other.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MapId(SetId);

impl MapId {
    /// The map `name`.
    pub fn new(name: &str) -> Result<Self, InvalidSetId> {
        SetId::with_code(name, MAP).map(Self)
    }

    /// The map for a title that may hold a colon, as [`SetId::from_text`] spells it.
    pub fn from_text(text: &str) -> Result<Self, InvalidSetId> {
        Self::new(&name_for(text))
    }

    /// The title that [`from_text`](Self::from_text) made this name of.
    pub fn text(&self) -> String {
        self.0.text()
    }

    /// The name, without `:map`.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

/// The id that the map's entries and writes carry.
impl AsRef<SetId> for MapId {
    fn as_ref(&self) -> &SetId {
        &self.0
    }
}

impl FromStr for MapId {
    type Err = InvalidSetId;

    fn from_str(text: &str) -> Result<Self, InvalidSetId> {
        match text.split_once(':') {
            None => Self::new(text),
            Some((name, "map")) => Self::new(name),
            Some((_, other)) => Err(InvalidSetId::NotAMap(
                other.escape_debug().take(64).collect(),
            )),
        }
    }
}

impl fmt::Display for MapId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for MapId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whether `name` is `pattern`, or if that ends in `*`, starts with the rest of it.
pub(crate) fn name_matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    }
}

/// Whether `wide` matches every name that `pattern` does.
pub(crate) fn pattern_covers(wide: &str, pattern: &str) -> bool {
    let stem = pattern.strip_suffix('*').unwrap_or(pattern);
    wide == pattern || wide.ends_with('*') && name_matches(wide, stem)
}

//! What a device can do beyond release 1.
//!
//! Each side of a link lists its features by name in the greeting. A message that needs a feature
//! goes only to a neighbour that listed it.

/// Something that release 1 cannot do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    /// Understands the sync messages of release 2.
    Sync2,
    /// Keeps, obeys and passes on replaced keys and forgotten devices.
    Roster2,
    /// Knows of guests. A guest that does not would take its view for the whole state.
    Guests1,
    /// Takes a place in the tree of a large group.
    Tree1,
}

impl Feature {
    /// Every feature, with its name on the wire. A released name never changes its meaning.
    const NAMED: &[(Self, &str)] = &[
        (Self::Sync2, "sync-2"),
        (Self::Roster2, "roster-2"),
        (Self::Guests1, "guests-1"),
        (Self::Tree1, "tree-1"),
    ];

    const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(u32);

impl Features {
    /// Those of release 1, which lists none.
    pub(crate) const NONE: Self = Self(0);
    /// Those that this release lists.
    pub(crate) const OURS: Self = Self((1 << Feature::NAMED.len()) - 1);

    /// Ignores the names that this release does not know.
    pub(crate) fn from_names(names: &[impl AsRef<str>]) -> Self {
        let listed = (Feature::NAMED.iter())
            .filter(|(_, name)| names.iter().any(|listed| listed.as_ref() == *name));
        Self(listed.fold(0, |bits, (feature, _)| bits | feature.bit()))
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        (Feature::NAMED.iter())
            .filter(move |(feature, _)| self.has(*feature))
            .map(|(_, name)| *name)
    }

    pub(crate) fn has(self, feature: Feature) -> bool {
        self.0 & feature.bit() != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_feature_is_listed_and_unknown_names_are_ignored() {
        let mut names: Vec<_> = Features::OURS.names().collect();
        assert_eq!(names.len(), Feature::NAMED.len());
        assert_eq!(names[..3], ["sync-2", "roster-2", "guests-1"]);
        names.push("from-a-later-release");
        assert_eq!(Features::from_names(&names), Features::OURS);
        assert!(Features::from_names(&["sync-2"]).has(Feature::Sync2));
        assert_eq!(Features::from_names(&["sync-3", ""]), Features::NONE);
    }
}

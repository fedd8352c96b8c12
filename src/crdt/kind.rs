//! What a set's members are. It is declared in one entry, which lies beside the sets of that name.

use serde::{Deserialize, Deserializer, de};

use super::{
    Action, Delta, Dot, Entry, Merged, Replica, SetId, Span, Write, WriteError, entry::Body,
};
use crate::named::{UnknownName, named};

named! {
    /// What the members of a set are. The commands check and spell members by it, and the library does not.
    Kind, "kind", UnknownName {
        /// Addresses, and ranges of them.
        Ip = "ip",
        /// Domain names.
        Domain = "domain",
        /// Anything, taken as it is.
        Text = "text",
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl Write {
    /// Gives the sets of `set`'s name this kind, in place of those that this device has seen declared.
    /// A guest may not.
    pub fn declare(set: &SetId, kind: Kind) -> Self {
        Self::add(&set.for_kind(), kind.name())
    }

    /// The kind, if this is a declaration.
    pub fn kind(&self) -> Option<Kind> {
        let name = self.member.as_str().filter(|_| self.set.holds_kind())?;
        name.parse().ok()
    }
}

impl Replica {
    /// The kind of `set`. It has none if it is a map, or if devices declared rival kinds at once.
    pub fn kind(&self, set: &SetId) -> Option<Kind> {
        match self.declared_kinds(set)[..] {
            [kind] => Some(kind),
            _ => None,
        }
    }

    /// Sorted, and each once.
    pub(crate) fn declared_kinds(&self, set: &SetId) -> Vec<Kind> {
        let entries = (self.declarations(&set.for_kind()).filter(|_| !set.is_map()))
            .filter_map(|dot| self.live_entry(dot));
        let mut kinds: Vec<_> = entries
            .filter_map(|entry| str::from_utf8(entry.body.bytes()).ok()?.parse().ok())
            .collect();
        kinds.sort_unstable();
        kinds.dedup();
        kinds
    }

    /// The names for which devices declared different kinds at once.
    #[cfg(feature = "peer-base")]
    pub(crate) fn rival_kinds(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.kinds.iter().map(|(id, _)| id).collect();
        ids.dedup();
        ids.retain(|id| self.declared_kinds(id).len() > 1);
        ids.into_iter().map(|id| id.name().into()).collect()
    }

    /// Carries out a write to a kind's id. Any but an add leaves no kind.
    pub(super) fn declare(&mut self, write: &Write) -> Result<(Delta, Merged), WriteError> {
        let entry = (write.action == Action::Add).then(|| Entry {
            set: write.set.clone(),
            body: Body::from_bytes(&write.member),
        });
        self.make(entry, self.declarations(&write.set).collect())
    }

    fn declarations(&self, id: &SetId) -> impl Iterator<Item = Dot> + use<'_> {
        let dots = (id.clone(), Span::ALL.start)..=(id.clone(), Span::ALL.end);
        self.kinds.range(dots).map(|&(_, dot)| dot)
    }
}

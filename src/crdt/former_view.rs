//! What a guest remembers of a view that it had under an earlier grant.
//!
//! A guest cannot tell a removed dot from a hidden one, so with a wider grant it fetches both again.
//! A member that is behind may then send an entry that was removed. Its set shows which it was.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    DotSet, Heads, Replica, SetId, Span, name_matches, pattern_covers, wire::compact_dots,
};

/// It is kept until its `heads` are seen again, since all of its removals come before those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FormerView {
    /// The names and patterns that were readable then, and have been ever since.
    readable: Vec<String>,
    #[serde(with = "compact_dots")]
    pub removed: DotSet,
    heads: Heads,
}

impl FormerView {
    pub fn showed(&self, set: &SetId) -> bool {
        // A stamp goes when its entries do, and some of those may have been removed only here.
        !set.holds_stamps() && (self.readable.iter()).any(|it| name_matches(it, set.name()))
    }
}

/// Those of `patterns` that match nothing beyond `wider`.
fn within<'a>(patterns: &'a [String], wider: &'a [String]) -> impl Iterator<Item = &'a String> {
    (patterns.iter()).filter(move |it| wider.iter().any(|wide| pattern_covers(wide, it)))
}

impl Replica {
    /// From now on a guest is shown the sets that `readable` matches. It drops the entries of the others,
    /// so their former removals go too: alone, one would hide an overwritten value and leave no other.
    pub(crate) fn set_readable(&mut self, readable: Vec<String>) {
        for view in &mut self.former_views {
            let both = within(&view.readable, &readable).chain(within(&readable, &view.readable));
            view.readable = Vec::from_iter(BTreeSet::from_iter(both.cloned()));
        }
        self.former_views.retain(|view| !view.readable.is_empty());
        self.ledger.readable = readable;
    }

    /// Its former views, and the present one as another. Its own unsent removals may yet be dropped,
    /// and are left out.
    pub(crate) fn views_so_far(&self) -> Vec<FormerView> {
        let unsent: DotSet = self.own_removals.within(Span::ALL).collect();
        let removed = self.removed().filter_map(|run| run.without_names());
        let present = FormerView {
            readable: self.ledger.readable.clone(),
            removed: removed.flat_map(|run| unsent.missing(run)).collect(),
            heads: self.heads().clone(),
        };
        let present = Some(present).filter(|it| !it.removed.is_empty());
        self.former_views.iter().cloned().chain(present).collect()
    }

    /// The live entries among `arrived` that a former view had as removed.
    pub(crate) fn removed_in_former_views(&self, arrived: &DotSet) -> DotSet {
        let entries = (arrived.runs().iter()).flat_map(|run| self.live_entries(run.span()));
        let was_removed = |dot, set| {
            (self.former_views.iter()).any(|view| view.removed.contains(dot) && view.showed(set))
        };
        let stale = entries.filter(|(dot, entry)| was_removed(*dot, entry.set()));
        stale.map(|(dot, _)| dot).collect()
    }

    /// Forgets the former views that it has caught up with. Says whether there were any.
    pub(crate) fn prune_former_views(&mut self) -> bool {
        let mut views = std::mem::take(&mut self.former_views);
        let count = views.len();
        views.retain(|view| !view.heads.iter().all(|name| self.has_seen(name)));
        self.former_views = views;
        self.former_views.len() < count
    }
}

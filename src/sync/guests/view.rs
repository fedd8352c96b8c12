//! What a guest is shown: the replica, with each entry that it may not read as a removed dot.
//!
//! That mapping commutes with the merge, so push and repair run against a view unchanged. Guests
//! that may read the same names share one.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    crdt::{Delta, DotSet, Filter, Fingerprint, Ranges, Replica, Run, SetId, Span},
    device::Grant,
    sync::link::Link,
};

/// A view that no link uses is kept this long, since making one takes a walk over all entries.
const KEPT_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sync) struct ViewId(u64);

pub(in crate::sync) struct View {
    /// Only its names matter.
    grant: Grant,
    pub filter: Filter,
    used_at: Duration,
}

impl View {
    /// `delta` as this view's guests may see it.
    pub fn show(&self, delta: &Delta) -> Delta {
        let mut shows = reader(&self.grant);
        let (shown, hidden): (Vec<_>, Vec<_>) =
            delta.live().partition(|(_, entry)| shows(entry.set()));
        let hidden = hidden.into_iter().map(|(dot, _)| Run::from(dot));
        Delta::new(
            shown.into_iter().map(|(dot, entry)| (dot, entry.clone())),
            hidden
                .chain(delta.removed().runs().iter().copied())
                .collect(),
        )
    }
}

/// Whether the holder of `grant` may read a set. It remembers the last, since entries come in runs.
fn reader(grant: &Grant) -> impl FnMut(&SetId) -> bool {
    let mut latest: Option<(SetId, bool)> = None;
    move |set| {
        latest.take_if(|(known, _)| known != set);
        let may_read = || (set.clone(), grant.shows(set));
        latest.get_or_insert_with(may_read).1
    }
}

#[derive(Default)]
pub(in crate::sync) struct Views {
    views: BTreeMap<ViewId, View>,
    made: u64,
    /// The dots that have moved since the views last followed.
    moved: Vec<Run>,
}

impl Views {
    pub fn open(&mut self, grant: &Grant, replica: &Replica, now: Duration) -> ViewId {
        let names = |grant: &'_ Grant| {
            grant
                .patterns()
                .map(|(name, _)| name.to_owned())
                .collect::<Vec<_>>()
        };
        let wanted = names(grant);
        if let Some((&id, view)) = self
            .views
            .iter_mut()
            .find(|(_, view)| names(&view.grant) == wanted)
        {
            view.used_at = now;
            return id;
        }
        self.made += 1;
        let mut filter = Filter::default();
        filter.refresh(replica, Span::ALL, &mut reader(grant));
        self.views.insert(
            ViewId(self.made),
            View {
                grant: grant.clone(),
                filter,
                used_at: now,
            },
        );
        ViewId(self.made)
    }

    pub fn get(&self, id: ViewId) -> &View {
        &self.views[&id]
    }

    /// The dots of `replica`, through `view` if there is one.
    pub fn through<'a>(&'a self, view: Option<ViewId>, replica: &'a Replica) -> Ranges<'a> {
        replica
            .ranges()
            .through(view.map(|id| &self.get(id).filter))
    }

    /// What a digest on `link` has. Between a guest and a member it leaves the names out, so that
    /// a guest which has names that the member has lost is still in sync.
    pub fn fingerprint(&self, link: &Link, replica: &Replica) -> Fingerprint {
        let all = self.through(link.view(), replica).fingerprint();
        match link.edge {
            Some(_) => all,
            None => all.minus(replica.names_fingerprint()),
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.views.is_empty()
    }

    pub fn note_moved(&mut self, dots: &DotSet) {
        if self.is_in_use() {
            self.moved.extend(dots.runs());
        }
    }

    /// Brings every view up to `source`.
    pub fn follow(&mut self, source: &Replica) {
        if self.moved.is_empty() {
            return;
        }
        let moved = self.moved.drain(..).filter_map(Run::without_names);
        let blocks: DotSet = moved.map(Run::whole_blocks).collect();
        for view in self.views.values_mut() {
            let mut shows = reader(&view.grant);
            for run in blocks.runs() {
                view.filter.refresh(source, run.span(), &mut shows);
            }
        }
    }

    pub fn drop_unused(&mut self, used: impl Iterator<Item = ViewId>, now: Duration) {
        for id in used {
            self.views.entry(id).and_modify(|view| view.used_at = now);
        }
        self.views.retain(|_, view| now < view.used_at + KEPT_FOR);
    }
}

//! What a guest is shown: the replica, with each entry that it may not read as a removed dot.
//!
//! That mapping commutes with the merge, so push and repair run against a view unchanged. Guests
//! that may read the same names share one.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    crdt::{Delta, Dot, DotSet, Entry, Replica, Run, Span, Writer},
    device::Grant,
    sync::gains::Gains,
};

/// A view that no link uses is kept this long, since making one takes a walk over all entries.
const KEPT_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sync) struct ViewId(u64);

pub(in crate::sync) struct View {
    /// Only its names matter.
    grant: Grant,
    pub replica: Replica,
    pub gains: Gains,
    /// The dots from here on are still to be copied.
    copied_to: Dot,
    used_at: Duration,
}

impl View {
    pub fn is_ready(&self) -> bool {
        self.copied_to == Span::ALL.end
    }

    /// `delta` as this view's guests may see it.
    pub fn show(&self, delta: &Delta) -> Delta {
        let dots = delta.live().map(|(dot, _)| dot.into());
        let runs = delta.removed().runs().iter().copied();
        show(&self.grant, delta.live(), dots.chain(runs).collect())
    }

    fn copy(&mut self, source: &Replica, spans: impl Iterator<Item = Span> + Clone) {
        let entries = spans.clone().flat_map(|span| source.live_entries(span));
        let seen = spans.flat_map(|span| source.seen_in(span));
        let merged = self
            .replica
            .merge(&show(&self.grant, entries, seen.collect()));
        self.gains.record(merged.new_dots(), &self.replica);
    }

    fn copy_slice(&mut self, source: &Replica, len: usize) {
        let rest = Span {
            start: self.copied_to,
            ..Span::ALL
        };
        let entry = source.live_entries(rest).nth(len).map(|(dot, _)| dot);
        let run = source.seen_in(rest).nth(len).map(Run::first);
        self.copied_to = entry.into_iter().chain(run).fold(rest.end, Dot::min);
        self.copy(
            source,
            [Span {
                end: self.copied_to,
                ..rest
            }]
            .into_iter(),
        );
    }
}

/// The state of the dots `seen`, of which `live` have entries, as the holder of `grant` may see it.
fn show<'a>(grant: &Grant, live: impl Iterator<Item = (Dot, &'a Entry)>, seen: DotSet) -> Delta {
    let mut latest = None;
    let readable = live.filter(|(_, entry)| {
        let set = entry.set();
        latest.take_if(|(known, _)| *known != set);
        latest
            .get_or_insert_with(|| (set, set.holds_births() || grant.right(set.name()).is_some()))
            .1
    });
    let delta = Delta::new(
        readable.map(|(dot, entry)| (dot, entry.clone())),
        DotSet::default(),
    );
    let shown: DotSet = delta.live().map(|(dot, _)| dot).collect();
    delta.with_removed(
        seen.runs()
            .iter()
            .flat_map(|&run| shown.missing(run))
            .collect(),
    )
}

#[derive(Default)]
pub(in crate::sync) struct Views {
    views: BTreeMap<ViewId, View>,
    made: u64,
    /// The dots that have moved since the views last followed.
    moved: Vec<Run>,
}

impl Views {
    /// The view for `grant`. A new one is not ready until [`build`](Self::build) has filled it.
    pub fn open(&mut self, grant: &Grant, seed: u64, now: Duration) -> ViewId {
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
        let view = View {
            grant: grant.clone(),
            replica: Replica::with_seed(Writer::new(0), seed),
            gains: Gains::new(0),
            copied_to: Span::ALL.start,
            used_at: now,
        };
        self.views.insert(ViewId(self.made), view);
        ViewId(self.made)
    }

    pub fn get(&self, id: ViewId) -> &View {
        &self.views[&id]
    }

    pub fn is_in_use(&self) -> bool {
        !self.views.is_empty()
    }

    pub fn is_building(&self) -> bool {
        self.views.values().any(|view| !view.is_ready())
    }

    /// Copies about `len` more dots into one view, and says whether that made it ready.
    pub fn build(&mut self, source: &Replica, len: usize) -> bool {
        let unready = self.views.values_mut().find(|view| !view.is_ready());
        unready.is_some_and(|view| {
            view.copy_slice(source, len);
            view.is_ready()
        })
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
        let moved: DotSet = self.moved.drain(..).collect();
        for view in self.views.values_mut() {
            let copied = Span {
                end: view.copied_to,
                ..Span::ALL
            };
            view.copy(
                source,
                moved
                    .runs()
                    .iter()
                    .filter_map(|run| run.clip(copied))
                    .map(Run::span),
            );
        }
    }

    pub fn drop_unused(&mut self, used: impl Iterator<Item = ViewId>, now: Duration) {
        for id in used {
            self.views.entry(id).and_modify(|view| view.used_at = now);
        }
        self.views.retain(|_, view| now < view.used_at + KEPT_FOR);
    }
}

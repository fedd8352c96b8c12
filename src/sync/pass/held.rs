//! The removals that a pass has fetched and not yet applied, and the Ask that releases them.
//!
//! A put retires a key's old entry and makes a new one. A pass walks the dots in order, so it may
//! meet the retirement first, and the key would be missing until it met the new entry. So removals
//! are held until one *closing* Answer has brought every entry that this replica lacks, as of one
//! moment at the neighbour.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::{
    crdt::{self, Dot, DotSet, ExactState, Replica, Run, Seen, Span, WireDots, Writer},
    sync::{
        Settings,
        gains::MAX_WRITERS,
        message::{Item, MAX_ASK_BYTES},
        removals::Removals,
    },
};

/// What an item takes beside its dots, and an Ask beside its items.
const FRAMING: usize = 64;

pub(super) struct HeldRemovals {
    pub removals: Removals,
    /// The held dots, joined with the seen runs that touch them. Scattered removals leave as many
    /// gaps in the replica's seen dots, and this lets a closing Ask step over them.
    bridges: Seen,
    /// The writers that the neighbour has gained entries of since the walk began.
    busy_writers: BTreeSet<Writer>,
}

impl HeldRemovals {
    pub fn new() -> Self {
        Self {
            removals: Removals::default(),
            bridges: Seen::default(),
            busy_writers: BTreeSet::new(),
        }
    }

    pub fn hold(&mut self, removed: &DotSet, replica: &Replica) {
        self.removals.extend(removed);
        for &run in removed.runs() {
            let before = Dot::new(run.writer, run.start.saturating_sub(1));
            self.bridges.insert(Run {
                start: replica
                    .seen_run(before)
                    .map_or(run.start, |seen| seen.start),
                end: replica
                    .seen_run(run.span().end)
                    .map_or(run.end, |seen| seen.end),
                ..run
            });
        }
    }

    /// Notes the writers that the next closing Ask must describe. Returns `false`, and forgets them
    /// all, if they are too many or the neighbour cannot name them: only a new walk can help then.
    pub fn note_busy(&mut self, spans: &[Span]) -> bool {
        self.busy_writers
            .extend(spans.iter().map(|span| span.start.writer));
        let named = self.busy_writers.len() <= MAX_WRITERS
            && spans
                .iter()
                .all(|&span| span == Span::of_writer(span.start.writer));
        if !named {
            self.busy_writers.clear();
        }
        named
    }

    /// The closing Ask's one item for all dots, if that is short.
    pub fn describe_all(&self, replica: &Replica, settings: &Settings) -> Option<Vec<Item>> {
        let max_bytes = 2 * (settings.exact_bytes + FRAMING);
        self.describe(replica, [Span::ALL].into_iter(), max_bytes)
    }

    pub fn describe_busy(&self, replica: &Replica) -> Option<Vec<Item>> {
        let spans = self
            .busy_writers
            .iter()
            .map(|&writer| Span::of_writer(writer));
        self.describe(replica, spans, MAX_ASK_BYTES)
    }

    /// Gives the dots that are seen or held as removed too, so that only entries come back for them.
    fn describe(
        &self,
        replica: &Replica,
        spans: impl Iterator<Item = Span>,
        max_bytes: usize,
    ) -> Option<Vec<Item>> {
        let mut room = max_bytes.checked_sub(FRAMING)?;
        let item = |span| {
            let seen = self.seen_or_held(replica, span, room)?;
            room = room.checked_sub(FRAMING + 2 * crdt::encode(&WireDots::from(&seen)).len())?;
            let mut claimed = Replica::new(Writer::new(0));
            seen.runs().iter().for_each(|&run| claimed.mark_seen(run));
            let removed = seen.clone();
            Some(Item {
                span,
                fingerprint: claimed.fingerprint(),
                exact: Some(ExactState { seen, removed }),
            })
        };
        spans.map(item).collect()
    }

    fn seen_or_held(&self, replica: &Replica, mut span: Span, max_runs: usize) -> Option<DotSet> {
        let mut runs = Vec::new();
        while let Some(run) = [
            replica.seen_in(span).next(),
            self.bridges.within(span).next(),
        ]
        .into_iter()
        .flatten()
        .min_by_key(|run| (run.first(), Reverse(run.end)))
        {
            if runs.len() == max_runs {
                return None;
            }
            span.start = run.span().end;
            runs.push(run);
        }
        Some(runs.into_iter().collect())
    }
}

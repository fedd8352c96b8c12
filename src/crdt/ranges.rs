//! A replica's state by ranges of dots, which is what repair and storage work with.

use super::{
    Dot, DotSet, Fingerprint, Packer, Replica, Run, Span, WireDots, blocks::block_start,
    fingerprint::HashSum,
};

/// The state of every dot in some span, without the entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExactState {
    pub seen: DotSet,
    pub removed: DotSet,
}

impl Replica {
    /// The fingerprint of each of `spans`, in logarithmic time.
    pub(crate) fn fingerprints(
        &self,
        spans: impl Iterator<Item = Span>,
    ) -> impl Iterator<Item = Fingerprint> {
        let mut previous = (Span::ALL.start, HashSum::default());
        spans.map(move |span| {
            let before = if previous.0 == span.start {
                previous.1
            } else {
                self.hash_before(span.start)
            };
            previous = (span.end, self.hash_before(span.end));
            (previous.1 - before).into()
        })
    }

    fn hash_before(&self, dot: Dot) -> HashSum {
        let block = block_start(dot);
        let partial = self.live.entries(Span {
            start: block,
            end: dot,
        });
        self.live.order().before(block).hash
            + partial
                .map(|(dot, entry)| HashSum::of_entry(dot, entry))
                .sum()
            + self.seen.hash_before(dot)
    }

    /// Cuts `span` into at most `parts` spans that hold about as much each.
    pub(crate) fn cut(&self, span: Span, parts: usize) -> Vec<Span> {
        let points = if self.live.order().count_in(span) >= self.seen.runs().count_in(span) {
            self.live.order().cut_points(span, parts)
        } else {
            self.seen.runs().cut_points(span, parts)
        };
        let starts = [span.start].into_iter().chain(points.iter().copied());
        starts
            .zip(points.iter().copied().chain([span.end]))
            .map(|(start, end)| Span { start, end })
            .collect()
    }

    /// The state of `span`, if it can be told in `max_bytes`. It gives up early if not.
    pub(crate) fn exact_state(&self, span: Span, max_bytes: usize) -> Option<ExactState> {
        // A run takes two bytes or more, unless the dots are few enough for a bitmap.
        let max_runs = max_bytes / 2;
        if self.seen.runs().count_in(span) > max_runs {
            return None;
        }
        let seen: DotSet = self.seen.within(span).collect();
        let dots = seen
            .runs()
            .iter()
            .map(|run| run.len())
            .fold(0, u64::saturating_add);
        let max_runs = if dots <= 8 * max_bytes as u64 {
            usize::MAX - 1
        } else {
            max_runs
        };
        let removed: DotSet = seen
            .runs()
            .iter()
            .flat_map(|&run| self.removed_in(run))
            .take(max_runs + 1)
            .collect();
        let size = || super::encode(&(WireDots::from(&seen), WireDots::from(&removed))).len();
        (removed.runs().len() <= max_runs && size() <= max_bytes)
            .then_some(ExactState { seen, removed })
    }

    /// Packs what a replica in the state `theirs` lacks of `span`, in dot order. If the packer
    /// fills up, returns the first dot that was left out.
    pub(crate) fn pack_missing(
        &self,
        span: Span,
        theirs: &ExactState,
        packer: &mut Packer,
    ) -> Option<Dot> {
        // A closing Ask calls nearly all dots removed, and must not cost a walk over them.
        for seen in (self.seen.within(span)).flat_map(|run| theirs.removed.missing(run)) {
            let mut start = seen.start;
            let last = Run {
                start: seen.end,
                ..seen
            };
            for live in self.live.runs(seen.span()).chain([last]) {
                let removed = Run {
                    start,
                    end: live.start,
                    ..seen
                };
                start = live.end;
                if removed.start < removed.end && !packer.push_removed(removed) {
                    return Some(removed.first());
                }
                if let Some(left_out) = theirs
                    .seen
                    .missing(live)
                    .find_map(|run| self.pack_entries(run.span(), packer))
                {
                    return Some(left_out);
                }
            }
        }
        None
    }

    /// Packs the live entries of `span`. If the packer fills up, returns the first dot left out.
    pub(crate) fn pack_entries(&self, span: Span, packer: &mut Packer) -> Option<Dot> {
        self.entries_in(span)
            .find_map(|(dot, entry)| (!packer.push_live(dot, entry)).then_some(dot))
    }

    pub(crate) fn seen_in(&self, span: Span) -> impl Iterator<Item = Run> {
        self.seen.within(span)
    }

    pub(crate) fn live_in(&self, span: Span) -> impl Iterator<Item = Run> {
        self.live.runs(span)
    }

    /// The whole run of seen dots that holds `dot`.
    pub(crate) fn seen_run(&self, dot: Dot) -> Option<Run> {
        self.seen.run_with(dot)
    }
}

//! A replica's state by ranges of dots, which is what repair and storage work with.

use super::{
    Dot, DotSet, Entry, Filter, Fingerprint, Packer, Replica, Run, Seen, Span, WireDots,
    blocks::{Blocks, block_start},
    fingerprint::HashSum,
};

/// The state of every dot in some span, without the entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExactState {
    pub seen: DotSet,
    pub removed: DotSet,
}

/// A replica's dots at one moment. It shares the entries and the trees, and has no index.
pub(crate) struct Frozen {
    seen: Seen,
    live: Blocks,
}

impl Frozen {
    pub fn ranges(&self) -> Ranges<'_> {
        Ranges {
            seen: &self.seen,
            live: &self.live,
            filter: None,
        }
    }
}

/// The dots of a replica or of a frozen one, perhaps as a filter shows them.
#[derive(Clone, Copy)]
pub(crate) struct Ranges<'a> {
    seen: &'a Seen,
    live: &'a Blocks,
    filter: Option<&'a Filter>,
}

impl<'a> Ranges<'a> {
    pub fn through(self, filter: Option<&'a Filter>) -> Self {
        Self { filter, ..self }
    }

    pub fn fingerprint(self) -> Fingerprint {
        let live = self
            .filter
            .map_or(self.live.order().total(), |it| it.blocks.total());
        (live.hash + self.seen.runs().total().hash).into()
    }

    pub fn live_count(self) -> usize {
        self.filter.map_or(self.live.len(), |filter| filter.len)
    }

    pub fn seen_in(self, span: Span) -> impl Iterator<Item = Run> {
        self.seen.within(span)
    }

    pub fn live_in(self, span: Span) -> impl Iterator<Item = Run> {
        let all = self.filter.is_none().then(|| self.live.runs(span));
        let shown = self.filter.map(|filter| filter.runs(span));
        all.into_iter().flatten().chain(shown.into_iter().flatten())
    }

    pub fn entries(self, span: Span) -> impl Iterator<Item = (Dot, &'a Entry)> {
        self.live_in(span)
            .flat_map(move |run| self.live.entries(run.span()))
    }

    /// The fingerprint of each of `spans`, in logarithmic time.
    pub fn fingerprints(
        self,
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

    fn hash_before(self, dot: Dot) -> HashSum {
        let block = block_start(dot);
        let partial = self.entries(Span {
            start: block,
            end: dot,
        });
        let earlier = match self.filter {
            Some(filter) => filter.blocks.before(block),
            None => self.live.order().before(block),
        };
        earlier.hash
            + partial
                .map(|(dot, entry)| HashSum::of_entry(dot, entry))
                .sum()
            + self.seen.hash_before(dot)
    }

    /// Cuts `span` into at most `parts` spans that hold about as much each.
    pub fn cut(self, span: Span, parts: usize) -> Vec<Span> {
        let runs = self.seen.runs().count_in(span);
        let points = match self.filter {
            Some(Filter { blocks, .. }) if blocks.count_in(span) >= runs => {
                blocks.cut_points(span, parts)
            }
            None if self.live.order().count_in(span) >= runs => {
                self.live.order().cut_points(span, parts)
            }
            _ => self.seen.runs().cut_points(span, parts),
        };
        let starts = [span.start].into_iter().chain(points.iter().copied());
        starts
            .zip(points.iter().copied().chain([span.end]))
            .map(|(start, end)| Span { start, end })
            .collect()
    }

    /// The state of `span`, if it can be told in `max_bytes`. It gives up early if not.
    pub fn exact_state(self, span: Span, max_bytes: usize) -> Option<ExactState> {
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
            .flat_map(|&run| run.without(self.live_in(run.span())))
            .take(max_runs + 1)
            .collect();
        let size = || super::encode(&(WireDots::from(&seen), WireDots::from(&removed))).len();
        (removed.runs().len() <= max_runs && size() <= max_bytes)
            .then_some(ExactState { seen, removed })
    }

    /// Packs what a replica in the state `theirs` lacks of `span`, in dot order. If the packer
    /// fills up, returns the first dot that was left out.
    pub fn pack_missing(self, span: Span, theirs: &ExactState, packer: &mut Packer) -> Option<Dot> {
        for seen in (self.seen.within(span)).flat_map(|run| theirs.removed.missing(run)) {
            let mut start = seen.start;
            let last = Run {
                start: seen.end,
                ..seen
            };
            for live in self.live_in(seen.span()).chain([last]) {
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
    pub fn pack_entries(self, span: Span, packer: &mut Packer) -> Option<Dot> {
        self.entries(span)
            .find_map(|(dot, entry)| (!packer.push_live(dot, entry.clone())).then_some(dot))
    }
}

impl Replica {
    pub(crate) fn ranges(&self) -> Ranges<'_> {
        Ranges {
            seen: &self.seen,
            live: &self.live,
            filter: None,
        }
    }

    pub(crate) fn freeze(&self) -> Frozen {
        Frozen {
            seen: self.seen.clone(),
            live: self.live.clone(),
        }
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

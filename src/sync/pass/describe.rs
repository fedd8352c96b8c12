//! What an Ask says of the asker's state: its replica, joined with what it has staged.

use crate::{
    crdt::{DotSet, ExactState, Ranges, Span},
    sync::{MAX_FRAME, Settings, message::Item},
};

/// A span whose exact state is too long is cut this many ways.
pub(super) const CUT_PARTS: usize = 16;

/// How one span is described.
#[derive(PartialEq)]
pub(in crate::sync) enum Description {
    Exact(ExactState),
    /// By the fingerprints of these parts.
    Parts(Vec<Span>),
}

impl Description {
    pub fn of(dots: Ranges<'_>, span: Span, settings: &Settings) -> Self {
        if let Some(state) = dots.exact_state(span, settings.exact_bytes) {
            return Self::Exact(state);
        }
        let parts = dots.cut(span, CUT_PARTS);
        // A span that cannot be cut holds two blocks and two runs at most, so it is short enough.
        let whole = (parts.len() == 1).then(|| dots.exact_state(span, MAX_FRAME));
        whole.flatten().map_or(Self::Parts(parts), Self::Exact)
    }
}

/// The two fingerprints add up to that of the join where they share no dot. Elsewhere the sum
/// matches nothing, and the walk goes down to exact states.
pub(super) fn describe(
    own: Ranges<'_>,
    staged: Ranges<'_>,
    spans: &[Span],
    settings: &Settings,
) -> Vec<Item> {
    let mut described = Vec::new();
    for &span in spans {
        let aside = Description::of(staged, span, settings);
        match (Description::of(own, span, settings), aside) {
            (Description::Exact(ours), Description::Exact(aside)) => {
                let is_own_alone = aside.seen.is_empty();
                let join =
                    |a: DotSet, b: DotSet| a.runs().iter().chain(b.runs()).copied().collect();
                let (seen, removed) = (
                    join(ours.seen, aside.seen),
                    join(ours.removed, aside.removed),
                );
                described.push((span, Some(ExactState { seen, removed }), is_own_alone));
            }
            (Description::Parts(parts), _) | (_, Description::Parts(parts)) => {
                described.extend(parts.into_iter().map(|part| (part, None, true)))
            }
        }
    }
    let spans = || described.iter().map(|(span, ..)| *span);
    let sums = own.fingerprints(spans()).zip(staged.fingerprints(spans()));
    let sums: Vec<_> = sums.map(|(ours, aside)| ours.plus(aside)).collect();
    let item = |((span, exact, has_sum), sum)| Item {
        span,
        fingerprint: Some(sum).filter(|_| has_sum),
        exact,
    };
    described.into_iter().zip(sums).map(item).collect()
}

//! What an Ask says of the asker's state.

use crate::{
    crdt::{ExactState, Replica, Span},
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
    pub fn of(replica: &Replica, span: Span, settings: &Settings) -> Self {
        if let Some(state) = replica.exact_state(span, settings.exact_bytes) {
            return Self::Exact(state);
        }
        let parts = replica.cut(span, CUT_PARTS);
        // A span that cannot be cut holds two blocks and two runs at most, so it is short enough.
        let whole = (parts.len() == 1).then(|| replica.exact_state(span, MAX_FRAME));
        whole.flatten().map_or(Self::Parts(parts), Self::Exact)
    }
}

pub(super) fn describe(replica: &Replica, spans: &[Span], settings: &Settings) -> Vec<Item> {
    let mut described = Vec::new();
    for &span in spans {
        match Description::of(replica, span, settings) {
            Description::Exact(state) => described.push((span, Some(state))),
            Description::Parts(parts) => {
                described.extend(parts.into_iter().map(|part| (part, None)))
            }
        }
    }
    let fingerprints: Vec<_> = replica
        .fingerprints(described.iter().map(|(span, _)| *span))
        .collect();
    let item = |((span, exact), fingerprint)| Item {
        span,
        fingerprint,
        exact,
    };
    described.into_iter().zip(fingerprints).map(item).collect()
}

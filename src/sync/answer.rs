//! The responder's side of repair. It keeps no state: an Answer depends on its Ask and the replica.

use super::{
    Settings,
    message::{Answer, Ask, Item},
};
use crate::crdt::{Delta, ExactState, Packer, Replica, Span};

/// What does not fit is cut this many ways, so that a long transfer soon fills the asker's window.
const REST_PARTS: usize = 4;
/// The most that a span takes on the wire.
const SPAN_BYTES: usize = 38;
const ANSWER_HEADER: usize = 16;

pub(super) fn answer(replica: &Replica, ask: &Ask, settings: &Settings) -> Answer {
    let spans_for = |item: &Item| if item.exact.is_some() { REST_PARTS } else { 1 };
    let framing = ANSWER_HEADER + SPAN_BYTES * ask.items.iter().map(spans_for).sum::<usize>();
    let mut packer = Packer::new(settings.frame_bytes.saturating_sub(framing));
    let mut answer = Answer {
        id: ask.id,
        again: Vec::new(),
        rest: Vec::new(),
        delta: Delta::default(),
    };

    let own = replica.fingerprints(ask.items.iter().map(|item| item.span));
    for (item, _) in ask
        .items
        .iter()
        .zip(own)
        .filter(|(item, own)| item.fingerprint != *own)
    {
        match &item.exact {
            None => answer.again.push(item.span),
            Some(_) if packer.is_full() => answer.rest.push(item.span),
            Some(theirs) => {
                answer
                    .rest
                    .extend(pack(replica, item.span, theirs, &mut packer, settings))
            }
        }
    }
    Answer {
        delta: packer.finish(),
        ..answer
    }
}

/// Packs what the asker lacks of `span`, and returns the parts that it must ask for again.
fn pack(
    replica: &Replica,
    span: Span,
    theirs: &ExactState,
    packer: &mut Packer,
    settings: &Settings,
) -> Vec<Span> {
    let packed = packer.len();
    let mut left_out = replica.pack_missing(span, theirs, packer);
    if left_out.is_none()
        && packer.len() == packed
        && super::pass::tell_exactly(replica, span, settings).as_ref() == Ok(theirs)
    {
        // Equal states with unequal fingerprints: two entries claim one dot. Narrow it down,
        // then send the entries, and let the merge choose.
        let parts = replica.cut(span, REST_PARTS);
        if parts.len() > 1 {
            return parts;
        }
        left_out = replica.pack_entries(span, packer);
    }
    left_out
        .map(|start| replica.cut(Span { start, ..span }, REST_PARTS))
        .unwrap_or_default()
}

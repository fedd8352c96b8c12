//! The postcard form of messages, and their validation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Answer, Ask, AskId, Basis, Digest, Item, MAX_ASK_ITEMS, Maker, Message, Offer, Part, Push,
    Reading, TreeMessage,
};
use crate::{
    crdt::{
        self, Batches, DecodeError, Delta, Dot, ExactState, Fingerprint, Heads, Order, Span,
        WireDelta, WireDots,
    },
    device::DeviceName,
};

const MAX_ASK_BYTES: usize = 64 * 1024;
/// Each device leaves about one, so this is many times what a group can have.
const MAX_HEADS: usize = 1 << 16;
const MAX_NEIGHBOURS: usize = 256;

#[derive(Serialize, Deserialize)]
enum Wire<'a> {
    Digest(Digest),
    Push(Maker, Order, #[serde(borrow)] WireDelta<'a>),
    Ask {
        id: AskId,
        of: Reading,
        items: Vec<WireItem>,
    },
    Answer {
        id: AskId,
        basis: Basis,
        again: Vec<WireSpan>,
        rest: Vec<WireSpan>,
        #[serde(borrow)]
        delta: WireDelta<'a>,
    },
    Neighbours(Vec<DeviceName>),
    Blocked(bool),
    Refused(u64),
    Tree(TreeMessage),
    Want(Vec<Batches>),
    Gone(Heads),
    Offer {
        follows: u64,
        last: u64,
        after: Heads,
        #[serde(borrow)]
        delta: WireDelta<'a>,
    },
    Part(Part),
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        crdt::encode(&match self {
            Self::Digest(digest) => Wire::Digest(digest.clone()),
            Self::Push(Push {
                maker,
                order,
                delta,
            }) => Wire::Push(maker.clone(), order.clone(), delta.as_ref().into()),
            Self::Ask(Ask { id, of, items }) => Wire::Ask {
                id: *id,
                of: of.clone(),
                items: encode_items(items),
            },
            Self::Answer(answer) => Wire::Answer {
                id: answer.id,
                basis: answer.basis.clone(),
                again: encode_spans(&answer.again),
                rest: encode_spans(&answer.rest),
                delta: (&answer.delta).into(),
            },
            Self::Neighbours(names) => Wire::Neighbours(names.clone()),
            Self::Blocked(blocked) => Wire::Blocked(*blocked),
            Self::Refused(count) => Wire::Refused(*count),
            Self::Tree(message) => Wire::Tree(message.clone()),
            Self::Want(batches) => Wire::Want(batches.clone()),
            Self::Gone(names) => Wire::Gone(names.clone()),
            Self::Offer(offer) => Wire::Offer {
                follows: offer.follows,
                last: offer.last,
                after: offer.after.clone(),
                delta: offer.delta.as_ref().into(),
            },
            Self::Part(part) => Wire::Part(part.clone()),
        })
    }

    /// Decodes and validates a message.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let wire: Wire<'_> = crdt::decode_whole(bytes)?;
        if wire.head_count() > MAX_HEADS {
            return Err(DecodeError::Invalid("more heads than any group has"));
        }
        Ok(match wire {
            Wire::Digest(digest) => Self::Digest(digest),
            Wire::Push(maker, order, delta) => Self::Push(Push {
                maker,
                order,
                delta: unnamed(delta)?,
            }),
            Wire::Ask { of, items, .. } if is_oversize(&of, &items, bytes) => {
                return Err(DecodeError::Invalid("an oversize request"));
            }
            Wire::Ask { id, of, items } => Self::Ask(Ask {
                id,
                of,
                items: decode_items(items)?,
            }),
            Wire::Answer {
                id,
                basis,
                again,
                rest,
                delta,
            } => Self::Answer(Answer {
                id,
                basis,
                again: decode_spans(again)?,
                rest: decode_spans(rest)?,
                delta: delta.try_into()?,
            }),
            Wire::Neighbours(names) if names.len() > MAX_NEIGHBOURS => {
                return Err(DecodeError::Invalid("too many neighbours"));
            }
            Wire::Neighbours(names) => Self::Neighbours(names),
            Wire::Blocked(blocked) => Self::Blocked(blocked),
            Wire::Refused(count) => Self::Refused(count),
            Wire::Tree(message) => Self::Tree(message),
            Wire::Want(batches) => Self::Want(batches),
            Wire::Gone(names) => Self::Gone(names),
            Wire::Offer {
                follows,
                last,
                after,
                delta,
            } => Self::Offer(Offer {
                follows,
                last,
                after,
                delta: unnamed(delta)?,
            }),
            Wire::Part(part) => Self::Part(part),
        })
    }
}

impl Wire<'_> {
    /// The heads that its reader would keep.
    fn head_count(&self) -> usize {
        match self {
            Self::Digest(digest) => digest.standing.as_ref().map_or(0, |it| it.heads.len()),
            Self::Ask {
                of:
                    Reading::Present {
                        heads,
                        staged_after,
                    },
                ..
            } => heads.len() + staged_after.len(),
            Self::Answer {
                basis: Basis::New(opening),
                ..
            } => opening.heads.len(),
            Self::Offer { after, .. } | Self::Gone(after) => after.len(),
            _ => 0,
        }
    }
}

/// Heads have a limit of their own.
fn is_oversize(of: &Reading, items: &[WireItem], bytes: &[u8]) -> bool {
    items.len() > MAX_ASK_ITEMS || bytes.len() > MAX_ASK_BYTES + crdt::encode(of).len()
}

/// Only a push's order may make a name seen.
fn unnamed(delta: WireDelta<'_>) -> Result<Arc<Delta>, DecodeError> {
    match Delta::try_from(delta)? {
        delta if delta.has_names() => Err(DecodeError::Invalid("a batch's name among its dots")),
        delta => Ok(Arc::new(delta)),
    }
}

#[derive(Serialize, Deserialize)]
struct WireItem {
    span: WireSpan,
    state: WireState,
}

#[derive(Serialize, Deserialize)]
enum WireState {
    Fingerprint(Fingerprint),
    Both(Fingerprint, WireExact),
    Exact(WireExact),
}

#[derive(Serialize, Deserialize)]
struct WireExact {
    seen: WireDots,
    removed: WireDots,
}

#[derive(Serialize, Deserialize)]
struct WireSpan {
    start: Bound,
    end: Bound,
}

/// An end of a span, told from the one before it in its list.
#[derive(Serialize, Deserialize)]
enum Bound {
    Same,
    SameWriter(u64),
    Dot(Dot),
    Last,
}

/// Walks along a list of spans, which are in order and disjoint.
struct Cursor(Dot);

impl Cursor {
    fn new() -> Self {
        Self(Span::ALL.start)
    }

    fn encode(&mut self, span: Span) -> WireSpan {
        let mut bound = |dot| match std::mem::replace(&mut self.0, dot) {
            previous if previous == dot => Bound::Same,
            _ if dot == Span::ALL.end => Bound::Last,
            previous if previous.writer == dot.writer => Bound::SameWriter(dot.counter),
            _ => Bound::Dot(dot),
        };
        WireSpan {
            start: bound(span.start),
            end: bound(span.end),
        }
    }

    fn decode(&mut self, span: WireSpan) -> Result<Span, DecodeError> {
        let resolve = |previous: Dot, bound| match bound {
            Bound::Same => previous,
            Bound::SameWriter(counter) => Dot::new(previous.writer, counter),
            Bound::Dot(dot) => dot,
            Bound::Last => Span::ALL.end,
        };
        let start = resolve(self.0, span.start);
        let end = resolve(start, span.end);
        if end <= start {
            return Err(DecodeError::Invalid("a range that ends before it starts"));
        }
        if start < std::mem::replace(&mut self.0, end) {
            return Err(DecodeError::Invalid(
                "ranges that overlap or are out of order",
            ));
        }
        Ok(Span { start, end })
    }
}

fn encode_spans(spans: &[Span]) -> Vec<WireSpan> {
    let mut cursor = Cursor::new();
    spans.iter().map(|&span| cursor.encode(span)).collect()
}

fn decode_spans(spans: Vec<WireSpan>) -> Result<Vec<Span>, DecodeError> {
    let mut cursor = Cursor::new();
    spans.into_iter().map(|span| cursor.decode(span)).collect()
}

fn encode_items(items: &[Item]) -> Vec<WireItem> {
    let mut cursor = Cursor::new();
    let exact = |state: &ExactState| WireExact {
        seen: (&state.seen).into(),
        removed: (&state.removed).into(),
    };
    let item = |item: &Item| WireItem {
        span: cursor.encode(item.span),
        state: match (item.fingerprint, item.exact.as_ref().map(exact)) {
            (Some(fingerprint), Some(exact)) => WireState::Both(fingerprint, exact),
            (None, Some(exact)) => WireState::Exact(exact),
            (fingerprint, None) => WireState::Fingerprint(fingerprint.unwrap_or_default()),
        },
    };
    items.iter().map(item).collect()
}

fn decode_items(items: Vec<WireItem>) -> Result<Vec<Item>, DecodeError> {
    let mut cursor = Cursor::new();
    let exact = |wire: WireExact| {
        Ok(ExactState {
            seen: wire.seen.try_into()?,
            removed: wire.removed.try_into()?,
        })
    };
    let item = |wire: WireItem| {
        let span = cursor.decode(wire.span)?;
        let (fingerprint, exact) = match wire.state {
            WireState::Fingerprint(fingerprint) => (Some(fingerprint), None),
            WireState::Both(fingerprint, state) => (Some(fingerprint), Some(exact(state)?)),
            WireState::Exact(state) => (None, Some(exact(state)?)),
        };
        Ok(Item {
            span,
            fingerprint,
            exact,
        })
    };
    items.into_iter().map(item).collect()
}

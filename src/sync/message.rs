//! What neighbours say to each other, and its postcard form. `docs/protocol.md` has the bytes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    crdt::{
        self, DecodeError, Delta, Dot, ExactState, Fingerprint, Span, Timestamp, WireDelta,
        WireDots,
    },
    device::DeviceName,
};

/// The most bytes in a frame: what its two-byte length can say.
pub(crate) const MAX_FRAME: usize = u16::MAX as usize;
/// The length in front of each frame.
pub(crate) const FRAME_HEADER: usize = 2;

/// An Ask waits in a queue and costs its reader work, so it has tighter limits than a frame.
pub(super) const MAX_ASK_ITEMS: usize = 256;
pub(super) const MAX_ASK_BYTES: usize = 16 * 1024;
const MAX_NEIGHBOURS: usize = 256;
pub(super) const MAX_PUSH_NAMES: usize = 1024;

/// Names one call of `wait`. Later calls of one run have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WaitId(pub(super) u64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    Digest(Digest),
    /// Whole writes, sent as they happen.
    Push(Maker, Arc<Delta>),
    Ask(Ask),
    Answer(Answer),
    /// Whom the sender pushes to itself, so that nobody need relay to them.
    Neighbours(Vec<DeviceName>),
    /// The sender's fault layer has cut this link, or restored it.
    Blocked(bool),
    /// How many of a guest's entries the sender has taken back on this link.
    TakenBack(u64),
    Tree(TreeMessage),
}

/// Who made the writes in a push.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Maker {
    Sender,
    Device(DeviceName),
    /// Nobody: the entries had expired.
    Expiry,
}

/// What the members of a large group say to keep their tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TreeMessage {
    Place {
        /// `None` once the sender takes the group for a small one again.
        place: Option<Place>,
        /// Whether the sender has the receiver for its parent.
        is_child: bool,
        /// In microseconds, by the sender's monotonic clock.
        sent_at: u64,
    },
    /// Answers the `Place` with this time.
    Heard { sent_at: u64 },
    /// "These pushes have come to me."
    Have(Vec<PushName>),
    /// "Send me these, and whole pushes for a while."
    Want(Vec<PushName>),
}

/// Where a member is in the tree. The lesser is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    #[serde(with = "postcard::fixint::le")]
    pub root: u64,
    /// How many links away that is.
    pub depth: u8,
}

/// A hash of a push's content, since a remove has no dot to go by. It would let a guest test
/// guesses at hidden content, so no guest is told one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PushName(#[serde(with = "postcard::fixint::le")] pub u64);

impl PushName {
    pub fn of(delta: &Delta) -> Self {
        Self(delta.short_hash())
    }
}

/// The sender's state in brief.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub fingerprint: Fingerprint,
    /// Higher on the side that probably has more.
    pub rank: u64,
    /// "Catch up with me, get it on disk, then echo this."
    pub nonce: Option<WaitId>,
    pub echo: Option<WaitId>,
    pub clock: Option<Timestamp>,
}

/// Which Ask an Answer is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AskId {
    pub number: u64,
    /// Which sending of that Ask, so that its round trip can be timed despite repeats.
    pub attempt: u8,
}

/// "What do you have in these spans that I lack?"
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ask {
    pub id: AskId,
    /// "And which other writers have you gained entries of, since you had this rank?"
    pub since: Option<u64>,
    /// In order, and disjoint.
    pub items: Vec<Item>,
}

/// The asker's state in one span.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    pub span: Span,
    pub fingerprint: Fingerprint,
    pub exact: Option<ExactState>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Answer {
    pub id: AskId,
    /// Spans whose fingerprints differ, and of which the asker must say more.
    pub again: Vec<Span>,
    /// Spans that did not fit in this frame.
    pub rest: Vec<Span>,
    pub delta: Delta,
}

impl Message {
    /// The frame's content, or `None` if it is too long for one. Only a push of one enormous
    /// write can be, and repair carries that write in pieces.
    pub fn encode(&self) -> Option<Vec<u8>> {
        Some(crdt::encode(&Wire::of(self))).filter(|bytes| bytes.len() <= MAX_FRAME)
    }

    /// Decodes and validates a frame's content.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(match crdt::decode_whole(bytes)? {
            Wire::Digest(digest) => Self::Digest(digest),
            Wire::Push(source, delta) => Self::Push(source, Arc::new(delta.try_into()?)),
            Wire::Ask { items, .. }
                if items.len() > MAX_ASK_ITEMS || bytes.len() > MAX_ASK_BYTES =>
            {
                return Err(DecodeError::Invalid("an oversize request"));
            }
            Wire::Ask { id, since, items } => Self::Ask(Ask {
                id,
                since,
                items: decode_items(items)?,
            }),
            Wire::Answer {
                id,
                again,
                rest,
                delta,
            } => Self::Answer(Answer {
                id,
                again: decode_spans(again)?,
                rest: decode_spans(rest)?,
                delta: delta.try_into()?,
            }),
            Wire::Neighbours(names) if names.len() > MAX_NEIGHBOURS => {
                return Err(DecodeError::Invalid("too many neighbours"));
            }
            Wire::Neighbours(names) => Self::Neighbours(names),
            Wire::TakenBack(count) => Self::TakenBack(count),
            Wire::Tree(TreeMessage::Have(names) | TreeMessage::Want(names))
                if names.len() > MAX_PUSH_NAMES =>
            {
                return Err(DecodeError::Invalid("too many names of pushes"));
            }
            Wire::Tree(message) => Self::Tree(message),
            Wire::Blocked(blocked) => Self::Blocked(blocked),
        })
    }

    pub fn is_push(&self) -> bool {
        matches!(self, Self::Push(..))
    }
}

#[derive(Serialize, Deserialize)]
enum Wire<'a> {
    Digest(Digest),
    Push(Maker, #[serde(borrow)] WireDelta<'a>),
    Ask {
        id: AskId,
        since: Option<u64>,
        items: Vec<WireItem>,
    },
    Answer {
        id: AskId,
        again: Vec<WireSpan>,
        rest: Vec<WireSpan>,
        #[serde(borrow)]
        delta: WireDelta<'a>,
    },
    Neighbours(Vec<DeviceName>),
    Blocked(bool),
    TakenBack(u64),
    Tree(TreeMessage),
}

#[derive(Serialize, Deserialize)]
struct WireItem {
    span: WireSpan,
    fingerprint: Fingerprint,
    exact: Option<WireExact>,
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

impl<'a> Wire<'a> {
    fn of(message: &'a Message) -> Self {
        match message {
            Message::TakenBack(count) => Self::TakenBack(*count),
            Message::Tree(message) => Self::Tree(message.clone()),
            Message::Digest(digest) => Self::Digest(*digest),
            Message::Push(source, delta) => Self::Push(source.clone(), delta.as_ref().into()),
            Message::Ask(Ask { id, since, items }) => Self::Ask {
                id: *id,
                since: *since,
                items: encode_items(items),
            },
            Message::Answer(Answer {
                id,
                again,
                rest,
                delta,
            }) => Self::Answer {
                id: *id,
                again: encode_spans(again),
                rest: encode_spans(rest),
                delta: delta.into(),
            },
            Message::Neighbours(names) => Self::Neighbours(names.clone()),
            Message::Blocked(blocked) => Self::Blocked(*blocked),
        }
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
        fingerprint: item.fingerprint,
        exact: item.exact.as_ref().map(exact),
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
        Ok(Item {
            span,
            fingerprint: wire.fingerprint,
            exact: wire.exact.map(exact).transpose()?,
        })
    };
    items.into_iter().map(item).collect()
}

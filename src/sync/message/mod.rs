//! What neighbours say to each other. `docs/formats.md` has the bytes.

mod parts;
mod wire;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::parts::{MAX_MESSAGE, Parts, into_frames};
use super::Mark;
use crate::{
    crdt::{Batches, Delta, DotSet, ExactState, Fingerprint, Heads, Order, Span, Timestamp},
    device::DeviceName,
};

/// The most bytes in a frame: what its two-byte length can say.
pub(crate) const MAX_FRAME: usize = u16::MAX as usize;
/// The length in front of each frame.
pub(crate) const FRAME_HEADER: usize = 2;
/// An Ask waits in a queue and costs its reader work, so it has a limit of its own.
pub(super) const MAX_ASK_ITEMS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    Digest(Digest),
    Push(Push),
    Ask(Ask),
    Answer(Answer),
    /// Whom the sender pushes to itself, so that nobody need relay to them.
    Neighbours(Vec<DeviceName>),
    /// The sender's fault layer has cut this link, or restored it.
    Blocked(bool),
    /// How many of a guest's entries the sender has refused and removed, on this link.
    Refused(u64),
    Tree(TreeMessage),
    /// "Push me these again."
    Want(Vec<Batches>),
    /// "I cannot push these again: run a pass."
    Gone(Heads),
    Offer(Offer),
    Part(Part),
}

impl Message {
    /// Whether it carries writes as they happen.
    pub fn is_push(&self) -> bool {
        matches!(self, Self::Push(_) | Self::Offer(_))
    }

    pub fn delta(&self) -> Option<&Delta> {
        match self {
            Self::Push(Push { delta, .. }) | Self::Offer(Offer { delta, .. }) => Some(delta),
            Self::Answer(answer) => Some(&answer.delta),
            _ => None,
        }
    }
}

/// Whole batches from a member.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Push {
    pub maker: Maker,
    /// Empty if it only retires expired entries.
    pub order: Order,
    pub delta: Arc<Delta>,
}

/// Who made the writes in a push.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Maker {
    Sender,
    Device(DeviceName),
    /// Nobody: the entries had expired.
    Expiry,
    /// A pass or a merge brought them.
    Unknown,
}

/// Whole batches from a guest, which numbers them, since it makes no names.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Offer {
    /// The number of the batch before the first of these.
    pub follows: u64,
    pub last: u64,
    /// The guest's heads.
    pub after: Heads,
    pub delta: Arc<Delta>,
}

/// A piece of a message that is too long for one frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    /// The hash of the whole message.
    #[serde(with = "postcard::fixint::le")]
    of: u64,
    index: u32,
    count: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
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
    /// "These batches have come to me."
    Have(Heads),
    /// "Send me whole pushes for a while."
    Graft,
}

/// Where a member is in the tree. The lesser is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    #[serde(with = "postcard::fixint::le")]
    pub root: u64,
    /// How many links away that is.
    pub depth: u8,
}

/// The sender's state in brief.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub fingerprint: Fingerprint,
    /// Higher on the side that probably has more.
    pub rank: u64,
    /// Whether the sender has yet to catch up for the first time.
    pub is_newcomer: bool,
    pub clock: Option<Timestamp>,
    /// Left out between two that agree and wait for nothing.
    pub standing: Option<Standing>,
}

/// What the sender holds, and what it has saved of the receiver's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub heads: Heads,
    /// From a guest, the number of its latest batch.
    pub offered: u64,
    /// "Echo this once your disk has all that."
    pub mark: Option<Mark>,
    /// Whether a wait depends on that echo.
    pub is_urgent: bool,
    pub echo: Option<Mark>,
    /// To a guest, why there is no later echo.
    pub holdback: Option<Holdback>,
}

/// Why a member has not taken all of a guest's writes. The guest goes on offering them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Holdback {
    /// With them the guest would have more unexpired entries than its quota.
    OverQuota,
    /// They pass another limit on guests, such as how often a guest may start and write.
    OverLimit,
    /// The guest removed an entry that this member has not seen.
    UnseenEntry,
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
    pub of: Reading,
    /// In order, and disjoint.
    pub items: Vec<Item>,
}

/// Which of the responder's states an Ask reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reading {
    /// The present one, which becomes the pass's snapshot.
    Present {
        /// The asker's.
        heads: Heads,
        /// Those of the snapshots that the asker's staged dots came from.
        staged_after: Heads,
    },
    Snapshot(Mark),
}

/// The asker's state in one span.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    pub span: Span,
    /// It may be left out beside `exact`.
    pub fingerprint: Option<Fingerprint>,
    pub exact: Option<ExactState>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Answer {
    pub id: AskId,
    pub basis: Basis,
    /// Spans whose fingerprints differ, and of which the asker must say more.
    pub again: Vec<Span>,
    /// Spans that did not fit in this frame.
    pub rest: Vec<Span>,
    pub delta: Delta,
}

/// What an Answer was read from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Basis {
    New(Box<Opening>),
    AsAsked,
    /// Nothing: the pass must begin again.
    Expired,
}

/// What a pass learns of its snapshot at the start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub snapshot: Mark,
    /// As a digest would have it.
    pub fingerprint: Fingerprint,
    pub heads: Heads,
    /// Those of the asker's heads that the snapshot has seen, and does not have for heads.
    pub overtaken: Heads,
    /// Whether it has seen all of `staged_after`.
    pub covers_staged: bool,
    /// From a guest, the number of its latest batch, and the removals that it has on record.
    pub offered: u64,
    #[serde(with = "crate::crdt::compact_dots")]
    pub removals: DotSet,
}

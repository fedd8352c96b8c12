//! Sparse deltas: what replicas send each other.

use smallvec::SmallVec;

use super::{Dot, DotSet, Entry, Run, wire};

pub(super) type LiveEntries = SmallVec<[(Dot, Entry); 1]>;

/// Some live dots with their entries, and some removed dots. It says nothing of any other dot,
/// so it is safe to lose, repeat or reorder.
///
/// It works with any serde format; [`to_bytes`](Self::to_bytes) is the postcard form that peers
/// use. Decoding validates it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Delta {
    /// Sorted, one entry a dot, and none of them removed.
    pub(super) live: LiveEntries,
    pub(super) removed: DotSet,
}

/// The bytes are not a valid encoding. Nothing was changed by them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// They end too early, or are not of the expected shape.
    #[error("the message is cut short or malformed")]
    Malformed,
    /// They go on after the message has ended.
    #[error("the message is followed by {0} stray bytes")]
    TrailingBytes(usize),
    /// They decode, but break a rule of the protocol.
    #[error("the message holds {0}")]
    Invalid(&'static str),
}

impl Delta {
    /// Brings any entries and removals into the form that a delta keeps.
    pub(crate) fn new(live: impl IntoIterator<Item = (Dot, Entry)>, removed: DotSet) -> Self {
        // By way of a `Vec`, so that entries which come in one are not copied.
        Self::sorted(Vec::from_iter(live).into()).with_removed(removed)
    }

    /// It sorts in place. Of two entries for one dot, the greater stays.
    fn sorted(mut live: LiveEntries) -> Self {
        if !live.is_sorted_by(|a, b| a.0 < b.0) {
            live.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| b.1.cmp(&a.1)));
            live.dedup_by_key(|(dot, _)| *dot);
        }
        Self {
            live,
            removed: DotSet::default(),
        }
    }

    /// Its entries, with `removed` in the place of its own removals.
    pub(crate) fn with_removed(mut self, removed: DotSet) -> Self {
        if !removed.is_empty() {
            self.live.retain(|(dot, _)| !removed.contains(*dot));
        }
        Self { removed, ..self }
    }

    /// The live dots with their entries, in order.
    pub fn live(&self) -> impl ExactSizeIterator<Item = (Dot, &Entry)> {
        self.live.iter().map(|(dot, entry)| (*dot, entry))
    }

    /// The removed dots.
    pub fn removed(&self) -> &DotSet {
        &self.removed
    }

    /// Whether the delta speaks of no dot.
    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.removed.is_empty()
    }

    /// No less than the encoding's length, nor than what this adds to a join of deltas.
    pub(crate) fn size_bound(&self) -> usize {
        Packer::HEADER + Packer::cost(None, self)
    }

    /// The postcard encoding.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }

    /// Decodes and validates what [`to_bytes`](Self::to_bytes) made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        wire::decode_whole::<wire::WireDelta>(bytes)?.try_into()
    }

    /// Cuts the delta into pieces whose encodings have at most `max_bytes`, unless one entry
    /// alone has more. Send them in order if you can: entries come before removals, so that a
    /// member whose entry was replaced is never missing in between.
    pub fn split(&self, max_bytes: usize) -> Vec<Self> {
        let mut pieces = Vec::new();
        let mut packer = Packer::new(max_bytes);
        let mut start_piece = |packer: &mut Packer| {
            pieces.push(std::mem::replace(packer, Packer::new(max_bytes)).finish());
        };
        for (dot, entry) in self.live() {
            while !packer.push_live(dot, entry.clone()) {
                start_piece(&mut packer);
            }
        }
        for &run in self.removed.runs() {
            while !packer.push_removed(run) {
                start_piece(&mut packer);
            }
        }
        pieces.extend(Some(packer.finish()).filter(|last| !last.is_empty()));
        pieces
    }
}

/// Joins deltas into one that has the effect of merging them all.
impl FromIterator<Delta> for Delta {
    fn from_iter<I: IntoIterator<Item = Delta>>(deltas: I) -> Self {
        let mut packer = Packer::new(usize::MAX);
        for delta in deltas {
            packer.live.extend(delta.live);
            packer.removed.extend_from_slice(delta.removed.runs());
        }
        packer.finish()
    }
}

/// Fills a delta up to a size, by an estimate of its encoding that is never too low.
///
/// An empty packer takes anything, so that every caller makes progress.
pub(crate) struct Packer {
    live: LiveEntries,
    removed: Vec<Run>,
    room: usize,
}

impl Packer {
    /// The three counts at the head of a delta.
    const HEADER: usize = 15;
    /// A writer, and a run's position, length and set.
    const RUN: usize = 36;

    pub fn new(max_bytes: usize) -> Self {
        let room = max_bytes.saturating_sub(Self::HEADER);
        Self {
            live: LiveEntries::new(),
            removed: Vec::new(),
            room,
        }
    }

    /// How many entries and removed runs it holds.
    pub fn len(&self) -> usize {
        self.live.len() + self.removed.len()
    }

    /// Whether something did not fit, or took the last of the room.
    pub fn is_full(&self) -> bool {
        self.room == 0 && self.len() > 0
    }

    /// Adds a live entry, unless it does not fit.
    pub fn push_live(&mut self, dot: Dot, entry: Entry) -> bool {
        let fits = self.reserve(Self::live_cost(self.live.last(), dot, &entry));
        if fits {
            self.live.push((dot, entry));
        }
        fits
    }

    /// Adds removed dots, unless they do not fit.
    pub fn push_removed(&mut self, run: Run) -> bool {
        let fits = self.reserve(Self::RUN);
        if fits {
            self.removed.push(run);
        }
        fits
    }

    pub fn finish(self) -> Delta {
        Delta::sorted(self.live).with_removed(self.removed.into_iter().collect())
    }

    fn cost<'a>(mut previous: Option<&'a (Dot, Entry)>, delta: &'a Delta) -> usize {
        let live = delta
            .live
            .iter()
            .map(|next| Self::live_cost(previous.replace(next), next.0, &next.1));
        // Retiring an entry that is packed alongside also cuts that entry's run in two.
        live.sum::<usize>() + 2 * Self::RUN * delta.removed.runs().len()
    }

    fn live_cost(previous: Option<&(Dot, Entry)>, dot: Dot, entry: &Entry) -> usize {
        let same_set = previous.filter(|(_, last)| last.set == entry.set);
        let framing = match same_set {
            Some((last, _)) if last.next() == dot => 0,
            Some(_) => Self::RUN,
            None => Self::RUN + entry.set.name().len() + 3,
        };
        let body = entry.body.bytes().len();
        framing + body + if body < 128 { 1 } else { 3 }
    }

    fn reserve(&mut self, cost: usize) -> bool {
        let fits = cost <= self.room || self.len() == 0;
        self.room = self.room.saturating_sub(cost);
        fits
    }
}

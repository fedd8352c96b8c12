//! One replica's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{
    Delta, Dot, Entry, Fingerprint, FormerView, Ledger, Run, SetId, Span, Timestamp, Writer,
    blocks::Blocks, expiry::Moment, heads::NameTally, index::Indexes, seen::Seen,
};

/// One copy of a group's sets and maps.
///
/// To keep it across restarts, save [`state`](Self::state), and merge that into a new replica
/// with a new [`Writer`]. Give a clone its own writer before both copies write.
#[derive(Clone)]
pub struct Replica {
    /// The dot that the next write makes. Its counter is at the maximum once the writer is spent.
    pub(super) next_dot: Dot,
    /// The name of the device that writes, if it was given.
    pub(super) author: Option<Arc<str>>,
    /// The writer's birth, until its first dot.
    pub(super) pending_birth: Option<Entry>,
    /// Whether the device that writes is a guest.
    pub(crate) is_guest: bool,
    /// The writers of guests, each with its key.
    pub(super) guest_writers: BTreeSet<([u8; 32], Writer)>,
    /// The names of those guests, each with a key that it has had.
    pub(super) guest_keys: BTreeSet<(Arc<str>, [u8; 32])>,
    /// On a guest, the removals that it made and that no member is known to have on disk.
    pub(super) own_removals: Seen,
    /// On a guest that is fetching its sets again.
    pub(crate) former_views: Vec<FormerView>,
    pub(crate) ledger: Ledger,
    pub(super) names: NameTally,
    pub(super) seen: Seen,
    pub(super) live: Blocks,
    pub(super) indexes: Indexes,
    /// For hashing members, so that whoever supplies them cannot choose ones that collide.
    pub(super) seed: u64,
    /// The live entries that expire, soonest first.
    pub(super) deadlines: BTreeSet<(Timestamp, Dot)>,
    /// From each live stamp to the first counter that it covers.
    pub(super) stamps: BTreeMap<Dot, u64>,
    /// The live declarations of kinds.
    pub(super) kinds: BTreeSet<(SetId, Dot)>,
    /// How many live entries are births, stamps and kinds.
    pub(super) bookkeeping: usize,
    pub(super) records_moves: bool,
    /// The time that reads go by. It never affects the state.
    pub(super) now: Timestamp,
    /// How far counts and changes have followed `now`.
    pub(super) counted: Moment,
}

impl Replica {
    /// An empty replica that writes as `writer`, which should be freshly drawn at random.
    ///
    /// If another party chooses the members, use [`with_seed`](Self::with_seed).
    pub fn new(writer: Writer) -> Self {
        Self::with_seed(writer, writer.bits())
    }

    /// As [`new`](Self::new), with a random `seed` for the index of members. Keep it secret.
    ///
    /// `new` takes the writer for that, which every delta shows. Someone who knows the seed can
    /// choose members that collide, and so make the replica slow. No result depends on the seed.
    pub fn with_seed(writer: Writer, seed: u64) -> Self {
        Self {
            next_dot: Dot::new(writer, 1),
            author: None,
            pending_birth: None,
            is_guest: false,
            guest_writers: BTreeSet::new(),
            guest_keys: BTreeSet::new(),
            own_removals: Seen::default(),
            former_views: Vec::new(),
            ledger: Ledger::default(),
            names: NameTally::default(),
            stamps: BTreeMap::new(),
            kinds: BTreeSet::new(),
            bookkeeping: 0,
            records_moves: false,
            seen: Seen::default(),
            live: Blocks::default(),
            indexes: Indexes::default(),
            seed,
            deadlines: BTreeSet::new(),
            now: Timestamp::default(),
            counted: Moment::end_of(Timestamp::default()),
        }
    }

    /// Who this replica writes as.
    pub fn writer(&self) -> Writer {
        self.next_dot.writer
    }

    /// Writes as `writer` from now on, with no [author](Self::set_author). It should be freshly drawn at random.
    pub fn set_writer(&mut self, writer: Writer) {
        self.next_dot = Dot::new(writer, self.end_of_entries(writer).unwrap_or(1));
        (self.author, self.pending_birth) = (None, None);
    }

    /// Whether the writer has run out of counters, or turns out to be in use elsewhere.
    pub fn needs_writer(&self) -> bool {
        self.next_dot.counter == u64::MAX
    }

    /// Everything that this replica knows, as one delta.
    ///
    /// With a guest for its [author](Self::set_author) it gives the entries alone, since all that
    /// a guest may not read counts as removed there.
    pub fn state(&self) -> Delta {
        self.state_snapshot().to_delta()
    }

    /// Equal at two replicas exactly when their states are. It costs nothing to read.
    pub fn fingerprint(&self) -> Fingerprint {
        self.ranges().fingerprint()
    }

    /// The live entries, in dot order, without births, stamps and kinds.
    pub fn entries(&self) -> impl Iterator<Item = (Dot, Entry)> {
        self.entries_in(Span::ALL)
            .filter(|(_, entry)| !entry.set.is_bookkeeping())
    }

    /// How many entries are live, without births, stamps and kinds.
    pub fn entry_count(&self) -> usize {
        self.live.len() - self.bookkeeping
    }

    /// How many dots are live, with births, stamps and kinds.
    pub(crate) fn live_count(&self) -> usize {
        self.live.len()
    }

    /// The dots that are live or removed, in order.
    pub fn seen(&self) -> impl Iterator<Item = Run> {
        self.seen.within(Span::ALL)
    }

    /// The dots that are seen and not live, in order.
    pub fn removed(&self) -> impl Iterator<Item = Run> {
        self.seen()
            .flat_map(|run| run.without(self.live.runs(run.span())))
    }

    /// Seen dots plus removed ones, without names: it rises with every step that a dot takes.
    pub(crate) fn rank(&self) -> u64 {
        self.rank_with(self.live.len())
    }

    /// The rank that it would have if only `live` of its dots were live.
    pub(crate) fn rank_with(&self, live: usize) -> u64 {
        let dots = self.seen.dot_count() - self.names.count;
        (dots.saturating_mul(2) - live as u128)
            .try_into()
            .unwrap_or(u64::MAX)
    }

    pub(super) fn guard_writer(&mut self, run: Run) {
        if run.writer == self.writer() && run.end > self.next_dot.counter {
            // Someone else writes under this name, so the next dot might be taken.
            self.next_dot.counter = u64::MAX;
        }
    }

    pub(crate) fn live_entry(&self, dot: Dot) -> Option<&Entry> {
        Some(self.live.entry(self.live.find(dot)?))
    }

    pub(crate) fn live_entries(&self, span: Span) -> impl Iterator<Item = (Dot, &Entry)> {
        self.live.entries(span)
    }

    pub(crate) fn entries_in(&self, span: Span) -> impl Iterator<Item = (Dot, Entry)> {
        self.live
            .entries(span)
            .map(|(dot, entry)| (dot, entry.clone()))
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica")
            .field("writer", &self.writer())
            .field("entries", &self.entry_count())
            .field("fingerprint", &self.fingerprint())
            .finish_non_exhaustive()
    }
}

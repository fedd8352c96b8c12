//! The kernel: one replica's state, and the merge.

use std::{collections::BTreeSet, fmt};

use smallvec::SmallVec;

use super::{
    Change, ChangeKind, Delta, Dot, DotSet, Entry, Fingerprint, Mark, Member, Merged, Run, SetId,
    Span, Timestamp, Writer,
    blocks::{Blocks, Place, Slot},
    change::{Changes, keep_net},
    entry::Body,
    fingerprint::HashSum,
    index::{SetIndex, Sets},
    seen::Seen,
};

/// One copy of a group's sets.
///
/// To keep it across restarts, save [`state`](Self::state), and merge that into a new replica
/// with a new [`Writer`]. Give a clone its own writer before both copies write.
#[derive(Clone)]
pub struct Replica {
    /// The dot that the next write makes. Its counter is at the maximum once the writer is spent.
    pub(super) next_dot: Dot,
    pub(super) seen: Seen,
    pub(super) live: Blocks,
    pub(super) sets: Sets,
    /// The live entries that expire, soonest first.
    pub(super) deadlines: BTreeSet<(Timestamp, Dot)>,
    /// The time that reads go by. It never affects the state.
    pub(super) now: Timestamp,
}

/// What one merge has done so far.
#[derive(Default)]
struct Progress {
    new: SmallVec<[Run; 1]>,
    changes: Changes,
    conflicts: usize,
}

impl Replica {
    /// An empty replica that writes as `writer`, which should be freshly drawn at random.
    pub fn new(writer: Writer) -> Self {
        Self {
            next_dot: Dot::new(writer, 1),
            seen: Seen::default(),
            live: Blocks::default(),
            sets: Sets::new(writer.bits()),
            deadlines: BTreeSet::new(),
            now: Timestamp::default(),
        }
    }

    /// Who this replica writes as.
    pub fn writer(&self) -> Writer {
        self.next_dot.writer
    }

    /// Writes as `writer` from now on. It should be freshly drawn at random.
    pub fn set_writer(&mut self, writer: Writer) {
        self.next_dot = Dot::new(writer, self.seen.end_of(writer).unwrap_or(1));
    }

    /// Whether the writer has run out of counters, or turns out to be in use elsewhere.
    pub fn needs_writer(&self) -> bool {
        self.next_dot.counter == u64::MAX
    }

    /// Moves each dot to the larger of its state here and its state in `delta`.
    pub fn merge(&mut self, delta: &Delta) -> Merged {
        let mut progress = Progress::default();
        for entries in delta.live.chunk_by(|a, b| a.0.next() == b.0) {
            self.merge_live(entries, &mut progress);
        }
        for &run in delta.removed.runs() {
            self.merge_removed(run, &mut progress);
        }
        keep_net(&mut progress.changes);
        Merged {
            new: DotSet::new(progress.new),
            changes: progress.changes,
            conflicts: progress.conflicts,
        }
    }

    /// Everything that this replica knows, as one delta.
    pub fn state(&self) -> Delta {
        Delta {
            live: self.entries().collect(),
            removed: self.removed().collect(),
        }
    }

    /// Equal at two replicas exactly when their states are. It costs nothing to read.
    pub fn fingerprint(&self) -> Fingerprint {
        (self.live.order().total().hash + self.seen.runs().total().hash).into()
    }

    /// The live entries, in dot order.
    pub fn entries(&self) -> impl Iterator<Item = (Dot, Entry)> {
        self.entries_in(Span::ALL)
    }

    /// How many entries are live.
    pub fn entry_count(&self) -> usize {
        self.live.len()
    }

    /// The dots that are live or removed, in order.
    pub fn seen(&self) -> impl Iterator<Item = Run> {
        self.seen.within(Span::ALL)
    }

    /// The dots that are seen and not live, in order.
    pub fn removed(&self) -> impl Iterator<Item = Run> {
        self.seen().flat_map(|run| self.removed_in(run))
    }

    /// Seen dots plus removed ones: it rises with every step that a dot takes.
    pub(crate) fn rank(&self) -> u64 {
        let steps = self.seen.dot_count().saturating_mul(2) - self.live.len() as u128;
        steps.try_into().unwrap_or(u64::MAX)
    }

    /// Counts `run` as seen, and so as removed where it is not live. For loading a stored state.
    pub(crate) fn mark_seen(&mut self, run: Run) {
        self.seen.insert(run);
        self.guard_writer(run);
    }

    fn guard_writer(&mut self, run: Run) {
        if run.writer == self.writer() && run.end > self.next_dot.counter {
            // Someone else writes under this name, so the next dot might be taken.
            self.next_dot.counter = u64::MAX;
        }
    }

    pub(crate) fn entries_in(&self, span: Span) -> impl Iterator<Item = (Dot, Entry)> {
        self.live
            .entries(span)
            .map(|(dot, slot)| (dot, self.entry(slot)))
    }

    pub(super) fn removed_in(&self, seen: Run) -> impl Iterator<Item = Run> {
        seen.without(self.live.runs(seen.span()))
    }

    fn entry(&self, slot: &Slot) -> Entry {
        Entry {
            set: self.sets[slot.set].id.clone(),
            body: slot.body.clone(),
        }
    }

    /// Merges entries with consecutive dots, of which there is at least one.
    fn merge_live(&mut self, entries: &[(Dot, Entry)], progress: &mut Progress) {
        let Dot {
            writer,
            counter: start,
        } = entries[0].0;
        let run = Run {
            writer,
            start,
            end: start + entries.len() as u64,
        };
        if self.seen.append(run) {
            self.guard_writer(run);
            return self.insert_all(run, entries, progress);
        }
        let part = |part: Run| &entries[(part.start - start) as usize..(part.end - start) as usize];
        let known: SmallVec<[Run; 2]> = self.seen.within(run.span()).collect();
        for (dot, entry) in known.iter().flat_map(|&known| part(known)) {
            self.settle_conflict(*dot, entry, progress);
        }
        for unseen in run.without(known.iter().copied()) {
            self.mark_seen(unseen);
            self.insert_all(unseen, part(unseen), progress);
        }
    }

    fn insert_all(&mut self, dots: Run, entries: &[(Dot, Entry)], progress: &mut Progress) {
        progress.changes.reserve(entries.len());
        for (dot, entry) in entries {
            self.insert(*dot, entry, &mut progress.changes);
        }
        progress.new.push(dots);
    }

    fn merge_removed(&mut self, run: Run, progress: &mut Progress) {
        let known = progress.new.len();
        progress.new.extend(self.live.runs(run.span()));
        for dot in progress.new[known..].iter().flat_map(|live| live.dots()) {
            if let Some(place) = self.live.find(dot) {
                self.retire(place, &mut progress.changes);
            }
        }
        let known = progress.new.len();
        progress
            .new
            .extend(run.without(self.seen.within(run.span())));
        if progress.new.len() > known {
            self.mark_seen(run);
        }
    }

    fn settle_conflict(&mut self, dot: Dot, theirs: &Entry, progress: &mut Progress) {
        let Some(place) = self.live.find(dot) else {
            return;
        };
        let slot = self.live.slot(place);
        let order = (&theirs.set, &theirs.body).cmp(&(&self.sets[slot.set].id, &slot.body));
        progress.conflicts += usize::from(order.is_ne());
        if order.is_gt() {
            self.retire(place, &mut progress.changes);
            self.insert(dot, theirs, &mut progress.changes);
            progress.new.push(dot.into());
        }
    }

    fn insert(&mut self, dot: Dot, entry: &Entry, changes: &mut Changes) {
        let set = self.sets.acquire(&entry.set);
        let hash = HashSum::of_entry(dot, &entry.set, &entry.body);
        let place = self.live.insert(
            dot,
            Slot {
                set,
                body: entry.body.clone(),
            },
            hash,
        );
        let Some((mark, member)) = readable(&entry.set, &entry.body) else {
            return;
        };
        let key = self.sets.key(member);
        let index = &mut self.sets[set];
        let was_visible = index.is_visible(&self.live, key, self.now);
        index.insert(key, mark, place);
        let is_visible = if index.has_remove_marks() {
            index.is_visible(&self.live, key, self.now)
        } else {
            was_visible || mark.upholds_at(self.now)
        };
        if let Some(change) = note_visibility(index, member, was_visible, is_visible) {
            changes.push(change);
        }
        if let Some(deadline) = mark.deadline {
            self.deadlines.insert((deadline, dot));
        }
    }

    fn retire(&mut self, place: Place, changes: &mut Changes) {
        let dot = self.live.dot(place);
        let Slot { set, ref body } = *self.live.slot(place);
        let hash = HashSum::of_entry(dot, &self.sets[set].id, body);
        if let Some((mark, member)) = readable(&self.sets[set].id, body) {
            let key = self.sets.key(member);
            let index = &mut self.sets[set];
            let was_visible = index.is_visible(&self.live, key, self.now);
            index.remove(key, mark, place);
            let is_visible = index.is_visible(&self.live, key, self.now);
            if let Some(change) = note_visibility(index, member, was_visible, is_visible) {
                changes.push(change);
            }
            if let Some(deadline) = mark.deadline {
                self.deadlines.remove(&(deadline, dot));
            }
        }
        self.live.remove(place, hash);
        self.sets.release(set);
    }
}

/// The mark and member, unless the entry's kind or its set's policy is from a later release.
fn readable<'a>(set: &SetId, body: &'a Body) -> Option<(Mark, &'a [u8])> {
    set.policy().and_then(|_| body.read())
}

/// Keeps the set's size right, and says what a watcher should hear.
#[inline]
pub(super) fn note_visibility(
    index: &mut SetIndex,
    member: &[u8],
    was: bool,
    is: bool,
) -> Option<Change> {
    if was == is {
        return None;
    }
    index.visible = index.visible + usize::from(is) - usize::from(was);
    let kind = if is {
        ChangeKind::Added
    } else {
        ChangeKind::Removed
    };
    Some(Change {
        set: index.id.clone(),
        member: Member::new(member),
        kind,
    })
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

//! The merge: each dot moves to the larger of its two states.

use smallvec::SmallVec;

use super::{
    Delta, Dot, DotSet, Entry, LiveMark, Merged, Replica, Run, blocks::Place, entry::Content,
    marks::Hashed,
};

/// How many entries have their buckets loaded together.
const PREFETCHED: usize = 64;

/// What one merge has done so far.
#[derive(Default)]
struct Progress {
    new: SmallVec<[Run; 1]>,
    merged: Merged,
}

/// The entries of `delta`, in runs of consecutive dots.
fn consecutive(delta: &Delta) -> impl Iterator<Item = (Run, &[(Dot, Entry)])> {
    let chunks = delta.live.chunk_by(|a, b| a.0.next() == b.0);
    chunks.map(|entries| {
        let first = entries[0].0;
        let run = Run {
            end: first.counter + entries.len() as u64,
            ..first.into()
        };
        (run, entries)
    })
}

impl Replica {
    /// Moves each dot to the larger of its state here and its state in `delta`.
    pub fn merge(&mut self, delta: &Delta) -> Merged {
        let mut progress = Progress::default();
        for (run, entries) in consecutive(delta) {
            self.merge_live(run, entries, &mut progress);
        }
        for runs in delta.removed.runs().chunks(PREFETCHED) {
            if runs.len() > 1 {
                let places = runs.iter().filter_map(|run| self.live.find(run.first()));
                let entries: SmallVec<[_; PREFETCHED]> =
                    places.map(|it| self.live.entry(it)).collect();
                self.prefetch(entries.into_iter());
            }
            for &run in runs {
                self.merge_removed(run, &mut progress);
            }
        }
        if !self.stamps.is_empty() {
            self.retire_spent_stamps(delta, &mut progress);
        }
        progress.merged.new = DotSet::new(progress.new);
        self.finish(&mut progress.merged);
        progress.merged
    }

    /// From now on, each [`Merged`] lists the entries that came and went, or stops doing so.
    pub(crate) fn record_moves(&mut self, on: bool) {
        self.records_moves = on;
    }

    pub(crate) fn records_moves(&self) -> bool {
        self.records_moves
    }

    /// Counts `run` as seen, and so as removed where it is not live. For loading a stored state.
    pub(crate) fn mark_seen(&mut self, run: Run) {
        if let Some(names) = run.names() {
            self.see_names(names);
        }
        if let Some(run) = run.without_names() {
            self.see(run);
            // A stored state may hold a stamp whose entries are all removed.
            self.retire_stamps_of(run, &mut Progress::default());
        }
    }

    fn see(&mut self, run: Run) {
        self.seen.insert(run);
        self.guard_writer(run);
    }

    /// Any dot that moves may spend a stamp: one that it covers, or its own.
    fn retire_spent_stamps(&mut self, delta: &Delta, progress: &mut Progress) {
        let arrived = consecutive(delta).map(|(run, _)| Run {
            start: run.start.saturating_sub(1),
            ..run
        });
        for run in arrived.chain(delta.removed.runs().iter().copied()) {
            self.retire_stamps_of(run, progress);
        }
    }

    fn retire_stamps_of(&mut self, run: Run, progress: &mut Progress) {
        for stamp in self.spent_stamps(run).collect::<Vec<_>>() {
            self.merge_removed(stamp.into(), progress);
        }
    }

    fn merge_live(&mut self, run: Run, entries: &[(Dot, Entry)], progress: &mut Progress) {
        let start = run.start;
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
            self.see(unseen);
            self.insert_all(unseen, part(unseen), progress);
        }
    }

    fn insert_all(&mut self, dots: Run, entries: &[(Dot, Entry)], progress: &mut Progress) {
        progress.merged.changes.reserve(entries.len());
        if self.records_moves {
            let moves = progress.merged.moves.get_or_insert_default();
            moves.inserted.reserve(entries.len());
        }
        for entries in entries.chunks(PREFETCHED) {
            if entries.len() > 1 {
                self.prefetch(entries.iter().map(|(_, entry)| entry));
            }
            for (dot, entry) in entries {
                self.insert(*dot, entry, &mut progress.merged);
            }
        }
        progress.new.push(dots);
    }

    /// Each change to a large set misses the cache once. Here those misses overlap.
    fn prefetch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        let keys = entries.filter_map(|entry| {
            let key = Hashed::new(entry.member()?, self.seed);
            Some((self.indexes.find(&entry.set)?, key))
        });
        let keys: SmallVec<[_; PREFETCHED]> = keys.collect();
        for (index, key) in keys {
            index.marks.prefetch(key);
        }
    }

    fn merge_removed(&mut self, run: Run, progress: &mut Progress) {
        // The usual remove, which needs no walk.
        if run.len() == 1
            && let Some(place) = self.live.find(run.first())
        {
            progress.new.push(run);
            return self.retire(place, &mut progress.merged);
        }
        let known = progress.new.len();
        progress.new.extend(self.live.runs(run.span()));
        for dot in progress.new[known..].iter().flat_map(|live| live.dots()) {
            if let Some(place) = self.live.find(dot) {
                self.retire(place, &mut progress.merged);
            }
        }
        let known = progress.new.len();
        progress
            .new
            .extend(run.without(self.seen.within(run.span())));
        if progress.new.len() > known {
            self.see(run);
        }
    }

    fn settle_conflict(&mut self, dot: Dot, theirs: &Entry, progress: &mut Progress) {
        let Some(place) = self.live.find(dot) else {
            return;
        };
        let order = theirs.cmp(self.live.entry(place));
        progress.merged.conflicts += usize::from(order.is_ne());
        if order.is_ne() && self.is_guests(dot) {
            // The two may be of different sets, and a guest from which the first was hidden
            // already holds the dot as removed.
            self.merge_removed(dot.into(), progress);
            self.retire_stamps_of(dot.into(), progress);
        } else if order.is_gt() {
            self.retire(place, &mut progress.merged);
            self.insert(dot, theirs, &mut progress.merged);
            progress.new.push(dot.into());
        }
    }

    fn insert(&mut self, dot: Dot, entry: &Entry, merged: &mut Merged) {
        if dot.counter == 0 {
            self.note_birth(dot, entry);
        }
        let index = self.indexes.entry(&entry.set);
        index.entries += 1;
        index.bytes += entry.body.bytes().len();
        // With the index's own id, so that all entries of a set share one.
        let kept = Entry {
            set: index.id.clone(),
            body: entry.body.clone(),
        };
        let place = self.live.insert(dot, kept);
        let content = entry.content();
        match content {
            Content::Mark(mark, member) => {
                let (key, live) = (Hashed::new(member, self.seed), LiveMark { dot, mark });
                let shown = (index.marks).insert(&self.live, key, (place, live), self.counted);
                merged.note_member(index, entry, member, shown);
            }
            Content::Put(put) => {
                let key = entry.share(put.key);
                let winners = index.keys.insert(&self.live, &key, place, self.counted);
                index.count_key(winners);
                match winners {
                    (None, None) => {}
                    (None, Some(_)) => merged.note_new_key(index, key, entry.share(put.value)),
                    (Some(_), _) => merged.touch_key(index, key, || {
                        (index.keys).values(&self.live, put.key, self.counted, Some(place))
                    }),
                }
            }
            Content::Other => {
                self.bookkeeping += usize::from(entry.set.is_bookkeeping());
                if entry.set.holds_kind() {
                    self.kinds.insert((entry.set.clone(), dot));
                }
                self.stamps
                    .extend(entry.stamped_run(dot).map(|run| (dot, run.start)));
            }
        }
        if let Some(deadline) = content.deadline() {
            self.deadlines.insert((deadline, dot));
        }
        if self.records_moves {
            merged
                .moves
                .get_or_insert_default()
                .inserted
                .push((dot, entry.clone()));
        }
    }

    fn retire(&mut self, place: Place, merged: &mut Merged) {
        let (dot, entry) = (self.live.dot(place), self.live.entry(place));
        let index = self.indexes.entry(&entry.set);
        let content = entry.content();
        match content {
            Content::Mark(mark, member) => {
                let (key, live) = (Hashed::new(member, self.seed), LiveMark { dot, mark });
                let shown = (index.marks).remove(&self.live, key, (place, live), self.counted);
                merged.note_member(index, entry, member, shown);
            }
            Content::Put(put) => {
                let key = entry.share(put.key);
                let was = || index.keys.values(&self.live, put.key, self.counted, None);
                merged.touch_key(index, key.clone(), was);
                let winners = index.keys.remove(&self.live, &key, place, self.counted);
                index.count_key(winners);
            }
            Content::Other => {
                self.bookkeeping -= usize::from(entry.set.is_bookkeeping());
                self.stamps.remove(&dot);
                self.kinds.remove(&(entry.set.clone(), dot));
            }
        }
        if self.records_moves {
            merged
                .moves
                .get_or_insert_default()
                .retired
                .push((dot, entry.clone()));
        }
        if let Some(deadline) = content.deadline() {
            self.deadlines.remove(&(deadline, dot));
        }
        index.entries -= 1;
        index.bytes -= entry.body.bytes().len();
        if index.entries == 0 {
            self.indexes.remove(&entry.set);
        }
        self.live.remove(place);
    }
}

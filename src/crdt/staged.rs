//! Deltas that are merged aside as they arrive, and join a replica in one step.

use std::{collections::BTreeSet, mem};

use super::{
    Change, ChangeKind, Delta, DotSet, MapChange, Member, Merged, Moves, Ranges, Replica, Run,
    Span, Writer,
};

/// With no more entries than this beyond the replica's own, it is simply merged into that.
const WORTH_A_SWAP: usize = 64;

pub(crate) struct Staged {
    replica: Replica,
    /// What it shows, as changes from nothing.
    shown: Merged,
}

impl Staged {
    pub fn beside(replica: &Replica) -> Self {
        let mut aside = Replica::with_seed(Writer::new(0), replica.seed);
        aside.set_time(replica.now);
        Self {
            replica: aside,
            shown: Merged::default(),
        }
    }

    pub fn merge(&mut self, delta: Delta) {
        for &run in delta.removed.names().runs() {
            self.replica.see_names(run);
        }
        let merged = self.replica.merge(&delta.without_names());
        self.shown.append(merged);
    }

    pub fn ranges(&self) -> Ranges<'_> {
        self.replica.ranges()
    }

    pub fn entry_count(&self) -> usize {
        self.replica.entry_count()
    }

    /// Its entries and its runs of seen dots, which is what it takes memory for.
    pub fn size(&self) -> usize {
        self.replica.live.len() + self.replica.seen.runs().total().count
    }

    /// All of it but the names.
    pub fn to_delta(&self) -> Delta {
        self.replica.state().without_names()
    }
}

impl Replica {
    /// Merges all of `staged`, with its names. It takes time in step with the smaller of the two.
    /// No expiry may be left to report.
    pub(crate) fn merge_staged(&mut self, staged: Staged) -> Merged {
        if staged.replica.live.len() > self.live.len() + WORTH_A_SWAP {
            return self.move_into(staged);
        }
        let mut merged = self.merge(&staged.to_delta());
        let names = staged.replica.seen().filter_map(Run::names);
        let names: Vec<_> = names.flat_map(|run| self.see_names(run)).collect();
        merged.new = merged.new.runs().iter().copied().chain(names).collect();
        merged
    }

    fn content(&self) -> Delta {
        let removed = self.removed().filter_map(Run::without_names);
        Delta::new(self.entries_in(Span::ALL), removed.collect())
    }

    /// Merges this replica into the larger one, and takes that one's state.
    fn move_into(
        &mut self,
        Staged {
            replica: mut joined,
            mut shown,
        }: Staged,
    ) -> Merged {
        shown.append(joined.advance_time(self.now, usize::MAX));
        shown.append(joined.merge(&self.content()));
        for run in self.seen().filter_map(Run::names) {
            joined.see_names(run);
        }
        shown.keep_net();
        self.compare_shown(&joined, &mut shown);

        let unseen = joined
            .seen()
            .flat_map(|run| run.without(self.seen.within(run.span())));
        let unseen: Vec<_> = unseen.collect();
        unseen.iter().for_each(|&run| self.guard_writer(run));
        let own = self.entries_in(Span::ALL);
        let retired: Vec<_> = own
            .filter(|(dot, entry)| joined.live_entry(*dot) != Some(entry))
            .collect();
        let moved = unseen
            .into_iter()
            .chain(retired.iter().map(|&(dot, _)| dot.into()));
        shown.new = moved.collect::<DotSet>();
        if self.records_moves {
            let mut inserted = Vec::with_capacity(joined.live.len());
            inserted
                .extend((shown.new.runs().iter()).flat_map(|run| joined.entries_in(run.span())));
            shown.moves = Some(Box::new(Moves { inserted, retired }));
        }

        *self = Self {
            next_dot: self.next_dot,
            author: self.author.take(),
            pending_birth: self.pending_birth.take(),
            is_guest: self.is_guest,
            own_removals: mem::take(&mut self.own_removals),
            ledger: mem::take(&mut self.ledger),
            records_moves: self.records_moves,
            ..joined
        };
        shown
    }

    /// Turns `shown`, the changes from nothing to `joined`, into those from this replica.
    fn compare_shown(&self, joined: &Self, shown: &mut Merged) {
        if self.entry_count() == 0 {
            return;
        }
        shown
            .changes
            .retain(|it| !self.contains(&it.set, &it.member));
        shown.map_changes.retain_mut(|it| {
            it.start_from(self.reported_values(&it.map, &it.key));
            !it.is_empty()
        });
        let subjects = self.live_entries(Span::ALL).filter_map(|(_, entry)| {
            Some((entry.set.clone(), Member::new(entry.claim()?.subject)))
        });
        let (mut members, mut keys) = (Vec::new(), Vec::new());
        for (set, member) in subjects.collect::<BTreeSet<_>>() {
            if let Some(map) = set.as_map() {
                let was = self.reported_values(&map, &member);
                if was.winner.is_some() && joined.get(&map, &member).is_none() {
                    keys.push(MapChange::new(map, member, was, Default::default()));
                }
            } else if self.contains(&set, &member) && !joined.contains(&set, &member) {
                members.push(Change {
                    set,
                    member,
                    kind: ChangeKind::Removed,
                });
            }
        }
        shown.changes.insert_many(0, members);
        shown.map_changes.splice(..0, keys);
    }
}

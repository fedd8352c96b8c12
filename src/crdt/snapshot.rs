//! Copies that are quick to take, so that a caller with a lock can do the reading without it.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Action, Block, Claim, ClaimKind, Delta, Dot, Entry, Item, Member, Put, Replica, Run, SetId,
    Span, Write, expiry::Moment, keys::Values,
};

/// One set or map, or all of them, at one moment.
pub(crate) struct Snapshot {
    /// `None` for all.
    set: Option<SetId>,
    /// For a map, what its keys start with.
    prefix: Member,
    now: Moment,
    /// The entries, if they are few.
    pub(super) picked: Vec<(Dot, Entry)>,
    /// Otherwise every block of the replica.
    blocks: Vec<Block>,
}

/// All that a replica knew at one moment.
pub(crate) struct StateSnapshot {
    seen: Vec<Run>,
    blocks: Vec<Block>,
}

impl Replica {
    /// The set or map `set`. It costs the lesser of its entries and the replica's blocks.
    pub(crate) fn snapshot(&self, set: &SetId) -> Snapshot {
        self.snapshot_with_prefix(set, b"")
    }

    /// The part of the map `set` whose keys start with `prefix`.
    pub(crate) fn snapshot_with_prefix(&self, set: &SetId, prefix: &[u8]) -> Snapshot {
        let few = self.live.order().total().count.max(64);
        let places = self.indexes.find(set).into_iter();
        let places = places.flat_map(|index| index.marks.places().chain(index.keys.places(prefix)));
        let places: Vec<_> = places.take(few + 1).collect();
        let (picked, blocks) = if places.len() > few {
            (Vec::new(), self.blocks(Span::ALL).collect())
        } else {
            let copy = |&place| (self.live.dot(place), self.live.entry(place).clone());
            (places.iter().map(copy).collect(), Vec::new())
        };
        Snapshot {
            set: Some(set.clone()),
            prefix: Member::new(prefix),
            now: Moment::end_of(self.now),
            picked,
            blocks,
        }
    }

    /// The entries of `set` that the device with this name made. It costs as [`snapshot`](Self::snapshot)
    /// does, and reading it passes over no block of another device.
    pub(crate) fn snapshot_by(&self, set: &SetId, device: &str) -> Snapshot {
        let is_theirs = |dot: Dot| self.author_name(dot.writer) == Some(device);
        let mut snapshot = self.snapshot(set);
        snapshot.picked.retain(|&(dot, _)| is_theirs(dot));
        // A block's dots are consecutive, so they have one writer.
        (snapshot.blocks).retain(|it| it.entries().next().is_some_and(|(dot, _)| is_theirs(dot)));
        snapshot
    }

    /// One set or map, or all of them, for a watcher. It still has what has expired and has not
    /// been reported yet, so the changes that follow fit it.
    pub(crate) fn reported_snapshot(&self, set: Option<&SetId>) -> Snapshot {
        let now = self.counted;
        match set {
            Some(set) => Snapshot {
                now,
                ..self.snapshot(set)
            },
            None => Snapshot {
                blocks: self.blocks(Span::ALL).collect(),
                ..Snapshot::empty(None, now)
            },
        }
    }

    pub(crate) fn state_snapshot(&self) -> StateSnapshot {
        StateSnapshot {
            seen: self.seen().take_while(|_| !self.is_guest).collect(),
            blocks: self.blocks(Span::ALL).collect(),
        }
    }

    /// The blocks that may have dots of `span`, in order.
    pub(crate) fn blocks(&self, span: Span) -> impl Iterator<Item = Block> {
        self.live.overlapping(span).cloned()
    }
}

impl Snapshot {
    fn empty(set: Option<SetId>, now: Moment) -> Self {
        Self {
            set,
            prefix: Member::new([]),
            now,
            picked: Vec::new(),
            blocks: Vec::new(),
        }
    }

    /// Splits a snapshot of all sets and maps into one of each.
    pub fn by_set(&self) -> BTreeMap<SetId, Self> {
        let mut sets = BTreeMap::new();
        for (dot, entry) in self.all_entries() {
            if !entry.set.is_bookkeeping() {
                let empty = |set: &SetId| Self::empty(Some(set.clone()), self.now);
                let set = sets.entry(entry.set.clone()).or_insert_with_key(empty);
                set.picked.push((dot, entry.clone()));
            }
        }
        sets
    }

    /// A set's visible members, sorted.
    pub fn members(&self) -> Vec<Member> {
        self.visible(|_, member| member, |member| member)
    }

    /// Those of [`members`](Self::members) that pass a test. The others are not copied or sorted.
    #[cfg(all(feature = "peer-base", unix))]
    pub fn members_where(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Member> {
        let wanted = self
            .unexpired()
            .filter(|(.., claim)| is_wanted(claim.subject));
        let picked = wanted.map(|(dot, entry, _)| (dot, entry.clone())).collect();
        let few = Self {
            picked,
            ..Self::empty(self.set.clone(), self.now)
        };
        few.members()
    }

    /// What a reader sees of a set or map, sorted, each with the dot of an entry that says so.
    /// A key comes once for each of its entries, the winner first.
    pub fn items(&self) -> Vec<(Item, Dot)> {
        if !self.is_map() {
            return self.visible(
                |dot, member| (Item::member(member), dot),
                |(item, _)| &item.member,
            );
        }
        let pair = |(dot, entry, put): (_, &Entry, Put<'_>)| {
            (
                Item::pair(entry.share(put.key), entry.share(put.value)),
                dot,
            )
        };
        self.puts().into_iter().map(pair).collect()
    }

    /// A map's keys, sorted, each with its winning value.
    pub fn pairs(&self) -> Vec<(Member, Member)> {
        let pair =
            |(_, entry, put): (_, &Entry, Put<'_>)| (entry.share(put.key), entry.share(put.value));
        self.winners().map(pair).collect()
    }

    /// The keys of a map that have [rivals](super::MapChange::rivals), sorted, each with those.
    pub fn rivals(&self) -> Vec<(Member, Vec<Member>)> {
        let puts = self.puts();
        let crowded = (puts.chunk_by(|a, b| a.2.key == b.2.key)).filter(|puts| puts.len() > 1);
        let rivals = crowded.filter_map(|puts| {
            let values = puts.iter().map(|(_, entry, put)| entry.share(put.value));
            let (Values { rivals, .. }, (_, entry, put)) = (values.collect(), puts[0]);
            (!rivals.is_empty()).then(|| (entry.share(put.key), rivals))
        });
        rivals.collect()
    }

    /// See [`Replica::export`].
    pub fn export(&self) -> Vec<Write> {
        if self.is_map() {
            let winners = self.winners().map(|(_, entry, _)| entry);
            return winners.filter_map(Write::repeating).collect();
        }
        let strength = |write: &Write| match write.action {
            Action::AddUntil(deadline) => (0, Some(deadline)),
            Action::Add => (1, None),
            _ => (2, None),
        };
        let mut writes: Vec<_> = self
            .unexpired()
            .filter_map(|(_, entry, _)| Write::repeating(entry))
            .collect();
        writes.sort_unstable_by(|a, b| {
            (a.member.cmp(&b.member)).then_with(|| strength(b).cmp(&strength(a)))
        });
        writes.dedup_by(|a, b| a.member == b.member);
        writes
    }

    /// The entry that wins each key of a map, by key.
    pub(super) fn winners(&self) -> impl Iterator<Item = (Dot, &Entry, Put<'_>)> {
        let mut puts = self.puts();
        puts.dedup_by_key(|(_, _, put)| put.key);
        puts.into_iter()
    }

    /// A map's unexpired entries, by key, and then the greatest first.
    fn puts(&self) -> Vec<(Dot, &Entry, Put<'_>)> {
        let puts = self.entries().filter_map(|(dot, entry)| {
            let put = entry
                .put()
                .filter(|put| put.key.starts_with(&self.prefix))?;
            (!self.now.is_past(put.deadline, dot)).then_some((dot, entry, put))
        });
        let mut puts: Vec<_> = puts.collect();
        puts.sort_unstable_by_key(|&(dot, _, put)| (put.key, Reverse((put.order, dot))));
        puts
    }

    /// The dots of all the entries of the set or map that this release can read, in order.
    pub fn dots(&self) -> Vec<Dot> {
        let readable = self.entries().filter(|(_, entry)| entry.claim().is_some());
        let mut dots: Vec<_> = readable.map(|(dot, _)| dot).collect();
        dots.sort_unstable();
        dots
    }

    /// The unexpired adds of visible members, or the unexpired puts, by member and then by dot.
    pub fn counting(&self) -> Vec<(Dot, &Entry)> {
        let (mut counting, mut opposed) = (Vec::new(), Vec::new());
        for (dot, entry, claim) in self.unexpired() {
            match claim.kind {
                ClaimKind::Remove => opposed.push(claim.subject),
                ClaimKind::Add | ClaimKind::Put(_) => counting.push((claim.subject, dot, entry)),
            }
        }
        counting.sort_unstable_by_key(|&(key, dot, _)| (key, dot));
        opposed.sort_unstable();
        counting.retain(|(key, ..)| opposed.binary_search(key).is_err());
        counting
            .into_iter()
            .map(|(_, dot, entry)| (dot, entry))
            .collect()
    }

    /// The entries of the set or map, in no meaningful order.
    fn entries(&self) -> impl Iterator<Item = (Dot, &Entry)> {
        self.all_entries()
            .filter(|(_, entry)| Some(&entry.set) == self.set.as_ref())
    }

    /// With whatever others were copied alongside.
    pub(super) fn all_entries(&self) -> impl Iterator<Item = (Dot, &Entry)> {
        let picked = self.picked.iter().map(|(dot, entry)| (*dot, entry));
        picked.chain(self.blocks.iter().flat_map(Block::entries))
    }

    pub(super) fn is_map(&self) -> bool {
        self.set.as_ref().is_some_and(SetId::is_map)
    }

    pub(super) fn unexpired(&self) -> impl Iterator<Item = (Dot, &Entry, Claim<'_>)> {
        self.entries().filter_map(|(dot, entry)| {
            let claim = entry.claim()?;
            (!self.now.is_past(claim.deadline, dot)).then_some((dot, entry, claim))
        })
    }

    fn visible<T>(&self, item: impl Fn(Dot, Member) -> T, key: impl Fn(&T) -> &Member) -> Vec<T> {
        let (mut added, mut opposed) = (Vec::new(), Vec::new());
        self.unexpired()
            .for_each(|(dot, entry, claim)| match claim.kind {
                ClaimKind::Add => added.push(item(dot, entry.share(claim.subject))),
                ClaimKind::Remove => opposed.push(entry.share(claim.subject)),
                ClaimKind::Put(_) => {}
            });
        added.sort_unstable_by(|a, b| key(a).cmp(key(b)));
        added.dedup_by(|a, b| key(a) == key(b));
        opposed.sort_unstable();
        added.retain(|item| opposed.binary_search(key(item)).is_err());
        added
    }
}

impl StateSnapshot {
    pub fn to_delta(&self) -> Delta {
        let entries = self.blocks.iter().flat_map(Block::entries);
        let live = entries.map(|(dot, entry)| (dot, entry.clone())).collect();
        let mut delta = Delta {
            live,
            ..Delta::default()
        };
        let live: super::DotSet = (delta.live.chunk_by(|a, b| a.0.next() == b.0))
            .map(|run| Run {
                end: run[0].0.counter + run.len() as u64,
                ..run[0].0.into()
            })
            .collect();
        delta.removed = self
            .seen
            .iter()
            .flat_map(|&run| live.missing(run))
            .collect();
        delta
    }
}

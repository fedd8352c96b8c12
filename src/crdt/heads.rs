//! The names of batches, and the order that they give.
//!
//! Each batch takes a *name*: one more dot of its writer, which is removed from the start. A replica
//! sees a name only together with that batch and all that its writer had seen. So a few names, the
//! *heads*, stand for all that the replica holds, and no history is kept.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use smallvec::SmallVec;

use super::{Delta, Dot, DotSet, Fingerprint, Replica, Run, Span, Writer, fingerprint::HashSum};

/// A writer's names count up from here, so they form one run of seen dots.
const FIRST_NAME: u64 = 1 << 63;

impl Dot {
    pub(crate) fn is_name(self) -> bool {
        self.counter >= FIRST_NAME
    }

    /// The name of the batch that `writer` makes after `earlier` others.
    pub(crate) fn name(writer: Writer, earlier: u64) -> Option<Self> {
        let counter = FIRST_NAME.checked_add(earlier)?;
        (counter < u64::MAX).then_some(Self::new(writer, counter))
    }
}

impl Run {
    /// The part of it that is names.
    pub(crate) fn names(self) -> Option<Self> {
        let start = self.start.max(FIRST_NAME);
        Some(Self { start, ..self }).filter(|run| !run.is_empty())
    }

    pub(crate) fn without_names(self) -> Option<Self> {
        let end = self.end.min(FIRST_NAME);
        Some(Self { end, ..self }).filter(|run| !run.is_empty())
    }

    pub(crate) fn last(self) -> Dot {
        Dot::new(self.writer, self.end.saturating_sub(1))
    }
}

impl DotSet {
    pub(crate) fn names(&self) -> Self {
        self.runs().iter().filter_map(|run| run.names()).collect()
    }

    pub(crate) fn without_names(&self) -> Self {
        self.runs()
            .iter()
            .filter_map(|run| run.without_names())
            .collect()
    }
}

impl Delta {
    pub(crate) fn has_names(&self) -> bool {
        self.live().any(|(dot, _)| dot.is_name())
            || self.removed.runs().iter().any(|run| run.end > FIRST_NAME)
    }

    pub(crate) fn without_names(mut self) -> Self {
        self.live.retain(|(dot, _)| !dot.is_name());
        self.removed = self.removed.without_names();
        self
    }
}

/// Names in order, with at most one of each writer, since a writer's batch follows its earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Heads(SmallVec<[Dot; 1]>);

impl Heads {
    fn latest_of(mut names: SmallVec<[Dot; 1]>) -> Self {
        names.sort_unstable_by_key(|name| (name.writer, std::cmp::Reverse(name.counter)));
        names.dedup_by_key(|name| name.writer);
        Self(names)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Dot> {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: Dot) -> bool {
        self.0.binary_search(&name).is_ok()
    }

    /// Whether it has `name`, or a later one of its writer.
    pub fn reaches(&self, name: Dot) -> bool {
        self.place(name.writer).is_ok_and(|at| self.0[at] >= name)
    }

    pub fn insert(&mut self, name: Dot) {
        match self.place(name.writer) {
            Ok(at) => self.0[at] = self.0[at].max(name),
            Err(at) => self.0.insert(at, name),
        }
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(Dot) -> bool) {
        self.0.retain(|name| keeps(*name));
    }

    /// Whether `replica` has seen them all. It drops those that it finds seen, so asking again is cheap.
    pub fn are_seen_by(&mut self, replica: &Replica) -> bool {
        while self.0.last().is_some_and(|&name| replica.has_seen(name)) {
            self.0.pop();
        }
        self.is_empty()
    }

    /// Drops `name`, or an earlier one of its writer.
    fn remove_up_to(&mut self, name: Dot) {
        if let Some(at) = self
            .place(name.writer)
            .ok()
            .filter(|&at| self.0[at] <= name)
        {
            self.0.remove(at);
        }
    }

    fn place(&self, writer: Writer) -> Result<usize, usize> {
        self.0.binary_search_by_key(&writer, |name| name.writer)
    }
}

impl FromIterator<Dot> for Heads {
    fn from_iter<I: IntoIterator<Item = Dot>>(names: I) -> Self {
        Self::latest_of(names.into_iter().collect())
    }
}

impl Extend<Dot> for Heads {
    fn extend<I: IntoIterator<Item = Dot>>(&mut self, names: I) {
        *self = self.iter().chain(names).collect();
    }
}

/// A name as it is encoded: its writer, and how many batches that made before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Name(Dot);

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.0.writer, self.0.counter.saturating_sub(FIRST_NAME)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (writer, earlier) = Deserialize::deserialize(deserializer)?;
        let name = Dot::name(writer, earlier).map(Self);
        name.ok_or_else(|| D::Error::custom("a name past the maximum"))
    }
}

impl Serialize for Heads {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Name))
    }
}

impl<'de> Deserialize<'de> for Heads {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<Name>::deserialize(deserializer)?;
        Ok(names.into_iter().map(|name| name.0).collect())
    }
}

/// Consecutive batches of one writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batches {
    last: Name,
    /// How many come before the last.
    earlier: u64,
}

impl Batches {
    pub fn run(self) -> Run {
        Run {
            start: (self.last.0.counter.saturating_sub(self.earlier)).max(FIRST_NAME),
            ..self.last.0.into()
        }
    }
}

impl From<Run> for Batches {
    fn from(names: Run) -> Self {
        Self {
            last: Name(names.last()),
            earlier: names.len().saturating_sub(1),
        }
    }
}

/// Which batches a delta is, what they came after, and which heads they leave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Order {
    /// The heads before it, but for those of the batches' own writers, which go without saying.
    after: Vec<Marked<Name>>,
    batches: Vec<Marked<Batches>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Marked<T> {
    it: T,
    /// Whether its last name is a head afterwards.
    is_head: bool,
}

impl Order {
    /// For a replica whose heads went from `before` to `now` as it came to see `names`.
    pub fn between(before: &Heads, names: &DotSet, now: &Heads) -> Self {
        let lasts: Heads = names.runs().iter().map(|run| run.last()).collect();
        let after = before.iter().filter(|&name| !lasts.reaches(name));
        let mark_name = |name| Marked {
            it: Name(name),
            is_head: now.contains(name),
        };
        let mark_run = |&run: &Run| Marked {
            it: run.into(),
            is_head: now.contains(run.last()),
        };
        Self {
            after: after.map(mark_name).collect(),
            batches: names.runs().iter().map(mark_run).collect(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = Run> {
        self.batches.iter().map(|batches| batches.it.run())
    }

    /// The names that a replica must have seen before it takes the delta.
    pub fn needs(&self) -> impl Iterator<Item = Dot> {
        let previous = self.names().map(|run| Dot::new(run.writer, run.start - 1));
        let previous = previous.filter(|dot| dot.is_name());
        previous.chain(self.after.iter().map(|name| name.it.0))
    }

    /// Takes in `next` if that follows on with nothing between, and says whether it did. What came
    /// between might itself come after this, and then neither could be applied first.
    pub fn append(&mut self, next: &Self) -> bool {
        let ([ours], [theirs], []) = (&mut self.batches[..], &next.batches[..], &next.after[..])
        else {
            return false;
        };
        let (run, later) = (ours.it.run(), theirs.it.run());
        let follows = run.span().end == later.first();
        if follows {
            *ours = Marked {
                it: Run {
                    end: later.end,
                    ..run
                }
                .into(),
                ..*theirs
            };
        }
        follows
    }

    /// No less than the encoding's length.
    pub fn size_bound(&self) -> usize {
        4 + 20 * self.after.len() + 30 * self.batches.len()
    }
}

/// What a replica's disk keeps beside the dots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The names that no other batch here comes after. One may stay too long, but never goes too soon.
    pub heads: Heads,
    /// Whether this device has writes that no other is known to have on disk.
    pub unsent: bool,
    /// On a guest that kept entries or removals from an earlier replica, that replica's heads.
    pub carried_after: Option<Heads>,
    /// On a guest, the names and patterns of the sets that it is shown. It has a row of its own.
    #[serde(skip)]
    pub readable: Vec<String>,
}

/// The count and the hash of a replica's names.
#[derive(Clone, Copy, Default)]
pub(super) struct NameTally {
    pub count: u128,
    pub hash: HashSum,
}

impl Replica {
    pub(crate) fn heads(&self) -> &Heads {
        &self.ledger.heads
    }

    /// Whether it holds dots that no batch accounts for, as a store from before names does.
    pub(crate) fn has_no_names(&self) -> bool {
        self.names.count == 0 && self.seen.dot_count() > 0
    }

    /// Without names, nothing says that its writes were ever delivered. A guest that has
    /// forgotten its names for a new grant knows that all the same.
    pub(crate) fn may_have_unsent(&self) -> bool {
        self.ledger.unsent || self.has_no_names() && self.ledger.carried_after.is_none()
    }

    pub(crate) fn has_seen(&self, dot: Dot) -> bool {
        self.seen.run_with(dot).is_some()
    }

    /// The first name of `writer` that it has not seen.
    pub(crate) fn next_name(&self, writer: Writer) -> Dot {
        Dot::new(
            writer,
            self.seen.end_of(writer).unwrap_or(0).max(FIRST_NAME),
        )
    }

    /// What its names add to the fingerprint.
    pub(crate) fn names_fingerprint(&self) -> Fingerprint {
        self.names.hash.into()
    }

    /// Makes one batch of all that has changed since the last name.
    pub(crate) fn name_batch(&mut self) -> Order {
        let name = self.next_name(self.writer());
        self.insert_names(name.into());
        let before = std::mem::replace(&mut self.ledger.heads, Heads([name].into()));
        let after = before.iter().filter(|head| head.writer != name.writer);
        Order {
            after: after
                .map(|head| Marked {
                    it: Name(head),
                    is_head: false,
                })
                .collect(),
            batches: vec![Marked {
                it: Run::from(name).into(),
                is_head: true,
            }],
        }
    }

    /// Sees the names of a delta that it has merged, and returns those that were new. It must have
    /// seen all that `order` needs.
    pub(crate) fn follow(&mut self, order: &Order) -> DotSet {
        for name in order.after.iter().filter(|name| !name.is_head) {
            self.ledger.heads.remove_up_to(name.it.0);
        }
        for batches in &order.batches {
            let last = batches.it.last.0;
            if !batches.is_head {
                self.ledger.heads.remove_up_to(last);
            } else if !self.has_seen(last) {
                self.ledger.heads.insert(last);
            }
        }
        order.names().flat_map(|run| self.see_names(run)).collect()
    }

    /// Returns those that were new.
    pub(super) fn see_names(&mut self, names: Run) -> SmallVec<[Run; 1]> {
        let new: SmallVec<_> = names.without(self.seen.within(names.span())).collect();
        for &run in &new {
            self.insert_names(run);
            self.guard_writer(run);
        }
        new
    }

    /// One past the last dot of `writer` that is no name.
    pub(super) fn end_of_entries(&self, writer: Writer) -> Option<u64> {
        let end = if self.names.count == 0 {
            Span::ALL.end.counter
        } else {
            FIRST_NAME - 1
        };
        self.seen.end_up_to(Dot::new(writer, end))
    }

    fn insert_names(&mut self, unseen: Run) {
        if !self.seen.append(unseen) {
            self.seen.insert(unseen);
        }
        self.names.count += u128::from(unseen.len());
        self.names.hash += HashSum::of_seen(unseen);
    }
}

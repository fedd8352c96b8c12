//! Reading a replica's sets.

use super::{
    Dot, Mark, MarkKind, Member, Replica, SetId, Write, expiry::Moment, index::Index, marks::Hashed,
};

/// One of a member's live entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveMark {
    /// The entry's name.
    pub dot: Dot,
    /// What it says.
    pub mark: Mark,
}

impl LiveMark {
    /// Whether this is an add that has not expired at `now`.
    #[inline]
    pub(super) fn is_unexpired_add(self, now: Moment) -> bool {
        self.mark.kind == MarkKind::Add && !now.is_past(self.mark.deadline, self.dot)
    }
}

/// A set that has live entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetSummary {
    /// The set.
    pub id: SetId,
    /// Its visible members.
    pub members: usize,
    /// Its live entries, with repeated adds, remove marks and expired adds.
    pub entries: usize,
}

impl Replica {
    /// Whether `member` is visible: it has a live add that has not expired, and no live remove.
    pub fn contains(&self, set: &SetId, member: impl AsRef<[u8]>) -> bool {
        self.is_visible(set, member.as_ref())
    }

    /// How many members of `set` are visible.
    pub fn member_count(&self, set: &SetId) -> usize {
        self.indexes.find(set).map_or(0, |index| index.visible)
    }

    /// The visible members of `set`, sorted.
    pub fn members(&self, set: &SetId) -> Vec<Member> {
        self.snapshot(set).members()
    }

    /// The most memory that a copy of `set` takes, if each entry takes `overhead` beside its bytes.
    pub(crate) fn copy_size(&self, set: &SetId, overhead: usize) -> usize {
        let index = self.indexes.find(set);
        index.map_or(0, |index| index.bytes + index.entries * overhead)
    }

    /// The sets that have live entries, sorted.
    pub fn sets(&self) -> Vec<SetSummary> {
        let known = self
            .indexes
            .iter()
            .filter(|index| index.id.policy().is_some());
        let summary = |index: &Index| SetSummary {
            id: index.id.clone(),
            members: index.visible,
            entries: index.entries,
        };
        let mut sets: Vec<_> = known.map(summary).collect();
        sets.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        sets
    }

    /// Whether `set` has any live entry.
    pub fn has_set(&self, set: &SetId) -> bool {
        self.indexes.find(set).is_some()
    }

    /// The live entries of `member`, in dot order: why it is visible, or is not.
    pub fn marks(&self, set: &SetId, member: impl AsRef<[u8]>) -> Vec<LiveMark> {
        let mut marks: Vec<_> = self.unsorted_marks(set, member.as_ref()).collect();
        marks.sort_unstable_by_key(|live| live.dot);
        marks
    }

    /// The writes that would make `set` again in an empty replica, sorted by member: an add, with
    /// its latest deadline, for each visible member, and a remove for each that a mark hides.
    /// For a map's id, they are a put of each key's winning value.
    pub fn export(&self, set: &SetId) -> Vec<Write> {
        self.snapshot(set).export()
    }

    #[inline]
    fn is_visible(&self, set: &SetId, member: &[u8]) -> bool {
        let (key, now) = (Hashed::new(member, self.seed), Moment::end_of(self.now));
        let index = self.indexes.find(set);
        index.is_some_and(|index| index.marks.is_visible(&self.live, key, now))
    }

    pub(super) fn unsorted_marks<'a>(
        &'a self,
        set: &SetId,
        member: &'a [u8],
    ) -> impl Iterator<Item = LiveMark> + use<'a> {
        let key = Hashed::new(member, self.seed);
        let index = self.indexes.find(set).into_iter();
        index.flat_map(move |index| index.marks.of(&self.live, key))
    }
}

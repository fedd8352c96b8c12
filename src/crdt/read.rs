//! Reading a replica's sets.

use super::{Action, Dot, Mark, MarkKind, Member, Replica, SetId, Write, index::SetIndex};

/// One of a member's live entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveMark {
    /// The entry's name.
    pub dot: Dot,
    /// What it says.
    pub mark: Mark,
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
        self.sets.find(set).map_or(0, |index| index.visible)
    }

    /// The visible members of `set`, sorted.
    pub fn members(&self, set: &SetId) -> Vec<Member> {
        self.unsorted_members(set).sort()
    }

    /// The copy alone, for a caller that holds a lock and would rather sort without it.
    pub(crate) fn unsorted_members(&self, set: &SetId) -> Unsorted<Member> {
        let Some(index) = self.sets.find(set) else {
            return Unsorted(Vec::new());
        };
        let unopposed = |member| {
            !index.has_remove_marks()
                || index.is_visible(&self.live, self.sets.key(member), self.now)
        };
        let mut members = Vec::with_capacity(index.visible);
        members.extend(
            self.marks_in(index)
                .filter(|&(mark, member)| mark.upholds_at(self.now) && unopposed(member))
                .map(|(_, member)| Member::new(member)),
        );
        Unsorted(members)
    }

    /// The most memory that a copy of `set` takes, if each entry takes `overhead` beside its bytes.
    #[cfg(feature = "peer")]
    pub(crate) fn copy_size(&self, set: &SetId, overhead: usize) -> usize {
        let index = self.sets.find(set);
        index.map_or(0, |index| index.bytes + index.entries * overhead)
    }

    /// The sets that have live entries, sorted.
    pub fn sets(&self) -> Vec<SetSummary> {
        let known = self.sets.iter().filter(|index| index.id.policy().is_some());
        let summary = |index: &SetIndex| SetSummary {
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
        self.sets.find(set).is_some()
    }

    /// The live entries of `member`, in dot order: why it is visible, or is not.
    pub fn marks(&self, set: &SetId, member: impl AsRef<[u8]>) -> Vec<LiveMark> {
        let mut marks: Vec<_> = self.unsorted_marks(set, member.as_ref()).collect();
        marks.sort_unstable_by_key(|live| live.dot);
        marks
    }

    /// The writes that would make `set` again in an empty replica, sorted by member: an add, with
    /// its latest deadline, for each visible member, and a remove for each that a mark hides.
    pub fn export(&self, set: &SetId) -> Vec<Write> {
        self.unsorted_export(set).sort()
    }

    pub(crate) fn unsorted_export(&self, set: &SetId) -> Unsorted<Write> {
        let marks = self
            .sets
            .find(set)
            .into_iter()
            .flat_map(|index| self.marks_in(index));
        let writes = marks
            .filter(|(mark, _)| mark.kind == MarkKind::Remove || mark.upholds_at(self.now))
            .map(|(mark, member)| match (mark.kind, mark.deadline) {
                (MarkKind::Remove, _) => Write::remove(set, member),
                (MarkKind::Add, None) => Write::add(set, member),
                (MarkKind::Add, Some(deadline)) => Write::add_until(set, member, deadline),
            });
        Unsorted(writes.collect())
    }

    fn is_visible(&self, set: &SetId, member: &[u8]) -> bool {
        self.sets
            .find(set)
            .is_some_and(|index| index.is_visible(&self.live, self.sets.key(member), self.now))
    }

    /// A quick way to learn that there are no marks to collect, as for most writes.
    pub(super) fn has_entries(&self, set: &SetId, member: &[u8]) -> bool {
        self.sets
            .find(set)
            .is_some_and(|index| index.has_mark(&self.live, self.sets.key(member), |_| true))
    }

    pub(super) fn unsorted_marks<'a>(
        &'a self,
        set: &SetId,
        member: &'a [u8],
    ) -> impl Iterator<Item = LiveMark> + use<'a> {
        let key = self.sets.key(member);
        let marks = self
            .sets
            .find(set)
            .into_iter()
            .flat_map(move |index| index.marks(&self.live, key));
        marks.map(|(place, mark)| LiveMark {
            dot: self.live.dot(place),
            mark,
        })
    }

    fn marks_in<'a>(&'a self, index: &'a SetIndex) -> impl Iterator<Item = (Mark, &'a [u8])> {
        // Reading all blocks in order beats jumping between them, unless the set is a small part.
        let is_large = index.entries > self.live.len() / 8;
        let in_order = is_large.then(|| {
            self.live
                .slots()
                .filter(|slot| self.sets[slot.set].id == index.id)
        });
        let by_index = (!is_large).then(|| index.places().map(|place| self.live.slot(place)));
        let slots = in_order
            .into_iter()
            .flatten()
            .chain(by_index.into_iter().flatten());
        slots.filter_map(|slot| index.id.policy().and(slot.body.read()))
    }
}

/// A copy in no fixed order, with some members twice. Sorting is the only way to get at it.
pub(crate) struct Unsorted<T>(Vec<T>);

impl Unsorted<Member> {
    pub fn sort(mut self) -> Vec<Member> {
        self.0.sort_unstable();
        self.0.dedup();
        self.0
    }
}

impl Unsorted<Write> {
    /// Keeps the write that prevails for each member.
    pub fn sort(mut self) -> Vec<Write> {
        let strength = |write: &Write| match write.action {
            Action::AddUntil(deadline) => (0, Some(deadline)),
            Action::Add => (1, None),
            Action::Remove => (2, None),
        };
        self.0.sort_unstable_by(|a, b| {
            a.member
                .cmp(&b.member)
                .then_with(|| strength(b).cmp(&strength(a)))
        });
        self.0.dedup_by(|a, b| a.member == b.member);
        self.0
    }
}

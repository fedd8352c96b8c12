//! What a merge did.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Dot, DotSet, Entry, MapId, Member, Replica, SetId, index::Index, keys::Values};

/// Which way a member went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChangeKind {
    /// It became visible.
    Added,
    /// It was removed, or it expired.
    Removed,
}

/// A member became visible, or stopped being so.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The member's set.
    pub set: SetId,
    /// The member.
    pub member: Member,
    /// Which way it went.
    pub kind: ChangeKind,
}

/// A key got a new value, lost its last one, or has other [rivals](Self::rivals).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapChange {
    /// The key's map.
    pub map: MapId,
    /// The key.
    pub key: Member,
    /// The value that wins now; `None` if the key was removed, or expired.
    pub value: Option<Member>,
    /// The value that won before; `None` if the key is new.
    pub previous: Option<Member>,
    /// Those of now and those of before, unless both are empty. Boxed, since few keys have any.
    rivals: Option<Box<[Vec<Member>; 2]>>,
}

impl MapChange {
    pub(super) fn new(map: MapId, key: Member, was: Values, is: Values) -> Self {
        Self {
            map,
            key,
            value: is.winner,
            previous: was.winner,
            rivals: boxed([is.rivals, was.rivals]),
        }
    }

    /// The other values that concurrent puts have left the key with, each once, the greatest first.
    pub fn rivals(&self) -> &[Member] {
        self.rivals.as_deref().map_or(&[], |[now, _]| now)
    }

    /// The rivals that it had before.
    pub fn previous_rivals(&self) -> &[Member] {
        self.rivals.as_deref().map_or(&[], |[_, before]| before)
    }

    /// Whether the same value still wins, so that only the rivals have changed.
    pub fn keeps_value(&self) -> bool {
        self.value.is_some() && self.value == self.previous
    }

    /// The rivals, if they have changed.
    pub(crate) fn new_rivals(&self) -> Option<&[Member]> {
        Some(self.rivals()).filter(|&rivals| rivals != self.previous_rivals())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.value == self.previous && self.new_rivals().is_none()
    }

    /// Makes it start from `was`.
    pub(super) fn start_from(&mut self, was: Values) {
        self.previous = was.winner;
        self.rivals = boxed([self.rivals().to_vec(), was.rivals]);
    }
}

fn boxed(rivals: [Vec<Member>; 2]) -> Option<Box<[Vec<Member>; 2]>> {
    (rivals.iter().any(|rivals| !rivals.is_empty())).then(|| Box::new(rivals))
}

/// The entries that came and went, births and stamps included, whether or not a reader can tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    pub inserted: Vec<(Dot, Entry)>,
    pub retired: Vec<(Dot, Entry)>,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.inserted.is_empty() && self.retired.is_empty()
    }

    pub fn extend(&mut self, later: Self) {
        if self.is_empty() {
            *self = later;
        } else {
            self.inserted.extend(later.inserted);
            self.retired.extend(later.retired);
        }
    }
}

/// What a merge changed.
#[derive(Clone, Debug, Default)]
pub struct Merged {
    pub(super) new: DotSet,
    pub(super) changes: Changes,
    pub(super) map_changes: Vec<MapChange>,
    /// While the merge lasts, the keys whose entries it has moved, with the values that they had.
    /// They are read again at its end, since to list a crowded key's at each step would be quadratic.
    pub(super) touched_keys: BTreeMap<(MapId, Member), Values>,
    /// Only if the replica was told to record them.
    pub(crate) moves: Option<Box<Moves>>,
    pub(super) conflicts: usize,
}

impl Merged {
    /// Whether the replica already knew everything in the delta.
    pub fn is_empty(&self) -> bool {
        self.new.is_empty()
    }

    /// The dots whose state moved.
    pub fn new_dots(&self) -> &DotSet {
        &self.new
    }

    /// The net change in visible members: at most one for each member, and removals first.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The net change in maps: at most one for each key, and removals first.
    pub fn map_changes(&self) -> &[MapChange] {
        &self.map_changes
    }

    /// How many dots were claimed by two different entries, which means that a writer was reused.
    pub fn conflicts(&self) -> usize {
        self.conflicts
    }

    /// What merging the parts of one delta did, in all.
    pub(crate) fn join(parts: Vec<Self>) -> Self {
        let new = parts.iter().flat_map(|part| part.new.runs());
        let mut whole = Self {
            new: new.copied().collect(),
            ..Self::default()
        };
        parts.into_iter().for_each(|part| whole.append(part));
        whole.keep_net();
        whole
    }

    /// Adds all of a later merge but its dots. The changes are no longer net.
    pub(super) fn append(&mut self, later: Self) {
        self.changes.extend(later.changes);
        self.map_changes.extend(later.map_changes);
        if let Some(moves) = later.moves {
            self.moves.get_or_insert_default().extend(*moves);
        }
        self.conflicts += later.conflicts;
    }

    pub(crate) fn into_changes(self) -> (Changes, Vec<MapChange>) {
        (self.changes, self.map_changes)
    }

    /// Keeps the set's size right, and notes what a watcher should hear of `entry`'s member.
    #[inline]
    pub(super) fn note_member(
        &mut self,
        index: &mut Index,
        entry: &Entry,
        member: &[u8],
        (was, is): (bool, bool),
    ) {
        if was == is {
            return;
        }
        index.visible = index.visible + usize::from(is) - usize::from(was);
        self.changes.push(Change {
            set: index.id.clone(),
            member: entry.share(member),
            kind: if is {
                ChangeKind::Added
            } else {
                ChangeKind::Removed
            },
        });
    }

    /// Notes that an entry of `key` comes, goes or expires. `was` reads its values before that.
    pub(super) fn touch_key(&mut self, index: &Index, key: Member, was: impl FnOnce() -> Values) {
        if let Some(map) = index.id.as_map() {
            self.touched_keys.entry((map, key)).or_insert_with(was);
        }
    }

    /// Notes the only value of a key that had none. A first sync brings millions of these.
    pub(super) fn note_new_key(&mut self, index: &Index, key: Member, value: Member) {
        let Some(map) = index.id.as_map() else {
            return;
        };
        let subject = (map, key);
        if !self.touched_keys.contains_key(&subject) {
            let ((map, key), is) = (subject, Values::from_iter([value]));
            (self.map_changes).push(MapChange::new(map, key, Values::default(), is));
        }
    }

    /// Cancels comings and goings against each other, and puts removals first: a view that is
    /// keyed by a part of each member would otherwise lose a member that replaced another.
    #[inline]
    pub(super) fn keep_net(&mut self) {
        if self
            .changes
            .windows(2)
            .any(|pair| pair[0].kind != pair[1].kind)
        {
            net_members(&mut self.changes);
        }
        if self
            .map_changes
            .iter()
            .any(|change| change.previous.is_some())
        {
            net_keys(&mut self.map_changes);
        }
    }
}

impl Replica {
    /// Ends a merge or a step in time, and leaves its changes net.
    #[inline]
    pub(super) fn finish(&self, merged: &mut Merged) {
        for ((map, key), was) in std::mem::take(&mut merged.touched_keys) {
            let is = self.reported_values(&map, &key);
            if was != is {
                merged.map_changes.push(MapChange::new(map, key, was, is));
            }
        }
        merged.keep_net();
    }

    /// What watchers have been told of `key`, once the merge that is under way has ended.
    pub(super) fn reported_values(&self, map: &MapId, key: &[u8]) -> Values {
        let values = |index: &Index| index.keys.values(&self.live, key, self.counted, None);
        self.indexes
            .find(map.as_ref())
            .map(values)
            .unwrap_or_default()
    }
}

type Changes = SmallVec<[Change; 1]>;

fn net_members(changes: &mut Changes) {
    // The sort is stable, so one member's changes still alternate.
    changes.sort_by(|a, b| (&a.set, &a.member).cmp(&(&b.set, &b.member)));
    let mut net = Changes::new();
    for change in changes.drain(..) {
        if net
            .last()
            .is_some_and(|last| last.set == change.set && last.member == change.member)
        {
            net.pop();
        } else {
            net.push(change);
        }
    }
    net.sort_by_key(|change| change.kind == ChangeKind::Added);
    *changes = net;
}

fn net_keys(changes: &mut Vec<MapChange>) {
    changes.sort_by(|a, b| (&a.map, &a.key).cmp(&(&b.map, &b.key)));
    changes.dedup_by(|later, kept| {
        let same_key = later.map == kept.map && later.key == kept.key;
        if same_key {
            kept.value = later.value.take();
            kept.rivals = boxed([later.rivals().to_vec(), kept.previous_rivals().to_vec()]);
        }
        same_key
    });
    changes.retain(|change| !change.is_empty());
    changes.sort_by_key(|change| change.value.is_some());
}

//! What a merge did.

use smallvec::SmallVec;

use super::{
    Dot, DotSet, Entry, MapId, Member, SetId, blocks::Blocks, index::Index, keys::Winners,
};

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

/// A key got a new value, or lost its last one.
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

    /// The same for a key of a map.
    pub(super) fn note_key(
        &mut self,
        index: &mut Index,
        blocks: &Blocks,
        key: Member,
        (was, is): Winners,
    ) {
        index.visible = index.visible + usize::from(is.is_some()) - usize::from(was.is_some());
        let value_at = |place| blocks.entry(place).shared_value();
        if was != is
            && let Some(map) = index.id.as_map()
        {
            self.map_changes.push(MapChange {
                map,
                key,
                value: is.and_then(value_at),
                previous: was.and_then(value_at),
            });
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
        }
        same_key
    });
    changes.retain(|change| change.value != change.previous);
    changes.sort_by_key(|change| change.value.is_some());
}

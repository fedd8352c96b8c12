//! What a merge did.

use smallvec::SmallVec;

use super::{DotSet, Member, SetId};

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

/// What a merge changed.
#[derive(Clone, Debug, Default)]
pub struct Merged {
    pub(super) new: DotSet,
    pub(super) changes: Changes,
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

    /// The net change in visible members: at most one for each member.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// How many dots were claimed by two different entries, which means that a writer was reused.
    pub fn conflicts(&self) -> usize {
        self.conflicts
    }

    /// What merging the parts of one delta did, in all.
    #[cfg(feature = "peer")]
    pub(crate) fn join(parts: Vec<Self>) -> Self {
        let mut whole = Self {
            new: parts
                .iter()
                .flat_map(|part| part.new.runs())
                .copied()
                .collect(),
            ..Self::default()
        };
        for part in parts {
            whole.changes.extend(part.changes);
            whole.conflicts += part.conflicts;
        }
        keep_net(&mut whole.changes);
        whole
    }

    pub(crate) fn into_changes(self) -> impl ExactSizeIterator<Item = Change> {
        self.changes.into_iter()
    }
}

pub(super) type Changes = SmallVec<[Change; 1]>;

/// Cancels each member's comings and goings against each other.
#[inline]
pub(super) fn keep_net(changes: &mut Changes) {
    if changes.windows(2).all(|pair| pair[0].kind == pair[1].kind) {
        return;
    }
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
    *changes = net;
}

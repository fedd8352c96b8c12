//! What the tree keeps for one link.

use std::time::Duration;

use crate::{
    crdt::{Dot, Heads},
    sync::message::{Place, TreeMessage},
};

/// How long a link carries whole pushes after either end has missed one. A dead link takes nearly
/// this long to close, and the tree mends only then.
pub(super) const GRAFT: Duration = Duration::from_secs(10);

/// What a link is to the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::sync) enum Role {
    /// Its ends are not in one tree, so it carries pushes as in a small group.
    #[default]
    Outside,
    /// One end is the other's parent. It carries whole pushes.
    Branch,
    /// It carries names.
    Spare,
}

/// One end's place, and whether it has the other end for its parent.
#[derive(Clone, Copy, Default, PartialEq)]
struct End {
    place: Option<Place>,
    is_child: bool,
}

#[derive(Default)]
pub(in crate::sync) struct Edge {
    ours: End,
    theirs: End,
    place_due: bool,
    /// The time in the latest `Place` that was sent. No two have the same.
    sent_at: u64,
    /// What `sent_at` was when `ours` last changed.
    changed_after: u64,
    /// The neighbour may have missed that change, or had an older `Place` after it.
    is_unheard: bool,
    /// The latest `Place` has not been answered. Changes then wait and share the next one, or the
    /// offers of a root that has left would multiply faster than a slow link carries them.
    is_in_flight: bool,
    echo: Option<u64>,
    grafted_until: Duration,
    graft_due: bool,
    names: Heads,
    names_due: bool,
}

impl Edge {
    pub fn role(&self) -> Role {
        match self.ours.place.zip(self.theirs.place) {
            Some((ours, theirs)) if ours.root == theirs.root => {
                match self.ours.is_child || self.theirs.is_child {
                    true => Role::Branch,
                    false => Role::Spare,
                }
            }
            _ => Role::Outside,
        }
    }

    /// The neighbour's place, unless it owes that to this member.
    pub(super) fn offer(&self) -> Option<Place> {
        self.theirs.place.filter(|_| !self.theirs.is_child)
    }

    pub(super) fn set_place(&mut self, place: Option<Place>, is_child: bool) {
        if std::mem::replace(&mut self.ours, End { place, is_child }) != self.ours {
            self.place_due |= !self.is_in_flight;
            self.is_unheard = true;
            self.changed_after = self.sent_at;
        }
    }

    pub(super) fn handle_place(&mut self, place: Option<Place>, is_child: bool, sent_at: u64) {
        (self.theirs, self.echo) = (End { place, is_child }, Some(sent_at));
    }

    /// Returns the round trip, unless this end has sent no such `Place`.
    pub(super) fn handle_heard(&mut self, sent_at: u64, now: Duration) -> Option<Duration> {
        self.is_unheard = !(self.changed_after + 1..=self.sent_at).contains(&sent_at);
        if sent_at == self.sent_at {
            self.is_in_flight = false;
            self.place_due |= self.is_unheard;
        }
        (!self.is_unheard).then(|| now.saturating_sub(Duration::from_micros(sent_at)))
    }

    /// Repeats this end's place until it is heard, and now and then to `refresh` the round trip.
    pub fn handle_tick(&mut self, refresh: bool) {
        self.place_due |= self.is_unheard || refresh && self.ours.place.is_some();
    }

    pub(super) fn graft(&mut self, now: Duration) {
        self.grafted_until = now + GRAFT;
    }

    pub(super) fn is_grafted(&self, now: Duration) -> bool {
        now < self.grafted_until
    }

    pub(super) fn announce(&mut self, name: Dot) {
        self.names.insert(name);
    }

    /// The names that have gathered go now.
    pub fn hurry_names(&mut self) {
        self.names_due = !self.names.is_empty();
    }

    /// The neighbour need not be told of what it has.
    pub(super) fn handle_have(&mut self, theirs: &Heads) {
        self.names.retain(|name| !theirs.reaches(name));
        self.names_due &= !self.names.is_empty();
    }

    /// A tree that is cut is cut both ways, so both ends graft.
    pub(super) fn ask_for_graft(&mut self, now: Duration) {
        if self.role() == Role::Spare && !self.is_grafted(now + GRAFT / 2) {
            self.graft(now);
            self.graft_due = true;
        }
    }

    pub fn is_unheard(&self) -> bool {
        self.is_unheard
    }

    pub fn has_message(&self) -> bool {
        self.echo.is_some() || self.place_due || self.graft_due || self.names_due
    }

    pub fn poll_message(&mut self, now: Duration) -> Option<TreeMessage> {
        if let Some(sent_at) = self.echo.take() {
            Some(TreeMessage::Heard { sent_at })
        } else if std::mem::take(&mut self.place_due) {
            self.sent_at = (now.as_micros() as u64).max(self.sent_at + 1);
            self.is_in_flight = true;
            Some(TreeMessage::Place {
                place: self.ours.place,
                is_child: self.ours.is_child,
                sent_at: self.sent_at,
            })
        } else if std::mem::take(&mut self.graft_due) {
            Some(TreeMessage::Graft)
        } else if std::mem::take(&mut self.names_due) {
            Some(TreeMessage::Have(std::mem::take(&mut self.names)))
        } else {
            None
        }
    }
}

//! Picking changes from the history, and what a user is told of each.

use super::reader::{EntryEvent, Found, Gap, Step};
use crate::{
    crdt::{ClaimKind, Member, SetId, Timestamp},
    device::DeviceName,
};

/// Which changes to [read](crate::Peer::log) or [undo](crate::Peer::undo).
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    pub(crate) since: Timestamp,
    sets: Sets,
    by: Option<DeviceName>,
    via: Option<DeviceName>,
}

#[derive(Clone, Debug)]
enum Sets {
    All,
    One(SetId),
    Named(String),
}

impl Filter {
    /// All the changes that arrived here from `moment` on, by this device's clock.
    pub fn since(moment: impl Into<Timestamp>) -> Self {
        Self {
            since: moment.into(),
            sets: Sets::All,
            by: None,
            via: None,
        }
    }

    /// Only those to this set or map.
    pub fn set(self, set: SetId) -> Self {
        Self {
            sets: Sets::One(set),
            ..self
        }
    }

    /// Only those to the sets of this name, under any policy, and to the map of this name.
    pub fn name(self, name: &str) -> Self {
        Self {
            sets: Sets::Named(name.into()),
            ..self
        }
    }

    /// Only those that this device is known to have made.
    pub fn by(self, device: DeviceName) -> Self {
        Self {
            by: Some(device),
            ..self
        }
    }

    /// Only those of unknown author that this neighbour brought. With [`by`](Self::by), a change
    /// that meets either condition is picked.
    pub fn via(self, neighbour: DeviceName) -> Self {
        Self {
            via: Some(neighbour),
            ..self
        }
    }

    /// What a log shows of `found`, if anything.
    pub(crate) fn item(&self, found: Found) -> Option<LogItem> {
        let event = match found {
            Found::Gap(gap) => return Some(LogItem::Gap(gap)),
            Found::Event(event) => event,
        };
        if !self.picks_set_of(&event) || !self.picks_device_of(&event) {
            return None;
        }
        let claim = event.entry.claim()?;
        let change = match (event.step, claim.kind) {
            (Step::Inserted, ClaimKind::Add) => LoggedChange::Added,
            (Step::Inserted, ClaimKind::Put(_)) => LoggedChange::Put,
            (Step::Inserted, ClaimKind::Remove)
            | (Step::Removed, ClaimKind::Add | ClaimKind::Put(_)) => LoggedChange::Removed,
            (Step::Expired, _) => LoggedChange::Expired,
            (Step::Removed, ClaimKind::Remove) => LoggedChange::Unmarked,
            (Step::Replaced, _) => return None,
        };
        Some(LogItem::Change(Logged {
            at: event.at,
            set: event.entry.set().clone(),
            member: Member::new(claim.subject),
            change,
            value: claim.value().map(Member::new),
            expires: claim.deadline,
            by: event.by,
            via: event.via,
            note: event
                .stamp
                .filter(|_| event.step == Step::Inserted)
                .and_then(|stamp| stamp.note().map(String::from)),
        }))
    }

    pub(super) fn picks_set_of(&self, event: &EntryEvent) -> bool {
        match &self.sets {
            Sets::All => true,
            Sets::One(set) => set == event.entry.set(),
            Sets::Named(name) => name == event.entry.set().name(),
        }
    }

    pub(super) fn picks_device_of(&self, event: &EntryEvent) -> bool {
        (self.by.is_none() && self.via.is_none())
            || (self.by.is_some() && self.by == event.by)
            || (self.via.is_some() && self.via == event.via)
    }

    pub(super) fn names_an_author(&self) -> bool {
        self.by.is_some()
    }
}

/// What a [`Log`](crate::Log) yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogItem {
    /// A change.
    Change(Logged),
    /// Changes are missing here.
    Gap(Gap),
}

/// One entry came or went. A member that several devices added has an entry for each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Logged {
    /// When it arrived here, by this device's clock.
    pub at: Timestamp,
    /// The set or map.
    pub set: SetId,
    /// The member or key.
    pub member: Member,
    /// What happened to it.
    pub change: LoggedChange,
    /// In a map, the value that came or went.
    pub value: Option<Member>,
    /// The entry's deadline.
    pub expires: Option<Timestamp>,
    /// The device that made the change, if that is known. An expiry has none.
    pub by: Option<DeviceName>,
    /// The neighbour that brought a change whose author is unknown.
    pub via: Option<DeviceName>,
    /// The note of an add or a put.
    pub note: Option<String>,
}

/// What happened to a member or key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LoggedChange {
    /// It was added to a set.
    Added,
    /// It was removed.
    Removed,
    /// Its entry was retired, some time after its deadline.
    Expired,
    /// It was given a value in a map.
    Put,
    /// The mark that kept it out of a remove-wins or two-phase set was retired, as by
    /// [`Peer::drop_set`](crate::Peer::drop_set).
    Unmarked,
}

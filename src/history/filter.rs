//! Saying which changes are meant.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};

use super::record::{Serial, serial_at};
use crate::{
    crdt::{SetId, Timestamp},
    device::DeviceName,
};

/// Which changes to [read](crate::Peer::log) or [undo](crate::Peer::undo).
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    pub(super) since: Timestamp,
    pub(super) until: Option<Timestamp>,
    pub(super) scope: Scope,
    pub(super) committed: Option<Committed>,
}

/// Names a [batch](crate::Batch::commit) or an [undo](crate::Undone::committed) in the history of
/// the peer that made it. Give it to [`Peer::undo`](crate::Peer::undo) in place of a [`Filter`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// Serials mean nothing in another device's history.
    pub(crate) device: Option<DeviceName>,
    pub(crate) batches: Vec<Range<Serial>>,
    /// The serial of an undo's mark.
    pub(crate) undo: Option<Serial>,
}

/// The part of a filter that does not depend on a clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Scope {
    name: Option<String>,
    policy_code: Option<u8>,
    member: Option<Vec<u8>>,
    pub by: BTreeSet<DeviceName>,
    pub via: BTreeSet<DeviceName>,
}

impl Filter {
    /// All the changes that arrived here from `moment` on, by this device's clock.
    pub fn since(moment: impl Into<Timestamp>) -> Self {
        Self {
            since: moment.into(),
            until: None,
            scope: Scope::default(),
            committed: None,
        }
    }

    /// Only those that arrived before `moment`.
    pub fn until(mut self, moment: impl Into<Timestamp>) -> Self {
        self.until = Some(moment.into());
        self
    }

    /// Only those to this set or map.
    pub fn set(mut self, set: SetId) -> Self {
        self = self.name(set.name());
        self.scope.policy_code = Some(set.policy_code());
        self
    }

    /// Only those to the sets of this name, under any policy, and to the map of this name.
    pub fn name(mut self, name: &str) -> Self {
        (self.scope.name, self.scope.policy_code) = (Some(name.into()), None);
        self
    }

    /// Only those to this member or key.
    pub fn member(mut self, member: impl AsRef<[u8]>) -> Self {
        self.scope.member = Some(member.as_ref().into());
        self
    }

    /// Only those that this device is known to have made. Each further call adds a device.
    pub fn by(mut self, device: DeviceName) -> Self {
        self.scope.by.insert(device);
        self
    }

    /// Only those of unknown author that this neighbour brought. Each further call adds a
    /// neighbour. With [`by`](Self::by), a change that meets either condition is picked.
    pub fn via(mut self, neighbour: DeviceName) -> Self {
        self.scope.via.insert(neighbour);
        self
    }

    /// The same, for the history of `device`.
    pub(super) fn at(mut self, device: &DeviceName) -> Self {
        if let Some(committed) = &mut self.committed
            && committed.device.as_ref() != Some(device)
        {
            *committed = Committed::default();
        }
        self
    }

    /// No record before this is picked.
    pub(super) fn first_serial(&self) -> Serial {
        let Some(Committed { batches, undo, .. }) = &self.committed else {
            return serial_at(self.since);
        };
        let starts = batches.iter().map(|serials| serials.start);
        starts.chain(*undo).min().unwrap_or(Serial::MAX)
    }

    /// Whether a record is among those meant, whenever in `times` it was made.
    pub(super) fn covers(&self, serial: Serial, times: Range<Timestamp>) -> bool {
        let is_meant = |it: &Committed| it.batches.iter().any(|it| it.contains(&serial));
        self.since <= times.start
            && self.until.is_none_or(|until| times.end < until)
            && self.committed.as_ref().is_none_or(is_meant)
    }
}

impl From<Committed> for Filter {
    fn from(committed: Committed) -> Self {
        let mut filter = Self::since(Timestamp::default());
        filter.scope.by.extend(committed.device.clone());
        filter.committed = Some(committed);
        filter
    }
}

impl Scope {
    pub fn has_set(&self, set: &SetId) -> bool {
        self.name.as_ref().is_none_or(|it| it == set.name())
            && self.policy_code.is_none_or(|it| it == set.policy_code())
    }

    pub fn has_subject(&self, set: &SetId, member: &[u8]) -> bool {
        self.has_set(set) && self.member.as_ref().is_none_or(|it| it == member)
    }

    pub fn has_everyone(&self) -> bool {
        self.by.is_empty() && self.via.is_empty()
    }

    pub fn has_device(&self, by: Option<&DeviceName>, via: Option<&DeviceName>) -> bool {
        self.has_everyone()
            || by.is_some_and(|it| self.by.contains(it))
            || via.is_some_and(|it| self.via.contains(it))
    }
}

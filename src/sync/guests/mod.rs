//! Guests: devices that may read or write only some sets.
//!
//! A member enforces a guest's [`Grant`] in two places. Downwards, the guest syncs with a *view*, in
//! which each entry that it may not read is a removed dot. Upwards, all that it sends passes a
//! *gate*. An honest guest also checks its own writes, and offers only what it did itself.

mod gate;
mod offer;
mod rights;
mod usage;
mod view;

use std::{collections::VecDeque, sync::Arc, time::Duration};

pub(super) use self::{
    gate::{Gate, Route},
    offer::offer,
    rights::{check_quota, check_rights, growth},
    usage::Usage,
    view::{ViewId, Views},
};
use super::{Message, Ticket};
use crate::device::Grant;
use crate::{
    crdt::{Author, Dot, Role},
    device::DeviceName,
};

/// A guest whose writes were refused in this many different seconds is ignored for a while.
const FREE_STRIKES: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// A guest, as the member that authenticated it knows it.
#[derive(Clone, Debug)]
pub struct Guest {
    pub(super) name: DeviceName,
    pub(super) author: Author,
    pub(super) grant: Grant,
}

impl Guest {
    /// The guest `name`, whose [`Author`] has `key_id`. A key must never have another grant.
    pub fn new(name: DeviceName, key_id: [u8; 32], grant: Grant) -> Self {
        let author = Author::new(name.as_str(), Role::Guest, key_id);
        Self {
            name,
            author,
            grant,
        }
    }
}

/// What a member keeps for a link to a guest, beyond what it keeps for any link.
pub(super) struct GuestLink {
    pub guest: Arc<Guest>,
    pub view: ViewId,
    pub usage: Option<Usage>,
    /// Messages that wait for the disk. A guest passes nothing on, so if it were shown a write that
    /// a crash then lost, it would differ from the group for good.
    pub unsaved: VecDeque<(Ticket, Message)>,
    /// Entries beyond the quota, which stay only if the pass also brings enough removals.
    pub over_quota: Vec<Dot>,
    /// The running pass has left out a dot that may be the guest's own.
    pub left_out: bool,
    /// How many of its entries were taken back on this link.
    pub taken_back: u64,
}

impl GuestLink {
    pub fn new(guest: Arc<Guest>, view: ViewId) -> Self {
        Self {
            guest,
            view,
            usage: None,
            unsaved: VecDeque::new(),
            over_quota: Vec::new(),
            left_out: false,
            taken_back: 0,
        }
    }
}

/// How often a member has refused a guest's writes, since the member started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusals {
    /// The entries and removals that were refused.
    pub count: u64,
    /// Whether its writes are ignored for the moment.
    pub backing_off: bool,
}

/// One guest's refusals. They outlast its links, so that dialling again gains it nothing.
#[derive(Default)]
pub(super) struct Strikes {
    refused: u64,
    strikes: u32,
    latest: Option<Duration>,
}

impl Strikes {
    pub fn record(&mut self, refused: u64, now: Duration) {
        self.refused = self.refused.saturating_add(refused);
        self.strikes = match self.latest.map(|at| now.saturating_sub(at)) {
            Some(since) if since < Duration::from_secs(1) => return,
            Some(since) if since < FORGIVEN_AFTER => self.strikes.saturating_add(1),
            _ => 1,
        };
        self.latest = Some(now);
    }

    pub fn at(&self, now: Duration) -> Refusals {
        let doublings = self.strikes.checked_sub(FREE_STRIKES + 1);
        let pause = doublings.map(|n| Duration::from_secs(2 << n.min(8)).min(LONGEST_PAUSE));
        Refusals {
            count: self.refused,
            backing_off: self
                .latest
                .zip(pause)
                .is_some_and(|(at, pause)| now < at + pause),
        }
    }
}

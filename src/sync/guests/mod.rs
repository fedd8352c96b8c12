//! Guests: devices that may read or write only some sets.
//!
//! A member enforces a guest's [`Grant`] in two places. Downwards, the guest syncs with a *view*, in
//! which each entry that it may not read is a removed dot. Upwards, all that it sends passes a
//! *gate*. An honest guest also checks its own writes, and offers only what it did itself.

mod carry;
mod gate;
mod inbox;
mod rights;
mod usage;
mod view;

use std::{collections::VecDeque, sync::Arc, time::Duration};

pub(crate) use self::carry::{Before, Carried, Heir, carry_over};
use self::inbox::Inbox;
pub(super) use self::{
    carry::removed_before,
    gate::{Gate, Passed},
    rights::{check_quota, check_rights, growth},
    usage::Usage,
    view::{ViewId, Views},
};
use super::{Holdback, Message, Ticket};
use crate::{
    crdt::{Dot, Heads, Timestamp},
    device::{DeviceName, Grant},
};

/// A guest whose writes were refused in this many different seconds is ignored for a while.
const FREE_STRIKES: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// Each run of a guest that writes leaves a birth for good. It may leave one this often, and save
/// up this many.
const BIRTH_EVERY: Duration = Duration::from_secs(1);
const BIRTHS_SAVED_UP: u32 = 250_000;
/// The most heads that a member remembers to have given up waiting for.
const MAX_GIVEN_UP: usize = 4096;

/// A guest, as the member that authenticated it knows it.
#[derive(Clone, Debug)]
pub struct Guest {
    pub(super) name: DeviceName,
    /// Its present key, and then the earlier ones that it has shown to be its own.
    pub(super) key_ids: Vec<[u8; 32]>,
    pub(super) grant: Grant,
}

impl Guest {
    /// The guest `name`, whose [`Author`](crate::crdt::Author) has `key_id`. Its own engine must run under the same `grant`.
    pub fn new(name: DeviceName, key_id: [u8; 32], grant: Grant) -> Self {
        Self {
            name,
            key_ids: vec![key_id],
            grant,
        }
    }

    /// The same guest, which has shown a certificate for each of these earlier keys of its name.
    pub(crate) fn with_earlier_keys(mut self, key_ids: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.key_ids.extend(key_ids);
        self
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
    pub inbox: Inbox,
    pub gap_since: Option<Duration>,
    pub holdback: Option<Holdback>,
    /// Whether a pass might end that now, and else when time alone might.
    pub is_stale: bool,
    pub retry_at: Option<Timestamp>,
    /// When its next batch or pass is due.
    pub due_at: Option<Duration>,
    /// How many of its entries were refused on this link.
    pub refused: u64,
}

impl GuestLink {
    pub fn new(guest: Arc<Guest>, view: ViewId) -> Self {
        Self {
            guest,
            view,
            usage: None,
            unsaved: VecDeque::new(),
            inbox: Inbox::default(),
            gap_since: None,
            holdback: None,
            is_stale: false,
            retry_at: None,
            due_at: None,
            refused: 0,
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

/// What a member remembers of one guest beyond its links, so that dialling again gains it nothing.
#[derive(Default)]
pub(super) struct Conduct {
    refused: u64,
    strikes: u32,
    latest_strike: Option<Duration>,
    /// When it will have saved up all its births again.
    births_until: Duration,
    /// Heads of its own that never came.
    given_up: Heads,
}

impl Conduct {
    pub fn record_refusal(&mut self, refused: u64, now: Duration) {
        self.refused = self.refused.saturating_add(refused);
        self.strikes = match self.latest_strike.map(|at| now.saturating_sub(at)) {
            Some(since) if since < Duration::from_secs(1) => return,
            Some(since) if since < FORGIVEN_AFTER => self.strikes.saturating_add(1),
            _ => 1,
        };
        self.latest_strike = Some(now);
    }

    pub fn paused_until(&self) -> Option<Duration> {
        let doublings = self.strikes.checked_sub(FREE_STRIKES + 1)?;
        Some(self.latest_strike? + Duration::from_secs(2 << doublings.min(8)).min(LONGEST_PAUSE))
    }

    pub fn refusals(&self, now: Duration) -> Refusals {
        Refusals {
            count: self.refused,
            backing_off: self.paused_until().is_some_and(|until| now < until),
        }
    }

    /// Takes `count` births, or says how much later it would.
    pub fn count_births(&mut self, count: u32, now: Duration) -> Option<Duration> {
        let until = self.births_until.max(now) + BIRTH_EVERY * count.min(BIRTHS_SAVED_UP);
        let later = until.saturating_sub(now + BIRTH_EVERY * BIRTHS_SAVED_UP);
        if later.is_zero() {
            self.births_until = until;
        }
        (!later.is_zero()).then_some(later)
    }

    /// Whether a batch may be taken though these heads are `lacking`. Each is waited for once.
    pub fn may_go_ahead(
        &mut self,
        mut lacking: impl Iterator<Item = Dot>,
        has_waited: bool,
    ) -> bool {
        if has_waited {
            self.given_up.extend(&mut lacking);
            if self.given_up.len() > MAX_GIVEN_UP {
                self.given_up = Heads::default();
            }
        }
        has_waited || lacking.all(|name| self.given_up.reaches(name))
    }
}

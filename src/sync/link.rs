//! What an engine keeps for one connected neighbour, and when it talks to it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Settings, WaitId,
    answer::Responder,
    clock::RemoteClock,
    guests::{GuestLink, ViewId, Views},
    journal::Journal,
    message::Digest,
    pass::{Context, Pace, Pass},
    push::PushQueue,
    steady::Flow,
    tree::{Edge, Role},
    wait::WaitState,
};
use crate::{
    crdt::{Fingerprint, Replica, Timestamp},
    device::DeviceName,
};

/// The time between digests while the two sides differ or someone waits, and while they agree.
pub(crate) const BUSY_TICK: Duration = Duration::from_millis(200);
pub(crate) const IDLE_TICK: Duration = Duration::from_secs(2);
/// While writes keep coming, digests differ by what is in flight. Passes are then this far
/// apart, and so are digests within a tree.
pub(super) const STEADY_PASS_INTERVAL: Duration = Duration::from_secs(1);
/// The side with the higher rank lets the other pull first, for this many digests.
const HEAD_START: u32 = 3;
/// A neighbour whose rank is this far ahead, or a quarter, has much to give.
const FAR_AHEAD: u64 = 1024;
/// How many runs of removals a pass holds back at most.
const MAX_HELD_RUNS: usize = 1 << 22;
/// The list of neighbours and the clock go out with this many digests after a change, since
/// any may be lost, and with every so many after that.
const ANNOUNCEMENTS: u32 = 3;
const ANNOUNCE_EVERY: u32 = 32;

/// How a neighbour is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStatus {
    /// For how long its latest digest has differed from this replica's; `None` if they are equal.
    pub apart_for: Option<Duration>,
    /// What its wall clock shows now, if it has said.
    pub clock: Option<Timestamp>,
}

pub(super) struct Link {
    /// If the neighbour is a guest.
    pub guest: Option<GuestLink>,
    /// If this engine is a guest: how many of its entries the neighbour has said that it took back.
    pub taken_back: u64,
    /// Whom the neighbour pushes to itself.
    pub reaches: Arc<BTreeSet<DeviceName>>,
    /// If both ends are members that can be in a tree.
    pub edge: Option<Edge>,
    pub pushes: PushQueue,
    pub responder: Responder,
    pub pass: Option<Pass>,
    pub pace: Pace,
    pub clock: RemoteClock,
    pub wait: WaitState,
    pub announcement_due: bool,
    pub digest_due: bool,
    /// The digest has been due for a whole tick.
    digest_late: bool,
    digest_sent_at: Duration,
    next_tick: Duration,
    ticks_since_change: u32,
    /// The fingerprints in the latest digest each way.
    heard: Option<Fingerprint>,
    told: Option<Fingerprint>,
    /// What had been heard when the running pass began.
    pass_for: Option<Fingerprint>,
    /// This side's fingerprint and the neighbour's, between which a pass left nothing to pull.
    pulled: Option<(Fingerprint, Fingerprint)>,
    /// Both fingerprints and the latest wait, and since when they have been so.
    standing: Option<(Fingerprint, Option<Fingerprint>, Option<WaitId>)>,
    standing_since: Duration,
    their_rank: Option<u64>,
    apart_since: Option<Duration>,
    /// The last time at which the two were known to agree.
    pub in_sync_at: Option<Duration>,
    /// Since the last pass, or the last equal one.
    pub differing_digests: u32,
    wants_pass: bool,
    last_pass_at: Option<Duration>,
}

impl Link {
    pub fn new(guest: Option<GuestLink>, settings: &Settings, now: Duration) -> Self {
        let joins_members = guest.is_none() && settings.grant.is_none();
        Self {
            edge: joins_members.then(Edge::default),
            taken_back: 0,
            pass_for: None,
            pulled: None,
            reaches: Arc::default(),
            pushes: PushQueue::default(),
            responder: Responder::default(),
            pass: None,
            pace: Pace::default(),
            clock: RemoteClock::default(),
            standing: None,
            standing_since: now,
            their_rank: None,
            wait: WaitState::new(guest.is_none()),
            guest,
            announcement_due: true,
            digest_due: true,
            digest_late: false,
            digest_sent_at: now,
            next_tick: now + BUSY_TICK,
            ticks_since_change: 0,
            heard: None,
            told: None,
            apart_since: Some(now),
            in_sync_at: None,
            differing_digests: 0,
            wants_pass: false,
            last_pass_at: None,
        }
    }

    pub fn is_in_tree(&self) -> bool {
        (self.edge.as_ref()).is_some_and(|edge| edge.role() != Role::Outside)
    }

    /// Whether the two have yet to agree, or to finish a pass.
    pub fn is_new(&self) -> bool {
        self.in_sync_at.or(self.last_pass_at).is_none()
    }

    pub fn is_pulling(&self) -> bool {
        self.wants_pass || self.pass.is_some()
    }

    pub fn view(&self) -> Option<ViewId> {
        self.guest.as_ref().map(|guest| guest.view)
    }

    /// The replica that the neighbour syncs with.
    pub fn shown<'a>(&self, replica: &'a Replica, views: &'a Views) -> &'a Replica {
        self.view().map_or(replica, |view| &views.get(view).replica)
    }

    pub fn status(&self, now: Duration) -> LinkStatus {
        LinkStatus {
            apart_for: self.apart_since.map(|since| now.saturating_sub(since)),
            clock: self.clock.reading_at(now),
        }
    }

    /// This engine's neighbours have changed, or its clock has jumped.
    pub fn announce(&mut self) {
        self.ticks_since_change = 0;
        self.announcement_due = true;
    }

    pub fn is_announcing(&self) -> bool {
        self.ticks_since_change < ANNOUNCEMENTS
            || self.ticks_since_change.is_multiple_of(ANNOUNCE_EVERY)
    }

    /// Decides whether the digest calls for a pass, and says so.
    pub fn handle_digest(
        &mut self,
        digest: &Digest,
        replica: &Replica,
        flow: Flow,
        now: Duration,
    ) -> bool {
        self.heard = Some(digest.fingerprint);
        self.their_rank = Some(digest.rank);
        if digest.fingerprint == replica.fingerprint() {
            self.differing_digests = 0;
            return false;
        }
        self.differing_digests = self.differing_digests.saturating_add(1);
        let ahead = replica.rank() > digest.rank && self.differing_digests <= HEAD_START;
        let may_pull = match flow {
            Flow::Quiet => true,
            Flow::Steady => (self.last_pass_at).is_none_or(|at| at + STEADY_PASS_INTERVAL <= now),
            Flow::Paused => false,
        };
        let calls = !self.is_pulling() && !ahead && may_pull && !self.has_pulled(digest, replica);
        self.wants_pass |= calls;
        calls
    }

    /// A guest and a member can differ for long, with nothing that either may give the other. But
    /// a member that is not behind has something to give, even if it went back in time for a pass.
    fn has_pulled(&self, digest: &Digest, replica: &Replica) -> bool {
        self.pulled == Some((replica.fingerprint(), digest.fingerprint))
            && (self.guest.is_some() || digest.rank < replica.rank())
    }

    /// What its pass works with.
    pub fn context<'a>(
        &self,
        replica: &'a Replica,
        settings: &'a Settings,
        now: Duration,
    ) -> Context<'a> {
        Context {
            replica,
            settings,
            their_rank: self.their_rank.unwrap_or(0),
            max_held_runs: if self.guest.is_some() {
                MAX_HELD_RUNS / 16
            } else {
                MAX_HELD_RUNS
            },
            now,
        }
    }

    /// Follows a change on either side: ticks are short until both know that they agree. They
    /// lengthen while nothing changes, or they would take much of a slow link.
    pub fn keep_pace(&mut self, own: Fingerprint, latest_wait: Option<WaitId>, now: Duration) {
        if self.heard == Some(own) || self.apart_since.is_none() {
            self.in_sync_at = Some(now);
        }
        if self.heard == Some(own) {
            (self.apart_since, self.wants_pass) = (None, false);
        } else {
            self.apart_since.get_or_insert(now);
        }
        if self.standing.replace((own, self.heard, latest_wait)) != self.standing {
            self.standing_since = now;
        }
        if self.apart_since.is_some()
            || self.told != Some(own)
            || self.wait.unconfirmed(latest_wait).is_some()
        {
            self.next_tick = self
                .next_tick
                .min(now + BUSY_TICK.max(now.saturating_sub(self.standing_since) / 4));
        }
    }

    pub fn needs_turn(&self, latest_wait: Option<WaitId>) -> bool {
        self.guest.is_none() && (self.pass.is_some() || self.is_pass_due(latest_wait))
    }

    pub fn is_pass_due(&self, latest_wait: Option<WaitId>) -> bool {
        self.pass.is_none() && (self.wants_pass || self.wait.needs_pass(latest_wait))
    }

    /// Whether its pass has removals to apply, or entries beyond a guest's quota to take back.
    pub fn has_slice_to_apply(&self) -> bool {
        self.pass
            .as_ref()
            .is_some_and(|pass| pass.is_releasing() || pass.is_done())
    }

    /// Whether a wait at either end depends on its pass, which has little to fetch.
    pub fn is_urgent(&self, latest_wait: Option<WaitId>, own_rank: u64) -> bool {
        let is_bulk = self
            .pass
            .as_ref()
            .map_or_else(|| self.is_far_ahead(own_rank), |pass| pass.is_bulk);
        self.guest.is_none() && self.wait.awaits_pass(latest_wait) && !is_bulk
    }

    fn is_far_ahead(&self, own_rank: u64) -> bool {
        let lead = self.their_rank.map(|rank| rank.saturating_sub(own_rank));
        lead.is_none_or(|lead| lead > FAR_AHEAD.min(own_rank / 4))
    }

    pub fn start_pass(&mut self, latest_wait: Option<WaitId>, own_rank: u64, now: Duration) {
        let their_rank = self.their_rank.unwrap_or(0);
        self.pass = Some(Pass::new(their_rank, self.is_far_ahead(own_rank), now));
        (self.wants_pass, self.pass_for) = (false, self.heard);
        self.guest
            .iter_mut()
            .for_each(|guest| guest.left_out = false);
        self.wait.handle_pass_start(latest_wait);
    }

    /// Ends the pass if it is done, and returns it.
    pub fn end_pass(&mut self, own: Fingerprint, journal: &Journal, now: Duration) -> Option<Pass> {
        let is_within_quota = self
            .guest
            .as_ref()
            .is_none_or(|guest| guest.over_quota.is_empty());
        let pass = self
            .pass
            .take_if(|pass| pass.is_done() && is_within_quota)?;
        (self.differing_digests, self.last_pass_at) = (0, Some(now));
        if self.guest.as_ref().is_some_and(|guest| guest.left_out) {
            self.wait.release_pass(None);
        } else {
            self.pulled = self.pass_for.map(|heard| (own, heard));
            self.wait.handle_pass_end(journal);
        }
        Some(pass)
    }

    /// The two sides agree, so a pass has nothing left to find. Gives it up, unless a wait needs
    /// its end, and says whether it did.
    pub fn drop_pass(&mut self, latest_wait: Option<WaitId>) -> bool {
        self.pass.is_some() && self.wait.release_pass(latest_wait) && self.pass.take().is_some()
    }

    /// A digest that overtook queued pushes would differ, and the neighbour would pull what is
    /// about to arrive. So it goes after them, unless they take more than a tick.
    pub fn is_digest_next(&self) -> bool {
        (self.digest_due || self.wait.has_echo()) && (self.pushes.is_empty() || self.digest_late)
    }

    pub fn handle_digest_sent(&mut self, own: Fingerprint, now: Duration) {
        self.digest_sent_at = now;
        (self.digest_due, self.digest_late, self.told) = (false, false, Some(own));
    }

    /// `is_flowing` is whether writes keep coming, and no wait needs digests.
    pub fn handle_timeout(&mut self, is_flowing: bool, now: Duration) {
        if self.next_tick <= now {
            self.next_tick = now + IDLE_TICK;
            if !(is_flowing
                && self.is_in_tree()
                && now < self.digest_sent_at + STEADY_PASS_INTERVAL)
            {
                self.tick();
            }
        }
        if let Some(pass) = &mut self.pass {
            pass.handle_timeout(self.pace, now);
        }
    }

    fn tick(&mut self) {
        self.ticks_since_change = self.ticks_since_change.wrapping_add(1);
        (self.digest_due, self.digest_late) = (true, self.digest_due);
        self.announcement_due |= self.is_announcing();
        if let Some(edge) = &mut self.edge {
            edge.handle_tick(self.ticks_since_change.is_multiple_of(ANNOUNCE_EVERY));
        }
    }

    pub fn poll_timeout(&self) -> Duration {
        if self.has_slice_to_apply() {
            return Duration::ZERO;
        }
        let repeat_at = self
            .pass
            .as_ref()
            .and_then(|pass| pass.poll_timeout(self.pace));
        repeat_at.map_or(self.next_tick, |at| at.min(self.next_tick))
    }
}

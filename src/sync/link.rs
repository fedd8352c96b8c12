//! What an engine keeps for one connected neighbour, and when it talks to it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Holdback, Mark, Settings,
    answer::Responder,
    clock::RemoteClock,
    guests::{GuestLink, ViewId},
    message::{Digest, Parts},
    pass::{Pace, Pass, Staging},
    push::PushQueue,
    receipts::Receipts,
    tree::{Edge, Role},
};
use crate::{
    crdt::{Dot, Fingerprint, Heads, Replica, Run, Timestamp},
    device::DeviceName,
};

/// The time between digests while the two sides differ or someone waits, and while they agree.
pub(crate) const BUSY_TICK: Duration = Duration::from_millis(200);
pub(crate) const IDLE_TICK: Duration = Duration::from_secs(2);
/// That within a tree, whose `Have` messages tell of new names, unless someone waits.
const TREE_TICK: Duration = Duration::from_secs(1);
/// What heads cannot show, such as a lost push of expired entries, is looked for this often.
const PASS_AT_LEAST_EVERY: Duration = Duration::from_secs(30);
/// A link is in sync while each side has all that the other held this many ticks ago.
const TICKS_IN_FLIGHT: u32 = 8;
/// A neighbour whose rank is this far ahead, or a quarter, has much to give.
const FAR_AHEAD: u64 = 1024;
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
    /// Whether the two are equal, or differ only by writes of the last moments that are on their way.
    pub in_sync: bool,
    /// What its wall clock shows now, if it has said.
    pub clock: Option<Timestamp>,
    /// If this engine is a guest: why the neighbour has not taken all its writes.
    pub holdback: Option<Holdback>,
}

/// Why a pass is wanted.
#[derive(Default)]
struct Goal {
    /// Names of the neighbour's that no push will bring.
    names: Heads,
    /// The two differ in a way that heads do not show.
    differs: bool,
}

impl Goal {
    fn is_reached(&mut self, replica: &Replica) -> bool {
        self.names.are_seen_by(replica) && !self.differs
    }
}

#[derive(Default)]
pub(super) struct Link {
    /// If the neighbour is a guest.
    pub guest: Option<GuestLink>,
    /// If this engine is a guest: how many of its entries the neighbour has refused, and why it
    /// holds others back.
    pub refused: u64,
    pub holdback: Option<Holdback>,
    /// Whom the neighbour pushes to itself.
    pub reaches: Arc<BTreeSet<DeviceName>>,
    /// If both ends are members.
    pub edge: Option<Edge>,
    pub pushes: PushQueue,
    /// The names to ask it for, and those that it asked for in vain.
    pub wanted: Vec<Run>,
    pub gone: Heads,
    /// The names of the large pushes that it was sent again.
    pub resent_at_length: Heads,
    pub parts: Parts,
    pub responder: Responder,
    pub pass: Option<Pass>,
    /// Its snapshot did not cover what an earlier pass left staged.
    pub has_spurned: bool,
    pub pace: Pace,
    pub clock: RemoteClock,
    pub receipts: Receipts,
    /// That of the next pass, and that of the running one.
    goal: Goal,
    running_goal: Goal,
    /// This side's fingerprint and the neighbour's, between which a pass left nothing to pull.
    pub pulled: Option<(Fingerprint, Fingerprint)>,
    pub announcement_due: bool,
    pub digest_due: bool,
    /// The digest has been due for a whole tick.
    digest_late: bool,
    next_tick: Duration,
    ticks_since_change: u32,
    /// The fingerprints in the latest digest each way.
    heard: Option<Fingerprint>,
    told: Option<Fingerprint>,
    /// Both fingerprints and the mark to be echoed, and since when they have been so.
    still: Option<(Fingerprint, Option<Fingerprint>, Option<Mark>)>,
    still_since: Duration,
    their_rank: Option<u64>,
    apart_since: Option<Duration>,
    /// The last time at which the two were known to agree.
    pub in_sync_at: Option<Duration>,
    pub last_pass_at: Option<Duration>,
}

impl Link {
    pub fn new(guest: Option<GuestLink>, settings: &Settings, now: Duration) -> Self {
        Self {
            edge: (guest.is_none() && settings.grant.is_none()).then(Edge::default),
            guest,
            still_since: now,
            announcement_due: true,
            digest_due: true,
            next_tick: now + BUSY_TICK,
            apart_since: Some(now),
            ..Self::default()
        }
    }

    pub fn is_in_tree(&self) -> bool {
        (self.edge.as_ref()).is_some_and(|edge| edge.role() != Role::Outside)
    }

    /// Whether this side has yet to have all that the neighbour held when they met.
    pub fn is_new(&self) -> bool {
        self.in_sync_at.or(self.last_pass_at).is_none() && !self.receipts.has_reached_any
    }

    pub fn is_pulling(&self) -> bool {
        self.pass.is_some() || self.goal.differs || !self.goal.names.is_empty()
    }

    pub fn view(&self) -> Option<ViewId> {
        self.guest.as_ref().map(|guest| guest.view)
    }

    /// `settled_at` is when the mark was issued that the two have last settled.
    pub fn status(&self, settled_at: Option<Duration>, now: Duration) -> LinkStatus {
        let is_lately = |at: Duration| now < at + TICKS_IN_FLIGHT * self.busy_tick();
        let is_in_flight = settled_at.max(self.in_sync_at).is_some_and(is_lately)
            && is_lately(self.still_since)
            && !self.pass.as_ref().is_some_and(|pass| pass.is_large)
            && self.holdback.is_none();
        LinkStatus {
            apart_for: self.apart_since.map(|since| now.saturating_sub(since)),
            in_sync: self.apart_since.is_none() || is_in_flight,
            clock: self.clock.reading_at(now),
            holdback: self.holdback,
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

    pub fn want_pass_for(&mut self, names: impl IntoIterator<Item = Dot>) {
        self.goal.names.extend(names);
    }

    pub fn want_pass(&mut self) {
        self.goal.differs = true;
    }

    /// Takes note of `digest`, and says whether the two differ in a way that no name explains.
    /// `may_have_more` is whether the neighbour could hold what this side lacks, with no unseen name.
    pub fn handle_digest(
        &mut self,
        digest: &Digest,
        own: Fingerprint,
        may_have_more: bool,
        now: Duration,
    ) -> bool {
        let is_still = self.heard.replace(digest.fingerprint) == self.heard
            && self.still_since + BUSY_TICK <= now;
        self.their_rank = Some(digest.rank);
        let unchecked_since = self.apart_since.max(self.last_pass_at).unwrap_or(now);
        self.has_unpulled(own)
            && (is_still && may_have_more || unchecked_since + PASS_AT_LEAST_EVERY <= now)
    }

    /// A guest and a member can differ for good, with nothing that either may give the other.
    pub fn has_unpulled(&self, own: Fingerprint) -> bool {
        self.heard != Some(own) && self.has_moved_since_pull(own)
    }

    pub fn has_moved_since_pull(&self, own: Fingerprint) -> bool {
        self.heard
            .is_some_and(|heard| self.pulled != Some((own, heard)))
    }

    /// Whether a digest must tell the heads under a mark.
    pub fn needs_echo(&self, own: Fingerprint, awaited: Option<Mark>) -> bool {
        self.heard != Some(own) || self.guest.is_none() && self.receipts.settled < awaited
    }

    /// Follows a change on either side: ticks are short until both know that they agree. They
    /// lengthen while nothing changes, or they would take much of a slow link.
    pub fn keep_pace(
        &mut self,
        own: Fingerprint,
        awaited: Option<Mark>,
        is_urgent: bool,
        now: Duration,
    ) {
        if self.heard == Some(own) || self.apart_since.is_none() {
            self.in_sync_at = Some(now);
        }
        if self.heard == Some(own) {
            self.apart_since = None;
        } else {
            self.apart_since.get_or_insert(now);
        }
        if self.still.replace((own, self.heard, awaited)) != self.still {
            self.still_since = now;
        }
        if self.needs_echo(own, awaited) || self.told != Some(own) || self.receipts.owes_echo() {
            let tick = if is_urgent {
                BUSY_TICK
            } else {
                self.busy_tick()
            };
            let tick = tick.max(now.saturating_sub(self.still_since) / 4);
            self.next_tick = self.next_tick.min(now + tick);
        }
    }

    pub fn is_far_ahead(&self, own_rank: u64) -> bool {
        let lead = self.their_rank.map(|rank| rank.saturating_sub(own_rank));
        lead.is_none_or(|lead| lead > FAR_AHEAD.min(own_rank / 4))
    }

    pub fn start_pass(&mut self, staging: Staging, is_large: bool, now: Duration) {
        self.pass = Some(Pass::new(staging, is_large, now));
        self.running_goal = std::mem::take(&mut self.goal);
    }

    /// Forgets the reasons for a pass that no longer hold, and gives up a pass that has none left.
    pub fn review_goals(&mut self, replica: &Replica, is_equal: bool) {
        if is_equal {
            (self.goal.differs, self.running_goal.differs) = (false, false);
        }
        self.goal.is_reached(replica);
        if let Some(pass) = &self.pass
            && self.running_goal.is_reached(replica)
            && (!pass.is_large
                || pass
                    .opening
                    .iter()
                    .flat_map(|it| it.heads.iter())
                    .all(|it| replica.has_seen(it)))
        {
            self.pass = None;
        }
    }

    /// A digest that overtook queued pushes would name what is about to arrive. So it goes after
    /// them, unless they take more than a tick.
    pub fn is_digest_next(&self) -> bool {
        (self.digest_due || self.receipts.owes_urgent_echo())
            && (self.pushes.is_empty() || self.digest_late)
    }

    pub fn handle_digest_sent(&mut self, own: Fingerprint) {
        (self.digest_due, self.digest_late, self.told) = (false, false, Some(own));
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        if self.next_tick <= now {
            self.next_tick = now + IDLE_TICK;
            self.tick();
            self.parts.drop_old(now);
            self.responder.drop_snapshots(false, now);
        }
        if let Some(pass) = &mut self.pass {
            pass.handle_timeout(self.pace, now);
        }
    }

    fn busy_tick(&self) -> Duration {
        if self.is_in_tree() {
            TREE_TICK
        } else {
            BUSY_TICK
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
        let repeat_at = self
            .pass
            .as_ref()
            .and_then(|pass| pass.poll_timeout(self.pace));
        let guest_at = self.guest.as_ref().and_then(|guest| guest.due_at);
        repeat_at
            .into_iter()
            .chain(guest_at)
            .fold(self.next_tick, Duration::min)
    }
}

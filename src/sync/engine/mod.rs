//! The state machine: a replica, and every decision about keeping it in sync.

mod frames;
mod guests;
mod intake;
mod push;
mod receive;
mod regrant;
mod repair;
mod saved;
mod sweep;
mod transmit;
mod write;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::Duration,
};

use self::{
    frames::Connection,
    sweep::{OwnSweep, SWEEP_INTERVAL},
    write::Outbox,
};
pub use self::{frames::LinkId, repair::CatchUp};
pub(crate) use self::{
    frames::{Frame, Made},
    intake::WAIT_FOR_HEADS,
};
use super::{
    Changes, Commit, Event, LinkStatus, Maker, Now, Origin, Settings, Ticket, WaitId, WaitProgress,
    clock::Clock,
    guests::{Conduct, Views},
    journal::Journal,
    link::Link,
    message::Standing,
    push::{Missing, Parked, Recent},
    receipts::Marks,
    tree::Tree,
    turns::Turns,
    wait::Waits,
};
use crate::{
    crdt::{Author, Delta, DotSet, Merged, Replica, Role, Timestamp, Writer},
    device::{DeviceName, Grant},
    faults::{FaultSpec, Faults},
};

/// How many entries one input takes past their deadlines. The timer takes the rest.
const EXPIRY_STEP: usize = 512;
/// The root of a tree joins more heads than this with an empty batch, once none has come for a while.
const MANY_HEADS: usize = 16;
const HEADS_LINGER: Duration = Duration::from_secs(1);

/// Random bits, fresh at each call. A seeded generator would be copied with a machine's
/// snapshot, and both copies would draw the same writer.
pub(crate) type Entropy = Box<dyn FnMut() -> u64 + Send>;

/// What an engine has done since it started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub bytes_sent: u64,
    /// Of the messages other than pushes that it made, before faults.
    pub repair_bytes: u64,
    pub bytes_received: u64,
    pub conflicts: u64,
    /// Pushes from members that brought nothing new.
    pub stale_pushes: u64,
}

/// One peer's sync, with no I/O. `handle_` methods take input, and `poll_` methods yield output.
///
/// [The module](crate::engine) says how to drive it.
pub struct Engine {
    replica: Replica,
    settings: Settings,
    entropy: Entropy,
    author: Option<Author>,
    now: Now,
    clock: Clock,
    connections: BTreeMap<DeviceName, Connection>,
    /// The exchange on each connection that is not blocked.
    links: BTreeMap<DeviceName, Link>,
    /// When each earlier link was last in sync.
    were_in_sync: BTreeMap<DeviceName, Duration>,
    faults: Faults<Frame>,
    /// Numbers the connections and the messages.
    serials: u64,
    counts: Counts,
    tree: Tree,
    turns: Turns,
    waits: Waits,
    journal: Journal,
    marks: Marks,
    outbox: Outbox,
    parked: Parked,
    missing: Missing,
    recent: Recent,
    /// When a name was last seen.
    named_at: Duration,
    /// Whether the replica holds what no batch accounts for.
    has_unnamed: bool,
    views: Views,
    conduct: BTreeMap<DeviceName, Conduct>,
    earlier_keys: Vec<[u8; 32]>,
    only_member: bool,
    /// What the present input has changed so far.
    changed: Changes,
    events: VecDeque<Event>,
    next_ask: u64,
    next_sweep: Duration,
    own_sweep: OwnSweep,
    /// Whether it has joined, or lost its store, and has not caught up since.
    is_newcomer: bool,
    caught_up: bool,
}

impl Engine {
    /// `replica` is what the disk holds. It is given a new writer.
    pub(crate) fn with_replica(
        mut replica: Replica,
        mut settings: Settings,
        mut entropy: Entropy,
        now: Now,
    ) -> Self {
        let (least, most) = Settings::FRAME_BYTES.into_inner();
        settings.frame_bytes = settings.frame_bytes.clamp(least, most);
        replica.set_writer(Writer::new(entropy()));
        replica.set_time(now.wall);
        replica.is_guest = settings.grant.is_some();
        replica.ledger.readable = settings.grant.iter().flat_map(Grant::readable).collect();
        replica.ledger.unsent = replica.may_have_unsent();
        Self {
            waits: Waits::default(),
            marks: Marks::new(entropy(), now.monotonic),
            // At random, so that a stale Answer from an earlier run answers nothing.
            next_ask: entropy() >> 24,
            tree: Tree::new(replica.writer().bits()),
            journal: Journal::of(&replica),
            has_unnamed: replica.has_no_names(),
            own_sweep: OwnSweep::after(now.wall),
            faults: Faults::new(FaultSpec::default(), settings.fault_seed),
            replica,
            settings,
            entropy,
            author: None,
            views: Views::default(),
            conduct: BTreeMap::new(),
            earlier_keys: Vec::new(),
            only_member: false,
            now,
            clock: Clock::new(now),
            connections: BTreeMap::new(),
            links: BTreeMap::new(),
            were_in_sync: BTreeMap::new(),
            serials: 0,
            counts: Counts::default(),
            turns: Turns::default(),
            outbox: Outbox::default(),
            parked: Parked::default(),
            missing: Missing::default(),
            recent: Recent::default(),
            named_at: now.monotonic,
            changed: Changes::none(),
            events: VecDeque::new(),
            next_sweep: now.monotonic + SWEEP_INTERVAL,
            is_newcomer: false,
            caught_up: false,
        }
    }

    /// What the engine holds, as of its latest input. Call [`handle_time`](Self::handle_time) first
    /// to leave out what has expired since.
    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Makes this engine's later writes tell who made them: see [`Replica::set_author`].
    /// A guest must call it, or members take none of its writes.
    pub fn set_author(&mut self, mut author: Author) {
        if self.settings.grant.is_some() {
            author.role = Role::Guest;
        }
        self.author = Some(author);
        self.draw_writer();
        self.record_old_removals();
    }

    /// For a member that becomes an admin, or ceases to be one.
    #[cfg(feature = "peer-base")]
    pub(crate) fn set_role(&mut self, role: Role) {
        if let Some(author) = self.author.as_mut().filter(|it| it.role != role) {
            author.role = role;
            self.draw_writer();
        }
    }

    /// Until it has caught up, its neighbours do not take it to hold the group's sets.
    pub(crate) fn set_newcomer(&mut self) {
        self.is_newcomer = true;
    }

    /// From now on, [`Changes`] also list the entries that came and went, or stop doing so.
    pub(crate) fn record_moves(&mut self, on: bool) {
        self.replica.record_moves(on);
    }

    /// Has a commit made although the replica is as it was, for the sake of the history.
    #[cfg(feature = "peer-base")]
    pub(crate) fn ask_for_commit(&mut self) {
        self.journal.record_ledger(false, self.now.monotonic);
    }

    /// Notes the removals of `delta` that were not news, as `merged` shows.
    fn note_repeats(&mut self, delta: &Delta, merged: &Merged) {
        if self.replica.records_moves() {
            let removed = delta.removed().runs().iter();
            let repeated = removed.flat_map(|&run| merged.new_dots().missing(run));
            self.changed.removals.repeated = repeated.collect();
        }
    }

    /// Each batch moves some dot a step, unless all that it did was to remove what is removed
    /// here. That does not hold where guests write, since several members may each make a batch of
    /// one guest's write. Nor can a guest tell, as it sees no removal in a set that it may not read.
    fn note_hidden_repeats(&mut self, names: &DotSet, rank_before: u64) {
        let batches: u64 = names.runs().iter().map(|run| run.len()).sum();
        self.changed.removals.are_hidden = self.replica.records_moves()
            && self.settings.grant.is_none()
            && self.changed.removals.repeated.is_empty()
            && batches > self.replica.rank().saturating_sub(rank_before)
            && !self.replica.has_guests();
    }

    /// Whether it has something to ask for or to take, or a place in the tree to tell.
    pub(crate) fn is_mending(&self) -> bool {
        let is_busy = |link: &Link| {
            link.is_pulling() && link.guest.as_ref().is_none_or(|it| it.holdback.is_none())
                || link.pass.is_some()
                || link.guest.as_ref().is_some_and(|it| {
                    it.inbox.next().is_some() || it.due_at.is_some() && it.retry_at.is_none()
                })
                || link.edge.as_ref().is_some_and(|edge| edge.is_unheard())
        };
        !self.missing.is_empty() || self.has_heads_to_join() || self.links.values().any(is_busy)
    }

    /// After many have written at once, the tree's root makes an empty batch that comes after all.
    fn has_heads_to_join(&self) -> bool {
        self.tree.is_root() && self.replica.heads().len() > MANY_HEADS
    }

    pub(crate) fn into_replica(self) -> Replica {
        self.replica
    }

    /// The members that it has links to.
    fn neighbours(&self) -> impl Iterator<Item = &DeviceName> {
        self.links
            .iter()
            .filter(|(_, link)| link.guest.is_none())
            .map(|(name, _)| name)
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    /// How the neighbour `name` is doing, if there is a link to it.
    pub fn link_status(&self, name: &DeviceName) -> Option<LinkStatus> {
        let link = self.links.get(name)?;
        let settled_at = link
            .receipts
            .settled
            .and_then(|mark| self.marks.time_of(mark));
        Some(link.status(settled_at, self.now.monotonic))
    }

    /// When the two last agreed, if they have in this run.
    pub(crate) fn last_in_sync(&self, name: &DeviceName) -> Option<Timestamp> {
        let on_this_link = self.links.get(name).and_then(|link| link.in_sync_at);
        let at = on_this_link.or_else(|| self.were_in_sync.get(name).copied())?;
        Some(
            self.now
                .wall
                .saturating_sub(self.now.monotonic.saturating_sub(at)),
        )
    }

    /// Asks for all that the replica now holds to be saved, and returns the ticket for that.
    pub fn ticket(&mut self) -> Ticket {
        self.journal.hurry();
        self.journal.ticket()
    }

    /// Whether all that `ticket` stands for is on disk.
    pub fn is_saved(&self, ticket: Ticket) -> bool {
        self.journal.is_saved(ticket)
    }

    /// Whether it has, in this run, had all that some neighbour held which had itself caught up.
    pub fn has_caught_up(&self) -> bool {
        self.caught_up
    }

    /// Begins to wait for `needed` neighbours; `None` is all connected, and at least one.
    pub fn begin_wait(&mut self, needed: Option<usize>, now: Now) -> WaitId {
        self.handle_time(now);
        let id = WaitId(self.marks.issue(now.monotonic));
        self.waits.begin(id, needed);
        self.tell_neighbours();
        self.replan();
        id
    }

    /// Gives up a wait, and says how far it came; `None` if it was already over.
    pub fn cancel_wait(&mut self, id: WaitId) -> Option<WaitProgress> {
        self.waits.cancel(id, &self.links)
    }

    /// The commit from [`poll_commit`](Self::poll_commit) is on disk.
    pub fn handle_saved(&mut self, now: Now) {
        self.handle_time(now);
        self.events
            .push_back(Event::Saved(self.journal.handle_saved()));
        for link in self.links.values_mut() {
            link.receipts.handle_saved(&self.journal);
        }
        self.replan();
    }

    /// The commit failed. Its content is tried again shortly, so its writes may still take effect.
    pub fn handle_save_failed(&mut self, now: Now) {
        self.handle_time(now);
        self.journal.handle_failure(now.monotonic);
        self.replan();
    }

    /// Brings reads up to `now`. Every other input does this first.
    pub fn handle_time(&mut self, now: Now) {
        self.now = now;
        if self.clock.jumped(now) {
            self.draw_writer();
            self.links.values_mut().for_each(Link::announce);
        }
        self.expire(EXPIRY_STEP);
    }

    fn expire(&mut self, limit: usize) {
        let expired = self.replica.advance_time(self.now.wall, limit);
        self.changed.extend(expired);
        self.publish(|| Origin::Expiry);
    }

    /// Does what is due: digests, repeated requests, expiry. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Now) {
        self.handle_time(now);
        self.journal.handle_timeout(now.monotonic);
        self.tree.handle_timeout(&mut self.links, now.monotonic);
        for link in self.links.values_mut() {
            link.handle_timeout(now.monotonic);
        }
        self.ask_for_missing();
        self.take_offers();
        if self.next_sweep <= now.monotonic {
            self.views.drop_unused(
                self.connections.values().filter_map(Connection::view),
                now.monotonic,
            );
            self.parked.drop_old(now.monotonic);
            self.recent.drop_old(now.monotonic);
            self.sweep();
            if self.has_heads_to_join() && self.named_at + HEADS_LINGER <= now.monotonic {
                self.end_batch(Maker::Sender, Some(Delta::default()), None);
            }
        }
        self.replan();
    }

    /// The monotonic time at which [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn poll_timeout(&self) -> Duration {
        let expiry = self
            .replica
            .next_deadline()
            .map(|at| self.now.monotonic.saturating_add(at.since(self.now.wall)));
        let others = [
            expiry,
            self.faults_due(),
            self.missing.poll_timeout(),
            self.journal.poll_timeout(),
            self.tree.poll_timeout(),
            self.turns.poll_timeout(),
        ];
        self.links
            .values()
            .map(Link::poll_timeout)
            .chain(others.into_iter().flatten())
            .fold(self.next_sweep, Duration::min)
    }

    /// The next event. They queue up until they are taken.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The next commit. There is no other until this one is reported saved or failed.
    pub fn poll_commit(&mut self) -> Option<Commit> {
        let commit = self.journal.poll_commit(&self.replica)?;
        Some(commit.by(self.settings.grant.as_ref()))
    }

    fn draw_writer(&mut self) {
        self.own_sweep = OwnSweep::after(self.now.wall);
        let random = (self.entropy)();
        match &self.author {
            Some(author) => self.replica.set_author(author, random),
            None => self.replica.set_writer(Writer::new(random)),
        }
    }

    fn tell_neighbours(&mut self) {
        self.links
            .values_mut()
            .for_each(|link| link.digest_due = true);
    }

    /// Hands what a merge did to the disk, keeps it for [`publish`](Self::publish), and says whether any of it was new.
    fn absorb(&mut self, merged: Merged) -> bool {
        let is_new = !merged.is_empty();
        self.views.note_moved(merged.new_dots());
        if self.settings.durable {
            self.journal.record(merged.new_dots(), self.now.monotonic);
        }
        if merged.conflicts() > 0 {
            self.counts.conflicts += merged.conflicts() as u64;
            self.events.push_back(Event::Conflicts(merged.conflicts()));
        }
        self.changed.extend(merged);
        is_new
    }

    /// Shows the views what has changed since the last call, and tells the caller, as one event.
    fn publish(&mut self, origin: impl FnOnce() -> Origin) {
        self.views.follow(&self.replica);
        if !self.changed.is_empty() {
            self.changed.origin = origin();
            let changes = std::mem::replace(&mut self.changed, Changes::none());
            self.events.push_back(Event::Changed(changes));
        }
        self.changed.removals.makers.clear();
    }

    /// After any input, decides again on what has been reached, the pace of digests, and whose pass runs.
    fn replan(&mut self) {
        let (now, mut has_caught_up) = (self.now.monotonic, false);
        for link in self.links.values_mut() {
            let taken = link.guest.as_ref().map(|guest| guest.inbox.taken);
            let is_reached = |standing: &mut Standing, _| match taken {
                Some(taken) => taken >= Some(standing.offered),
                None => standing.heads.are_seen_by(&self.replica),
            };
            has_caught_up |= link.receipts.catch_up(is_reached, &self.journal) && taken.is_none();
            if taken.is_none() {
                link.review_goals(&self.replica, false);
            }
        }
        if has_caught_up {
            self.note_caught_up();
        }
        self.follow_deliveries();
        let over = self.waits.finished(&self.links, &self.journal);
        self.events
            .extend(over.map(|(id, progress)| Event::WaitOver(id, progress)));

        let (awaited, is_waiting) = (self.awaited_mark(), self.waits.latest().is_some());
        for link in self.links.values_mut() {
            link.keep_pace(
                self.views.fingerprint(link, &self.replica),
                awaited,
                is_waiting,
                now,
            );
        }
        if is_waiting || self.links.values().any(|link| link.receipts.needs_disk()) {
            self.journal.hurry();
        }
        self.plan_intake();
        self.turns.advance(&mut self.links, &self.replica, now);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("replica", &self.replica)
            .finish_non_exhaustive()
    }
}

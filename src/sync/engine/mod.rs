//! The state machine: a replica, and every decision about keeping it in sync.

mod frames;
mod guests;
mod push;
mod receive;
mod saved;
mod sweep;
mod transmit;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
    time::Duration,
};

pub use self::frames::LinkId;
pub(crate) use self::frames::{Frame, Made};
use self::{
    frames::Connection,
    sweep::{OwnSweep, SWEEP_INTERVAL},
};
use super::{
    Changes, Commit, Event, LinkStatus, Now, Origin, Settings, Ticket, WaitId, WaitProgress,
    clock::Clock,
    gains::Gains,
    guests::{Strikes, Views},
    journal::Journal,
    link::Link,
    message::Maker,
    push::BatchFrames,
    steady::Steady,
    tree::Tree,
    turns::Turns,
    wait::Waits,
};
use crate::{
    crdt::{Author, Delta, Merged, Replica, Role, Timestamp, Write, WriteError, Writer},
    device::DeviceName,
    faults::{FaultSpec, Faults},
};

/// How many entries one input takes past their deadlines. The timer takes the rest.
const EXPIRY_STEP: usize = 512;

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
    /// Passes that applied their removals though they could not close.
    pub unclosed_passes: u64,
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
    gains: Gains,
    views: Views,
    strikes: BTreeMap<DeviceName, Strikes>,
    only_member: bool,
    /// What the present input has changed so far.
    changed: Changes,
    events: VecDeque<Event>,
    next_ask: u64,
    next_sweep: Duration,
    own_sweep: OwnSweep,
    steady: Steady,
    /// Repair has brought news that the other neighbours have not been told of.
    repaired: bool,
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
        Self {
            waits: Waits::new(entropy()),
            // At random, so that a stale Answer from an earlier run answers nothing.
            next_ask: entropy() >> 24,
            tree: Tree::new(replica.writer().bits()),
            gains: Gains::new(replica.rank()),
            own_sweep: OwnSweep::after(now.wall),
            faults: Faults::new(FaultSpec::default(), settings.fault_seed),
            replica,
            settings,
            entropy,
            author: None,
            views: Views::default(),
            strikes: BTreeMap::new(),
            only_member: false,
            now,
            clock: Clock::new(now),
            connections: BTreeMap::new(),
            links: BTreeMap::new(),
            were_in_sync: BTreeMap::new(),
            serials: 0,
            counts: Counts::default(),
            turns: Turns::default(),
            journal: Journal::default(),
            changed: Changes::none(),
            events: VecDeque::new(),
            next_sweep: now.monotonic + SWEEP_INTERVAL,
            steady: Steady::default(),
            repaired: false,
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
    }

    /// From now on, [`Changes`] also list the entries that came and went, or stop doing so.
    pub(crate) fn record_moves(&mut self, on: bool) {
        self.replica.record_moves(on);
    }

    /// Whether the tree still has a place to tell, or a push to wait for.
    pub(crate) fn is_mending_tree(&self) -> bool {
        let mut edges = self.links.values().flat_map(|link| &link.edge);
        self.tree.expects_push() || edges.any(|edge| edge.is_unheard())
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

    /// Whether a pass has applied removals unclosed. It is counted only once it ends.
    pub(crate) fn has_forced_a_pass(&self) -> bool {
        let mut passes = self.links.values().flat_map(|link| &link.pass);
        self.counts.unclosed_passes > 0 || passes.any(|pass| pass.was_forced())
    }

    /// How the neighbour `name` is doing, if there is a link to it.
    pub fn link_status(&self, name: &DeviceName) -> Option<LinkStatus> {
        self.links
            .get(name)
            .map(|link| link.status(self.now.monotonic))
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

    /// Whether it has, in this run, had all that some neighbour held.
    pub fn has_caught_up(&self) -> bool {
        self.caught_up
    }

    /// Carries out `writes` and pushes them, or refuses them all. They share a commit, and may be
    /// acknowledged once the ticket is saved. If they fit a frame, a neighbour that gets the push
    /// sees them all at once.
    pub fn write(&mut self, writes: &[Write], now: Now) -> Result<Ticket, WriteError> {
        self.handle_time(now);
        self.check_rights(writes)?;
        self.replica.check_all(writes)?;
        let mut frames = BatchFrames::new(self.settings.push_bytes());
        let result = writes
            .chunk_by(Write::shares_stamp)
            .try_for_each(|writes| self.write_with_one_stamp(writes, &mut frames));
        self.publish(|| Origin::Local);
        for frame in frames.finish() {
            self.push(Maker::Sender, Arc::new(frame), |_| true);
        }
        self.steady.handle_write(now.monotonic);
        self.replan();
        let ticket = self.ticket();
        result.map(|()| ticket)
    }

    /// Merges a delta that came by some other way. Neighbours get it by repair.
    pub fn merge(&mut self, delta: &Delta, now: Now) -> Merged {
        self.handle_time(now);
        let merged = self.replica.merge(delta);
        self.absorb(merged.clone());
        self.publish(|| Origin::Local);
        self.replan();
        merged
    }

    /// Begins to wait for `needed` neighbours; `None` is all connected, and at least one.
    pub fn begin_wait(&mut self, needed: Option<usize>, now: Now) -> WaitId {
        self.handle_time(now);
        let nonce = self.waits.begin(needed);
        self.tell_neighbours();
        self.replan();
        nonce
    }

    /// Gives up a wait, and says how far it came; `None` if it was already over.
    pub fn cancel_wait(&mut self, nonce: WaitId) -> Option<WaitProgress> {
        self.waits.cancel(nonce, &self.links)
    }

    /// The commit from [`poll_commit`](Self::poll_commit) is on disk.
    pub fn handle_saved(&mut self, now: Now) {
        self.handle_time(now);
        self.events
            .push_back(Event::Saved(self.journal.handle_saved()));
        for link in self.links.values_mut() {
            link.wait.handle_saved(&self.journal);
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
        let expired = self.replica.advance_time(now.wall, EXPIRY_STEP);
        self.changed.extend(expired);
        self.publish(|| Origin::Expiry);
    }

    /// Does what is due: digests, repeated requests, expiry. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Now) {
        self.handle_time(now);
        self.journal.handle_timeout(now.monotonic);
        self.tree.handle_timeout(&mut self.links, now.monotonic);
        let is_flowing =
            self.steady.is_flowing(&self.tree, now.monotonic) && self.waits.latest().is_none();
        for link in self.links.values_mut() {
            link.handle_timeout(is_flowing, now.monotonic);
        }
        let releasing = self
            .links
            .iter()
            .find(|(_, link)| link.has_slice_to_apply());
        if let Some(name) = releasing.map(|(name, _)| name.clone()) {
            self.advance_pass(&name, Delta::default());
        }
        self.build_views();
        if self.next_sweep <= now.monotonic {
            self.views.drop_unused(
                self.connections.values().filter_map(Connection::view),
                now.monotonic,
            );
            self.sweep();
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
            self.views.is_building().then_some(Duration::ZERO),
            self.journal.poll_timeout(),
            self.tree.poll_timeout(),
            self.turns.poll_timeout(&self.links),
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

    fn write_with_one_stamp(
        &mut self,
        writes: &[Write],
        frames: &mut BatchFrames,
    ) -> Result<(), WriteError> {
        let mut made = |engine: &mut Self, (delta, merged): (Delta, Merged)| {
            if engine.settings.grant.is_some() {
                delta
                    .removed()
                    .runs()
                    .iter()
                    .for_each(|&run| engine.replica.note_own_removal(run));
            }
            engine.absorb(merged);
            if !engine.links.is_empty() {
                frames.push(&delta);
            }
        };
        let start = self.replica.next_dot();
        for write in writes {
            if self.replica.needs_writer() {
                self.draw_writer();
            }
            let written = self.replica.write_unstamped(write)?;
            made(self, written);
        }
        if let Some(stamp) = self.replica.stamp_since(start, &writes[0]) {
            made(self, stamp);
        }
        Ok(())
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
        self.gains.record(merged.new_dots(), &self.replica);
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
    }

    /// After any input, decides again on the pace of digests, whose pass runs, and which waits end.
    fn replan(&mut self) {
        let over = self.waits.finished(&self.links, &self.journal);
        self.events
            .extend(over.map(|(nonce, progress)| Event::WaitOver(nonce, progress)));
        let (now, latest_wait) = (self.now.monotonic, self.waits.latest());
        for (name, link) in &mut self.links {
            let shown = link.shown(&self.replica, &self.views);
            link.keep_pace(shown.fingerprint(), latest_wait, now);
            // A guest has only its own writes to give, so it needs no turn.
            if link.guest.is_some()
                && link.is_pass_due(latest_wait)
                && self
                    .strikes
                    .get(name)
                    .is_none_or(|strikes| !strikes.at(now).backing_off)
            {
                link.start_pass(latest_wait, shown.rank(), now);
            }
            if link.wait.needs_disk() {
                self.journal.hurry();
            }
        }
        if latest_wait.is_some() {
            self.journal.hurry();
        }
        self.turns.advance(
            &mut self.links,
            latest_wait,
            self.replica.rank(),
            self.now.monotonic,
        );
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("replica", &self.replica)
            .finish_non_exhaustive()
    }
}

//! The state machine: a replica, and every decision about keeping it in sync.

mod frames;
mod receive;
mod sweep;
mod transmit;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

pub(crate) use self::frames::{Frame, LinkId, Made};
use self::{
    frames::Connection,
    sweep::{OwnSweep, SWEEP_INTERVAL},
};
use super::{
    Commit, DeviceName, LinkStatus, Nonce, Now, Settings, Ticket, WaitProgress, clock::Clock,
    gains::Gains, journal::Journal, link::Link, push::Push, turns::Turns, wait::Waits,
};
use crate::crdt::{Change, Delta, Merged, Packer, Replica, Write, WriteError, Writer};
use crate::faults::{FaultSpec, Faults};

/// How many entries one input takes past their deadlines. The timer takes the rest.
const EXPIRY_STEP: usize = 512;

/// Random bits, fresh at each call. A seeded generator would be copied with a machine's
/// snapshot, and both copies would draw the same writer.
pub(crate) type Entropy = Box<dyn FnMut() -> u64 + Send>;

/// What an engine has to tell its driver.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// Visible members changed, in this order.
    Changed(Vec<Change>),
    /// This ticket and all before it are on disk: their writes may be acknowledged.
    Saved(Ticket),
    WaitOver(Nonce, WaitProgress),
    /// This many dots were each claimed by two entries.
    Conflicts(usize),
}

/// What an engine has done since it started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub bytes_sent: u64,
    /// Of the messages other than pushes that it made, before faults.
    pub repair_bytes: u64,
    pub bytes_received: u64,
    pub conflicts: u64,
    /// Passes that applied their removals though they could not close.
    pub unclosed_passes: u64,
}

/// One peer's sync, with no I/O. `handle_` methods take input, and `poll_` methods yield output.
///
/// After any input, a driver polls for events and a commit, for messages on each link that has
/// room, and for the time at which to call [`handle_timeout`](Self::handle_timeout).
pub(crate) struct Engine {
    replica: Replica,
    settings: Settings,
    entropy: Entropy,
    now: Now,
    clock: Clock,
    connections: BTreeMap<DeviceName, Connection>,
    /// The exchange on each connection that is not blocked.
    links: BTreeMap<DeviceName, Link>,
    faults: Faults<Frame>,
    /// Numbers the connections and the messages.
    serials: u64,
    counts: Counts,
    turns: Turns,
    waits: Waits,
    journal: Journal,
    gains: Gains,
    events: VecDeque<Event>,
    next_ask: u64,
    next_sweep: Duration,
    own_sweep: OwnSweep,
    written_at: Option<Duration>,
    /// Repair has brought news that the other neighbours have not been told of.
    repaired: bool,
    caught_up: bool,
}

impl Engine {
    /// `replica` is what the disk holds. It is given a new writer.
    pub fn new(mut replica: Replica, settings: Settings, mut entropy: Entropy, now: Now) -> Self {
        replica.set_writer(Writer::new(entropy()));
        replica.set_time(now.wall);
        Self {
            waits: Waits::new(entropy()),
            // At random, so that a stale Answer from an earlier run answers nothing.
            next_ask: entropy() >> 24,
            gains: Gains::new(replica.rank()),
            own_sweep: OwnSweep::after(now.wall),
            faults: Faults::new(FaultSpec::default(), settings.fault_seed),
            replica,
            settings,
            entropy,
            now,
            clock: Clock::new(now),
            connections: BTreeMap::new(),
            links: BTreeMap::new(),
            serials: 0,
            counts: Counts::default(),
            turns: Turns::default(),
            journal: Journal::default(),
            events: VecDeque::new(),
            next_sweep: now.monotonic + SWEEP_INTERVAL,
            written_at: None,
            repaired: false,
            caught_up: false,
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn into_replica(self) -> Replica {
        self.replica
    }

    pub fn neighbours(&self) -> impl Iterator<Item = &DeviceName> {
        self.links.keys()
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn link_status(&self, name: &DeviceName) -> Option<LinkStatus> {
        self.links
            .get(name)
            .map(|link| link.status(self.now.monotonic))
    }

    /// Asks for all that the replica now holds to be saved, and returns the ticket for that.
    pub fn ticket(&mut self) -> Ticket {
        self.journal.hurry();
        self.journal.ticket()
    }

    pub fn is_saved(&self, ticket: Ticket) -> bool {
        self.journal.is_saved(ticket)
    }

    /// Whether it has, in this run, had all that some neighbour held.
    pub fn has_caught_up(&self) -> bool {
        self.caught_up
    }

    /// Carries out `writes` and pushes them, or refuses them all. They share a commit, and may be
    /// acknowledged once the ticket is saved.
    pub fn write(&mut self, writes: &[Write], now: Now) -> Result<Ticket, WriteError> {
        self.handle_time(now);
        self.replica.check_all(writes)?;
        let mut frame = Packer::new(self.settings.frame_bytes);
        let result = writes.iter().try_for_each(|write| {
            if self.replica.needs_writer() {
                self.draw_writer();
            }
            let (delta, merged) = self.replica.write(write)?;
            self.absorb(merged);
            while !self.links.is_empty() && !frame.push_write(&delta) {
                let full = std::mem::replace(&mut frame, Packer::new(self.settings.frame_bytes));
                self.push_own(full.finish());
            }
            Ok(())
        });
        self.push_own(frame.finish());
        self.written_at = Some(now.monotonic);
        self.replan();
        let ticket = self.ticket();
        result.map(|()| ticket)
    }

    /// Merges a delta that came by some other way. Neighbours get it by repair.
    pub fn merge(&mut self, delta: &Delta, now: Now) -> Merged {
        self.handle_time(now);
        let merged = self.replica.merge(delta);
        self.absorb(merged.clone());
        self.replan();
        merged
    }

    /// Begins to wait for `needed` neighbours; `None` is all connected, and at least one.
    pub fn begin_wait(&mut self, needed: Option<usize>, now: Now) -> Nonce {
        self.handle_time(now);
        let nonce = self.waits.begin(needed);
        self.tell_neighbours();
        self.replan();
        nonce
    }

    /// Gives up a wait, and says how far it came; `None` if it was already over.
    pub fn cancel_wait(&mut self, nonce: Nonce) -> Option<WaitProgress> {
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
        self.report(expired.into_changes());
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.handle_time(now);
        self.journal.handle_timeout(now.monotonic);
        for link in self.links.values_mut() {
            link.handle_timeout(now.monotonic);
        }
        let releasing = self
            .links
            .iter()
            .find(|(_, link)| link.pass.as_ref().is_some_and(|pass| pass.is_releasing()));
        if let Some(name) = releasing.map(|(name, _)| name.clone()) {
            self.advance_pass(&name, Delta::default());
        }
        if self.next_sweep <= now.monotonic {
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
            self.journal.poll_timeout(),
            self.turns.poll_timeout(&self.links),
        ];
        self.links
            .values()
            .map(Link::poll_timeout)
            .chain(others.into_iter().flatten())
            .fold(self.next_sweep, Duration::min)
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The next commit. There is no other until this one is reported saved or failed.
    pub fn poll_commit(&mut self) -> Option<Commit> {
        self.journal.poll_commit(&self.replica)
    }

    fn draw_writer(&mut self) {
        self.own_sweep = OwnSweep::after(self.now.wall);
        self.replica.set_writer(Writer::new((self.entropy)()));
    }

    fn push_own(&mut self, delta: Delta) {
        if !delta.is_empty() {
            let push = Push::own(delta);
            for link in self.links.values_mut() {
                link.pushes
                    .push(push.clone(), self.settings.push_queue_bytes);
            }
        }
    }

    fn tell_neighbours(&mut self) {
        self.links
            .values_mut()
            .for_each(|link| link.digest_due = true);
    }

    /// Hands what a merge did to the disk and the watchers, and says whether any of it was new.
    fn absorb(&mut self, merged: Merged) -> bool {
        let is_new = !merged.is_empty();
        self.gains.record(merged.new_dots(), &self.replica);
        if self.settings.durable {
            self.journal.record(merged.new_dots(), self.now.monotonic);
        }
        if merged.conflicts() > 0 {
            self.counts.conflicts += merged.conflicts() as u64;
            self.events.push_back(Event::Conflicts(merged.conflicts()));
        }
        self.report(merged.into_changes());
        is_new
    }

    fn report(&mut self, changes: impl ExactSizeIterator<Item = Change>) {
        match self.events.back_mut() {
            _ if changes.len() == 0 => {}
            Some(Event::Changed(earlier)) => earlier.extend(changes),
            _ => self.events.push_back(Event::Changed(changes.collect())),
        }
    }

    /// After any input, decides again on the pace of digests, whose pass runs, and which waits end.
    fn replan(&mut self) {
        let over = self.waits.finished(&self.links, &self.journal);
        self.events
            .extend(over.map(|(nonce, progress)| Event::WaitOver(nonce, progress)));
        let (own, latest_wait) = (self.replica.fingerprint(), self.waits.latest());
        for link in self.links.values_mut() {
            link.keep_pace(own, latest_wait, self.now.monotonic);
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

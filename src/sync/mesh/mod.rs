//! Whom to dial, when, and whom to drop.
//!
//! A small group is a full mesh. In a large one each device keeps a few random neighbours, which
//! is enough to connect it, and now and then drops one. The replacement is drawn from the whole
//! group, so halves that a partition left apart join again.
//!
//! Most of a large group may have left for good, and a dial to such a device takes seconds to
//! fail. So the latest neighbours are dialled first, then the devices not tried since the last news
//! of them, and only then the rest. A device with no neighbour at all does not wait for its dials to
//! fail, and goes through the untried in the order in which they were last heard of.
//!
//! Time is a [`Duration`] since the start. After any `handle_` call, and at
//! [`Mesh::next_deadline`], call [`Mesh::poll_action`] until it yields nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;

use crate::device::DeviceName;

/// The most neighbours that a device keeps. A group with no more others than this is a full mesh.
pub(crate) const MAX_NEIGHBOURS: usize = 16;
/// How many neighbours a device of a large group looks for.
const WANTED_NEIGHBOURS: usize = 8;
/// The longest that a device of a large group keeps the same neighbours.
const SWAP_INTERVAL: Duration = Duration::from_secs(60);
/// A connection that ends sooner than this counts as a failed try.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// The time between the extra dials of a device that has no neighbour.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// This many unanswered dials take about a minute.
const LONG_SHOT_AFTER: u32 = 10;

/// What the driver must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MeshAction<C = ()> {
    /// Dial, then call [`Mesh::handle_connected`] or [`Mesh::handle_dial_failed`].
    Dial(DeviceName),
    /// Close the connection. The mesh already counts it as gone.
    Evict(DeviceName, C),
}

/// Waits that double after each failure, up to a cap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    wait: Duration,
    failures: u32,
}

impl Backoff {
    pub(crate) const SHORTEST: Self = Self::starting_at(Duration::from_millis(100));
    const LONGEST: Self = Self::starting_at(Duration::from_secs(5));

    const fn starting_at(wait: Duration) -> Self {
        Self { wait, failures: 0 }
    }

    pub(crate) fn next_wait(&mut self, rng: &mut Rng) -> Duration {
        let wait = jitter(self.wait, rng);
        self.wait = (self.wait * 2).min(Self::LONGEST.wait);
        self.failures = self.failures.saturating_add(1);
        wait
    }

    /// Whether so many tries have failed that the next is unlikely to be answered.
    pub(crate) fn is_long_shot(&self) -> bool {
        self.failures >= LONG_SHOT_AFTER
    }
}

/// Between half of `wait` and all of it, so that devices do not act in step.
fn jitter(wait: Duration, rng: &mut Rng) -> Duration {
    wait * rng.u32(500..=1000) / 1000
}

#[derive(Clone, Debug)]
enum Standing<C> {
    Resting { until: Duration },
    Dialling,
    Connected { since: Duration, connection: C },
}

#[derive(Clone, Debug)]
struct Candidate<C> {
    standing: Standing<C>,
    backoff: Backoff,
    /// Whether it has been dialled since the last news of it.
    tried: bool,
    /// Its place in the order in which connections began and ended, if it has had one.
    last_met: Option<u64>,
}

impl<C> Candidate<C> {
    fn rest(&mut self, now: Duration, rng: &mut Rng) -> Option<C> {
        let until = now + self.backoff.next_wait(rng);
        self.change(Standing::Resting { until })
    }

    /// Yields the connection that it had.
    fn change(&mut self, standing: Standing<C>) -> Option<C> {
        match std::mem::replace(&mut self.standing, standing) {
            Standing::Connected { connection, .. } => Some(connection),
            _ => None,
        }
    }

    fn resting_until(&self) -> Option<Duration> {
        match self.standing {
            Standing::Resting { until } => Some(until),
            _ => None,
        }
    }

    fn is_connected(&self) -> bool {
        matches!(self.standing, Standing::Connected { .. })
    }
}

/// One device's neighbours, each with the driver's connection `C`, and its choice of more.
#[derive(Clone, Debug)]
pub(crate) struct Mesh<C = ()> {
    /// The other devices; never this one.
    devices: BTreeMap<DeviceName, Candidate<C>>,
    /// How many connections have begun or ended.
    meetings: u64,
    /// The devices that were heard to be running, by any path, the latest first.
    last_heard: Vec<DeviceName>,
    last_dial: Duration,
    next_swap: Duration,
    rng: Rng,
}

impl<C> Mesh<C> {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            devices: BTreeMap::new(),
            meetings: 0,
            last_heard: Vec::new(),
            last_dial: Duration::ZERO,
            next_swap: jitter(SWAP_INTERVAL, &mut rng),
            rng,
        }
    }

    /// The devices that it is connected to or was last, the latest first. The driver keeps them
    /// across a restart, for [`Self::recall`].
    pub(crate) fn latest_neighbours(&self) -> Vec<DeviceName> {
        let met = self.devices.iter().filter(|(_, d)| d.last_met.is_some());
        let mut met: Vec<_> = met.collect();
        met.sort_by_key(|(_, device)| Reverse((device.is_connected(), device.last_met)));
        let names = met.into_iter().map(|(name, _)| name.clone());
        names.take(WANTED_NEIGHBOURS).collect()
    }

    /// Takes what [`Self::latest_neighbours`] gave before a restart.
    pub(crate) fn recall(&mut self, latest_neighbours: &[DeviceName]) {
        for name in latest_neighbours.iter().rev() {
            self.note_met(name);
        }
    }

    /// It changes only when a device starts or stops, so the driver can keep it across a restart.
    pub(crate) fn last_heard(&self) -> &[DeviceName] {
        &self.last_heard
    }

    /// Takes what [`Self::last_heard`] gave before a restart.
    pub(crate) fn recall_heard(&mut self, last_heard: Vec<DeviceName>) {
        self.last_heard = last_heard;
    }

    /// These are the devices of which there is current news.
    pub(crate) fn handle_running(&mut self, running: &BTreeSet<&DeviceName>) {
        let listed = BTreeSet::from_iter(&self.last_heard);
        let new = (running.difference(&listed)).filter(|name| self.devices.contains_key(name));
        for name in new.map(|&name| name.clone()).collect::<Vec<_>>() {
            // At random, so that a group that restarts does not all dial one device.
            let place = self.rng.usize(..=self.last_heard.len());
            self.last_heard.insert(place, name);
        }
        (self.last_heard).sort_by_key(|name| !running.contains(name));
    }

    /// There is fresh news of where another device is, so it is worth a try at once.
    pub(crate) fn handle_hint(&mut self, name: &DeviceName, now: Duration) {
        let device = self.device(name);
        device.backoff = Backoff::SHORTEST;
        device.tried = false;
        if let Standing::Resting { until } = &mut device.standing {
            *until = now;
        }
    }

    /// A connection is up, whoever dialled. Yields the one that it replaces.
    pub(crate) fn handle_connected(
        &mut self,
        name: &DeviceName,
        connection: C,
        now: Duration,
    ) -> Option<C> {
        self.note_met(name);
        self.device(name).change(Standing::Connected {
            since: now,
            connection,
        })
    }

    pub(crate) fn connection(&self, name: &DeviceName) -> Option<&C> {
        match &self.devices.get(name)?.standing {
            Standing::Connected { connection, .. } => Some(connection),
            _ => None,
        }
    }

    pub(crate) fn has_neighbours(&self) -> bool {
        self.devices.values().any(Candidate::is_connected)
    }

    pub(crate) fn handle_dial_failed(&mut self, name: &DeviceName, now: Duration) {
        if let Some(device) = self.devices.get_mut(name)
            && matches!(device.standing, Standing::Dialling)
        {
            device.rest(now, &mut self.rng);
        }
    }

    pub(crate) fn handle_disconnected(&mut self, name: &DeviceName, now: Duration) {
        if let Some(device) = self.devices.get_mut(name)
            && let Standing::Connected { since, .. } = device.standing
        {
            if now >= since + STEADY_AFTER {
                device.backoff = Backoff::SHORTEST;
            }
            device.rest(now, &mut self.rng);
            self.note_met(name);
        }
    }

    /// One side ended the connection on purpose (an eviction, or misbehaviour), so the next try
    /// waits as long as any does.
    pub(crate) fn handle_rejected(&mut self, name: &DeviceName, now: Duration) -> Option<C> {
        let device = self.devices.get_mut(name)?;
        device.backoff = Backoff::LONGEST;
        let connection = device.rest(now, &mut self.rng);
        self.note_met(name);
        connection
    }

    /// The device has left the group.
    pub(crate) fn forget(&mut self, name: &DeviceName) {
        self.devices.remove(name);
        self.last_heard.retain(|heard| heard != name);
    }

    pub(crate) fn poll_action(&mut self, now: Duration) -> Option<MeshAction<C>> {
        if let Some((name, connection)) = self.poll_eviction(now) {
            return Some(MeshAction::Evict(name, connection));
        }
        if now < self.earliest_dial()? {
            return None;
        }
        let is_due = |device: &Candidate<C>| device.resting_until().is_some_and(|at| at <= now);
        let is_untried = |device: &Candidate<C>| is_due(device) && !device.tried;
        // With neighbours the choice is random, or halves that were apart would not join again.
        let heard = if self.has_neighbours() {
            &[][..]
        } else {
            &self.last_heard
        };
        let mut heard = heard.iter();
        let heard = heard.find(|name| self.devices.get(name).is_some_and(is_untried));
        let name = (self.latest_neighbours().into_iter())
            .find(|name| self.devices.get(name).is_some_and(is_due))
            .or(heard.cloned())
            .or_else(|| self.choose(is_untried))
            .or_else(|| self.choose(is_due))?;
        self.last_dial = now;
        let device = self.device(&name);
        (device.standing, device.tried) = (Standing::Dialling, true);
        Some(MeshAction::Dial(name))
    }

    /// The part of [`Self::poll_action`] that yields [`MeshAction::Evict`].
    pub(crate) fn poll_eviction(&mut self, now: Duration) -> Option<(DeviceName, C)> {
        let name = self.choose_eviction(now)?;
        let connection = self.handle_rejected(&name, now)?;
        Some((name, connection))
    }

    /// When [`Self::poll_action`] next has something to do, if nothing else happens.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let swap = (!self.is_full_mesh()).then_some(self.next_swap);
        let rests = self.devices.values().filter_map(Candidate::resting_until);
        let dial = rests.min().zip(self.earliest_dial());
        let dial = dial.map(|(rested, allowed)| rested.max(allowed));
        swap.into_iter().chain(dial).min()
    }

    /// Whether the group is small enough for every device to be a neighbour.
    pub(crate) fn is_full_mesh(&self) -> bool {
        self.devices.len() <= MAX_NEIGHBOURS
    }

    /// Whether `name` has been away for so long that a dial to it should cost little.
    pub(crate) fn is_long_shot(&self, name: &DeviceName) -> bool {
        let device = self.devices.get(name);
        device.is_some_and(|device| device.backoff.is_long_shot())
    }

    pub(crate) fn wants_neighbours(&self) -> bool {
        self.is_full_mesh() || self.count(Candidate::is_connected) < WANTED_NEIGHBOURS
    }

    /// When another dial may begin. `None` until a dial or a connection has ended.
    fn earliest_dial(&self) -> Option<Duration> {
        let busy = self.count(|device| device.resting_until().is_none());
        if self.is_full_mesh() || busy < WANTED_NEIGHBOURS {
            return Some(Duration::ZERO);
        }
        let is_searching = !self.has_neighbours() && self.devices.values().any(|d| !d.tried);
        is_searching.then_some(self.last_dial + SEARCH_PAUSE)
    }

    fn choose_eviction(&mut self, now: Duration) -> Option<DeviceName> {
        let swap_is_due = now >= self.next_swap;
        if swap_is_due {
            self.next_swap = now + jitter(SWAP_INTERVAL, &mut self.rng);
        }
        let crowded = self.count(Candidate::is_connected) > MAX_NEIGHBOURS;
        if crowded || (swap_is_due && !self.wants_neighbours()) {
            self.choose(Candidate::is_connected)
        } else {
            None
        }
    }

    fn choose(&mut self, eligible: impl Fn(&Candidate<C>) -> bool) -> Option<DeviceName> {
        let candidates = self.devices.iter().filter(|(_, device)| eligible(device));
        let names: Vec<_> = candidates.map(|(name, _)| name).collect();
        self.rng.choice(names).cloned()
    }

    fn count(&self, counts: impl Fn(&Candidate<C>) -> bool) -> usize {
        self.devices.values().filter(|d| counts(d)).count()
    }

    fn note_met(&mut self, name: &DeviceName) {
        self.meetings += 1;
        self.device(name).last_met = Some(self.meetings);
    }

    fn device(&mut self, name: &DeviceName) -> &mut Candidate<C> {
        self.devices.entry(name.clone()).or_insert(Candidate {
            standing: Standing::Resting {
                until: Duration::ZERO,
            },
            backoff: Backoff::SHORTEST,
            tried: false,
            last_met: None,
        })
    }
}

#[cfg(test)]
mod tests;

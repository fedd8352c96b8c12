//! Whom to dial, when, and whom to drop.
//!
//! A small group is a full mesh. In a large one each device keeps a few random neighbours, which
//! is enough to connect it, and now and then drops one. The replacement is drawn from the whole
//! group, so halves that a partition left apart join again.
//!
//! Time is a [`Duration`] since the start. After any `handle_` call, and at
//! [`Mesh::next_deadline`], call [`Mesh::poll_action`] until it yields nothing.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::DeviceName;

/// The most neighbours that a device keeps. A group with no more others than this is a full mesh.
pub(crate) const MAX_NEIGHBOURS: usize = 16;
/// How many neighbours a device of a large group looks for.
const WANTED_NEIGHBOURS: usize = 8;
/// The longest that a device of a large group keeps the same neighbours.
const SWAP_INTERVAL: Duration = Duration::from_secs(60);
/// A connection that ends sooner than this counts as a failed try.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// This many unanswered dials take about a minute.
const LONG_SHOT_AFTER: u32 = 10;

/// What the driver must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MeshAction {
    /// Dial, then call [`Mesh::handle_connected`] or [`Mesh::handle_dial_failed`].
    Dial(DeviceName),
    /// Close the connection. The mesh already counts it as gone.
    Evict(DeviceName),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Resting { until: Duration },
    Dialling,
    Connected { since: Duration },
}

#[derive(Clone, Debug)]
struct Device {
    standing: Standing,
    backoff: Backoff,
}

impl Device {
    fn rest(&mut self, now: Duration, rng: &mut Rng) {
        let until = now + self.backoff.next_wait(rng);
        self.standing = Standing::Resting { until };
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

/// One device's choice of neighbours.
#[derive(Clone, Debug)]
pub(crate) struct Mesh {
    /// The other devices; never this one.
    devices: BTreeMap<DeviceName, Device>,
    next_swap: Duration,
    rng: Rng,
}

impl Mesh {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            devices: BTreeMap::new(),
            next_swap: jitter(SWAP_INTERVAL, &mut rng),
            rng,
        }
    }

    /// There is fresh news of where another device is, so it is worth a try at once.
    pub(crate) fn handle_hint(&mut self, name: &DeviceName, now: Duration) {
        let device = self.device(name);
        device.backoff = Backoff::SHORTEST;
        if let Standing::Resting { until } = &mut device.standing {
            *until = now;
        }
    }

    /// A connection is up, whoever dialled.
    pub(crate) fn handle_connected(&mut self, name: &DeviceName, now: Duration) {
        self.device(name).standing = Standing::Connected { since: now };
    }

    pub(crate) fn handle_dial_failed(&mut self, name: &DeviceName, now: Duration) {
        if let Some(device) = self.devices.get_mut(name)
            && device.standing == Standing::Dialling
        {
            device.rest(now, &mut self.rng);
        }
    }

    pub(crate) fn handle_disconnected(&mut self, name: &DeviceName, now: Duration) {
        if let Some(device) = self.devices.get_mut(name)
            && let Standing::Connected { since } = device.standing
        {
            if now >= since + STEADY_AFTER {
                device.backoff = Backoff::SHORTEST;
            }
            device.rest(now, &mut self.rng);
        }
    }

    /// One side ended the connection on purpose (an eviction, or misbehaviour), so the next try
    /// waits as long as any does.
    pub(crate) fn handle_rejected(&mut self, name: &DeviceName, now: Duration) {
        if let Some(device) = self.devices.get_mut(name) {
            device.backoff = Backoff::LONGEST;
            device.rest(now, &mut self.rng);
        }
    }

    /// The device has left the group.
    pub(crate) fn forget(&mut self, name: &DeviceName) {
        self.devices.remove(name);
    }

    pub(crate) fn poll_action(&mut self, now: Duration) -> Option<MeshAction> {
        if let Some(name) = self.poll_eviction(now) {
            return Some(MeshAction::Evict(name));
        }
        if !self.has_dial_to_spare() {
            return None;
        }
        let name = self.choose(|device| device.resting_until().is_some_and(|at| at <= now))?;
        self.device(&name).standing = Standing::Dialling;
        Some(MeshAction::Dial(name))
    }

    /// The part of [`Self::poll_action`] that yields [`MeshAction::Evict`].
    pub(crate) fn poll_eviction(&mut self, now: Duration) -> Option<DeviceName> {
        let name = self.choose_eviction(now)?;
        self.handle_rejected(&name, now);
        Some(name)
    }

    /// When [`Self::poll_action`] next has something to do, if nothing else happens.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let swap = (!self.is_full_mesh()).then_some(self.next_swap);
        let rests = self.devices.values().filter_map(Device::resting_until);
        let dial = rests.min().filter(|_| self.has_dial_to_spare());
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
        self.is_full_mesh() || self.count(Device::is_connected) < WANTED_NEIGHBOURS
    }

    fn has_dial_to_spare(&self) -> bool {
        self.is_full_mesh()
            || self.count(|device| device.resting_until().is_none()) < WANTED_NEIGHBOURS
    }

    fn choose_eviction(&mut self, now: Duration) -> Option<DeviceName> {
        let swap_is_due = now >= self.next_swap;
        if swap_is_due {
            self.next_swap = now + jitter(SWAP_INTERVAL, &mut self.rng);
        }
        let crowded = self.count(Device::is_connected) > MAX_NEIGHBOURS;
        if crowded || (swap_is_due && !self.wants_neighbours()) {
            self.choose(Device::is_connected)
        } else {
            None
        }
    }

    fn choose(&mut self, eligible: impl Fn(&Device) -> bool) -> Option<DeviceName> {
        let candidates = self.devices.iter().filter(|(_, device)| eligible(device));
        let names: Vec<_> = candidates.map(|(name, _)| name).collect();
        self.rng.choice(names).cloned()
    }

    fn count(&self, counts: impl Fn(&Device) -> bool) -> usize {
        self.devices.values().filter(|d| counts(d)).count()
    }

    fn device(&mut self, name: &DeviceName) -> &mut Device {
        self.devices.entry(name.clone()).or_insert(Device {
            standing: Standing::Resting {
                until: Duration::ZERO,
            },
            backoff: Backoff::SHORTEST,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, iter};

    use super::*;

    const START: Duration = Duration::ZERO;

    fn name(index: usize) -> DeviceName {
        format!("d{index}").parse().unwrap()
    }

    fn mesh_knowing(others: usize) -> Mesh {
        let mut mesh = Mesh::new(7);
        (0..others).for_each(|index| mesh.handle_hint(&name(index), START));
        mesh
    }

    fn actions(mesh: &mut Mesh, now: Duration) -> Vec<MeshAction> {
        iter::from_fn(|| mesh.poll_action(now)).collect()
    }

    #[test]
    fn seventeen_devices_form_a_full_mesh_and_eighteen_do_not() {
        assert_eq!(actions(&mut mesh_knowing(16), START).len(), 16);
        assert_eq!(actions(&mut mesh_knowing(17), START).len(), 8);
    }

    #[test]
    fn waits_grow_to_five_seconds_and_a_hint_ends_them() {
        let mut mesh = mesh_knowing(1);
        let (mut now, mut waits) = (START, Vec::new());
        for _ in 0..12 {
            assert_eq!(actions(&mut mesh, now), [MeshAction::Dial(name(0))]);
            mesh.handle_dial_failed(&name(0), now);
            assert_eq!(actions(&mut mesh, now), []);
            let deadline = mesh.next_deadline().unwrap();
            waits.push((deadline - now).as_millis());
            now = deadline;
        }
        assert!(waits[0] <= 100, "{waits:?}");
        assert!(waits[6..].iter().all(|ms| (2500..=5000).contains(ms)));

        let early = now - Duration::from_secs(2);
        mesh.handle_hint(&name(0), early);
        assert_eq!(actions(&mut mesh, early), [MeshAction::Dial(name(0))]);
    }

    #[test]
    fn a_device_is_a_long_shot_after_ten_failures_and_until_there_is_news_of_it() {
        let mut mesh = mesh_knowing(1);
        let mut now = START;
        for _ in 0..10 {
            assert!(!mesh.is_long_shot(&name(0)));
            actions(&mut mesh, now);
            mesh.handle_dial_failed(&name(0), now);
            now = mesh.next_deadline().unwrap();
        }
        assert!(mesh.is_long_shot(&name(0)));

        let mut returned = mesh.clone();
        returned.handle_connected(&name(0), now);
        returned.handle_disconnected(&name(0), now + STEADY_AFTER);
        assert!(!returned.is_long_shot(&name(0)));
        mesh.handle_hint(&name(0), now);
        assert!(!mesh.is_long_shot(&name(0)));
    }

    #[test]
    fn a_failed_dial_does_not_undo_a_connection_that_came_in_meanwhile() {
        let mut mesh = mesh_knowing(1);
        actions(&mut mesh, START);
        mesh.handle_connected(&name(0), START);
        mesh.handle_dial_failed(&name(0), START);
        assert_eq!(mesh.next_deadline(), None);
    }

    #[test]
    fn a_seventeenth_neighbour_evicts_one() {
        let mut mesh = mesh_knowing(40);
        (0..17).for_each(|index| mesh.handle_connected(&name(index), START));
        assert!(matches!(
            actions(&mut mesh, START)[..],
            [MeshAction::Evict(_)]
        ));
    }

    #[test]
    fn a_device_content_with_its_half_comes_to_dial_the_other() {
        let mut mesh = mesh_knowing(40);
        let half: BTreeSet<_> = (0..20).map(name).collect();
        (0..8).for_each(|index| mesh.handle_connected(&name(index), START));
        let crossed = (0..20).any(|_| {
            let now = mesh.next_deadline().unwrap();
            let [MeshAction::Evict(_), MeshAction::Dial(new)] = &actions(&mut mesh, now)[..] else {
                panic!("a swap is one eviction and one dial");
            };
            mesh.handle_connected(new, now);
            !half.contains(new)
        });
        assert!(crossed);
    }
}

//! The messages that faults hold back, and when each is let go.

use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

use serde::{Deserialize, Serialize};

use super::{FaultSpec, spec::Kind};
use crate::device::DeviceName;

const REPLAY_AFTER_MIN: Duration = Duration::from_secs(2);
const REPLAY_AFTER_MAX: Duration = Duration::from_secs(20);
/// A link holding this much has no room, and one holding half of it saves no more replays.
const HELD_BYTES: usize = 16 << 20;
/// What holding a message costs beyond its bytes.
const HELD_OVERHEAD: usize = 64;
/// A slow link takes messages this far ahead, so that coarse timers do not slow it further.
const RATE_BURST: Duration = Duration::from_millis(10);

/// What faults need to know of a message: its kind, for `only=`, and its size, for `rate=`.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    kind: Kind,
    bytes: usize,
}

impl Traffic {
    /// A message that carries writes as they happen.
    pub fn push(bytes: usize) -> Self {
        Self {
            kind: Kind::Push,
            bytes,
        }
    }

    /// Any other message.
    pub fn repair(bytes: usize) -> Self {
        Self {
            kind: Kind::Repair,
            bytes,
        }
    }

    fn held_bytes(self) -> usize {
        self.bytes.min(HELD_BYTES) + HELD_OVERHEAD
    }
}

/// How many messages met each fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultCounts {
    /// Lost to `drop`.
    pub dropped: u64,
    /// Sent twice.
    pub duplicated: u64,
    /// Held back by `delay`.
    pub delayed: u64,
    /// Saved to be sent again much later.
    pub replayed: u64,
    /// Lost to `block` or `block-out`.
    pub blocked: u64,
}

impl AddAssign for FaultCounts {
    fn add_assign(&mut self, other: Self) {
        self.dropped += other.dropped;
        self.duplicated += other.duplicated;
        self.delayed += other.delayed;
        self.replayed += other.replayed;
        self.blocked += other.blocked;
    }
}

/// When a message is let go, and among those of one moment, in which order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Release {
    at: Duration,
    order: u64,
}

/// The messages on their way to one device.
#[derive(Clone, Debug)]
struct Lane<M> {
    held: BTreeMap<Release, (M, Traffic)>,
    held_bytes: usize,
    /// When a slow link has finished with what it was given.
    free_at: Duration,
}

/// One sender's faults. The same spec, seed and calls always give the same result.
///
/// Times are durations since any fixed moment.
#[derive(Clone, Debug)]
pub struct Faults<M> {
    spec: FaultSpec,
    rng: fastrand::Rng,
    lanes: BTreeMap<DeviceName, Lane<M>>,
    counts: FaultCounts,
    sent: u64,
}

impl<M: Clone> Faults<M> {
    /// Faults as `spec` says, drawn from `seed`.
    pub fn new(spec: FaultSpec, seed: u64) -> Self {
        Self {
            spec,
            rng: fastrand::Rng::with_seed(seed),
            lanes: BTreeMap::new(),
            counts: FaultCounts::default(),
            sent: 0,
        }
    }

    /// The faults in force.
    pub fn spec(&self) -> &FaultSpec {
        &self.spec
    }

    /// Replaces the faults. Messages that are already held keep their times, but a link that was
    /// slow takes new ones at once.
    pub fn set_spec(&mut self, spec: FaultSpec) {
        self.spec = spec;
        self.lanes
            .values_mut()
            .for_each(|lane| lane.free_at = Duration::ZERO);
    }

    /// What has been done so far.
    pub fn counts(&self) -> FaultCounts {
        self.counts
    }

    /// Takes a message for `to`. It comes out of [`poll`](Self::poll) never, once or repeatedly.
    pub fn send(&mut self, to: &DeviceName, message: M, traffic: Traffic, now: Duration) {
        if self.spec.blocks_out(to) {
            self.counts.blocked += 1;
            return;
        }
        let affected = self.spec.only.is_none_or(|kind| kind == traffic.kind);
        let departure = self.occupy(to, traffic, now);
        if affected && self.chance(self.spec.drop) {
            self.counts.dropped += 1;
            return;
        }
        if self.chance(self.spec.replay) && self.lane(to).held_bytes < HELD_BYTES / 2 {
            self.counts.replayed += 1;
            let at = departure.saturating_add(self.between(REPLAY_AFTER_MIN, REPLAY_AFTER_MAX));
            self.hold(to, message.clone(), traffic, at);
        }
        if affected && self.chance(self.spec.duplicate) {
            self.counts.duplicated += 1;
            let at = departure.saturating_add(self.delay());
            self.hold(to, message.clone(), traffic, at);
        }
        let delay = if affected {
            self.delay()
        } else {
            Duration::ZERO
        };
        self.counts.delayed += u64::from(!delay.is_zero());
        self.hold(to, message, traffic, departure.saturating_add(delay));
    }

    /// The next message that is due to go to `to`.
    pub fn poll(&mut self, to: &DeviceName, now: Duration) -> Option<M> {
        let lane = self.lanes.get_mut(to)?;
        loop {
            let (message, traffic) = lane
                .held
                .first_entry()
                .filter(|next| next.key().at <= now)?
                .remove();
            lane.held_bytes -= traffic.held_bytes();
            if !self.spec.blocks_out(to) {
                return Some(message);
            }
            self.counts.blocked += 1;
        }
    }

    /// When [`poll`](Self::poll) next has a message for `to`, or a slow link next has room.
    pub fn next_due(&self, to: &DeviceName, now: Duration) -> Option<Duration> {
        let lane = self.lanes.get(to)?;
        let room_at = Some(lane.free_at.saturating_sub(RATE_BURST)).filter(|at| *at > now);
        lane.held
            .keys()
            .next()
            .map(|release| release.at)
            .into_iter()
            .chain(room_at)
            .min()
    }

    /// Whether the link to `to` would take a message now. A sender that heeds this keeps what is
    /// held bounded, and feels a slow link as it would a real one.
    pub fn has_room(&self, to: &DeviceName, now: Duration) -> bool {
        self.lanes.get(to).is_none_or(|lane| {
            lane.free_at <= now.saturating_add(RATE_BURST) && lane.held_bytes < HELD_BYTES
        })
    }

    /// Forgets what is held for `to`, as when its connection closes.
    pub fn forget(&mut self, to: &DeviceName) {
        self.lanes.remove(to);
    }

    /// Takes up the link for as long as `rate` says, and returns when the message has left.
    fn occupy(&mut self, to: &DeviceName, traffic: Traffic, now: Duration) -> Duration {
        let Some(rate) = self.spec.bytes_per_second else {
            return now;
        };
        let took =
            Duration::from_nanos((traffic.bytes as u64).saturating_mul(1_000_000_000) / rate);
        let lane = self.lane(to);
        lane.free_at = lane.free_at.max(now).saturating_add(took);
        lane.free_at
    }

    fn hold(&mut self, to: &DeviceName, message: M, traffic: Traffic, at: Duration) {
        self.sent += 1;
        let release = Release {
            at,
            order: self.sent,
        };
        let lane = self.lane(to);
        lane.held_bytes += traffic.held_bytes();
        lane.held.insert(release, (message, traffic));
    }

    fn lane(&mut self, to: &DeviceName) -> &mut Lane<M> {
        let empty = || Lane {
            held: BTreeMap::new(),
            held_bytes: 0,
            free_at: Duration::ZERO,
        };
        self.lanes.entry(to.clone()).or_insert_with(empty)
    }

    fn chance(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.f64() < share
    }

    fn delay(&mut self) -> Duration {
        self.between(self.spec.delay_min, self.spec.delay_max)
    }

    fn between(&mut self, min: Duration, max: Duration) -> Duration {
        min + Duration::from_micros(self.rng.u64(..=(max - min).as_micros() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: Duration = Duration::from_secs(100);

    fn arrivals(spec: &str, seed: u64, traffic: Traffic) -> (Vec<u32>, FaultCounts) {
        let (mut faults, to) = (
            Faults::new(spec.parse().unwrap(), seed),
            "b".parse().unwrap(),
        );
        (0..1000).for_each(|number| faults.send(&to, number, traffic, Duration::ZERO));
        (
            std::iter::from_fn(|| faults.poll(&to, END)).collect(),
            faults.counts(),
        )
    }

    #[test]
    fn the_counts_account_for_every_message_and_repeat_with_the_seed() {
        let spec = "drop=0.3,duplicate=0.2,replay=0.1,delay=1ms..200ms";
        let (arrived, counts) = arrivals(spec, 1, Traffic::push(10));
        assert_eq!(
            arrived.len() as u64,
            1000 - counts.dropped + counts.duplicated + counts.replayed
        );
        assert!((250..350).contains(&counts.dropped) && (100..180).contains(&counts.duplicated));
        assert_eq!(counts.delayed, 1000 - counts.dropped);
        assert_eq!(arrived, arrivals(spec, 1, Traffic::push(10)).0);
        assert_ne!(arrived, arrivals(spec, 2, Traffic::push(10)).0);
    }

    #[test]
    fn only_spares_the_other_kind_and_block_spares_none() {
        assert!(
            arrivals("drop=1,only=push", 1, Traffic::push(10))
                .0
                .is_empty()
        );
        assert!(
            arrivals("drop=1,only=push", 1, Traffic::repair(10))
                .0
                .into_iter()
                .eq(0..1000)
        );
        assert_eq!(
            arrivals("block-out=b,only=push", 1, Traffic::repair(10))
                .1
                .blocked,
            1000
        );
        assert_eq!(arrivals("block=c", 1, Traffic::repair(10)).0.len(), 1000);
    }

    #[test]
    fn a_slow_link_has_no_room_until_its_message_has_nearly_left() {
        let (mut faults, to) = (
            Faults::new("rate=1kB/s".parse().unwrap(), 1),
            "b".parse().unwrap(),
        );
        faults.send(&to, (), Traffic::push(2000), Duration::ZERO);
        assert!(!faults.has_room(&to, Duration::from_secs(1)));
        assert_eq!(faults.poll(&to, Duration::from_millis(1999)), None);
        assert!(faults.has_room(&to, Duration::from_secs(2)));
        assert_eq!(faults.poll(&to, Duration::from_secs(2)), Some(()));
    }
}

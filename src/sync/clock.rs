//! Time as an engine is told it, and how far the wall clock can be trusted.

use std::time::Duration;

use crate::crdt::Timestamp;

/// A larger step of the wall clock against the monotonic one is a jump.
const JUMP: Duration = Duration::from_secs(2);
/// Clocks this close agree.
pub(crate) const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);
/// How long an agreement is good for.
const LATELY: Duration = Duration::from_secs(120);

/// A digest that comes this soon after data may have been queued behind it.
const AFTER_DATA: Duration = Duration::from_secs(5);

/// Both clocks, read at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Now {
    /// Since any fixed moment. It never goes back.
    pub monotonic: Duration,
    /// It may be wrong, and may jump.
    pub wall: Timestamp,
}

impl Now {
    /// A reading of both clocks.
    pub fn new(monotonic: Duration, wall: Timestamp) -> Self {
        Self { monotonic, wall }
    }

    /// What a wall clock that showed this reading shows at `later`, if it runs true.
    pub(crate) fn wall_at(self, later: Duration) -> Timestamp {
        self.wall
            .saturating_add(later.saturating_sub(self.monotonic))
    }
}

pub(super) struct Clock {
    /// The first reading since the last jump.
    anchor: Now,
    /// The latest reading of another device's clock that agreed with this one.
    witness: Option<Now>,
}

impl Clock {
    pub fn new(now: Now) -> Self {
        Self {
            anchor: now,
            witness: None,
        }
    }

    /// Whether the wall clock has jumped since the last call, as it does when a snapshot of the
    /// machine is resumed. Earlier agreements then count for nothing.
    pub fn jumped(&mut self, now: Now) -> bool {
        // A clock that is set before 1970 reads as its start for good.
        let is_stuck = now.wall == Timestamp::default() && self.anchor.wall == now.wall;
        let jumped = !is_stuck && self.anchor.wall_at(now.monotonic).distance(now.wall) > JUMP;
        if jumped {
            *self = Self::new(now);
        }
        jumped
    }

    pub fn handle_reading(&mut self, theirs: Timestamp, now: Now) {
        if theirs.distance(now.wall) <= CLOCK_TOLERANCE {
            self.witness = Some(Now {
                wall: theirs,
                ..now
            });
        }
    }

    /// A moment that has passed by this clock and by another's, if they have lately agreed.
    pub fn confirmed(&self, now: Now) -> Option<Timestamp> {
        let witness = self
            .witness
            .filter(|witness| now.monotonic <= witness.monotonic + LATELY)?;
        Some(witness.wall_at(now.monotonic).min(now.wall))
    }
}

/// What a neighbour's wall clock shows.
#[derive(Default)]
pub(super) struct RemoteClock {
    reading: Option<Now>,
    data_at: Option<Duration>,
}

impl RemoteClock {
    pub fn handle_data(&mut self, now: Duration) {
        self.data_at = Some(now);
    }

    /// A reading that was queued looks behind, so on a busy link only one that is ahead counts.
    pub fn handle_reading(&mut self, wall: Timestamp, now: Now) {
        let is_quiet = self
            .data_at
            .is_none_or(|at| at + AFTER_DATA <= now.monotonic);
        if is_quiet || wall >= self.reading_at(now.monotonic).unwrap_or(now.wall) {
            self.reading = Some(Now { wall, ..now });
        }
    }

    pub fn reading_at(&self, now: Duration) -> Option<Timestamp> {
        self.reading.map(|reading| reading.wall_at(now))
    }
}

//! Times that travel as ages, since a date would need the clocks to agree.

use std::time::Duration;

/// Milliseconds from this peer's start, which are negative before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(i64);

impl Moment {
    pub fn ago(age_seconds: u32, now: Duration) -> Self {
        Self(millis(now) - 1000 * i64::from(age_seconds))
    }

    pub fn at(now: Duration) -> Self {
        Self(millis(now))
    }

    pub fn age(self, now: Duration) -> Duration {
        let age = millis(now).saturating_sub(self.0);
        Duration::from_millis(age.try_into().unwrap_or(0))
    }

    pub fn age_seconds(self, now: Duration) -> u32 {
        seconds(self.age(now))
    }
}

pub(crate) fn seconds(time: Duration) -> u32 {
    time.as_secs().try_into().unwrap_or(u32::MAX)
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

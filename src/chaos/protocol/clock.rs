//! A machine's monotonic clock, which agrees with no other machine's.

use std::time::Duration;

const MILLION: i64 = 1_000_000;

/// How one machine's monotonic clock differs from the true time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::chaos) struct Monotonic {
    /// What it shows each time that its peer starts.
    pub offset: Duration,
    /// How many parts in a million it runs fast, or slow if negative.
    pub drift_ppm: i32,
}

impl Monotonic {
    /// The most that a seed draws, unless the trial says otherwise.
    pub const USUAL_DRIFT_PPM: i32 = 10_000;
    pub const MAX_DRIFT_PPM: i32 = 500_000;

    /// The true time in which this clock advances by `span`.
    pub fn true_span(self, span: Duration) -> Duration {
        scaled(span, MILLION, self.rate())
    }

    fn rate(self) -> i64 {
        MILLION + i64::from(self.drift_ppm)
    }
}

/// A [`Monotonic`] in one life of its peer. The default is the true time.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::chaos) struct RunningClock {
    pub error: Monotonic,
    pub started_at: Duration,
}

impl RunningClock {
    pub fn reading(self, now: Duration) -> Duration {
        self.error.offset + scaled(now - self.started_at, self.error.rate(), MILLION)
    }
}

/// In whole numbers, so that every machine gets the same result.
fn scaled(span: Duration, times: i64, over: i64) -> Duration {
    Duration::from_nanos_u128(span.as_nanos() * times as u128 / over as u128)
}

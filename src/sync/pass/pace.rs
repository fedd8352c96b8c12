//! How fast a neighbour answers, and so how much to ask of it at once.

use std::time::Duration;

/// The most Asks that may be unanswered.
pub(in crate::sync) const WINDOW: usize = 16;
/// With fewer, the link would stand idle between an Answer and the next Ask.
const LEAST_WINDOW: usize = 2;
/// Answers that take longer than this are queueing, and pushes and digests queue behind them.
const LONGEST_QUEUE: Duration = Duration::from_secs(2);
const LEAST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(in crate::sync) struct Pace {
    round_trip: Option<Duration>,
    window: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            round_trip: None,
            window: WINDOW,
        }
    }
}

impl Pace {
    pub(super) fn sample(&mut self, took: Duration) {
        self.round_trip = Some(self.round_trip.map_or(took, |mean| (3 * mean + took) / 4));
        let window = if took > LONGEST_QUEUE {
            (self.window as f64 * LONGEST_QUEUE.div_duration_f64(took)) as usize
        } else {
            self.window + 1
        };
        self.window = window.clamp(LEAST_WINDOW, WINDOW);
    }

    pub(super) fn window(self) -> usize {
        self.window
    }

    pub fn round_trip(self) -> Duration {
        self.round_trip.unwrap_or(Duration::from_millis(100))
    }

    /// After this long without an Answer, the neighbour is silent and not merely slow.
    pub fn silence(self) -> Duration {
        LEAST_SILENCE
            .max(2 * self.patience(0))
            .max(2 * self.round_trip())
    }

    /// How long to wait for the Answer to this attempt before asking again.
    pub fn patience(self, attempt: u8) -> Duration {
        let first = 2 * self.round_trip() + Duration::from_millis(100);
        (first * (1 + u32::from(attempt) / 8)).min(LONGEST_PATIENCE)
    }
}

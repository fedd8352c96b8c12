//! When a mirror writes its file and runs its command.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Changes that come within this time of the first share one run.
const GATHER_TIME: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// systemd gives up on a service that is started more than five times in ten seconds.
const MOST_RUNS: usize = 4;
const WINDOW: Duration = Duration::from_secs(10);

pub struct Pace {
    every: Option<Duration>,
    has_command: bool,
    /// When the latest runs ended, the oldest first.
    runs: VecDeque<Instant>,
    /// When the first change came that has not been looked at.
    changed_at: Option<Instant>,
    /// The pause before the next try, if the last one failed.
    retry: Option<Duration>,
}

impl Pace {
    pub fn new(every: Option<Duration>, has_command: bool) -> Self {
        Self {
            every,
            has_command,
            runs: VecDeque::new(),
            changed_at: None,
            retry: None,
        }
    }

    pub fn note_change(&mut self, now: Instant) {
        self.changed_at.get_or_insert(now);
    }

    /// The changes left the text as it was.
    pub fn note_unchanged(&mut self) {
        self.changed_at = None;
    }

    pub fn note_run(&mut self, now: Instant, has_succeeded: bool) {
        if self.runs.len() == MOST_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back(now);
        self.changed_at = None;
        let longer = |pause| LONGEST_RETRY.min(pause * 2);
        self.retry = (!has_succeeded).then(|| self.retry.map_or(FIRST_RETRY, longer));
    }

    /// The pause after a failed run.
    pub fn retry_pause(&self) -> Duration {
        let last = self.runs.back();
        last.map_or(FIRST_RETRY, |&last| self.patience(last))
    }

    /// Whether a run is due even though the text is as it was.
    pub fn is_forced(&self, now: Instant) -> bool {
        self.forced_at().is_some_and(|at| at <= now)
    }

    /// How long from `now` until the next run.
    pub fn patience(&self, now: Instant) -> Duration {
        let gathered = self.changed_at.map(|at| at + GATHER_TIME);
        let is_limited = self.has_command && self.runs.len() == MOST_RUNS;
        let allowed = is_limited.then(|| self.runs[0] + WINDOW);
        let due = gathered.into_iter().chain(self.forced_at()).min();
        due.map_or(Duration::MAX, |due| {
            due.max(allowed.unwrap_or(due))
                .saturating_duration_since(now)
        })
    }

    fn forced_at(&self) -> Option<Instant> {
        let pause = self.retry.into_iter().chain(self.every).min()?;
        self.runs.back()?.checked_add(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_runs_at_most_four_times_in_ten_seconds_whatever_asks_for_it() {
        for has_succeeded in [true, false] {
            let (mut pace, mut now) = (Pace::new(Some(GATHER_TIME), true), Instant::now());
            let runs = [(); 13].map(|()| {
                pace.note_change(now);
                now += pace.patience(now);
                pace.note_run(now, has_succeeded);
                now
            });
            assert!(runs.windows(5).all(|five| five[4] - five[0] == WINDOW));
        }
    }
}

//! What requests to join may cost this device.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

/// Anyone can ask. So a device works on this many requests at once, takes one this often, and can
/// save up for this many.
pub(super) const MAX_AT_ONCE: usize = 32;
const ONE_EVERY: Duration = Duration::from_millis(50);
const SAVED_UP: u32 = 200;

pub(super) struct JoinBudget {
    places: Arc<Semaphore>,
    /// When all is saved up again.
    spent_until: Mutex<Instant>,
}

impl JoinBudget {
    pub fn new() -> Self {
        Self {
            places: Semaphore::new(MAX_AT_ONCE).into(),
            spent_until: Mutex::new(Instant::now()),
        }
    }

    /// The request may go ahead while the result is held.
    pub fn spend(&self) -> Option<impl Send + use<>> {
        let place = self.places.clone().try_acquire_owned().ok()?;
        let (mut spent_until, now) = (self.spent_until.lock(), Instant::now());
        let until = (*spent_until).max(now) + ONE_EVERY;
        (until <= now + ONE_EVERY * SAVED_UP).then(|| {
            *spent_until = until;
            place
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_are_bounded_in_number_and_rate() {
        let budget = JoinBudget::new();
        let held: Vec<_> = std::iter::from_fn(|| budget.spend()).take(1000).collect();
        assert_eq!(held.len(), 32);
        drop(held);
        let taken = || (0..1000).filter(|_| budget.spend().is_some()).count();
        assert_eq!(taken(), 200 - 32);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(taken(), 20);
    }
}

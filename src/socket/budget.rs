//! The memory that a socket's clients may tie up between them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::{Code, Failure};

const TOTAL: usize = 2 << 30;
/// What a request may hold without asking, so that small ones go on whatever large ones do.
const FREE: usize = 4 << 20;
/// What a member costs besides its bytes.
pub(super) const MEMBER_OVERHEAD: usize = 64;
const UNIT: usize = 1024;

#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

/// One request's share of the budget, until it is dropped.
pub(super) struct Claim {
    budget: Budget,
    bytes: usize,
    permits: Vec<OwnedSemaphorePermit>,
    units: usize,
}

impl Budget {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(TOTAL / UNIT)))
    }

    pub fn claim(&self) -> Claim {
        Claim {
            budget: self.clone(),
            bytes: 0,
            permits: Vec::new(),
            units: 0,
        }
    }
}

impl Claim {
    /// Adds room for a copy of a set. One that is larger than the budget can still be read, alone.
    pub fn with_copy(mut self, bytes: usize) -> Result<Self, Failure> {
        self.grow(bytes.min(TOTAL - self.bytes))?;
        Ok(self)
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        if self.bytes > TOTAL {
            return Err(Failure::new(
                Code::TooLarge,
                "a request holds at most 2 GiB: send it in parts",
            ));
        }
        let missing = self.bytes.saturating_sub(FREE) / UNIT - self.units;
        if missing > 0 {
            let permit = self
                .budget
                .0
                .clone()
                .try_acquire_many_owned(missing as u32)
                .map_err(|_| {
                    Failure::new(
                        Code::Busy,
                        "other large requests are under way: try again when they are done",
                    )
                })?;
            self.permits.push(permit);
            self.units += missing;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_refuses_only_large_requests_and_only_for_a_while() {
        let budget = Budget::new();
        let hog = budget.claim().with_copy(usize::MAX).unwrap();
        assert!(budget.claim().with_copy(1 << 20).is_ok());
        assert_eq!(
            budget.claim().with_copy(64 << 20).err().unwrap().code,
            Code::Busy
        );
        drop(hog);
        assert!(budget.claim().with_copy(64 << 20).is_ok());
    }

    #[test]
    fn an_endless_request_is_too_large() {
        let mut claim = Budget::new().claim();
        let refusal = (0..4096).find_map(|_| claim.grow(1 << 20).err());
        assert_eq!(refusal.unwrap().code, Code::TooLarge);
    }
}

//! The pushes that have lately passed through this member.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crate::sync::{message::PushName, push::Push};

const MAX_NAMES: usize = 1 << 16;
/// How long a push is kept for neighbours that ask for it.
const KEEP_PUSH: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Recent {
    /// Age does not end a name: on a slow link a copy can be minutes late, and would go round again.
    names: BTreeSet<PushName>,
    name_order: VecDeque<PushName>,
    pushes: BTreeMap<PushName, Push>,
    /// Each with the time at which it came.
    push_order: VecDeque<(PushName, Duration)>,
    bytes: usize,
}

impl Recent {
    pub fn knows(&self, name: PushName) -> bool {
        self.names.contains(&name)
    }

    pub fn get(&self, name: PushName) -> Option<&Push> {
        self.pushes.get(&name)
    }

    /// Says whether the name is new. The oldest pushes go once they take over `max_bytes`.
    pub fn insert(&mut self, name: PushName, push: &Push, max_bytes: usize, now: Duration) -> bool {
        if !self.names.insert(name) {
            return false;
        }
        self.name_order.push_back(name);
        self.pushes.insert(name, push.clone());
        self.push_order.push_back((name, now));
        self.bytes += push.bytes();
        while self.bytes > max_bytes || self.push_order.len() > MAX_NAMES {
            self.drop_oldest_push();
        }
        if self.name_order.len() > MAX_NAMES
            && let Some(oldest) = self.name_order.pop_front()
        {
            self.names.remove(&oldest);
        }
        true
    }

    pub fn drop_old_pushes(&mut self, now: Duration) {
        while (self.push_order.front()).is_some_and(|&(_, at)| at + KEEP_PUSH <= now) {
            self.drop_oldest_push();
        }
    }

    fn drop_oldest_push(&mut self) {
        let oldest = self.push_order.pop_front();
        if let Some(push) = oldest.and_then(|(name, _)| self.pushes.remove(&name)) {
            self.bytes -= push.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::sync::Maker;

    #[test]
    fn names_are_bounded_by_count_and_pushes_by_size_and_age() {
        let (mut recent, push) = (Recent::default(), Push::new(Maker::Sender, Arc::default()));
        let last = MAX_NAMES as u64;
        for number in 0..=last {
            assert!(recent.insert(PushName(number), &push, 3 * push.bytes(), Duration::ZERO));
        }
        assert!(!recent.knows(PushName(0)) && recent.knows(PushName(1)));
        assert!(recent.pushes.keys().map(|name| name.0).eq(last - 2..=last));
        recent.drop_old_pushes(KEEP_PUSH);
        assert!(recent.pushes.is_empty() && recent.knows(PushName(last)));
    }
}

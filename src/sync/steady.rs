//! When an engine may pull while writes keep coming.
//!
//! Digests then differ by what is in flight, and a pass fetches what pushes are already bringing.
//! Some passes are still needed, for pushes that were lost. They are paced for the whole engine,
//! since one finds most of what any would.

use std::{collections::BTreeMap, time::Duration};

use super::{
    link::{BUSY_TICK, Link, STEADY_PASS_INTERVAL},
    tree::Tree,
};
use crate::{
    crdt::{Delta, Dot, Replica},
    device::DeviceName,
};

/// For each entry that a pass fetched in vain, pushes must bring this many before the next pass.
const PUSHED_PER_WASTED: u64 = 50;
/// But passes are never further apart than this.
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

/// How the writes of the moment bear on a pass that a digest calls for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    /// None are in flight, so the digest shows a real difference.
    Quiet,
    /// They keep coming, and it is this link's turn for a pass.
    Steady,
    /// They keep coming, and the engine has pulled enough for now.
    Paused,
}

#[derive(Default)]
pub(super) struct Steady {
    /// The time of the last write, made here or pushed here.
    written_at: Option<Duration>,
    /// When a pass was last called for.
    pulled_at: Duration,
    /// How many entries pushes must still bring.
    debt: u64,
}

impl Steady {
    pub fn handle_write(&mut self, now: Duration) {
        self.written_at = Some(now);
    }

    /// `delta` was pushed, and is now in `replica`. A gap before it shows that a push was lost.
    pub fn handle_push(&mut self, delta: &Delta, replica: &Replica, now: Duration) {
        self.handle_write(now);
        if self.debt == 0 {
            return;
        }
        self.debt = self.debt.saturating_sub(delta.live().len().max(1) as u64);
        if let Some((Dot { writer, counter }, _)) = delta.live().next()
            && counter > 1
            && replica.seen_run(Dot::new(writer, counter - 1)).is_none()
        {
            self.debt = 0;
        }
    }

    /// A pass has fetched `delta`, which is not yet in `replica`.
    pub fn handle_answer(&mut self, delta: &Delta, replica: &Replica) {
        let wasted = (delta.live()).filter(|&(dot, _)| replica.seen_run(dot).is_some());
        self.debt = (self.debt).saturating_add(PUSHED_PER_WASTED * wasted.count() as u64);
    }

    /// A neighbour's digest was equal, so little is in flight now.
    pub fn handle_agreement(&mut self) {
        self.debt = 0;
    }

    pub fn handle_pull(&mut self, now: Duration) {
        (self.pulled_at, self.debt) = (now, 0);
    }

    pub fn is_flowing(&self, tree: &Tree, now: Duration) -> bool {
        let lull = match tree.is_on() {
            true => BUSY_TICK + tree.patience(),
            false => BUSY_TICK,
        };
        tree.expects_push() || self.written_at.is_some_and(|at| now < at + lull)
    }

    /// For a digest that has just come on `link`.
    pub fn flow(
        &self,
        link: &Link,
        links: &BTreeMap<DeviceName, Link>,
        tree: &Tree,
        now: Duration,
    ) -> Flow {
        if !self.is_flowing(tree, now) {
            return Flow::Quiet;
        }
        // No push brings what a guest or a new neighbour wrote while it was away.
        if link.guest.is_some() || link.is_new() {
            return Flow::Steady;
        }
        let members = || links.values().filter(|link| link.guest.is_none());
        let interval = if self.debt > 0 {
            LONGEST_INTERVAL
        } else if tree.is_on() || members().any(Link::is_pulling) {
            STEADY_PASS_INTERVAL
        } else {
            Duration::ZERO
        };
        let has_waited_longest = || {
            members().all(|other| {
                other.is_pulling()
                    || other.differing_digests <= link.differing_digests.saturating_add(1)
            })
        };
        match self.pulled_at + interval <= now && has_waited_longest() {
            true => Flow::Steady,
            false => Flow::Paused,
        }
    }
}

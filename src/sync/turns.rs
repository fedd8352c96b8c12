//! Whose turn it is to be pulled from.
//!
//! One pass runs at a time, or a newcomer to a mesh of five would download five copies. A pass
//! that goes silent, or runs for long, steps to the back of the line and carries on later.
//!
//! A wait needs a pass on every link, and their lost messages would add up. So while no pass has
//! much to fetch, those that a wait depends on run side by side.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{WaitId, link::Link};
use crate::device::DeviceName;

const LEAST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_TURN: Duration = Duration::from_secs(10);

type Links = BTreeMap<DeviceName, Link>;

#[derive(Default)]
pub(super) struct Turns {
    /// The neighbour in front has the turn.
    line: VecDeque<DeviceName>,
    since: Duration,
    /// The neighbours that may be asked out of turn.
    urgent: Vec<DeviceName>,
}

impl Turns {
    pub fn allow(&self, name: &DeviceName) -> bool {
        self.is_with(name) || self.urgent.contains(name)
    }

    fn is_with(&self, name: &DeviceName) -> bool {
        self.line.front() == Some(name)
    }

    /// The neighbour's pass is over, or its link is. If it needs another, it lines up again.
    pub fn leave(&mut self, name: &DeviceName, now: Duration) {
        if self.is_with(name) {
            self.since = now;
        }
        self.line.retain(|waiting| waiting != name);
    }

    /// Lines up whoever needs a pass, moves the turn on if it is time, and starts that pass.
    pub fn advance(
        &mut self,
        links: &mut Links,
        latest_wait: Option<WaitId>,
        own_rank: u64,
        now: Duration,
    ) {
        self.line.retain(|name| {
            links
                .get(name)
                .is_some_and(|link| link.needs_turn(latest_wait))
        });
        for (name, link) in links.iter() {
            if link.needs_turn(latest_wait) && !self.line.contains(name) {
                self.line.push_back(name.clone());
            }
        }
        if self.poll_timeout(links).is_some_and(|at| at <= now) {
            self.line.rotate_left(1);
            self.since = now;
        }
        if let Some(link) = self.line.front().and_then(|name| links.get_mut(name))
            && link.pass.is_none()
        {
            link.start_pass(latest_wait, own_rank, now);
            self.since = now;
        }
        self.urgent.clear();
        let front = self
            .line
            .front()
            .and_then(|name| links.get(name)?.pass.as_ref());
        if front.is_none_or(|pass| pass.is_bulk) {
            return;
        }
        for (name, link) in links {
            if link.is_urgent(latest_wait, own_rank) {
                self.urgent.push(name.clone());
                if link.pass.is_none() {
                    link.start_pass(latest_wait, own_rank, now);
                }
            }
        }
    }

    /// When the turn moves on, if anyone is waiting for it.
    pub fn poll_timeout(&self, links: &Links) -> Option<Duration> {
        let link = links.get(self.line.front().filter(|_| self.line.len() > 1)?)?;
        // On a slow link, each change of turn would fetch what is in flight again.
        let silence = LEAST_SILENCE
            .max(2 * link.pace.patience(0))
            .max(2 * link.pace.round_trip());
        let longest = LONGEST_TURN.max(8 * link.pace.round_trip());
        Some((link.pass.as_ref()?.heard_at.max(self.since) + silence).min(self.since + longest))
    }
}

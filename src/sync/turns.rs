//! Which members are pulled from.
//!
//! Two passes for the same dots fetch them twice. So one large pass walks at a time, and one small
//! one beside it. Another starts only if those before it have gone silent.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{link::Link, pass::Staging};
use crate::{crdt::Replica, device::DeviceName};

/// What a broken pass staged is kept this long for another.
const LEFTOVER_KEPT_FOR: Duration = Duration::from_secs(3600);

type Links = BTreeMap<DeviceName, Link>;

#[derive(Default)]
pub(super) struct Turns {
    /// The neighbour whose large pass may walk.
    large: Option<DeviceName>,
    /// The last to have had a pass started, so that none is passed over for ever.
    latest: Option<DeviceName>,
    leftover: Option<(Staging, Duration)>,
    /// When the next pass may start, if one is waiting.
    due_at: Option<Duration>,
}

impl Turns {
    /// A guest has only its own writes to give, so it needs no turn.
    pub fn allow(&self, name: &DeviceName, link: &Link) -> bool {
        link.guest.is_some()
            || link.pass.as_ref().is_none_or(|pass| !pass.is_large)
            || self.large.as_ref() == Some(name)
    }

    /// The neighbour that a large pass is fetching from.
    pub fn large(&self) -> Option<&DeviceName> {
        self.large.as_ref()
    }

    /// Keeps `staging` for the next large pass, unless more is kept already.
    pub fn keep(&mut self, staging: Staging, now: Duration) {
        if staging.dots.size()
            > self
                .leftover
                .as_ref()
                .map_or(0, |(kept, _)| kept.dots.size())
        {
            self.leftover = Some((staging, now + LEFTOVER_KEPT_FOR));
        }
    }

    pub fn drop_leftover(&mut self) {
        self.leftover = None;
    }

    /// Starts the passes whose turn it is, and chooses the large one that walks.
    pub fn advance(&mut self, links: &mut Links, replica: &Replica, now: Duration) {
        self.leftover.take_if(|(_, until)| *until <= now);
        (self.due_at, self.large) = (None, None);
        if !members(links).any(|(_, link)| link.is_pulling()) {
            return;
        }
        for is_large in [false, true] {
            self.start_next(links, is_large, replica, now);
        }
        let large = members(links).filter_map(|(name, link)| {
            let pass = link.pass.as_ref().filter(|pass| pass.is_large)?;
            let silent_at = pass.silent_at(link.pace);
            let is_silent = silent_at.is_some_and(|at| at <= now);
            Some((
                (is_silent, Reverse(pass.staging.dots.size())),
                name,
                silent_at,
            ))
        });
        let large: Vec<_> = large.collect();
        if let Some(&((is_silent, _), name, silent_at)) = large.iter().min() {
            self.large = Some(name.clone());
            self.wake_at(silent_at.filter(|_| large.len() > 1 && !is_silent));
        }
        if let Some(link) = self.large.as_ref().and_then(|name| links.get_mut(name))
            && let Some(pass) = link.pass.as_mut().filter(|_| !link.has_spurned)
            && let Some((leftover, _)) =
                (self.leftover).take_if(|(it, _)| it.dots.size() > pass.staging.dots.size())
        {
            pass.staging = leftover;
            pass.begin_again();
        }
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.due_at
    }

    fn start_next(&mut self, links: &mut Links, is_large: bool, replica: &Replica, now: Duration) {
        let rank = replica.rank();
        let waiting = members(links)
            .filter(|(_, link)| {
                link.pass.is_none() && link.is_pulling() && link.is_far_ahead(rank) == is_large
            })
            .map(|(name, _)| name);
        let Some(name) = waiting
            .min_by_key(|&name| Some(name) <= self.latest.as_ref())
            .cloned()
        else {
            return;
        };
        let running = members(links).filter_map(|(_, link)| {
            let pass = link
                .pass
                .as_ref()
                .filter(|pass| pass.is_large == is_large)?;
            Some(pass.silent_at(link.pace).unwrap_or(Duration::MAX))
        });
        if let Some(all_silent_at) = running.max().filter(|&at| now < at) {
            // An Ask that is still to be sent has no time yet.
            return self.wake_at(Some(all_silent_at).filter(|&at| at < Duration::MAX));
        }
        if let Some(link) = links.get_mut(&name) {
            link.start_pass(Staging::beside(replica), is_large, now);
        }
        self.latest = Some(name);
    }

    fn wake_at(&mut self, at: Option<Duration>) {
        self.due_at = self.due_at.into_iter().chain(at).min();
    }
}

fn members(links: &Links) -> impl Iterator<Item = (&DeviceName, &Link)> {
    links.iter().filter(|(_, link)| link.guest.is_none())
}

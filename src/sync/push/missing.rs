//! The names that neighbours are known to have, and that this engine has not seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Parked;
use crate::{
    crdt::{Dot, Replica, Run},
    device::DeviceName,
};

/// Past this many, further names are ignored until a digest repeats them.
const MAX_MISSING: usize = 8192;
const MAX_HOLDERS: usize = 8;
/// How often a push is asked for before a pass is.
const MAX_WANTS: usize = 6;
/// For how long a late push counts as a sign of slow links.
const LATENESS_LASTS: Duration = Duration::from_secs(2);

struct Awaited {
    since: Duration,
    due: Duration,
    /// The neighbours that have it. The first to say so is asked first.
    holders: Vec<DeviceName>,
    asked: usize,
    /// The first unseen name of its writer, at the last look.
    next_then: Dot,
}

/// A name that should have come by now.
pub(in crate::sync) struct Overdue {
    /// It, and the unseen names of its writer before it that are not awaited by themselves.
    pub names: Run,
    pub holder: DeviceName,
    /// Another to ask as well, once asking has failed.
    pub second: Option<DeviceName>,
    /// Whether asking for the push has failed so often that only a pass is left.
    pub needs_pass: bool,
}

#[derive(Default)]
pub(in crate::sync) struct Missing {
    names: BTreeMap<Dot, Awaited>,
    agenda: BTreeSet<(Duration, Dot)>,
    /// The longest that a push has lately taken to follow its name, and until when that counts.
    lateness: (Duration, Duration),
}

impl Missing {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// `holder` has the unseen `name`. If it is the first to say so, it is asked after `patience`.
    pub fn note(
        &mut self,
        name: Dot,
        holder: &DeviceName,
        replica: &Replica,
        patience: Duration,
        now: Duration,
    ) {
        if self.names.len() == MAX_MISSING && !self.names.contains_key(&name) {
            return;
        }
        let awaited = self.names.entry(name).or_insert_with(|| {
            self.agenda.insert((now + patience, name));
            Awaited {
                since: now,
                due: now + patience,
                holders: Vec::new(),
                asked: 0,
                next_then: replica.next_name(name.writer),
            }
        });
        if awaited.holders.len() < MAX_HOLDERS && !awaited.holders.contains(holder) {
            awaited.holders.push(holder.clone());
        }
    }

    /// A push with these names has come, though it may have to be parked.
    pub fn handle_arrival(&mut self, names: Run, now: Duration) {
        let unasked = self
            .names
            .get(&names.last())
            .filter(|awaited| awaited.asked == 0);
        let late = unasked.map(|awaited| now.saturating_sub(awaited.since));
        if let Some(late) = late.filter(|&late| late > self.lateness(now)) {
            self.lateness = (late, now + LATENESS_LASTS);
        }
    }

    /// These names are now seen. Returns the neighbours that are known to have the last.
    pub fn remove(&mut self, names: Run) -> Vec<DeviceName> {
        let mut holders = Vec::new();
        for (name, awaited) in self
            .names
            .extract_if(names.first()..=names.last(), |_, _| true)
        {
            self.agenda.remove(&(awaited.due, name));
            if name == names.last() {
                holders = awaited.holders;
            }
        }
        holders
    }

    /// The next name to ask for. `retry_after` tells how long a neighbour may take to answer, or
    /// that it is gone. Nothing is asked while `is_arriving`, nor while its writer's earlier names are
    /// and no later one has overtaken it.
    pub fn poll_overdue(
        &mut self,
        replica: &Replica,
        is_arriving: bool,
        parked: &Parked,
        retry_after: impl Fn(&DeviceName) -> Option<Duration>,
        now: Duration,
    ) -> Option<Overdue> {
        while self.poll_timeout()? <= now {
            let (_, name) = self.agenda.pop_first()?;
            let mut awaited = self.names.remove(&name)?;
            awaited
                .holders
                .retain(|holder| retry_after(holder).is_some());
            let Some(holder) = awaited.holders.iter().cycle().nth(awaited.asked).cloned() else {
                continue;
            };
            let next = replica.next_name(name.writer);
            let is_advancing = std::mem::replace(&mut awaited.next_then, next) < next;
            let is_coming = is_arriving || is_advancing && !parked.has_from(name);
            // Links that are only slow would be slower still with second copies.
            let slow_until = awaited.since + 2 * self.lateness(now);
            let is_slow = awaited.asked == 0 && now < slow_until;
            let earlier = self.names.range(next.min(name)..name).next_back();
            let start = earlier
                .map_or(next.min(name), |(earlier, _)| earlier.next())
                .counter;
            let overdue = Overdue {
                names: Run {
                    start,
                    ..name.into()
                },
                needs_pass: awaited.asked == MAX_WANTS,
                second: (awaited
                    .holders
                    .iter()
                    .cycle()
                    .nth(awaited.asked + 1)
                    .cloned())
                .filter(|it| awaited.asked > 0 && *it != holder),
                holder,
            };
            if !is_coming && overdue.needs_pass {
                return Some(overdue);
            }
            awaited.due = match is_slow {
                true => slow_until,
                false => now + retry_after(&overdue.holder)?,
            };
            awaited.asked += usize::from(!is_coming && !is_slow);
            self.agenda.insert((awaited.due, name));
            self.names.insert(name, awaited);
            if !is_coming && !is_slow {
                return Some(overdue);
            }
        }
        None
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.agenda.first().map(|&(at, _)| at)
    }

    fn lateness(&self, now: Duration) -> Duration {
        let (late, until) = self.lateness;
        if now < until { late } else { Duration::ZERO }
    }
}

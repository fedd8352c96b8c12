//! The pushes that neighbours have announced, and that have not come.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{device::DeviceName, sync::message::PushName};

/// Past this many, announcements are ignored, and what the tree loses is left to repair.
const MAX_MISSING: usize = 8192;
const MAX_ANNOUNCERS: usize = 8;
/// For how long a late push counts as a sign of a slow tree.
const LATENESS_LASTS: Duration = Duration::from_secs(2);

/// When to ask for a push, and its place among those of that moment. Asking in the order of
/// the announcements keeps one writer's pushes in order.
type Due = (Duration, u64);

struct Awaited {
    since: Duration,
    due: Due,
    /// The first to announce it is asked first.
    announcers: Vec<DeviceName>,
    asked: usize,
}

#[derive(Default)]
pub(super) struct Missing {
    pushes: BTreeMap<PushName, Awaited>,
    agenda: BTreeSet<(Due, PushName)>,
    noted: u64,
    /// The longest that a push has lately taken to follow its name, and until when that counts.
    lateness: (Duration, Duration),
}

impl Missing {
    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty()
    }

    /// `from` has the push. If it is the first to say so, it will be asked after `patience`.
    pub fn note(&mut self, name: PushName, from: &DeviceName, patience: Duration, now: Duration) {
        if self.pushes.len() == MAX_MISSING && !self.pushes.contains_key(&name) {
            return;
        }
        let awaited = self.pushes.entry(name).or_insert_with(|| {
            self.noted += 1;
            let due = (now + patience, self.noted);
            self.agenda.insert((due, name));
            Awaited {
                since: now,
                due,
                announcers: Vec::new(),
                asked: 0,
            }
        });
        if awaited.announcers.len() < MAX_ANNOUNCERS && !awaited.announcers.contains(from) {
            awaited.announcers.push(from.clone());
        }
    }

    /// The push has come. Returns the neighbours that are known to have it.
    pub fn remove(&mut self, name: PushName, now: Duration) -> Vec<DeviceName> {
        self.pushes.remove(&name).map_or(Vec::new(), |awaited| {
            self.agenda.remove(&(awaited.due, name));
            let late = now.saturating_sub(awaited.since);
            if awaited.asked == 0 && late > self.lateness(now) {
                self.lateness = (late, now + LATENESS_LASTS);
            }
            awaited.announcers
        })
    }

    /// A push to ask for now, and whom to ask. The next announcer's turn comes at `again_at`.
    /// Once each has had one, the push is given up.
    pub fn poll_due(
        &mut self,
        now: Duration,
        again_at: Duration,
    ) -> Option<(PushName, DeviceName)> {
        while self.poll_timeout()? <= now {
            let (_, name) = self.agenda.pop_first()?;
            let lateness = self.lateness(now);
            let awaited = self.pushes.get_mut(&name)?;
            // A tree that is only slow would be slower still with grafts.
            let slow_until = awaited.since + 2 * lateness;
            if awaited.asked == 0 && now < slow_until {
                awaited.due.0 = slow_until;
                self.agenda.insert((awaited.due, name));
                continue;
            }
            if let Some(announcer) = awaited.announcers.get(awaited.asked) {
                (awaited.asked, awaited.due.0) = (awaited.asked + 1, again_at);
                self.agenda.insert((awaited.due, name));
                return Some((name, announcer.clone()));
            }
            self.pushes.remove(&name);
        }
        None
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.agenda.first().map(|&((at, _), _)| at)
    }

    fn lateness(&self, now: Duration) -> Duration {
        let (late, until) = self.lateness;
        if now < until { late } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_flood_of_names_is_bounded_asked_for_once_and_forgotten() {
        let (mut missing, from) = (Missing::default(), "a".parse().unwrap());
        for number in (0..2 * MAX_MISSING as u64).rev() {
            missing.note(PushName(number), &from, ms(1), ms(0));
            missing.note(PushName(number), &from, ms(1), ms(0));
        }
        assert_eq!(missing.poll_due(ms(0), ms(2)), None);
        let asked = std::iter::from_fn(|| missing.poll_due(ms(1), ms(2)));
        let first_heard = (MAX_MISSING as u64..2 * MAX_MISSING as u64).rev();
        assert!(asked.map(|(name, _)| name.0).eq(first_heard));
        assert_eq!(missing.poll_due(ms(2), ms(3)), None);
        assert!(missing.is_empty() && missing.poll_timeout().is_none());
    }

    #[test]
    fn a_push_that_came_late_buys_time_for_the_next() {
        let (mut missing, from) = (Missing::default(), "a".parse().unwrap());
        missing.note(PushName(1), &from, ms(100), ms(0));
        missing.note(PushName(2), &from, ms(100), ms(0));
        missing.remove(PushName(1), ms(90));
        assert_eq!(missing.poll_due(ms(179), ms(500)), None);
        assert_eq!(
            missing.poll_due(ms(180), ms(500)),
            Some((PushName(2), from))
        );
    }
}

//! Which devices are running and how they are doing, whether or not they are neighbours.
//!
//! Each member makes a [`Sighting`] of itself at intervals and when its health changes, and the
//! members pass it on. The interval grows with the group, so a link carries about two sightings a
//! second at most. A guest and a release 1 device cannot do this, so their neighbours do it for
//! them. Whoever loses a link marks that device's sighting as lost, and a device that still runs
//! answers with a new one.
//!
//! Nothing here is stored or does I/O. Time is a [`Duration`] since the start.

mod sighting;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub(crate) use sighting::Health;
pub(super) use sighting::Sighting;

use crate::device::DeviceName;

/// How often [`Fleet::handle_tick`] is called, and what is due is sent.
pub(crate) const TICK: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD_SECONDS: u16 = 10;
const SIGHTINGS_A_SECOND: usize = 2;
/// A change waits for this part of the period, which bounds the cost of a device that flaps.
const CHANGES_A_PERIOD: u32 = 10;
/// What a sighting may take to cross the group.
const TRANSIT: Duration = Duration::from_secs(10);

/// The part that a neighbour takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// It makes its own sightings, and passes on others'.
    Member,
    /// It tells its own health, and is told only this device's.
    Guest,
    /// It tells nothing, and is told nothing.
    Release1,
}

/// How a link ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Parting {
    /// One side made room for another neighbour, so both still run.
    Swapped,
    Lost {
        silent_for: Duration,
    },
}

/// What is known of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct News {
    pub silent_for: Option<Duration>,
    /// The neighbour that brings current news of it, unless it is a neighbour itself.
    pub via: Option<DeviceName>,
    /// The latest that it told, which may be old.
    pub health: Option<Health>,
}

struct Held {
    sighting: Sighting,
    /// When the sighting had the age that it states.
    at: Duration,
    /// The neighbours that sent it, the earliest first.
    senders: Vec<DeviceName>,
}

impl Held {
    fn age(&self, now: Duration) -> Duration {
        Duration::from_secs(self.sighting.age_seconds.into()) + now.saturating_sub(self.at)
    }

    fn is_current(&self, now: Duration) -> bool {
        !self.sighting.lost && self.age(now) <= 2 * self.sighting.period() + TRANSIT
    }
}

struct Link {
    part: Part,
    /// Whether a `block` fault cuts it. Nothing is then sent or taken.
    blocked: bool,
    /// Whether the neighbour has yet sent a sighting of itself.
    introduced: bool,
    /// A guest's, as it told it.
    health: Option<Health>,
    /// The names whose sightings it has yet to be sent.
    due: BTreeSet<DeviceName>,
}

pub(super) struct Fleet {
    own_name: DeviceName,
    is_guest: bool,
    /// The serial of a name that has no sighting here. It should differ from run to run.
    first_serial: u64,
    held: BTreeMap<DeviceName, Held>,
    links: BTreeMap<DeviceName, Link>,
}

impl Fleet {
    pub fn new(own_name: DeviceName, is_guest: bool, first_serial: u64) -> Self {
        Self {
            own_name,
            is_guest,
            first_serial,
            held: BTreeMap::new(),
            links: BTreeMap::new(),
        }
    }

    pub fn handle_connected(&mut self, name: &DeviceName, part: Part) {
        let older = self.links.remove(name);
        let mut link = Link {
            part,
            blocked: older.as_ref().is_some_and(|older| older.blocked),
            introduced: false,
            health: None,
            due: BTreeSet::new(),
        };
        if part != Part::Release1 {
            link.due.insert(self.own_name.clone());
        }
        link.due.extend(
            older
                .into_iter()
                .filter(|older| older.part == part)
                .flat_map(|older| older.due),
        );
        self.links.insert(name.clone(), link);
    }

    pub fn handle_disconnected(&mut self, name: &DeviceName, parting: Parting, now: Duration) {
        let Some(link) = self.links.remove(name).filter(|link| !link.blocked) else {
            return;
        };
        match (parting, link.part) {
            (Parting::Lost { silent_for }, _) => self.lose(name, silent_for, now),
            // This makes its other neighbours speak for it.
            (Parting::Swapped, Part::Release1) => self.lose(name, Duration::ZERO, now),
            (Parting::Swapped, _) => {}
        }
    }

    /// The caller drops sightings of names that the roster does not list.
    pub fn handle_sighting(&mut self, from: &DeviceName, mut sighting: Sighting, now: Duration) {
        let Some(link) = self.links.get_mut(from).filter(|link| !link.blocked) else {
            return;
        };
        sighting.health.iter_mut().for_each(Health::tidy);
        let is_of_sender = sighting.name == *from;
        if link.part != Part::Member {
            if is_of_sender {
                link.health = sighting.health;
            }
            return;
        }
        let held_rank = self
            .held
            .get(&sighting.name)
            .map(|held| held.sighting.rank());
        // A newcomer whose latest sighting had come by another way has had the group's too.
        let is_introduction = is_of_sender && !std::mem::replace(&mut link.introduced, true);
        if is_introduction && held_rank != Some(sighting.rank()) && !self.is_guest {
            link.due.extend(self.held.keys().cloned());
        }
        if held_rank < Some(sighting.rank()) {
            self.hold(sighting, Some(from), now);
        } else if let Some(held) = self.held.get_mut(&sighting.name)
            && held_rank == Some(sighting.rank())
            && !held.senders.contains(from)
        {
            held.senders.push(from.clone());
        }
    }

    /// Says whether a `block` fault cuts the link to a neighbour.
    pub fn set_blocked(&mut self, name: &DeviceName, blocked: bool, now: Duration) {
        let Some(link) = self
            .links
            .get_mut(name)
            .filter(|link| link.blocked != blocked)
        else {
            return;
        };
        link.blocked = blocked;
        let part = link.part;
        match blocked {
            true => self.lose(name, Duration::ZERO, now),
            false => self.handle_connected(name, part),
        }
    }

    /// Makes the sightings that are due, and drops those of names that are no longer listed.
    pub fn handle_tick(
        &mut self,
        health: Health,
        is_listed: impl Fn(&DeviceName) -> bool,
        now: Duration,
    ) {
        let own = (self.own_name.clone(), Some(health));
        let spoken_for = self.links.iter().filter(|(_, link)| match link.part {
            _ if link.blocked || self.is_guest => false,
            Part::Member => false,
            Part::Guest => link.health.is_some(),
            Part::Release1 => true,
        });
        let spoken_for = spoken_for.map(|(name, link)| (name.clone(), link.health.clone()));
        let due: Vec<_> = std::iter::once(own)
            .chain(spoken_for)
            .filter(|(name, health)| self.needs_sighting(name, health.as_ref(), now))
            .collect();
        if due.is_empty() {
            return;
        }
        self.held
            .retain(|name, _| *name == self.own_name || is_listed(name));
        let running = self.held.values().filter(|held| held.is_current(now));
        let period = u16::try_from(running.count() / SIGHTINGS_A_SECOND).unwrap_or(u16::MAX);
        for (name, health) in due {
            let held = self.held.get(&name);
            let sighting = Sighting {
                serial: held.map_or(self.first_serial, |held| {
                    held.sighting.serial.saturating_add(1)
                }),
                name,
                lost: false,
                age_seconds: 0,
                period_seconds: period.max(SHORTEST_PERIOD_SECONDS),
                health,
            };
            self.hold(sighting, None, now);
        }
    }

    /// The neighbours for which [`take_due`](Self::take_due) has something.
    pub fn links_with_due(&self) -> impl Iterator<Item = &DeviceName> {
        let is_due = |link: &Link| !link.blocked && !link.due.is_empty();
        (self.links.iter()).filter_map(move |(name, link)| is_due(link).then_some(name))
    }

    /// What to send to a neighbour now.
    pub fn take_due(&mut self, to: &DeviceName, now: Duration) -> Vec<Sighting> {
        let link = self.links.get_mut(to).filter(|link| !link.blocked);
        let due = link.map(|link| std::mem::take(&mut link.due));
        let aged = |held: &Held| Sighting {
            age_seconds: seconds(held.age(now)),
            ..held.sighting.clone()
        };
        let names = due.into_iter().flatten();
        names
            .filter_map(|name| self.held.get(&name).map(aged))
            .collect()
    }

    /// Whether news of a device should have come, and has not. A guest expects none.
    pub fn misses(&self, name: &DeviceName, now: Duration) -> bool {
        let is_current = |name| self.held.get(name).is_some_and(|held| held.is_current(now));
        !self.is_guest && self.held.contains_key(&self.own_name) && !is_current(name)
    }

    pub fn news_of(&self, name: &DeviceName, now: Duration) -> News {
        let held = self.held.get(name);
        let health = held.and_then(|held| held.sighting.health.clone());
        if let Some(link) = self.links.get(name).filter(|link| !link.blocked) {
            return News {
                silent_for: Some(Duration::ZERO),
                via: None,
                health: match link.part {
                    Part::Member => health,
                    Part::Guest | Part::Release1 => link.health.clone(),
                },
            };
        }
        let current = held.filter(|held| held.is_current(now));
        let senders = current.into_iter().flat_map(|held| &held.senders);
        // One that was swapped for another still names a way, if no present neighbour does.
        let via = (senders.filter(|sender| *sender != name))
            .min_by_key(|sender| !self.links.contains_key(sender));
        News {
            silent_for: held.map(|held| held.age(now)),
            via: via.cloned(),
            health,
        }
    }

    fn needs_sighting(&self, name: &DeviceName, health: Option<&Health>, now: Duration) -> bool {
        self.held.get(name).is_none_or(|held| {
            let is_wrong = held.sighting.lost || held.sighting.health.as_ref() != health;
            let period = held.sighting.period();
            held.age(now) >= period / if is_wrong { CHANGES_A_PERIOD } else { 1 }
        })
    }

    fn lose(&mut self, name: &DeviceName, silent_for: Duration, now: Duration) {
        for held in self.held.values_mut() {
            held.senders.retain(|sender| sender != name);
        }
        if let Some(held) = self.held.get(name).filter(|held| !held.sighting.lost) {
            let sighting = Sighting {
                lost: true,
                age_seconds: seconds(held.age(now).min(silent_for)),
                ..held.sighting.clone()
            };
            self.hold(sighting, None, now);
        }
    }

    /// Keeps `sighting` in place of any other of its name, and passes it on.
    fn hold(&mut self, sighting: Sighting, sender: Option<&DeviceName>, now: Duration) {
        let name = sighting.name.clone();
        let is_own = name == self.own_name;
        for (neighbour, link) in &mut self.links {
            let is_told = match link.part {
                Part::Member => is_own || !self.is_guest,
                Part::Guest => is_own,
                Part::Release1 => false,
            };
            if is_told && sender != Some(neighbour) {
                link.due.insert(name.clone());
            }
        }
        let senders = sender.into_iter().cloned().collect();
        self.held.insert(
            name,
            Held {
                sighting,
                at: now,
                senders,
            },
        );
    }
}

fn seconds(time: Duration) -> u32 {
    time.as_secs().try_into().unwrap_or(u32::MAX)
}

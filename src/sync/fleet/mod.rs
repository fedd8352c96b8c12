//! Which devices are running and how they are doing, whether or not they are neighbours.
//!
//! Each member makes a [`Sighting`] of itself at intervals and when its health changes, and the
//! members pass it on. The interval grows with the group, so a link carries about two sightings a
//! second at most. A guest passes nothing on, so its neighbours make its sightings from the health
//! that it tells them. Whoever loses a link marks that device's sighting as lost, and a device that still runs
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

pub(crate) use sighting::{Health, Sighting};

use crate::device::DeviceName;

/// How often [`Fleet::handle_tick`] is called, and what is due is sent.
pub(crate) const FLEET_TICK: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD_SECONDS: u16 = 10;
const SIGHTINGS_A_SECOND: usize = 2;
/// A change of health waits for this fraction of the period, which bounds the cost of a device that flaps.
const CHANGES_A_PERIOD: u32 = 10;
/// What a sighting may take to cross the group.
const MAX_TRANSIT: Duration = Duration::from_secs(10);

/// How a link ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Parting {
    /// One side made room for another neighbour, so both still run.
    Swapped,
    Lost {
        silent_for: Duration,
    },
}

/// What is known of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct News {
    /// How long ago it was last known to be running.
    pub silent_for: Option<Duration>,
    /// The neighbour that brings current news of it, unless it is a neighbour itself.
    pub via: Option<DeviceName>,
    /// The latest that it told, which may be old.
    pub health: Option<Health>,
}

/// The latest sighting of a device, and how it came here.
struct Record {
    sighting: Sighting,
    /// When the sighting had the age that it states.
    recorded_at: Duration,
    /// The neighbours that sent it, the earliest first.
    senders: Vec<DeviceName>,
}

impl Record {
    fn age(&self, now: Duration) -> Duration {
        Duration::from_secs(self.sighting.age_seconds.into()) + now.saturating_sub(self.recorded_at)
    }

    fn is_current(&self, now: Duration) -> bool {
        !self.sighting.lost && self.age(now) <= 2 * self.sighting.period() + MAX_TRANSIT
    }
}

struct Link {
    /// A guest tells only its own health, and is told only this device's.
    is_guest: bool,
    /// Whether a `block` fault cuts it. Nothing is then sent or taken.
    blocked: bool,
    /// Whether the neighbour has yet sent a sighting of itself.
    introduced: bool,
    /// What the neighbour last told of itself, if it is a guest.
    guest_health: Option<Health>,
    /// The names whose sightings it has yet to be sent.
    due: BTreeSet<DeviceName>,
}

pub(crate) struct Fleet {
    own_name: DeviceName,
    is_guest: bool,
    /// The serial of a name that has no sighting here. It should differ from run to run.
    first_serial: u64,
    records: BTreeMap<DeviceName, Record>,
    links: BTreeMap<DeviceName, Link>,
}

impl Fleet {
    pub fn new(own_name: DeviceName, is_guest: bool, first_serial: u64) -> Self {
        Self {
            own_name,
            is_guest,
            first_serial,
            records: BTreeMap::new(),
            links: BTreeMap::new(),
        }
    }

    pub fn handle_connected(&mut self, name: &DeviceName, is_guest: bool) {
        let older = self.links.remove(name);
        let blocked = older.as_ref().is_some_and(|older| older.blocked);
        let same_role = older.filter(|older| older.is_guest == is_guest);
        let mut due = same_role.map(|older| older.due).unwrap_or_default();
        due.insert(self.own_name.clone());
        let link = Link {
            is_guest,
            blocked,
            introduced: false,
            guest_health: None,
            due,
        };
        self.links.insert(name.clone(), link);
    }

    pub fn handle_disconnected(&mut self, name: &DeviceName, parting: Parting, now: Duration) {
        if self.links.remove(name).is_some_and(|link| !link.blocked)
            && let Parting::Lost { silent_for } = parting
        {
            self.mark_lost(name, silent_for, now);
        }
    }

    /// The caller drops sightings of names that the roster does not list.
    pub fn handle_sighting(&mut self, from: &DeviceName, mut sighting: Sighting, now: Duration) {
        let Some(link) = self.links.get_mut(from).filter(|link| !link.blocked) else {
            return;
        };
        sighting.health.sanitise();
        let is_of_sender = sighting.name == *from;
        if link.is_guest {
            if is_of_sender {
                link.guest_health = Some(sighting.health);
            }
            return;
        }
        let recorded_rank = self
            .records
            .get(&sighting.name)
            .map(|record| record.sighting.rank());
        // A new neighbour is sent every sighting, unless its own had already come by another way:
        // it is then connected to the group, and has them.
        let is_introduction = is_of_sender && !std::mem::replace(&mut link.introduced, true);
        if is_introduction && recorded_rank != Some(sighting.rank()) && !self.is_guest {
            link.due.extend(self.records.keys().cloned());
        }
        if recorded_rank < Some(sighting.rank()) {
            self.record_and_forward(sighting, Some(from), now);
        } else if let Some(record) = self.records.get_mut(&sighting.name)
            && recorded_rank == Some(sighting.rank())
            && !record.senders.contains(from)
        {
            record.senders.push(from.clone());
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
        let is_guest = link.is_guest;
        match blocked {
            true => self.mark_lost(name, Duration::ZERO, now),
            false => self.handle_connected(name, is_guest),
        }
    }

    /// Makes the sightings that are due, and drops those of names that are no longer listed.
    pub fn handle_tick(
        &mut self,
        health: Health,
        is_listed: impl Fn(&DeviceName) -> bool,
        now: Duration,
    ) {
        let guests = (self.links.iter())
            .filter(|(_, link)| !link.blocked && !self.is_guest)
            .filter_map(|(name, link)| Some((name.clone(), link.guest_health.clone()?)));
        let due: Vec<_> = std::iter::once((self.own_name.clone(), health))
            .chain(guests)
            .filter(|(name, health)| self.needs_sighting(name, health, now))
            .collect();
        if due.is_empty() {
            return;
        }
        self.records
            .retain(|name, _| *name == self.own_name || is_listed(name));
        let period =
            u16::try_from(self.running(now).len() / SIGHTINGS_A_SECOND).unwrap_or(u16::MAX);
        for (name, health) in due {
            let record = self.records.get(&name);
            let sighting = Sighting {
                serial: record.map_or(self.first_serial, |record| {
                    record.sighting.serial.saturating_add(1)
                }),
                name,
                lost: false,
                age_seconds: 0,
                period_seconds: period.max(SHORTEST_PERIOD_SECONDS),
                health,
            };
            self.record_and_forward(sighting, None, now);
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
        let aged = |record: &Record| Sighting {
            age_seconds: seconds(record.age(now)),
            ..record.sighting.clone()
        };
        let names = due.into_iter().flatten();
        names
            .filter_map(|name| self.records.get(&name).map(aged))
            .collect()
    }

    /// Whether news of a device should have come, and has not. A guest expects none.
    pub fn is_overdue(&self, name: &DeviceName, now: Duration) -> bool {
        let is_current = |name| {
            self.records
                .get(name)
                .is_some_and(|record| record.is_current(now))
        };
        !self.is_guest && self.records.contains_key(&self.own_name) && !is_current(name)
    }

    /// The devices of which there is current news.
    pub fn running(&self, now: Duration) -> BTreeSet<&DeviceName> {
        let current = (self.records.iter()).filter(|(_, record)| record.is_current(now));
        current.map(|(name, _)| name).collect()
    }

    pub fn news_of(&self, name: &DeviceName, now: Duration) -> News {
        let record = self.records.get(name);
        let health = record.map(|record| record.sighting.health.clone());
        if let Some(link) = self.links.get(name).filter(|link| !link.blocked) {
            return News {
                silent_for: Some(Duration::ZERO),
                via: None,
                health: match link.is_guest {
                    true => link.guest_health.clone(),
                    false => health,
                },
            };
        }
        let current = record.filter(|record| record.is_current(now));
        let senders = current.into_iter().flat_map(|record| &record.senders);
        // A present neighbour is preferred to one that has since been swapped for another.
        let via = (senders.filter(|sender| *sender != name))
            .min_by_key(|sender| !self.links.contains_key(sender));
        News {
            silent_for: record.map(|record| record.age(now)),
            via: via.cloned(),
            health,
        }
    }

    fn needs_sighting(&self, name: &DeviceName, health: &Health, now: Duration) -> bool {
        self.records.get(name).is_none_or(|record| {
            let has_changed = record.sighting.lost || record.sighting.health != *health;
            let period = record.sighting.period();
            record.age(now) >= period / if has_changed { CHANGES_A_PERIOD } else { 1 }
        })
    }

    fn mark_lost(&mut self, name: &DeviceName, silent_for: Duration, now: Duration) {
        for record in self.records.values_mut() {
            record.senders.retain(|sender| sender != name);
        }
        if let Some(record) = self
            .records
            .get(name)
            .filter(|record| !record.sighting.lost)
        {
            let sighting = Sighting {
                lost: true,
                age_seconds: seconds(record.age(now).min(silent_for)),
                ..record.sighting.clone()
            };
            self.record_and_forward(sighting, None, now);
        }
    }

    /// Keeps `sighting` in place of any other of its name, and passes it on.
    fn record_and_forward(
        &mut self,
        sighting: Sighting,
        sender: Option<&DeviceName>,
        now: Duration,
    ) {
        let name = sighting.name.clone();
        let is_own = name == self.own_name;
        for (neighbour, link) in &mut self.links {
            let is_told = is_own || !(link.is_guest || self.is_guest);
            if is_told && sender != Some(neighbour) {
                link.due.insert(name.clone());
            }
        }
        let senders = sender.into_iter().cloned().collect();
        self.records.insert(
            name,
            Record {
                sighting,
                recorded_at: now,
                senders,
            },
        );
    }
}

fn seconds(time: Duration) -> u32 {
    time.as_secs().try_into().unwrap_or(u32::MAX)
}

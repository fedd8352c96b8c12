//! Which devices are running, where, and how they are doing, whether or not they are neighbours.
//!
//! Each member makes a [`Sighting`] of itself at intervals and when its health changes, and the
//! members pass it on. The interval grows with the group, so a link carries about two sightings a
//! second at most. A guest passes nothing on, so its neighbours make its sightings from the health
//! that it tells them. Whoever loses a link marks that device's sighting as lost, and a device that still runs
//! answers with a new one.
//!
//! A health that has not changed travels as its hash, and whoever does not know a hash asks for the
//! whole. Members also tell all their neighbours the addresses at which members had links.
//!
//! Nothing here does I/O. Time is a [`Duration`] since the start.

mod addresses;
mod health;
mod job;
mod memory;
mod message;
mod moment;
mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

pub use self::job::{JobDescription, JobKind, JobState};
#[cfg(test)]
pub(crate) use self::message::{MemberAddress, SentHealth};
use self::{
    addresses::{AddressChange, Addresses, RENEWAL},
    health::Report,
    moment::Moment,
    record::{Form, Record},
};
pub(crate) use self::{
    health::Health,
    job::{JobHealth, MAX_DESCRIPTION_BYTES, MAX_JOBS, plain_failure},
    memory::FleetMemory,
    message::{FleetMessage, Sighting},
    moment::seconds,
};
use crate::device::DeviceName;

/// How often [`Fleet::handle_tick`] is called, and what is due is sent.
pub(crate) const FLEET_TICK: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD_SECONDS: u16 = 10;
const SIGHTINGS_A_SECOND: usize = 2;
/// A change of health waits for this fraction of the period, which bounds the cost of a device that flaps.
const CHANGES_A_PERIOD: u32 = 10;

/// How a link ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Parting {
    /// One side made room for another neighbour, so both still run.
    Swapped,
    Lost {
        silent_for: Duration,
    },
}

/// What this device has to say of itself.
#[derive(Clone, Default)]
pub(crate) struct OwnNews {
    pub health: Health,
    /// For each job, how long ago it last succeeded.
    pub success_ages_seconds: Vec<Option<u32>>,
}

/// What is known of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct News {
    /// How long ago it was last known to be running.
    pub silent_for: Option<Duration>,
    /// The neighbour that brings current news of it, unless it is a neighbour itself.
    pub via: Option<DeviceName>,
    /// The latest that it told.
    pub health: Option<Arc<Health>>,
    /// Whether `health` can be taken to hold still.
    pub is_current: bool,
    /// For each job, how long ago it last succeeded, as far as that is known.
    pub success_ages: Vec<Option<Duration>>,
}

#[derive(Default)]
struct Link {
    /// A guest tells only its own health, and is told only this device's and members' addresses.
    is_guest: bool,
    /// Whether a `block` fault cuts it. Nothing is then sent or taken.
    blocked: bool,
    /// Whether the neighbour has yet sent a sighting of itself.
    introduced: bool,
    /// What the neighbour last told of itself.
    report: Option<Report>,
    due: Due,
}

/// What a neighbour has yet to be sent.
#[derive(Default)]
struct Due {
    sightings: BTreeMap<DeviceName, Form>,
    wanted_healths: BTreeSet<DeviceName>,
    addresses: BTreeSet<(DeviceName, IpAddr)>,
}

impl Due {
    fn add_sighting(&mut self, name: &DeviceName, form: Form) {
        let due = self.sightings.entry(name.clone()).or_insert(form);
        *due = form.max(*due);
    }

    fn is_empty(&self) -> bool {
        self.sightings.is_empty() && self.wanted_healths.is_empty() && self.addresses.is_empty()
    }
}

pub(crate) struct Fleet {
    own_name: DeviceName,
    is_guest: bool,
    /// The serial of a name that has no sighting here. It should differ from run to run.
    first_serial: u64,
    records: BTreeMap<DeviceName, Record>,
    addresses: Addresses,
    links: BTreeMap<DeviceName, Link>,
    memory_revision: u64,
    /// When an address was first renewed since renewals last raised the revision.
    renewed_at: Option<Duration>,
}

impl Fleet {
    pub fn new(own_name: DeviceName, is_guest: bool, first_serial: u64) -> Self {
        Self {
            own_name,
            is_guest,
            first_serial,
            records: BTreeMap::new(),
            addresses: Addresses::default(),
            links: BTreeMap::new(),
            memory_revision: 0,
            renewed_at: None,
        }
    }

    /// Takes in what an earlier run knew. It comes before any link.
    pub fn recall(&mut self, memory: FleetMemory, now: Duration) {
        let devices = memory.devices.into_iter();
        (self.records).extend(devices.map(|(name, device)| (name, device.into())));
        for seen in &memory.addresses {
            self.addresses.merge(seen, now);
        }
    }

    pub fn memory(&self, now: Duration) -> FleetMemory {
        let others = (self.records.iter()).filter(|(name, _)| **name != self.own_name);
        FleetMemory {
            devices: others
                .map(|(name, record)| (name.clone(), record.to_remembered()))
                .collect(),
            addresses: (self.addresses.keys())
                .filter_map(|(name, address)| self.addresses.get(name, address, now))
                .collect(),
        }
    }

    /// Rises from 0 whenever the [`memory`](Self::memory) is worth saving again.
    pub fn memory_revision(&self) -> u64 {
        self.memory_revision
    }

    pub fn handle_connected(&mut self, name: &DeviceName, is_guest: bool) {
        let older = self.links.remove(name);
        let blocked = older.as_ref().is_some_and(|older| older.blocked);
        let same_role = older.filter(|older| older.is_guest == is_guest);
        let mut due = same_role.map(|older| older.due).unwrap_or_default();
        due.add_sighting(&self.own_name, Form::Whole);
        if !self.is_guest {
            let addresses = self.addresses.keys();
            due.addresses = addresses.map(|(name, at)| (name.clone(), at)).collect();
        }
        let link = Link {
            is_guest,
            blocked,
            due,
            ..Link::default()
        };
        self.links.insert(name.clone(), link);
    }

    /// Says where a neighbour's link leads: when it opens, and at each tick.
    pub fn handle_link_address(&mut self, name: &DeviceName, address: IpAddr, now: Duration) {
        let is_member = self.links.get(name).is_some_and(|link| !link.is_guest);
        if is_member && self.addresses.is_due(name, address, now) {
            let seen = message::MemberAddress {
                name: name.clone(),
                address,
                age_seconds: 0,
            };
            self.record_address(seen, None, now);
        }
    }

    pub fn handle_disconnected(&mut self, name: &DeviceName, parting: Parting, now: Duration) {
        let Some(link) = self.links.remove(name).filter(|link| !link.blocked) else {
            return;
        };
        // What a guest said last may be waiting for the next tick.
        let recorded = self.records.get(name).map(|record| record.report.hash);
        if let Some(report) = link.report.filter(|it| recorded != Some(it.hash))
            && link.is_guest
        {
            self.make_sightings(vec![(name.clone(), report)], now);
        }
        if let Parting::Lost { silent_for } = parting {
            self.mark_lost(name, silent_for, now);
        }
    }

    /// The caller drops sightings of names that the roster does not list, and addresses of those
    /// that are revoked or guests.
    pub fn handle_message(&mut self, from: &DeviceName, message: FleetMessage, now: Duration) {
        let Some(link) = self.links.get_mut(from).filter(|link| !link.blocked) else {
            return;
        };
        match message {
            FleetMessage::Sighting(sighting) if link.is_guest && sighting.name != *from => {}
            FleetMessage::Sighting(sighting) => self.handle_sighting(from, sighting, now),
            FleetMessage::HealthWanted(name) => {
                let is_told = name == self.own_name || !(link.is_guest || self.is_guest);
                if is_told && self.records.contains_key(&name) {
                    link.due.add_sighting(&name, Form::Whole);
                }
            }
            FleetMessage::Address(_) if link.is_guest => {}
            FleetMessage::Address(seen) => self.record_address(seen, Some(from), now),
        }
    }

    fn handle_sighting(&mut self, from: &DeviceName, sighting: Sighting, now: Duration) {
        let Some(link) = self.links.get_mut(from) else {
            return;
        };
        let (name, rank) = (sighting.name, (sighting.serial, sighting.lost));
        let is_of_sender = name == *from;
        let recorded = self.records.get_mut(&name);
        let recorded_rank = recorded.as_deref().map(Record::rank);
        let recorded = recorded.map(|record| {
            if record.rank() == rank && !link.is_guest && !record.senders.contains(from) {
                record.senders.push(from.clone());
            }
            &record.report
        });
        // A guest has only a member's own word, whose serial starts afresh with each run.
        let is_newer = recorded_rank < Some(rank) || (self.is_guest && is_of_sender);
        if !is_newer && !is_of_sender {
            return;
        }
        let report = match sighting.health {
            message::SentHealth::Whole(health) => Some(Report::new(health)),
            message::SentHealth::Hash(hash) => (recorded.into_iter().chain(&link.report))
                .find(|report| report.hash == hash)
                .cloned(),
        };
        let Some(report) = report else {
            link.due.wanted_healths.insert(name);
            return;
        };
        let report = report.with_successes(&sighting.success_ages_seconds, now);
        if is_of_sender && !sighting.lost {
            link.report = Some(report.clone());
        }
        if link.is_guest {
            return;
        }
        // A new neighbour is sent every sighting, unless its own had already come by another way:
        // it is then connected to the group, and has them.
        let is_introduction = is_of_sender && !mem::replace(&mut link.introduced, true);
        if is_introduction && recorded_rank != Some(rank) && !self.is_guest {
            (self.records.keys()).for_each(|name| link.due.add_sighting(name, Form::Whole));
        }
        if is_newer {
            let record = Record {
                serial: sighting.serial,
                lost: sighting.lost,
                seen: sighting.age_seconds.map(|age| Moment::ago(age, now)),
                period_seconds: sighting.period_seconds,
                report,
                senders: vec![from.clone()],
            };
            self.record_and_forward(name, record);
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

    /// Drops the sightings of names that are no longer listed, and the addresses that have grown
    /// old or are no member's.
    pub fn prune(
        &mut self,
        is_listed: impl Fn(&DeviceName) -> bool,
        is_member: impl Fn(&DeviceName) -> bool,
        now: Duration,
    ) {
        let before = self.records.len();
        self.records
            .retain(|name, _| *name == self.own_name || is_listed(name));
        let has_dropped = self.addresses.prune(is_member, now) || self.records.len() != before;
        self.memory_revision += u64::from(has_dropped);
    }

    /// Makes the sightings that are due.
    pub fn handle_tick(&mut self, own: OwnNews, now: Duration) {
        let is_old = |at: &mut Duration| now.saturating_sub(*at) >= RENEWAL;
        self.memory_revision += u64::from(self.renewed_at.take_if(is_old).is_some());

        let own = Report::new(own.health).with_successes(&own.success_ages_seconds, now);
        let guests = (self.links.iter())
            .filter(|(_, link)| link.is_guest && !link.blocked && !self.is_guest)
            .filter_map(|(name, link)| Some((name, link.report.as_ref()?)));
        let due: Vec<_> = std::iter::once((&self.own_name, &own))
            .chain(guests)
            .filter(|(name, report)| self.needs_sighting(name, report, now))
            .map(|(name, report)| (name.clone(), report.clone()))
            .collect();
        if !due.is_empty() {
            self.make_sightings(due, now);
        }
    }

    fn make_sightings(&mut self, due: Vec<(DeviceName, Report)>, now: Duration) {
        let period =
            u16::try_from(self.running(now).len() / SIGHTINGS_A_SECOND).unwrap_or(u16::MAX);
        for (name, report) in due {
            let last = self.records.get(&name);
            let record = Record {
                serial: last.map_or(self.first_serial, |last| last.serial.saturating_add(1)),
                lost: false,
                seen: Some(Moment::at(now)),
                period_seconds: period.max(SHORTEST_PERIOD_SECONDS),
                report,
                senders: Vec::new(),
            };
            self.record_and_forward(name, record);
        }
    }

    /// The neighbours for which [`take_due`](Self::take_due) has something.
    pub fn links_with_due(&self) -> impl Iterator<Item = &DeviceName> {
        let is_due = |link: &Link| !link.blocked && !link.due.is_empty();
        (self.links.iter()).filter_map(move |(name, link)| is_due(link).then_some(name))
    }

    /// What to send to a neighbour now.
    pub fn take_due(&mut self, to: &DeviceName, now: Duration) -> Vec<FleetMessage> {
        let Some(link) = self.links.get_mut(to).filter(|link| !link.blocked) else {
            return Vec::new();
        };
        let due = mem::take(&mut link.due);
        let sightings = due.sightings.into_iter().filter_map(|(name, form)| {
            let mut record = self.records.get(&name)?.clone();
            if link.is_guest {
                record.report = record.report.without_jobs();
            }
            Some(record.to_sighting(name, form, now))
        });
        let addresses = due.addresses.iter();
        let addresses = addresses.filter_map(|(name, at)| self.addresses.get(name, *at, now));
        let wanted = due.wanted_healths.into_iter();
        (sightings.map(FleetMessage::Sighting))
            .chain(wanted.map(FleetMessage::HealthWanted))
            .chain(addresses.map(FleetMessage::Address))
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

    /// Where members had links within the last day, by name.
    pub fn member_addresses(&self) -> impl Iterator<Item = (&DeviceName, IpAddr)> {
        self.addresses.keys()
    }

    pub fn news_of(&self, name: &DeviceName, now: Duration) -> News {
        let record = self.records.get(name);
        let current = record.filter(|record| record.is_current(now));
        let link = self.links.get(name).filter(|link| !link.blocked);
        let first_hand = link.and_then(|link| link.report.as_ref());
        let report = first_hand.or(record.map(|record| &record.report));
        let senders = current.into_iter().flat_map(|record| &record.senders);
        // A present neighbour is preferred to one that has since been swapped for another.
        let via = (senders.filter(|sender| *sender != name && link.is_none()))
            .min_by_key(|sender| !self.links.contains_key(sender));
        News {
            silent_for: match link {
                Some(_) => Some(Duration::ZERO),
                None => record.and_then(|record| record.age(now)),
            },
            via: via.cloned(),
            health: report.map(|report| report.health.clone()),
            is_current: first_hand.is_some() || current.is_some(),
            success_ages: report.map_or(Vec::new(), |it| it.success_ages(now).collect()),
        }
    }

    fn needs_sighting(&self, name: &DeviceName, report: &Report, now: Duration) -> bool {
        self.records.get(name).is_none_or(|record| {
            let has_changed = record.lost || record.report.hash != report.hash;
            let wait = record.period() / if has_changed { CHANGES_A_PERIOD } else { 1 };
            record.age(now).is_none_or(|age| age >= wait)
        })
    }

    fn mark_lost(&mut self, name: &DeviceName, silent_for: Duration, now: Duration) {
        for record in self.records.values_mut() {
            record.senders.retain(|sender| sender != name);
        }
        if let Some(record) = self.records.get(name).filter(|record| !record.lost) {
            let lost = Record {
                lost: true,
                seen: (record.seen).max(Some(Moment::ago(seconds(silent_for), now))),
                senders: Vec::new(),
                ..record.clone()
            };
            self.record_and_forward(name.clone(), lost);
        }
    }

    /// Keeps `record` in place of any other of its name, and passes it on.
    fn record_and_forward(&mut self, name: DeviceName, record: Record) {
        let is_own = name == self.own_name;
        let last = self.records.get(&name).map(|last| &last.report);
        let form = match last {
            Some(last) if last.hash == record.report.hash => Form::Hash,
            _ => Form::Whole,
        };
        if form == Form::Whole && !is_own {
            let health = &record.report.health;
            let is_known = last.is_some_and(|last| last.health.is_remembered_as(health));
            self.memory_revision += u64::from(!is_known);
        }
        for (neighbour, link) in &mut self.links {
            let is_told = is_own || !(link.is_guest || self.is_guest);
            if is_told && !record.senders.contains(neighbour) {
                link.due.add_sighting(&name, form);
            }
        }
        self.records.insert(name, record);
    }

    /// Keeps `seen` if it is news. A member then passes it on.
    fn record_address(
        &mut self,
        seen: message::MemberAddress,
        sender: Option<&DeviceName>,
        now: Duration,
    ) {
        match self.addresses.merge(&seen, now) {
            None => return,
            Some(AddressChange::Added) => self.memory_revision += 1,
            Some(AddressChange::Renewed) => _ = self.renewed_at.get_or_insert(now),
        }
        for (neighbour, link) in &mut self.links {
            if !self.is_guest && !link.blocked && sender != Some(neighbour) {
                link.due.addresses.insert((seen.name.clone(), seen.address));
            }
        }
    }
}

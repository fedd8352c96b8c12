//! The live connections, one to a name, and the rules for a second one.
//!
//! A second connection from the same run comes of dialling each other at once, or of one side
//! having given the first up. Both sides keep the newer, by the same count.
//!
//! One from another run is taken for a restart, and replaces the first at once. A dead run never
//! comes back, so one that does proves that the name runs twice. It is refused for as long as the
//! other stays connected, so the two do not keep replacing each other.

use std::{
    collections::{BTreeMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{
    DeviceReport, LinkControl, Problem,
    control::{Farewell, RunId},
    diagnosis::Diagnoses,
    joining::Relay,
    link::Ending,
    problem::NO_ADDRESS,
    tls::IDLE_TIMEOUT_MS,
};
use crate::{
    device::DeviceName,
    sync::{Fleet, FleetMemory, FleetMessage, Mesh, MeshAction, OwnNews, Parting},
    trust::Roster,
};

/// The most guests that are connected at once. The rest of the connections are kept for members.
const MAX_GUESTS: usize = 768;
/// How many replaced runs of one name are remembered.
const MAX_REPLACED: usize = 8;

#[derive(Clone)]
pub(super) struct Neighbour {
    pub control: LinkControl,
    pub run: RunId,
    /// From the hello of the side with the lesser name.
    pub serial: u64,
    pub is_guest: bool,
    /// Makes the session tell the device that it runs twice.
    pub twin_seen: Arc<Notify>,
    /// Makes the session send the fleet's news that is due.
    pub news_due: Arc<Notify>,
    pub relay: Relay,
}

pub(super) struct Neighbours {
    pub diagnoses: Diagnoses,
    replaced: BTreeMap<DeviceName, VecDeque<RunId>>,
    mesh: Mesh<Neighbour>,
    /// Guests take no place in the mesh.
    guests: BTreeMap<DeviceName, Neighbour>,
    fleet: Fleet,
    started: Instant,
}

impl Neighbours {
    pub fn new(seed: u64, roster: &Roster, fleet: Fleet) -> Self {
        let mut mesh = Mesh::new(seed);
        mesh.recall(&roster.latest_neighbours());
        mesh.recall_heard(roster.last_heard());
        Self {
            diagnoses: Diagnoses::default(),
            replaced: BTreeMap::new(),
            guests: BTreeMap::new(),
            mesh,
            fleet,
            started: Instant::now(),
        }
    }

    pub fn is_connected(&self, name: &DeviceName) -> bool {
        self.get(name).is_some()
    }

    /// The way to `name` for requests to join, if that is a member and connected.
    pub fn relay_to(&self, name: &DeviceName) -> Option<Relay> {
        let member = self.get(name).filter(|neighbour| !neighbour.is_guest);
        member.map(|neighbour| neighbour.relay.clone())
    }

    pub fn is_empty(&self) -> bool {
        !self.mesh.has_neighbours()
    }

    /// Whether a connection to `name` would be of use.
    pub fn wants(&self, name: &DeviceName) -> bool {
        !self.is_connected(name) && self.mesh.wants_neighbours()
    }

    pub fn latest(&self) -> Vec<DeviceName> {
        self.mesh.latest_neighbours()
    }

    pub fn is_long_shot(&self, name: &DeviceName) -> bool {
        self.mesh.is_long_shot(name)
    }

    /// Whether a newcomer may replace the connection that there is, if any.
    pub fn check_newcomer(
        &mut self,
        name: &DeviceName,
        newcomer: &Neighbour,
    ) -> Result<(), Farewell> {
        let Some(present) = self.get(name) else {
            let is_full = newcomer.is_guest && self.guests.len() >= MAX_GUESTS;
            return if is_full {
                Err(Farewell::Evicted)
            } else {
                Ok(())
            };
        };
        if present.run == newcomer.run {
            return (newcomer.serial > present.serial)
                .then_some(())
                .ok_or(Farewell::Redundant);
        }
        if self
            .replaced
            .get(name)
            .is_some_and(|runs| runs.contains(&newcomer.run))
        {
            present.twin_seen.notify_one();
            self.diagnoses.note_problem(name, Problem::RunningTwice);
            return Err(Farewell::Twin);
        }
        Ok(())
    }

    pub fn admit(&mut self, name: &DeviceName, newcomer: Neighbour) -> Result<(), Farewell> {
        self.check_newcomer(name, &newcomer)?;
        self.fleet.handle_connected(name, newcomer.is_guest);
        let run = newcomer.run;
        let older = self.connection(name).cloned();
        if newcomer.is_guest {
            self.mesh.forget(name);
            self.guests.insert(name.clone(), newcomer);
        } else {
            self.guests.remove(name);
            self.mesh
                .handle_connected(name, newcomer, self.started.elapsed());
        }
        match older {
            Some(older) if older.run == run => _ = older.control.close(Farewell::Redundant),
            Some(older) => {
                older.control.close(Farewell::Twin);
                let runs = self.replaced.entry(name.clone()).or_default();
                runs.push_front(older.run);
                runs.truncate(MAX_REPLACED);
            }
            None => {}
        }
        self.diagnoses.note_connected(name);
        self.note_address(name);
        // At once, so that the bound on neighbours holds at every moment.
        while let Some((name, evicted)) = self.mesh.poll_eviction(self.started.elapsed()) {
            self.evict(&name, evicted);
        }
        Ok(())
    }

    /// An admitted connection has ended.
    pub fn remove(&mut self, name: &DeviceName, control: &LinkControl, ending: &Ending) {
        let id = control.connection.stable_id();
        let present = self.connection(name);
        if present.is_none_or(|present| present.control.connection.stable_id() != id) {
            return;
        }
        let now = self.started.elapsed();
        self.fleet.handle_disconnected(name, parting(ending), now);
        match ending {
            _ if self.guests.remove(name).is_some() => {}
            Ending::Said(Farewell::Misbehaved(_))
            | Ending::Heard(Farewell::Evicted | Farewell::Misbehaved(_)) => {
                _ = self.mesh.handle_rejected(name, now)
            }
            _ => self.mesh.handle_disconnected(name, now),
        }
        if let Some(problem) = ending.problem(name, control.address()) {
            self.diagnoses.note_problem(name, problem);
        }
    }

    pub fn hint(&mut self, name: &DeviceName) {
        self.mesh.handle_hint(name, self.started.elapsed());
    }

    pub fn forget(&mut self, name: &DeviceName) {
        self.mesh.forget(name);
    }

    /// Does no harm after a dial that ended in a connection.
    pub fn end_dial(&mut self, name: &DeviceName, problem: Option<Problem>) {
        self.mesh.handle_dial_failed(name, self.started.elapsed());
        if let Some(problem) = problem {
            self.note_failure(name, problem);
        }
    }

    /// A try to connect has failed, which matters only if no other has succeeded.
    pub fn note_failure(&mut self, name: &DeviceName, problem: Problem) {
        if !self.is_connected(name) {
            self.diagnoses.note_problem(name, problem);
        }
    }

    /// Carries out the evictions that are due, and yields the next device to dial.
    pub fn poll_dial(&mut self) -> Option<DeviceName> {
        loop {
            match self.mesh.poll_action(self.started.elapsed())? {
                MeshAction::Dial(name) => return Some(name),
                MeshAction::Evict(name, evicted) => self.evict(&name, evicted),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        Some(self.started + self.mesh.next_deadline()?)
    }

    pub fn handle_news(&mut self, from: &DeviceName, message: FleetMessage) {
        if let FleetMessage::Sighting(sighting) = &message
            && !sighting.lost
            && !self.guests.contains_key(from)
        {
            self.diagnoses.note_same_version(&sighting.name);
        }
        (self.fleet).handle_message(from, message, self.started.elapsed());
    }

    pub fn take_news(&mut self, to: &DeviceName) -> Vec<FleetMessage> {
        self.fleet.take_due(to, self.started.elapsed())
    }

    pub fn memory_revision(&self) -> u64 {
        self.fleet.memory_revision()
    }

    /// What to remember of the fleet, and its revision, unless that is `saved`.
    pub fn memory_newer_than(&self, saved: u64) -> Option<(FleetMemory, u64)> {
        let revision = self.memory_revision();
        (revision != saved).then(|| (self.fleet.memory(self.started.elapsed()), revision))
    }

    pub fn member_addresses(&self) -> impl Iterator<Item = (&DeviceName, IpAddr)> {
        self.fleet.member_addresses()
    }

    pub fn is_roaming(&self, name: &DeviceName) -> bool {
        let news = self.fleet.news_of(name, self.started.elapsed());
        news.health.is_some_and(|health| health.roaming)
    }

    /// Makes the news that is due, and has the sessions send it. Notes who is running, and where.
    pub fn share_health(
        &mut self,
        own: OwnNews,
        blocked: &BTreeMap<DeviceName, bool>,
        roster: &Roster,
    ) {
        let now = self.started.elapsed();
        for (name, &is_blocked) in blocked {
            self.fleet.set_blocked(name, is_blocked, now);
            // A connection outlives a change of its address.
            self.note_address(name);
        }
        let is_member = |name: &_| roster.may_be_member(name);
        self.fleet.prune(|name| roster.lists(name), is_member, now);
        self.fleet.handle_tick(own, now);
        self.mesh.handle_running(&self.fleet.running(now));
        roster.set_last_heard(self.mesh.last_heard());
        let due = self.fleet.links_with_due();
        for neighbour in due.filter_map(|name| self.get(name)) {
            neighbour.news_due.notify_one();
        }
    }

    /// Adds what the group knows of a device, after [`add_connection`](Self::add_connection).
    pub fn add_news(&self, report: &mut DeviceReport) {
        let now = self.started.elapsed();
        report.news = self.fleet.news_of(&report.name, now);
        match (&report.problem, &report.news.via) {
            (Some(Problem::NotNeighbour), None) if self.fleet.is_overdue(&report.name, now) => {
                report.problem = Some(Problem::NotHeard)
            }
            (Some(problem), Some(_)) if problem.is_not_found() => {
                report.problem = Some(Problem::Indirect)
            }
            _ => {}
        }
    }

    /// Adds the device's connection, or why it has none, to what the roster knows of it.
    pub fn add_connection(&self, report: &mut DeviceReport) {
        if report.problem == Some(Problem::Revoked) {
            return;
        }
        if let Some(Neighbour {
            control, is_guest, ..
        }) = self.get(&report.name)
        {
            // The roster may have heard of the name as a guest's, but its certificate decides.
            report
                .access
                .take_if(|access| access.grant().is_some() && !is_guest);
            report.connected = true;
            report.address = Some(control.address()).filter(|at| *at != NO_ADDRESS);
            report.rtt = Some(control.connection.rtt());
            report.problem = self
                .diagnoses
                .problem_while_connected(&report.name)
                .cloned();
        } else if let Some(problem) = self
            .diagnoses
            .problem(&report.name)
            .filter(|problem| is_worth_reporting(report, problem))
        {
            report.problem = Some(problem.clone());
        } else if self.mesh.is_full_mesh() {
            report.problem.get_or_insert(Problem::Connecting);
        } else {
            report.problem.get_or_insert(Problem::NotNeighbour);
        }
    }

    fn note_address(&mut self, name: &DeviceName) {
        let address = self.get(name).map(|neighbour| neighbour.control.address());
        if let Some(address) = address.filter(|address| *address != NO_ADDRESS) {
            (self.fleet).handle_link_address(name, address.ip(), self.started.elapsed());
        }
    }

    fn evict(&mut self, name: &DeviceName, evicted: Neighbour) {
        evicted.control.close(Farewell::Evicted);
        (self.fleet).handle_disconnected(name, Parting::Swapped, self.started.elapsed());
        self.diagnoses.note_problem(name, Problem::NotNeighbour);
    }

    fn connection(&self, name: &DeviceName) -> Option<&Neighbour> {
        self.guests.get(name).or_else(|| self.mesh.connection(name))
    }

    fn get(&self, name: &DeviceName) -> Option<&Neighbour> {
        self.connection(name).filter(|live| live.control.is_open())
    }
}

/// A guest comes and goes as it likes, so its mere absence is no problem.
fn is_worth_reporting(report: &DeviceReport, problem: &Problem) -> bool {
    let is_absence = matches!(
        problem,
        Problem::Unreachable { .. } | Problem::NoAddress | Problem::NoStream
    );
    !(is_absence && report.problem == Some(Problem::GuestAway))
}

fn parting(ending: &Ending) -> Parting {
    let silent_for = match ending {
        Ending::Heard(Farewell::Evicted | Farewell::Redundant) => return Parting::Swapped,
        Ending::Failed(quinn::ConnectionError::TimedOut) => IDLE_TIMEOUT_MS,
        _ => 0,
    };
    let silent_for = Duration::from_millis(silent_for.into());
    Parting::Lost { silent_for }
}

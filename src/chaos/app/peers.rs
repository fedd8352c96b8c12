//! Real peers as a [`Subject`]: their starts, their commits and their crashes.

use std::{collections::BTreeMap, io::ErrorKind, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    host::Host,
    links::{Connection, End, Flight},
};
use crate::{
    Peer,
    chaos::{
        Invariant, MomentKind, Stats, Trace, Violation,
        captions::Writers,
        disk::MemoryDisk,
        outcome::Verdict,
        schedule::Setup,
        step::{Act, PeerId},
        world::{self, Pair, Subject},
    },
    crdt::{DotSet, Replica},
    net::DeviceReport,
    store,
    sync::{Commit, Settings},
    trust::Identity,
};

pub(super) type World = world::World<Peers>;

pub(super) struct Peers {
    pub identities: Vec<Identity>,
    pub connections: BTreeMap<Pair, Connection>,
    pub connections_made: u64,
    /// Notified when a peer has a frame or a commit.
    pub wake: Arc<Notify>,
}

pub(super) struct Process {
    pub peer: Peer,
    host: Arc<Host>,
    /// The peers that it believes itself connected to.
    pub links: BTreeMap<PeerId, End>,
    /// For each message in the trace, by its number, its place there.
    pub traced: BTreeMap<u64, usize>,
    commit: Option<Commit>,
}

pub(super) enum Event {
    Arrive(Flight),
    Committed {
        peer: PeerId,
        life: u32,
    },
    /// Both ends find out that this connection is dead.
    Notice(Pair, Connection),
}

impl Subject for Peers {
    type Process = Process;
    type Disk = MemoryDisk;
    type Event = Event;
    type Judge = Writers;

    fn start(world: &mut World, peer: PeerId) -> Verdict {
        world.machines[peer.0].process = Some(world.new_process(peer)?);
        world.update_links_of(peer);
        Ok(())
    }

    /// A commit in progress lands whole or not at all.
    fn crashed(world: &mut World, peer: PeerId, process: Process) -> Verdict {
        process.peer.crash();
        world.stats.faults += process.peer.peek(|engine| engine.faults().counts());
        let machine = &mut world.machines[peer.0];
        if let Some(commit) = process.commit.filter(|_| machine.rng.bool()) {
            machine.disk.apply(commit);
            world.remark(peer, MomentKind::Commit, "commit landed first");
        }
        world.update_links_of(peer);
        Ok(())
    }

    fn handle(world: &mut World, event: Event) -> Verdict {
        match event {
            Event::Arrive(flight) => return world.arrive(&flight),
            Event::Committed { peer, life } if world.machines[peer.0].life == life => {
                world.committed(peer);
            }
            Event::Committed { .. } => {}
            Event::Notice(pair, connection) => world.notice(pair, connection),
        }
        Ok(())
    }

    fn act(world: &mut World, peer: PeerId, act: &Act) -> Verdict {
        match (act, world.process(peer)) {
            (Act::Faults(spec), Some(process)) => process.peer.set_faults(spec.clone()),
            (Act::Clock(skew), Some(process)) => {
                *process.host.skew.lock() = *skew;
                process
                    .peer
                    .with_engine(|engine, now| engine.handle_time(now));
            }
            _ => {}
        }
        Ok(())
    }

    fn links_changed(world: &mut World) -> Verdict {
        world.peers().for_each(|peer| world.update_links_of(peer));
        Ok(())
    }

    /// What follows takes the peers' tasks, so the stage waits for it.
    fn finish(world: &mut World) -> Verdict {
        world.calm()
    }

    fn distances(world: &World) -> Vec<usize> {
        let known: Vec<_> = world.peers().map(|peer| world.knowledge(peer)).collect();
        let survives = |peer: &PeerId| !world.machines[peer.0].killed;
        let members = || PeerId::all(world.setup.members()).filter(survives);
        let all: [DotSet; 2] = [0, 1].map(|part| {
            let runs = members().flat_map(|peer| known[peer.0][part].runs());
            runs.copied().collect()
        });
        let distance = |own: &[DotSet; 2]| {
            let lacking = (own.iter().zip(&all))
                .flat_map(|(own, all)| all.runs().iter().flat_map(|&run| own.missing(run)));
            let lacking: DotSet = lacking.collect();
            lacking.runs().iter().map(|run| run.len() as usize).sum()
        };
        known.iter().map(distance).collect()
    }

    fn stats(world: &World) -> Stats {
        let mut stats = Stats::default();
        for process in world.machines.iter().flat_map(|machine| &machine.process) {
            stats.faults += process.peer.peek(|engine| engine.faults().counts());
        }
        stats
    }
}

impl World {
    pub(super) fn of_peers(setup: Setup, trace: Option<Trace>) -> Self {
        let identity = |peer: PeerId| {
            Identity::simulated(&peer.name(), setup.first_grant(peer))
                .unwrap_or_else(|error| panic!("{peer} cannot be simulated: {error}"))
        };
        let peers = Peers {
            identities: PeerId::all(setup.peers).map(identity).collect(),
            connections: BTreeMap::new(),
            connections_made: 0,
            wake: Arc::default(),
        };
        Self::new(setup, peers, Writers::default(), trace)
    }

    pub(super) fn process(&self, peer: PeerId) -> Option<&Process> {
        self.machines[peer.0].process.as_ref()
    }

    /// Takes the output of every peer. One that its app has shut down counts as down.
    pub(super) fn pump(&mut self) -> Verdict {
        for peer in self.peers() {
            if self.process(peer).is_some_and(|it| it.peer.has_stopped()) {
                self.crash(peer)?;
            }
            self.transmit(peer);
            let machine = &mut self.machines[peer.0];
            let (life, Some(process)) = (machine.life, &mut machine.process) else {
                continue;
            };
            let begun = process.host.commit.lock().take();
            if begun.is_some() {
                process.commit = begun;
                self.plan(self.setup.disk, Event::Committed { peer, life });
            }
        }
        Ok(())
    }

    /// Two running peers that should hold the same, and do not.
    pub(super) fn unequal(&self) -> Option<(PeerId, PeerId)> {
        let digest = |peer| {
            let process = self.process(peer)?;
            Some(process.peer.peek(|engine| engine.replica().fingerprint()))
        };
        let agrees = |peer, other: PeerId| {
            let status = |process: &Process| {
                (process.peer).peek(|engine| engine.link_status(&self.names[other.0]))
            };
            let status = self.process(peer).and_then(status);
            status.is_some_and(|status| status.apart_for.is_none())
        };
        // A guest keeps what the members lose with their disks.
        let lost_disks = self.stats.mishaps.keys().any(|mishap| mishap.loses_disks());
        let mut members = self.setup.partners(|peer| self.is_up(peer)).into_iter();
        let mut guests = (self.subject.connections.keys())
            .map(|pair| (pair.0, pair.1))
            .filter(|&(_, other)| self.setup.is_guest(other) && !lost_disks);
        (members.find(|&(a, b)| digest(a) != digest(b)))
            .or_else(|| guests.find(|&(a, b)| !(agrees(a, b) && agrees(b, a))))
    }

    /// Whether each running peer has on disk all that it holds. Any that has not hurries to.
    pub(super) fn is_saved(&self) -> bool {
        let processes = self.machines.iter().flat_map(|machine| &machine.process);
        let unsaved = processes.filter(|process| {
            process.peer.with_engine(|engine, _| {
                let ticket = engine.ticket();
                !engine.is_saved(ticket)
            })
        });
        unsaved.count() == 0
    }

    fn new_process(&mut self, peer: PeerId) -> Result<Process, Violation> {
        let others = self.peers().filter(|&other| other != peer);
        let devices = others
            .filter(|&other| !self.setup.is_guest(peer.min(other)))
            .map(|other| self.report_on(other));
        let (mut devices, started_at): (Vec<_>, _) = (devices.collect(), self.true_time());
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        let machine = &mut self.machines[peer.0];
        let host = Arc::new(Host {
            started: Instant::now(),
            started_at,
            skew: Mutex::new(machine.skew),
            rng: Mutex::new(machine.rng.fork()),
            devices,
            commit: Mutex::new(None),
            wake_world: self.subject.wake.clone(),
        });
        let settings = Settings {
            fault_seed: machine.rng.u64(..),
            ..self.setup.settings()
        };
        let cannot_start = |cause: String| {
            Violation::by(peer, Invariant::Conduct, format!("cannot start: {cause}"))
        };
        let replica = (machine.disk.load()).map_err(|error| cannot_start(error.to_string()))?;
        // The first peer stands for the founder.
        let starts_behind = peer.0 > 0 && replica.seen().next().is_none();
        let (identity, faults) = (
            self.subject.identities[peer.0].clone(),
            machine.faults.clone(),
        );
        let handle = Peer::simulated(
            host.clone(),
            identity,
            replica,
            starts_behind,
            settings,
            faults,
        )
        .map_err(|error| cannot_start(error.to_string()))?;
        let is_only_member = self.setup.members() == 1 && !self.setup.is_guest(peer);
        handle.with_engine(|engine, _| engine.set_only_member(is_only_member));
        Ok(Process {
            peer: handle,
            host,
            links: BTreeMap::new(),
            traced: BTreeMap::new(),
            commit: None,
        })
    }

    /// A status calls a device connected only if the engine has a link to it too.
    fn report_on(&self, peer: PeerId) -> DeviceReport {
        DeviceReport {
            name: self.names[peer.0].clone(),
            access: Some(self.subject.identities[peer.0].access().access),
            connected: true,
            address: None,
            rtt: None,
            problem: None,
            news: Default::default(),
        }
    }

    /// A commit that fails may have landed all the same.
    fn committed(&mut self, peer: PeerId) {
        let machine = &mut self.machines[peer.0];
        let Some(process) = &mut machine.process else {
            return;
        };
        let fails = std::mem::take(&mut machine.fails_next_commit);
        if let Some(commit) = (process.commit.take()).filter(|_| !fails || machine.rng.bool()) {
            machine.disk.apply(commit);
        }
        let failure = fails.then(|| store::Error::Io {
            path: "the simulated disk".into(),
            kind: ErrorKind::Other,
            cause: "a planned failure".into(),
        });
        process.peer.handle_commit(failure.map_or(Ok(()), Err));
        let text = if fails { "commit fails" } else { "on disk" };
        self.remark(peer, MomentKind::Commit, text);
    }

    /// The dots that it has seen, and those of them that are removed: in memory, or else on disk.
    fn knowledge(&self, peer: PeerId) -> [DotSet; 2] {
        let of = |replica: &Replica| [replica.seen().collect(), replica.removed().collect()];
        match self.process(peer) {
            Some(process) => process.peer.peek(|engine| of(engine.replica())),
            None => (self.machines[peer.0].disk.load().as_ref())
                .map(of)
                .unwrap_or_default(),
        }
    }
}

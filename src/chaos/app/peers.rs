//! Real peers as a [`Subject`]: how each starts, and meets the wire and the disk.

use std::{io::ErrorKind, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::host::Host;
use crate::{
    chaos::{
        Invariant, Stats, Trace, Violation,
        captions::Writers,
        outcome::Verdict,
        schedule::Setup,
        step::{Act, PeerId},
        world::{self, Driver, Due, MemoryDisk, Subject},
    },
    crdt::{DotSet, Replica},
    history::{Archive, Retention, Shelf},
    net::DeviceReport,
    peer::{Host as _, Peer},
    store,
    sync::{Engine, Guest, LinkId, Now, Settings},
    trust::Identity,
};

pub(super) type World = world::World<Peers>;

pub(super) struct Peers {
    identities: Vec<Identity>,
    retention: Option<Retention>,
    /// The files of each peer's history, which outlast a crash.
    shelves: Vec<Shelf>,
    /// Notified when a peer has a frame or a commit.
    pub wake: Arc<Notify>,
}

pub(super) struct Owed {
    pub member: PeerId,
    pub guest: PeerId,
    /// The member's seen dots, and its removed ones.
    to_guest: [DotSet; 2],
    /// The guest's own live dots.
    to_member: DotSet,
}

pub(super) struct Process {
    pub peer: Peer,
    host: Arc<Host>,
}

impl Subject for Peers {
    type Process = Process;
    type Disk = MemoryDisk;
    type Planned = Due;
    type Judge = Writers;

    fn start(world: &mut World, peer: PeerId) -> Verdict {
        world.machines[peer.0].process = Some(world.new_process(peer)?);
        world.update_links_of(peer)
    }

    fn crashed(world: &mut World, peer: PeerId, process: Process) -> Verdict {
        process.peer.crash();
        process.host.archive.lock().take();
        world.power_off(peer, &process)
    }

    fn handle(world: &mut World, due: Due) -> Verdict {
        match due {
            Due::Arrival(flight) => {
                let message = Some(flight.decode()?).filter(|it| world.gets_through(&flight, it));
                world.follow(&flight, message, |world, message| {
                    world.receive(&flight, message).map(drop)
                })?;
            }
            Due::Notice { peer, other } => _ = world.notice(peer, other),
            Due::Commit(peer) => world.committed(peer),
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
        world.update_links()
    }

    /// Convergence needs the peers' tasks to run, so the stage checks it.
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
        world.engine_stats()
    }
}

impl Driver for Peers {
    fn peek<T>(process: &Process, look: impl FnOnce(&Engine) -> T) -> T {
        process.peer.peek(look)
    }

    /// A real peer reads the clocks of its [`Host`].
    fn with_engine<T>(process: &mut Process, _: Now, act: impl FnOnce(&mut Engine, Now) -> T) -> T {
        process.peer.with_engine(act)
    }

    fn in_reach(world: &mut World, a: PeerId, b: PeerId) -> Verdict {
        world.connect(a, b, World::open_link);
        Ok(())
    }

    fn close_link(process: &mut Process, link: &LinkId, _: Now) {
        process.peer.close_link(link);
    }

    fn writers(writers: &Writers) -> &Writers {
        writers
    }
}

impl World {
    pub(super) fn of_peers(
        setup: Setup,
        retention: Option<Retention>,
        trace: Option<Trace>,
    ) -> Self {
        let identity = |peer: PeerId| {
            Identity::simulated(&peer.name(), setup.first_grant(peer))
                .unwrap_or_else(|error| panic!("{peer} cannot be simulated: {error}"))
        };
        let peers = Peers {
            identities: PeerId::all(setup.peers).map(identity).collect(),
            retention,
            shelves: (0..setup.peers).map(|_| Shelf::in_memory()).collect(),
            wake: Arc::default(),
        };
        Self::new(setup, peers, Writers::default(), trace)
    }

    fn open_link(&mut self, peer: PeerId, other: PeerId) -> Option<LinkId> {
        self.close(peer, other);
        let (identity, wake) = (&self.subject.identities[other.0], self.subject.wake.clone());
        let name = identity.name();
        let guest = (identity.grant().cloned())
            .map(|grant| Guest::new(name.clone(), identity.key().id_bytes(), grant));
        Some(
            self.process(peer)?
                .peer
                .open_link(name.clone(), guest, wake),
        )
    }

    /// Takes the output of every peer. One that its app has shut down counts as down.
    pub(super) fn pump(&mut self) -> Verdict {
        for peer in self.peers() {
            if self.process(peer).is_some_and(|it| it.peer.has_stopped()) {
                self.crash(peer)?;
            }
            if self.trace.is_some()
                && let Some(writer) = self.peek(peer, |engine| engine.replica().writer())
            {
                self.judge.meet(peer, writer);
            }
            self.transmit(peer)?;
            if let Some(commit) = self
                .process(peer)
                .and_then(|it| it.host.commit.lock().take())
            {
                self.begin_commit(peer, commit);
            }
        }
        Ok(())
    }

    /// Two running peers that should hold the same, and do not.
    pub(super) fn unequal(&self) -> Option<(PeerId, PeerId)> {
        let digest = |peer| self.peek(peer, |engine| engine.replica().fingerprint());
        let agrees = |peer, other: PeerId| {
            let status = self.peek(peer, |engine| engine.link_status(&self.names[other.0]));
            status.flatten().is_some_and(|it| it.apart_for.is_none())
        };
        let lost_disks = self.stats.mishaps.keys().any(|mishap| mishap.loses_disks());
        let is_settled =
            |a, b| agrees(a, b) && agrees(b, a) || lost_disks && self.is_paid(&self.owed(a, b));
        let mut members = self.setup.partners(|peer| self.is_up(peer)).into_iter();
        let mut guests = (self.wire.connections.keys())
            .map(|pair| (pair.0, pair.1))
            .filter(|&(_, other)| self.setup.is_guest(other));
        (members.find(|&(a, b)| digest(a) != digest(b)))
            .or_else(|| guests.find(|&(a, b)| !is_settled(a, b)))
    }

    /// What a member and its guest must each come to have of what the other holds now. A guest
    /// keeps what the members lose with their disks, so the two need not become equal.
    pub(super) fn owed(&self, member: PeerId, guest: PeerId) -> Owed {
        let key_id = self.subject.identities[guest.0].author().key_id;
        let own = self.peek(guest, |engine| {
            let dots = engine.replica().entries().map(|(dot, _)| dot);
            dots.filter(|dot| engine.replica().is_of_key(dot.writer, &key_id))
                .collect()
        });
        Owed {
            member,
            guest,
            to_guest: self.knowledge(member),
            to_member: own.unwrap_or_default(),
        }
    }

    pub(super) fn is_paid(&self, owed: &Owed) -> bool {
        let covers = |all: &DotSet, part: &DotSet| {
            (part.runs().iter()).all(|&run| all.missing(run).next().is_none())
        };
        let at_guest = self.knowledge(owed.guest);
        covers(&self.knowledge(owed.member)[0], &owed.to_member)
            && (at_guest.iter().zip(&owed.to_guest)).all(|(all, part)| covers(all, part))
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
        let replica = self.stored(peer)?;
        let machine = &mut self.machines[peer.0];
        let host = Arc::new(Host {
            started: Instant::now(),
            started_at,
            skew: Mutex::new(machine.skew),
            rng: Mutex::new(machine.rng.fork()),
            devices,
            commit: Mutex::new(None),
            archive: Mutex::new(None),
            cut: Mutex::new(None),
            wake_world: self.subject.wake.clone(),
        });
        let settings = Settings {
            fault_seed: machine.rng.u64(..),
            ..self.setup.settings()
        };
        // The first peer stands for the founder.
        let starts_behind = peer.0 > 0 && replica.seen().next().is_none();
        let (identity, faults) = (
            self.subject.identities[peer.0].clone(),
            machine.faults.clone(),
        );
        let shelf = &mut self.subject.shelves[peer.0];
        // A disk that was wiped has no history either.
        if replica.seen().next().is_none() {
            *shelf = Shelf::in_memory();
        }
        let open = |retention| Archive::open(shelf.clone(), retention, &replica, host.wall_clock());
        let (archive, history) = self.subject.retention.map(open).unzip();
        *host.archive.lock() = archive;
        let handle = Peer::simulated(
            host.clone(),
            identity,
            replica,
            starts_behind,
            history,
            settings,
            faults,
        )
        .map_err(|error| {
            Violation::by(peer, Invariant::Conduct, format!("cannot start: {error}"))
        })?;
        let is_only_member = self.setup.members() == 1 && !self.setup.is_guest(peer);
        handle.with_engine(|engine, _| engine.set_only_member(is_only_member));
        let grant_of = |it: &Identity| Some((it.name().clone(), it.grant()?.clone()));
        if !self.setup.is_guest(peer) {
            handle.set_guests(&Vec::from_iter(
                self.subject.identities.iter().filter_map(grant_of),
            ));
        }
        Ok(Process { peer: handle, host })
    }

    /// A status calls a device connected only if the engine has a link to it too.
    fn report_on(&self, peer: PeerId) -> DeviceReport {
        DeviceReport {
            name: self.names[peer.0].clone(),
            access: Some(self.subject.identities[peer.0].access().clone()),
            connected: true,
            address: None,
            rtt: None,
            problem: None,
            news: Default::default(),
        }
    }

    fn committed(&mut self, peer: PeerId) {
        let failure = (!self.end_commit(peer)).then(|| store::Error::Io {
            path: "the simulated disk".into(),
            kind: ErrorKind::Other,
            cause: "a planned failure".into(),
        });
        if let Some(process) = self.process(peer) {
            let cut = process.host.cut.lock().take();
            if let Some((archive, cut)) = process.host.archive.lock().as_mut().zip(cut) {
                archive.handle_commit(cut, failure.is_none());
            }
            process.peer.handle_commit(failure.map_or(Ok(()), Err));
        }
    }

    /// The dots that it has seen, and those of them that are removed: in memory, or else on disk.
    fn knowledge(&self, peer: PeerId) -> [DotSet; 2] {
        let of = |replica: &Replica| [replica.seen().collect(), replica.removed().collect()];
        (self.peek(peer, |engine| of(engine.replica())))
            .or_else(|| self.stored(peer).as_ref().ok().map(of))
            .unwrap_or_default()
    }
}

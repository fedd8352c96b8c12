//! dotset's own sync as a [`Subject`].
//!
//! This is a driver of [`Engine`](crate::engine::Engine), as a real peer is. It decides nothing about
//! sync: it hands over time, messages and finished commits, and tells the judge what it did.

mod finish;
mod flaws;
mod guests;
mod lies;
mod machine;
mod mesh;
mod messages;
mod steps;

use std::time::Duration;

use self::machine::{Device, Process};
use super::{
    Flaw, Invariant, Stats, Topology, Trace, Violation,
    captions::{NamedRun, Writers},
    judge::Judge,
    outcome::Verdict,
    schedule::Setup,
    step::{Act, PeerId},
    world::{self, Driver, Due, MemoryDisk, Subject},
};
use crate::{
    crdt::{Dot, Replica},
    device::DeviceName,
    sync::{Engine, Frame, LinkId, Message, Now},
};

/// More timers than this at one moment mean that some peer spins.
const MAX_TIMERS_AT_ONCE: u32 = 100_000;

pub(super) type World = world::World<Engines>;

pub(super) enum Planned {
    /// Something of this peer's may be due: a timer, or a message that faults held back.
    Wake(PeerId),
    /// The peer's dial to this device ends.
    Dialled(PeerId, DeviceName),
    Due(Due),
}

impl From<Due> for Planned {
    fn from(due: Due) -> Self {
        Self::Due(due)
    }
}

#[derive(Default)]
pub(super) struct Engines {
    devices: Vec<Device>,
    last_timer_at: Duration,
    timers_at_once: u32,
    /// A dot of the latest message that had any, and its sender: what to blame for a broken silence.
    last_sent: Option<(PeerId, Dot)>,
}

impl Subject for Engines {
    type Process = Process;
    type Disk = MemoryDisk;
    type Planned = Planned;
    type Judge = Judge;

    fn start(world: &mut World, peer: PeerId) -> Verdict {
        world.start_engine(peer)
    }

    fn crashed(world: &mut World, peer: PeerId, process: Process) -> Verdict {
        world.crashed(peer, process)
    }

    fn handle(world: &mut World, planned: Planned) -> Verdict {
        match planned {
            Planned::Wake(peer) => {
                world.count_timer()?;
                world.wake(peer)
            }
            Planned::Dialled(peer, name) => world.dialled(peer, &name),
            Planned::Due(Due::Arrival(flight)) => world.arrive(&flight),
            Planned::Due(Due::Commit(peer)) => world.committed(peer),
            Planned::Due(Due::Notice { peer, other }) => world.notice_dead_link(peer, other),
        }
    }

    fn act(world: &mut World, peer: PeerId, act: &Act) -> Verdict {
        world.act(peer, act)
    }

    fn links_changed(world: &mut World) -> Verdict {
        world.update_links()
    }

    fn finish(world: &mut World) -> Verdict {
        world.finish()
    }

    fn distances(world: &World) -> Vec<usize> {
        // A guest holds what it may not read as removed, which no member must catch up with.
        let members = PeerId::all(world.setup.members());
        let survivors = members.filter(|peer| !world.machines[peer.0].killed);
        world.judge.distances(survivors)
    }

    fn stats(world: &World) -> Stats {
        let mut stats = world.engine_stats();
        stats += world.judge.stats.clone();
        stats
    }
}

impl Driver for Engines {
    fn peek<T>(process: &Process, look: impl FnOnce(&Engine) -> T) -> T {
        look(&process.engine)
    }

    fn with_engine<T>(
        process: &mut Process,
        now: Now,
        act: impl FnOnce(&mut Engine, Now) -> T,
    ) -> T {
        act(&mut process.engine, now)
    }

    /// In a mesh, members connect only when one of them dials.
    fn in_reach(world: &mut World, a: PeerId, b: PeerId) -> Verdict {
        if world.setup.topology == Topology::Mesh && !world.setup.is_guest(a.max(b)) {
            return Ok(());
        }
        world.link(a, b)
    }

    fn close_link(process: &mut Process, link: &LinkId, now: Now) {
        process.engine.close_link(link, now);
    }

    fn made(world: &mut World, from: PeerId, to: PeerId, message: &Message) -> Verdict {
        let first_dot = message.delta().and_then(|delta| {
            let live = delta.live().map(|(dot, _)| dot);
            let removed = delta.removed().runs().iter().map(|run| run.first());
            live.chain(removed).find(|dot| !dot.is_name())
        });
        if let Some(dot) = first_dot {
            world.subject.last_sent = Some((from, dot));
        }
        match message.delta() {
            Some(delta) if world.setup.is_guest(to) => world.judge.check_secrecy(from, to, delta),
            // That flaw is there for the gate to meet.
            Some(delta)
                if world.setup.is_guest(from)
                    && world.setup.flaw != Some(Flaw::GuestRetiresOthers) =>
            {
                world.judge.check_offered(from, delta)
            }
            _ => Ok(()),
        }
    }

    fn send(world: &mut World, from: PeerId, to: PeerId, mut frame: Frame) -> Verdict {
        let sender = world.forge_answer(from, to, &mut frame);
        world.send(from, to, frame, sender)
    }

    fn writers(judge: &Judge) -> &Writers {
        judge.writers()
    }

    fn commit_dots(judge: &Judge, peer: PeerId) -> Vec<NamedRun> {
        judge.commit_dots(peer)
    }

    fn commit_landed(judge: &mut Judge, peer: PeerId) {
        judge.commit_landed(peer);
    }
}

impl World {
    pub fn of_engines(setup: Setup, trace: Option<Trace>) -> Self {
        let judge = Judge::new(setup.peers);
        let mut world = Self::new(setup, Engines::default(), judge, trace);
        for peer in world.peers() {
            let device = Device::new(&world.setup, peer, &mut world.machines[peer.0].rng);
            world.subject.devices.push(device);
            if let Some(grant) = world.setup.first_grant(peer).cloned() {
                world.give_grant(peer, &grant);
            }
        }
        world
    }

    /// `None` while the peer is down.
    pub fn replica(&self, peer: PeerId) -> Option<&Replica> {
        Some(self.process(peer)?.engine.replica())
    }

    fn count_timer(&mut self) -> Verdict {
        let engines = &mut self.subject;
        if engines.last_timer_at != self.now {
            (engines.last_timer_at, engines.timers_at_once) = (self.now, 0);
        }
        engines.timers_at_once += 1;
        if engines.timers_at_once > MAX_TIMERS_AT_ONCE {
            let detail = "a timer is due again and again, and time stands still".into();
            return Err(Violation::new(Invariant::Conduct, detail));
        }
        Ok(())
    }
}

//! dotset's own sync as a [`Subject`].
//!
//! This is a driver of [`Engine`](crate::engine::Engine), as a real peer is. It decides nothing about
//! sync: it hands over time, messages and finished commits, and tells the judge what it did.

mod buffer;
mod finish;
mod guests;
mod lies;
mod links;
mod machine;
mod steps;
mod wire;

use std::{collections::BTreeMap, time::Duration};

use self::{
    buffer::SendBuffer,
    machine::{Device, Process},
    wire::Flight,
};
use super::{
    Invariant, Stats, Trace, Violation,
    disk::MemoryDisk,
    judge::Judge,
    outcome::Verdict,
    schedule::Setup,
    step::{Act, PeerId},
    world::{self, Pair, Subject},
};
use crate::{crdt::Replica, device::DeviceName};

/// More timers than this at one moment mean that some peer spins.
const MAX_TIMERS_AT_ONCE: u32 = 100_000;

pub(super) type World = world::World<Engines>;

pub(super) enum Planned {
    /// Something of this peer's may be due: a timer, or a message that faults held back.
    Wake(PeerId),
    Arrive(Flight),
    /// The commit of that life of the peer is over.
    Committed {
        peer: PeerId,
        life: u32,
    },
    Dialled {
        peer: PeerId,
        life: u32,
        name: DeviceName,
    },
    /// The peer finds out that its connection is dead.
    Notice {
        peer: PeerId,
        other: PeerId,
    },
}

/// Tells a connection from earlier ones between the same peers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ConnectionId(u64);

#[derive(Default)]
pub(super) struct Engines {
    devices: Vec<Device>,
    connections: BTreeMap<Pair, ConnectionId>,
    /// From and to, for each open connection of limited bandwidth.
    buffers: BTreeMap<(PeerId, PeerId), SendBuffer>,
    /// Pushes, Asks and Answers sent, and connections made.
    busy_messages: u64,
    connections_made: u64,
    last_timer_at: Duration,
    timers_at_once: u32,
}

impl Subject for Engines {
    type Process = Process;
    type Disk = MemoryDisk;
    type Event = Planned;
    type Judge = Judge;

    fn start(world: &mut World, peer: PeerId) -> Verdict {
        world.start_engine(peer)
    }

    fn crashed(world: &mut World, peer: PeerId, process: Process) -> Verdict {
        world.crashed(peer, process)
    }

    fn handle(world: &mut World, event: Planned) -> Verdict {
        match event {
            Planned::Wake(peer) => {
                world.count_timer()?;
                world.wake(peer)
            }
            Planned::Arrive(flight) => world.arrive(&flight),
            Planned::Committed { peer, life } if world.machines[peer.0].life == life => {
                world.committed(peer)
            }
            Planned::Dialled { peer, life, name } if world.machines[peer.0].life == life => {
                world.dialled(peer, &name)
            }
            Planned::Committed { .. } | Planned::Dialled { .. } => Ok(()),
            Planned::Notice { peer, other } => world.notice(peer, other),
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
        let mut stats = world.judge.stats.clone();
        for process in world.machines.iter().flat_map(|machine| &machine.process) {
            stats.faults += process.engine.faults().counts();
            stats.unclosed_passes += process.engine.counts().unclosed_passes;
        }
        stats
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
        Some(self.machines[peer.0].process.as_ref()?.engine.replica())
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

//! The simulated machines and the wires between them, in virtual time.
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

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::{buffer::SendBuffer, machine::Machine, wire::Flight};
use super::{
    Invariant, Moment, MomentKind, PeerSample, Sample, Stats, Trace, Violation, judge::Judge,
    outcome::Verdict, schedule::Setup, step::PeerId,
};
use crate::{
    crdt::{Replica, Timestamp},
    sync::{DeviceName, Now},
};

/// The true time at which every run begins: the start of 2026.
const EPOCH: Timestamp = Timestamp::from_millis(1_767_225_600_000);
/// More timers than this at one moment mean that some peer spins.
const MAX_TIMERS_AT_ONCE: u32 = 100_000;
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

enum Planned {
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

/// Two peers, in no order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair(PeerId, PeerId);

impl Pair {
    fn of(a: PeerId, b: PeerId) -> Self {
        Self(a.min(b), a.max(b))
    }
}

/// Tells a connection from earlier ones between the same peers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ConnectionId(u64);

pub(super) struct World {
    setup: Setup,
    names: Vec<DeviceName>,
    machines: Vec<Machine>,
    connections: BTreeMap<Pair, ConnectionId>,
    /// From and to, for each open connection of limited bandwidth.
    buffers: BTreeMap<(PeerId, PeerId), SendBuffer>,
    partitioned: BTreeSet<Pair>,
    /// One-way partitions, from and to.
    muted: BTreeSet<(PeerId, PeerId)>,
    now: Duration,
    /// By time, then by the order in which they were planned.
    agenda: BTreeMap<(Duration, u64), Planned>,
    planned: u64,
    judge: Judge,
    stats: Stats,
    /// Pushes, Asks and Answers sent, and connections made.
    busy_messages: u64,
    connections_made: u64,
    trace: Option<Trace>,
}

impl World {
    pub fn new(setup: Setup, trace: Option<Trace>) -> Self {
        let peers = PeerId::all(setup.peers);
        let mut world = Self {
            names: peers.clone().map(PeerId::name).collect(),
            machines: peers.map(|peer| Machine::new(&setup, peer)).collect(),
            connections: BTreeMap::new(),
            buffers: BTreeMap::new(),
            partitioned: BTreeSet::new(),
            muted: BTreeSet::new(),
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            planned: 0,
            judge: Judge::new(setup.peers),
            stats: Stats::default(),
            busy_messages: 0,
            connections_made: 0,
            trace,
            setup,
        };
        for peer in world.peers() {
            if let Some(grant) = world.setup.first_grant(peer).cloned() {
                world.give_grant(peer, &grant);
            }
        }
        world
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// `None` while the peer is down.
    pub fn replica(&self, peer: PeerId) -> Option<&Replica> {
        Some(self.machines[peer.0].process.as_ref()?.engine.replica())
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.stats.clone();
        stats += self.judge.stats.clone();
        for process in self.machines.iter().flat_map(|machine| &machine.process) {
            stats.faults += process.engine.faults().counts();
            stats.unclosed_passes += process.engine.counts().unclosed_passes;
        }
        stats
    }

    pub fn into_trace(mut self) -> Trace {
        self.sample();
        self.trace.unwrap_or_default()
    }

    pub fn run_until(&mut self, end: Duration) -> Verdict {
        let mut timers = 0;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), event) = next.remove_entry();
            timers = if at == self.now {
                timers + u32::from(matches!(event, Planned::Wake(_)))
            } else {
                0
            };
            if timers > MAX_TIMERS_AT_ONCE {
                let detail = "a timer is due again and again, and time stands still".into();
                return Err(Violation::new(Invariant::Conduct, detail));
            }
            self.now = at;
            self.handle(event)?;
            let last_sample = self.trace.as_ref().and_then(|trace| trace.samples.last());
            if last_sample.is_some_and(|last| last.at + SAMPLE_EVERY <= at) {
                self.sample();
            }
        }
        self.now = self.now.max(end);
        Ok(())
    }

    fn handle(&mut self, event: Planned) -> Verdict {
        match event {
            Planned::Wake(peer) => self.wake(peer),
            Planned::Arrive(flight) => self.arrive(&flight),
            Planned::Committed { peer, life } if self.machines[peer.0].life == life => {
                self.committed(peer)
            }
            Planned::Dialled { peer, life, name } if self.machines[peer.0].life == life => {
                self.dialled(peer, &name)
            }
            Planned::Committed { .. } | Planned::Dialled { .. } => Ok(()),
            Planned::Notice { peer, other } => self.notice(peer, other),
        }
    }

    fn plan(&mut self, after: Duration, event: Planned) {
        self.planned += 1;
        self.agenda.insert((self.now + after, self.planned), event);
    }

    fn peers(&self) -> impl Iterator<Item = PeerId> + use<> {
        PeerId::all(self.setup.peers)
    }

    fn is_up(&self, peer: PeerId) -> bool {
        self.machines[peer.0].process.is_some()
    }

    fn id_of(&self, name: &DeviceName) -> PeerId {
        PeerId::named(name.as_str(), self.setup.peers).expect("peers hear only of each other")
    }

    fn true_time(&self) -> Timestamp {
        EPOCH.saturating_add(self.now)
    }

    fn clocks(&self, peer: PeerId) -> Now {
        Now {
            monotonic: self.now,
            wall: self.machines[peer.0].skew.reading(self.true_time()),
        }
    }

    /// Adds a moment to the trace, if there is one, and returns its place.
    fn note(
        &mut self,
        peer: Option<PeerId>,
        kind: MomentKind,
        text: impl FnOnce(&Judge) -> String,
    ) -> Option<usize> {
        let moments = &mut self.trace.as_mut()?.moments;
        moments.push(Moment {
            at: self.now,
            peer: peer.map(|peer| peer.0),
            kind,
            text: text(&self.judge),
        });
        Some(moments.len() - 1)
    }

    fn sample(&mut self) {
        if self.trace.is_none() {
            return;
        }
        let survivors = self.peers().filter(|peer| !self.machines[peer.0].killed);
        let distances = self.judge.distances(survivors);
        let peers = self
            .peers()
            .zip(distances)
            .map(|(peer, behind)| PeerSample {
                behind,
                down: !self.is_up(peer),
                partitioned: self.peers().any(|other| {
                    let muted =
                        self.muted.contains(&(peer, other)) || self.muted.contains(&(other, peer));
                    other != peer
                        && self.setup.joins(peer, other)
                        && (muted || self.is_cut(peer, other))
                }),
            });
        let sample = Sample {
            at: self.now,
            peers: peers.collect(),
        };
        if let Some(trace) = &mut self.trace {
            trace.samples.push(sample);
        }
    }
}

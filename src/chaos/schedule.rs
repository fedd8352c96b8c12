//! A whole run, written down: the group, and what happens to it when.

use std::{collections::BTreeMap, num::NonZeroU64, time::Duration};

use super::{
    Flaw, Outcome, Topology, Trace,
    engine::World,
    kinds::Tested,
    protocol::Monotonic,
    step::{Healed, PeerId, Timed},
};
use crate::{
    device::{DeviceName, Grant},
    sync::Settings,
};

/// A group and the steps that it goes through. The same schedule always gives the same run.
///
/// [`Display`](std::fmt::Display) writes it as a versioned text file, and [`str::parse`] reads one.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub(super) setup: Setup,
    /// In order of time.
    pub(super) steps: Vec<Timed>,
    pub(super) healed: Vec<Healed>,
}

/// What stays the same throughout a run.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setup {
    pub tested: Tested,
    /// Decides the writers, and what the faults do to each message.
    pub seed: u64,
    /// The members, and then the guests.
    pub peers: usize,
    /// Each guest's first grant.
    pub grants: Vec<Grant>,
    pub topology: Topology,
    /// How long a message is on the wire.
    pub latency: Duration,
    /// The bytes that a wire carries in a second. If it is limited, each link has a send buffer.
    pub bandwidth: Option<NonZeroU64>,
    /// How many more devices the peers know of, which have left for good.
    pub departed: usize,
    /// How long a commit takes.
    pub disk: Duration,
    /// How long a peer takes to notice that a connection is dead.
    pub notice: Duration,
    pub frame_bytes: usize,
    pub exact_bytes: usize,
    pub queue_bytes: usize,
    /// A group with more members than this pushes along a tree.
    pub tree_above: usize,
    pub grace: Duration,
    pub flaw: Option<Flaw>,
    /// The clocks of a protocol's peers. A peer that has none here is told the true time.
    pub monotonic: BTreeMap<PeerId, Monotonic>,
}

impl Setup {
    /// A full mesh on a LAN, with the sizes that real peers use.
    pub fn plain(peers: usize, seed: u64) -> Self {
        let shipped = Settings::default();
        Self {
            tested: Tested::Sync,
            seed,
            peers,
            grants: Vec::new(),
            topology: Topology::Full,
            latency: Duration::from_millis(1),
            bandwidth: None,
            departed: 0,
            disk: Duration::from_millis(10),
            notice: Duration::ZERO,
            frame_bytes: shipped.frame_bytes,
            exact_bytes: shipped.exact_bytes,
            queue_bytes: shipped.push_queue_bytes,
            tree_above: shipped.largest_without_tree,
            grace: shipped.expiry_grace,
            flaw: None,
            monotonic: BTreeMap::new(),
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            frame_bytes: self.frame_bytes,
            exact_bytes: self.exact_bytes,
            push_queue_bytes: self.queue_bytes,
            largest_without_tree: self.tree_above,
            expiry_grace: self.grace,
            ..Settings::default()
        }
    }

    pub fn add_guest(&mut self, grant: Grant) {
        self.grants.push(grant);
        self.peers += 1;
    }

    pub fn members(&self) -> usize {
        self.peers - self.grants.len()
    }

    pub fn is_guest(&self, peer: PeerId) -> bool {
        peer.0 >= self.members()
    }

    pub fn first_grant(&self, peer: PeerId) -> Option<&Grant> {
        self.grants.get(peer.0.checked_sub(self.members())?)
    }

    /// Whether the topology lets two different peers connect. Guests take the members in turn.
    pub fn joins(&self, a: PeerId, b: PeerId) -> bool {
        let (a, b, members) = (a.min(b), a.max(b), self.members());
        let apart = b.0 - a.0;
        match self.topology {
            _ if self.is_guest(a) => false,
            Topology::Full => true,
            Topology::Chain | Topology::Star if self.is_guest(b) => apart % members == 0,
            Topology::Ring | Topology::Mesh if self.is_guest(b) => apart % members <= 1,
            Topology::Mesh => true,
            Topology::Chain => apart == 1,
            Topology::Ring => apart == 1 || apart == members - 1,
            Topology::Star => a.0 == 0,
        }
    }

    /// Every two peers that the topology lets connect. The first is a member.
    pub fn pairs(&self) -> impl Iterator<Item = (PeerId, PeerId)> {
        PeerId::all(self.peers)
            .flat_map(|b| PeerId::all(b.0.min(self.members())).map(move |a| (a, b)))
            .filter(|&(a, b)| self.joins(a, b))
    }

    /// The running peers, grouped by who can reach whom: killed peers may leave a chain in pieces.
    /// A guest relays nothing, so it comes last in the piece of a member that it connects to.
    pub fn pieces(&self, is_up: impl Fn(PeerId) -> bool) -> Vec<Vec<PeerId>> {
        let mut rest: Vec<_> = PeerId::all(self.peers)
            .filter(|&peer| is_up(peer))
            .collect();
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let (mut piece, mut visited) = (vec![rest.remove(0)], 0);
            while let Some(&peer) = piece.get(visited) {
                let reaches = |other: &mut PeerId| !self.is_guest(peer) && self.joins(peer, *other);
                piece.extend(rest.extract_if(.., reaches));
                visited += 1;
            }
            piece.sort();
            pieces.push(piece);
        }
        pieces
    }

    /// Pairs of running members. If each pair agrees, so does each piece.
    pub fn partners(&self, is_up: impl Fn(PeerId) -> bool) -> Vec<(PeerId, PeerId)> {
        let pieces = self.pieces(|peer| is_up(peer) && !self.is_guest(peer));
        let pairs = pieces.iter().flat_map(|piece| piece.windows(2));
        pairs.map(|pair| (pair[0], pair[1])).collect()
    }
}

impl Schedule {
    /// The seed that it was drawn from.
    pub fn seed(&self) -> u64 {
        self.setup.seed
    }

    /// The peers' names, in order: the members, and then any guests.
    pub(super) fn peers(&self) -> Vec<DeviceName> {
        PeerId::all(self.setup.peers).map(PeerId::name).collect()
    }

    /// How many steps it has.
    pub fn step_count(&self) -> usize {
        self.steps.len() + self.healed.len()
    }

    /// Takes the steps, stops the faults, lets the peers converge, and judges all of it.
    pub fn run(&self) -> Outcome {
        self.play(None).0
    }

    /// As [`run`](Self::run). Given a trace, it records there what happens.
    pub(crate) fn play(&self, trace: Option<Trace>) -> (Outcome, Trace) {
        World::of_engines(self.setup.clone(), trace).play(&self.steps)
    }
}

//! Judged replicas, and the moves that change them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Invariant, Kernel, Obstacle, Policy, Violation, Write,
    judge::{Breach, Facts},
    kernel::View,
    names::{self, Names},
    order::{Delivered, Place},
};
use crate::{
    crdt::{Dot, Writer},
    faults::Delivery,
};

/// A change to one replica. The queue and its links only decide which moves can happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Write {
        at: usize,
        write: Write,
    },
    /// Messages count from 0, in the order of their writes.
    Receive {
        message: usize,
        at: usize,
    },
    Merge {
        from: usize,
        into: usize,
    },
    Save(usize),
    Restore(usize),
}

/// A kernel, beside the judge's record of what it has been told.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Node<K> {
    pub kernel: K,
    pub knows: Facts,
    delivered: Delivered,
}

/// A kernel's delta, beside the judge's record of what it tells.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Message<D> {
    delta: D,
    tells: Facts,
    place: Place,
}

/// All that came of one write.
pub(super) struct Authored<D> {
    pub message: Message<D>,
    pub tag: Option<Dot>,
    pub did: Facts,
    pub breaches: Vec<Breach>,
}

impl<K: Kernel> Node<K> {
    pub fn new(make: &impl Fn(Writer) -> K, replica: usize, delivery: Delivery) -> Self {
        let writer = names::writer(replica, 0);
        Self {
            kernel: make(writer),
            knows: Facts::default(),
            delivered: Delivered::new(delivery, writer),
        }
    }

    pub fn restored(&mut self, fresh: Writer) {
        self.kernel.restored(fresh);
        self.delivered.restored(fresh);
    }

    /// Whether the network's order lets this write's message arrive now.
    pub fn admits(&self, message: &Message<K::Delta>) -> bool {
        self.delivered.admits(&message.place)
    }

    pub fn write(&mut self, policy: Policy, write: &Write) -> Result<Authored<K::Delta>, Obstacle> {
        self.knows.allow(policy, write)?;
        let before = View::of(&self.kernel);
        let written = self.kernel.write(write);
        let did = Facts::of_write(write, written.tag, &before, &View::of(&self.kernel));
        let breaches = self.knows.judge_write(policy, write, &did);
        self.knows.learn(&did);
        let tells = if K::SENDS_STATE { &self.knows } else { &did };
        Ok(Authored {
            message: Message {
                delta: written.delta,
                tells: tells.clone(),
                place: self.delivered.write(),
            },
            tag: written.tag,
            did,
            breaches,
        })
    }

    pub fn receive(&mut self, message: &Message<K::Delta>) {
        self.kernel.merge(&message.delta);
        self.knows.learn(&message.tells);
        self.delivered.receive(&message.place);
    }

    pub fn state(&self) -> Message<K::Delta> {
        Message {
            delta: self.kernel.state(),
            tells: self.knows.clone(),
            place: self.delivered.state(),
        }
    }
}

/// A [`World`] of any kernel.
pub(super) trait Replicas {
    /// Makes the move and judges the result. A move that cannot be made changes nothing.
    fn apply(&mut self, step: usize, change: &Move) -> Result<(), Obstacle>;
    fn views(&self) -> &[View];
    fn stored(&self, replica: usize) -> usize;
    /// What the write behind `message` made and retired.
    fn did(&self, message: usize) -> &Facts;
    fn also_carried(&self, message: usize) -> Option<String>;
    fn violations(&self) -> &BTreeMap<Invariant, Violation>;
}

pub(super) struct World<K: Kernel> {
    policy: Policy,
    names: Names,
    nodes: Vec<Node<K>>,
    views: Vec<View>,
    snapshots: Vec<Option<Node<K>>>,
    restores: Vec<usize>,
    writes: Vec<Authored<K::Delta>>,
    tags_made: BTreeSet<Dot>,
    violations: BTreeMap<Invariant, Violation>,
}

impl<K: Kernel> World<K> {
    pub fn new(
        make: &impl Fn(Writer) -> K,
        policy: Policy,
        delivery: Delivery,
        names: Names,
    ) -> Self {
        let node = |replica| Node::new(make, replica, delivery);
        let nodes: Vec<_> = (0..names.len()).map(node).collect();
        Self {
            policy,
            views: nodes.iter().map(|node| View::of(&node.kernel)).collect(),
            snapshots: vec![None; names.len()],
            restores: vec![0; names.len()],
            nodes,
            names,
            writes: Vec::new(),
            tags_made: BTreeSet::new(),
            violations: BTreeMap::new(),
        }
    }

    fn write(&mut self, step: usize, at: usize, write: &Write) -> Result<(), Obstacle> {
        let mut authored = self.nodes[at].write(self.policy, write)?;
        let repeated = authored.tag.filter(|&tag| !self.tags_made.insert(tag));
        authored.breaches.extend(repeated.map(Breach::Repeated));
        self.record(step, at, &authored.breaches);
        self.writes.push(authored);
        Ok(())
    }

    fn restore(&mut self, at: usize) -> Result<(), Obstacle> {
        let name = self.names[at].clone();
        if let Some(other) = self.names.lookalike(at).cloned() {
            return Err(Obstacle::Lookalike { name, other });
        }
        let snapshot = self.snapshots[at].clone();
        self.nodes[at] = snapshot.ok_or(Obstacle::NoSnapshot { name })?;
        self.restores[at] += 1;
        let fresh = names::writer(at, self.restores[at]);
        self.nodes[at].restored(fresh);
        Ok(())
    }

    /// Ends a step that changed the replica `at`.
    fn settle(&mut self, step: usize, at: usize) {
        self.views[at] = View::of(&self.nodes[at].kernel);
        let agreed = self.views.iter().all(|v| v.live == self.views[at].live);
        for replica in 0..self.nodes.len() {
            let kernel = &mut self.nodes[replica].kernel;
            let mut changed = replica == at;
            if agreed {
                let before = kernel.clone();
                kernel.agreed();
                if *kernel != before {
                    self.views[replica] = View::of(kernel);
                    changed = true;
                }
            }
            if changed {
                let breaches = self.nodes[replica].knows.judge_view(&self.views[replica]);
                self.record(step, replica, &breaches);
            }
        }
    }

    fn record(&mut self, step: usize, at: usize, breaches: &[Breach]) {
        for breach in breaches {
            let invariant = breach.invariant();
            self.violations.entry(invariant).or_insert(Violation {
                invariant,
                step,
                cause: breach.describe(at, &self.names),
            });
        }
    }
}

impl<K: Kernel> Replicas for World<K> {
    fn apply(&mut self, step: usize, change: &Move) -> Result<(), Obstacle> {
        let changed = match *change {
            Move::Write { at, ref write } => self.write(step, at, write).map(|()| at)?,
            Move::Receive { message, at } => {
                let message = &self.writes[message].message;
                if !self.nodes[at].admits(message) {
                    return Err(Obstacle::OutOfOrder);
                }
                self.nodes[at].receive(message);
                at
            }
            Move::Merge { from, into } => {
                let state = self.nodes[from].state();
                self.nodes[into].receive(&state);
                into
            }
            Move::Save(at) => {
                self.snapshots[at] = Some(self.nodes[at].clone());
                return Ok(());
            }
            Move::Restore(at) => self.restore(at).map(|()| at)?,
        };
        self.settle(step, changed);
        Ok(())
    }

    fn views(&self) -> &[View] {
        &self.views
    }

    fn stored(&self, replica: usize) -> usize {
        self.nodes[replica].kernel.stored()
    }

    fn did(&self, message: usize) -> &Facts {
        &self.writes[message].did
    }

    fn also_carried(&self, message: usize) -> Option<String> {
        K::also_carried(&self.writes[message].message.delta)
    }

    fn violations(&self) -> &BTreeMap<Invariant, Violation> {
        &self.violations
    }
}

//! The queue of messages and the links between replicas.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Obstacle, Write,
    names::Names,
    script::{Envelope, Step},
    world::Move,
};

#[derive(Default)]
pub(super) struct Network {
    /// Each message's author and write.
    pub sent: Vec<(usize, Write)>,
    pub queue: BTreeSet<Envelope>,
    /// The closed links, lower index first.
    pub partitions: BTreeSet<(usize, usize)>,
    /// How many copies each original has had, so that no number is used twice.
    copies: BTreeMap<Envelope, usize>,
}

impl Network {
    /// Checks that `step` can be taken, and returns the move that it makes, if any.
    pub fn plan(&self, step: &Step, names: &Names) -> Result<Option<Move>, Obstacle> {
        Ok(match *step {
            Step::Write { at, ref write } => {
                let write = write.clone();
                Some(Move::Write { at, write })
            }
            Step::Duplicate(envelope) | Step::Drop(envelope) => {
                self.check_queued(envelope, names)?;
                None
            }
            Step::Deliver(envelope @ Envelope { message, to, .. }) => {
                self.check_queued(envelope, names)?;
                self.check_link(self.author(envelope), to, names)?;
                Some(Move::Receive { message, at: to })
            }
            Step::Partition(..) | Step::Heal(..) => None,
            Step::Merge { from, into } => {
                self.check_link(from, into, names)?;
                Some(Move::Merge { from, into })
            }
            Step::Save(at) => Some(Move::Save(at)),
            Step::Restore(at) => Some(Move::Restore(at)),
        })
    }

    /// Takes a step that [`plan`](Self::plan) has passed.
    pub fn take(&mut self, step: &Step, replicas: usize) {
        match *step {
            Step::Write { at, ref write } => {
                let message = self.sent.len();
                let others = (0..replicas).filter(|&to| to != at);
                self.queue
                    .extend(others.map(|to| Envelope::original(message, to)));
                self.sent.push((at, write.clone()));
            }
            Step::Duplicate(original) => {
                let copy = self.copies.entry(original).or_default();
                *copy += 1;
                self.queue.insert(Envelope {
                    copy: *copy,
                    ..original
                });
            }
            Step::Deliver(envelope) | Step::Drop(envelope) => _ = self.queue.remove(&envelope),
            Step::Partition(a, b) => _ = self.partitions.insert(link(a, b)),
            Step::Heal(a, b) => _ = self.partitions.remove(&link(a, b)),
            Step::Merge { .. } | Step::Save(_) | Step::Restore(_) => {}
        }
    }

    pub fn author(&self, envelope: Envelope) -> usize {
        self.sent[envelope.message].0
    }

    pub fn is_partitioned(&self, a: usize, b: usize) -> bool {
        self.partitions.contains(&link(a, b))
    }

    fn check_link(&self, a: usize, b: usize, names: &Names) -> Result<(), Obstacle> {
        if !self.is_partitioned(a, b) {
            return Ok(());
        }
        let (a, b) = (names[a].clone(), names[b].clone());
        Err(Obstacle::Partitioned { a, b })
    }

    fn check_queued(&self, envelope: Envelope, names: &Names) -> Result<(), Obstacle> {
        if self.queue.contains(&envelope) {
            return Ok(());
        }
        let Envelope { message, to, copy } = envelope;
        let copies = self.copies.get(&Envelope::original(message, to));
        let why = match self.sent.get(message) {
            None => "no write has sent it yet",
            Some(&(author, _)) if author == to => "that is its author",
            Some(_) if copy > copies.copied().unwrap_or(0) => "no `duplicate` has made it yet",
            Some(_) => "it was already delivered or dropped",
        };
        let (message, to) = (envelope.label(), names[to].clone());
        Err(Obstacle::NotQueued { message, to, why })
    }
}

fn link(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}

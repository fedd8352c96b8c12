//! Another crate's operation-based set, which needs its operations in order.

use std::collections::BTreeSet;

use crdts::{CmRDT, Orswot, orswot};
use dotset::{
    chaos::{Invariant, Io, Protocol, Rules, Ticket, Trial},
    faults::Delivery,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
enum Op {
    Add(u8),
    Remove(u8),
}

#[derive(Clone, Default)]
struct Node {
    set: Orswot<u8, usize>,
    /// Its own operations. A crash may come between saving one and sending it.
    outbox: Vec<orswot::Op<u8, usize>>,
}

impl Protocol for Node {
    type Op = Op;
    type Message = orswot::Op<u8, usize>;
    type Disk = Self;
    type Read = BTreeSet<u8>;

    fn start(disk: Self, io: &mut Io<Self>) -> Self {
        disk.outbox.iter().for_each(|op| io.broadcast(op.clone()));
        disk
    }

    fn operate(&mut self, op: Op, ticket: Ticket, io: &mut Io<Self>) {
        let op = match op {
            Op::Add(member) => self
                .set
                .add(member, self.set.read_ctx().derive_add_ctx(io.me())),
            Op::Remove(member) => self
                .set
                .rm(member, self.set.contains(&member).derive_rm_ctx()),
        };
        self.set.apply(op.clone());
        self.outbox.push(op.clone());
        io.save(self.clone());
        io.broadcast(op);
        io.acknowledge(ticket);
    }

    fn receive(&mut self, _from: usize, op: Self::Message, io: &mut Io<Self>) {
        self.set.apply(op);
        io.save(self.clone());
    }

    fn read(&self) -> BTreeSet<u8> {
        self.set.read().val.into_iter().collect()
    }
}

fn trial() -> Trial<Rules<Node>> {
    let trial = Node::trial(|rng| match rng.u8(..3) {
        0 => Op::Remove(rng.u8(..8)),
        _ => Op::Add(rng.u8(..8)),
    });
    trial.ops(30).check(|members, history| {
        let is_removed = |member| {
            history
                .attempted()
                .any(|op| matches!(op, Op::Remove(it) if it == member))
        };
        for op in history.acknowledged() {
            if let Op::Add(member) = op {
                assert!(
                    members.contains(member) || is_removed(member),
                    "{member} is lost"
                );
            }
        }
    })
}

#[test]
fn orswot_passes_under_causal_delivery() {
    let report = trial().delivery(Delivery::Causal).run();
    assert_eq!(report.violation(), None, "{report}");
    let stats = report.stats();
    assert!(
        stats.faults.dropped > 0 && stats.mishaps.len() == 6,
        "{report}"
    );
}

/// Nothing is lost in these runs, so only the order differs.
#[test]
fn orswot_gives_a_short_counterexample_when_messages_overtake_each_other() {
    let delayed = || trial().faults("delay=0ms..200ms").mishaps([]);
    delayed().delivery(Delivery::Causal).seeds(0..20).assert();
    let report = delayed().run();
    assert_eq!(
        report.violation().unwrap().invariant,
        Invariant::Convergence
    );
    assert!(report.step_count() <= 5, "{report}");
}

/// It sets aside a remove that has overtaken another peer's add.
#[test]
fn orswot_needs_no_more_than_each_senders_order() {
    trial().delivery(Delivery::Fifo).seeds(0..50).assert();
}

//! Chaos-test a protocol of your own: `cargo run --example own_protocol`.
//!
//! This gossip counter acknowledges before it saves. Mended, it passes 1,000 seeds.

use std::{collections::BTreeMap, env, fs};

use dotset::chaos::{Io, Protocol, Rules, Ticket, Trial};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Op {
    Add(u64),
}

/// How much each peer has added.
type Counts = BTreeMap<usize, u64>;

pub(crate) struct Counter<const MENDED: bool>(Counts);

impl<const MENDED: bool> Protocol for Counter<MENDED> {
    type Op = Op;
    type Message = Counts;
    type Disk = Counts;
    type Read = u64;

    fn start(disk: Counts, _: &mut Io<Self>) -> Self {
        Self(disk)
    }

    fn operate(&mut self, Op::Add(amount): Op, ticket: Ticket, io: &mut Io<Self>) {
        *self.0.entry(io.me()).or_default() += amount;
        if MENDED {
            io.save(self.0.clone());
            io.acknowledge(ticket);
        } else {
            io.acknowledge(ticket);
            io.save(self.0.clone());
        }
    }

    fn receive(&mut self, _from: usize, counts: Counts, _: &mut Io<Self>) {
        for (peer, count) in counts {
            let known = self.0.entry(peer).or_default();
            *known = count.max(*known);
        }
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        io.broadcast(self.0.clone());
    }

    fn read(&self) -> u64 {
        self.0.values().sum()
    }
}

/// An add that was never acknowledged may count or not.
pub(crate) fn trial<const MENDED: bool>() -> Trial<Rules<Counter<MENDED>>> {
    Counter::trial(|rng| Op::Add(rng.u64(1..10))).check(|&total, history| {
        let least: u64 = history.acknowledged().map(|Op::Add(n)| n).sum();
        let most: u64 = history.attempted().map(|Op::Add(n)| n).sum();
        assert!(total >= least, "{least} was acknowledged");
        assert!(total <= most, "only {most} was added");
    })
}

fn main() -> std::io::Result<()> {
    // In a test, `.assert()` does this much, and fails the test.
    let caught = trial::<false>().run();
    assert!(caught.violation().is_some());
    let page = env::current_exe()?.with_extension("html");
    fs::write(&page, caught.html())?;
    println!("{caught}\n\nThe report is {}\n", page.display());

    let mended = trial::<true>().seeds(0..1000).run();
    println!("{mended}");
    assert_eq!(mended.violation(), None);
    Ok(())
}

//! Put your own merge in the lab: `cargo run --example own_kernel`.
//!
//! This set keeps, beside its live tags, the tags that it has seen. That is correct. A tempting
//! saving is to keep only each writer's highest counter. The lab finds what that breaks, and
//! shrinks a long random history to a few lines. On a network that keeps causal order there are no
//! gaps, and the saving is safe.

use std::{collections::BTreeSet, error::Error};

use dotset::{
    crdt::{Dot, Writer},
    faults::Delivery,
    lab::{Bounds, Entry, Kernel, Kind, Lab, Policy, Sampling, Write, Written},
};

/// A state or a delta. A tag that is seen and not live is removed.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Tags {
    live: BTreeSet<Entry>,
    seen: BTreeSet<Dot>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct MySet {
    last_tag: Dot,
    tags: Tags,
    /// The mistake: to have seen a tag is to have seen all its writer's earlier ones.
    fills_gaps: bool,
}

impl MySet {
    fn new(writer: Writer, fills_gaps: bool) -> Self {
        Self {
            last_tag: Dot::new(writer, 0),
            tags: Tags::default(),
            fills_gaps,
        }
    }
}

impl Kernel for MySet {
    type Delta = Tags;

    fn write(&mut self, write: &Write) -> Written<Tags> {
        let observed = self.tags.live.iter().filter(|e| e.member == write.member);
        let mut delta = Tags {
            live: BTreeSet::new(),
            seen: observed.map(|entry| entry.tag).collect(),
        };
        let tag = (write.kind == Kind::Add).then(|| {
            self.last_tag.counter += 1;
            delta.live.insert(write.entry(self.last_tag));
            delta.seen.insert(self.last_tag);
            self.last_tag
        });
        self.merge(&delta);
        Written::new(tag, delta)
    }

    fn merge(&mut self, theirs: &Tags) {
        let Tags { live, seen } = &mut self.tags;
        live.retain(|entry| theirs.live.contains(entry) || !theirs.seen.contains(&entry.tag));
        live.extend(
            theirs
                .live
                .iter()
                .filter(|e| !seen.contains(&e.tag))
                .cloned(),
        );
        for &Dot { writer, counter } in &theirs.seen {
            let first = if self.fills_gaps { 1 } else { counter };
            seen.extend((first..=counter).map(|counter| Dot::new(writer, counter)));
        }
    }

    fn state(&self) -> Tags {
        self.tags.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.tags.live.clone()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        &self.tags.seen - &self.tags.live.iter().map(|entry| entry.tag).collect()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let exact = Lab::new(Policy::AddWins, |writer| MySet::new(writer, false));
    let mut bounds = Bounds::default();
    bounds.writes = 3;
    let explored = exact.explore(bounds)?;
    assert!(explored.exhausted);
    assert_eq!(exact.sample(Sampling::default())?, None);
    let states = explored.states;
    println!("# With exact seen tags, all {states} states and every random run pass.");

    let thrifty = Lab::new(Policy::AddWins, |writer| MySet::new(writer, true));
    let found = thrifty.sample(Sampling::default())?;
    let found = found.ok_or("the mistake went unnoticed")?;
    println!("# With the gaps filled, {}", found.violation);
    print!("{}", found.script);

    // The script now serves as a regression test.
    assert!(!thrifty.run(&found.script)?.is_empty());
    assert!(exact.run(&found.script)?.is_empty());

    bounds.delivery = Delivery::Causal;
    assert!(thrifty.explore(bounds)?.exhausted);
    println!("# Under causal delivery, that cannot happen.");
    Ok(())
}

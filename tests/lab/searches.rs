//! The exhaustive search and the random one. `docs/testing/lab.md` has the larger bounds.

use std::{cell::RefCell, collections::BTreeSet};

use dotset::{
    crdt::{Dot, Writer},
    faults::Delivery,
    lab::{
        Bounds, Counterexample, Entry, Flaw, Invariant, Kernel, KernelKind, Kind, Lab, Policy,
        Sampling, Script, Write, Written,
    },
};

use crate::{lab, script, tags::Tags};

fn bounds(replicas: usize, writes: usize, restores: usize) -> Bounds {
    let mut bounds = Bounds::default();
    (bounds.replicas, bounds.writes, bounds.restores) = (replicas, writes, restores);
    bounds
}

fn flawed(flaw: Flaw) -> Lab {
    lab(KernelKind::Tombstone, Policy::AddWins, Some(flaw))
}

fn sound_labs() -> impl Iterator<Item = Lab> {
    let compact = Policy::ALL
        .iter()
        .map(|&policy| (KernelKind::Compact, policy));
    let teaching = [KernelKind::Tombstone, KernelKind::State].map(|k| (k, Policy::AddWins));
    compact
        .chain(teaching)
        .map(|(kernel, policy)| lab(kernel, policy, None))
}

/// A printed script has its steps after an empty line.
fn step_count(found: &Counterexample) -> usize {
    let text = found.script.to_string();
    text.split_once("\n\n").unwrap().1.lines().count()
}

/// The printed script, read back with nothing else to go on, fails in the same way.
fn assert_replays(found: &Counterexample) {
    let script: Script = found.script.to_string().parse().unwrap();
    assert_eq!(script, found.script);
    let failures = Lab::builtin(script.setup()).unwrap().run(&script).unwrap();
    assert_eq!(failures[0].cause, found.violation.to_string());
}

#[test]
fn explore_finds_each_flaw_by_a_shortest_history() {
    for (flaw, invariant, steps) in [
        (Flaw::DiscardTombstones, Invariant::RemovedStayRemoved, 4),
        (Flaw::RemoveByValue, Invariant::ConcurrentAddSurvives, 3),
        (Flaw::RemoveByRange, Invariant::RemoveTargetsObserved, 2),
        (Flaw::WrapCounter, Invariant::UniqueTags, 5),
        (Flaw::MaximaAsClock, Invariant::ConcurrentAddSurvives, 4),
    ] {
        let explored = flawed(flaw).explore(Bounds::default()).unwrap();
        assert!(!explored.exhausted);
        let found = explored.counterexample.unwrap();
        assert_eq!(found.violation.invariant, invariant, "{flaw}");
        assert_eq!(step_count(&found), steps, "{}", found.script);
        assert_replays(&found);
    }
}

#[test]
fn explore_finds_nothing_in_a_sound_kernel() {
    for lab in sound_labs() {
        for bounds in [bounds(2, 3, 0), bounds(3, 2, 0)] {
            assert!(lab.explore(bounds).unwrap().exhausted, "{lab:?}");
        }
    }
}

#[test]
fn a_restore_repeats_a_tag_in_every_kernel_but_compact() {
    let mut sampling = Sampling::default();
    (sampling.restores, sampling.runs) = (true, 30);
    for &kernel in KernelKind::ALL {
        let lab = lab(kernel, Policy::AddWins, None);
        let explored = lab.explore(bounds(2, 2, 1)).unwrap().counterexample;
        for found in [explored, lab.sample(sampling).unwrap()] {
            let invariant = found.as_ref().map(|found| found.violation.invariant);
            let expected = (kernel != KernelKind::Compact).then_some(Invariant::UniqueTags);
            assert_eq!(invariant, expected, "{kernel}");
            found.inspect(assert_replays);
        }
    }
}

#[test]
fn a_search_that_gives_up_does_not_claim_to_be_exhaustive() {
    let mut bounds = Bounds::default();
    bounds.max_states = 100;
    let explored = flawed(Flaw::WrapCounter).explore(bounds).unwrap();
    assert!(!explored.exhausted && explored.counterexample.is_none());
}

#[test]
fn bounds_out_of_range_are_refused() {
    let lab = flawed(Flaw::WrapCounter);
    for bounds in [
        bounds(0, 1, 0),
        bounds(5, 1, 0),
        bounds(2, 300, 0),
        bounds(2, 1, 300),
    ] {
        assert!(lab.explore(bounds).is_err(), "{bounds:?}");
    }
    let mut sampling = Sampling::default();
    sampling.replicas = 1;
    assert!(lab.sample(sampling).is_err());
}

#[test]
fn random_runs_find_each_flaw_shrink_it_and_repeat_from_their_seed() {
    for &flaw in Flaw::ALL {
        let found = flawed(flaw)
            .sample(Sampling::default())
            .unwrap()
            .unwrap_or_else(|| panic!("{flaw} went unnoticed"));
        assert!(step_count(&found) <= 10, "{}", found.script);
        assert_replays(&found);
        assert_eq!(flawed(flaw).sample(Sampling::default()), Ok(Some(found)));
    }
}

#[test]
fn random_runs_find_nothing_in_a_sound_kernel() {
    let mut sampling = Sampling::default();
    sampling.runs = 30;
    for lab in sound_labs() {
        assert_eq!(lab.sample(sampling), Ok(None), "{lab:?}");
    }
}

/// A sound kernel that also notes its first two merges, in order.
/// So its states tell apart the orders and duplicates that a sound merge would blur.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Witness {
    last: Dot,
    tags: Tags,
    arrivals: Vec<Tags>,
}

thread_local! {
    static WITNESSED: RefCell<BTreeSet<Witness>> = RefCell::default();
}

impl Witness {
    const REMEMBERS: usize = 2;

    fn new(writer: Writer) -> Self {
        Self {
            last: Dot::new(writer, 0),
            tags: Tags::default(),
            arrivals: Vec::new(),
        }
    }

    fn unite(&mut self, delta: &Tags) {
        self.tags.unite(delta);
        WITNESSED.with_borrow_mut(|all| all.insert(self.clone()));
    }
}

impl Kernel for Witness {
    type Delta = Tags;

    fn write(&mut self, write: &Write) -> Written<Tags> {
        let mut delta = Tags::default();
        if write.kind == Kind::Add {
            self.last.counter += 1;
            delta.added.insert(write.entry(self.last));
        } else {
            delta
                .removed
                .extend(self.live().iter().map(|entry| entry.tag));
        }
        self.unite(&delta);
        Written::new(delta.added.first().map(|entry| entry.tag), delta)
    }

    fn merge(&mut self, delta: &Tags) {
        if self.arrivals.len() < Self::REMEMBERS {
            self.arrivals.push(delta.clone());
        }
        self.unite(delta);
    }

    fn state(&self) -> Tags {
        self.tags.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.tags.live()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.tags.removed.clone()
    }
}

/// Runs every script that adds up to `depth` steps and `writes` writes to `text`, one by one.
fn run_every_script(lab: &Lab, text: &str, depth: usize, writes: usize) {
    let parsed = script(text).unwrap();
    let mut run = lab.start(&parsed);
    while run.advance().unwrap() {}
    if depth == 0 {
        return;
    }
    let mut steps = vec!["merge A into B".to_owned(), "merge B into A".to_owned()];
    for queued in run.frame().queue {
        let verbs = &["deliver", "drop", "duplicate"][..if queued.is_copy { 2 } else { 3 }];
        steps.extend(
            verbs
                .iter()
                .map(|verb| format!("{verb} {} to {}", queued.message, queued.to)),
        );
    }
    for step in steps {
        run_every_script(lab, &format!("{text};{step}"), depth - 1, writes);
    }
    for write in ["add x at A", "add x at B", "remove x at A", "remove x at B"] {
        if let Some(writes) = writes.checked_sub(1) {
            run_every_script(lab, &format!("{text};{write}"), depth - 1, writes);
        }
    }
}

#[test]
fn explore_reaches_every_replica_state_that_plain_scripts_reach() {
    let lab = Lab::new(Policy::AddWins, Witness::new);
    run_every_script(&lab, "replicas A B", 4, 2);
    let scripted = WITNESSED.take();
    let mut bounds = bounds(2, 2, 0);
    bounds.members = 1;
    assert!(lab.explore(bounds).unwrap().exhausted);
    assert!(scripted.len() > 100, "{}", scripted.len());
    assert_eq!(scripted.difference(&WITNESSED.take()).next(), None);
}

/// An operation-based set with no tombstones. A remove that overtakes its add is forgotten.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Operations {
    last: Dot,
    tags: Tags,
}

impl Kernel for Operations {
    type Delta = Tags;

    fn write(&mut self, write: &Write) -> Written<Tags> {
        let mut delta = Tags::default();
        if write.kind == Kind::Add {
            self.last.counter += 1;
            delta.added.insert(write.entry(self.last));
        } else {
            let observed = self.live().into_iter().filter(|e| e.member == write.member);
            delta.removed.extend(observed.map(|entry| entry.tag));
        }
        self.merge(&delta);
        Written::new(delta.added.first().map(|entry| entry.tag), delta)
    }

    fn merge(&mut self, delta: &Tags) {
        self.tags.added.extend(delta.added.iter().cloned());
        let held = self.tags.added.iter().map(|entry| entry.tag).collect();
        self.tags.removed.extend(&delta.removed & &held);
    }

    fn state(&self) -> Tags {
        self.tags.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.tags.live()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.tags.removed.clone()
    }
}

#[test]
fn each_order_of_delivery_rules_out_its_own_mistakes_and_no_others() {
    let lab = Lab::new(Policy::AddWins, |writer| Operations {
        last: Dot::new(writer, 0),
        tags: Tags::default(),
    });
    // Under FIFO a remove can overtake only another replica's add, on the way to a third.
    for (delivery, replicas, steps) in [
        (Delivery::Unordered, 2, Some(4)),
        (Delivery::Fifo, 2, None),
        (Delivery::Fifo, 3, Some(5)),
        (Delivery::Causal, 3, None),
    ] {
        let mut bounds = bounds(replicas, 3, 0);
        bounds.delivery = delivery;
        let explored = lab.explore(bounds).unwrap();
        let found = explored.counterexample.map(|found| step_count(&found));
        assert_eq!(
            (found, explored.exhausted),
            (steps, steps.is_none()),
            "{delivery}"
        );

        let mut sampling = Sampling::default();
        (sampling.delivery, sampling.replicas, sampling.runs) = (delivery, replicas, 50);
        let sampled = lab.sample(sampling).unwrap();
        assert_eq!(sampled.is_some(), steps.is_some(), "{delivery}");
    }
}

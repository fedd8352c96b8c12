//! Histories that a search makes up, and how they become scripts.

use std::collections::BTreeMap;

use super::{
    Kind, Lab, Policy, Script, Violation, Write,
    names::Names,
    script::{Envelope, Item, Line, Step},
    world::Move,
};

/// The members, or keys, that searches write.
pub(super) const MEMBERS: [&str; 8] = ["x", "y", "z", "w", "v", "u", "t", "s"];

/// A history that breaks an invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counterexample {
    /// The history. [`Lab::run`] fails on it in the same way.
    pub script: Script,
    /// What its last step breaks.
    pub violation: Violation,
}

/// Every write of `member` that `policy` ever allows. A put has two values to choose from.
pub(super) fn writes_of(member: &str, policy: Policy) -> Vec<Write> {
    let kinds = match policy {
        Policy::MultiValue => vec![Kind::Put("red".into()), Kind::Put("blue".into())],
        Policy::GrowOnly => vec![Kind::Add],
        _ => vec![Kind::Add, Kind::Remove],
    };
    let write = |kind| Write {
        member: member.into(),
        kind,
    };
    kinds.into_iter().map(write).collect()
}

impl Counterexample {
    /// Writes down `moves`, which break an invariant, and replays them to learn which.
    pub(super) fn new(lab: &Lab, replicas: usize, moves: &[Move]) -> Self {
        let mut script = Script {
            names: Names::letters(replicas),
            kernel: lab.builtin.map(|setup| setup.kernel),
            policy: Some(lab.policy),
            flaw: lab.builtin.and_then(|setup| setup.flaw),
            setup_line: 0,
            intro: String::new(),
            lines: Vec::new(),
        };
        let heading = script.to_string().lines().count();
        script.setup_line = heading - 1;
        script.lines = (heading + 1..)
            .zip(steps(moves))
            .map(|(number, step)| Line {
                number,
                comment: String::new(),
                item: Item::Step(step),
            })
            .collect();
        let mut run = lab.start(&script);
        while run.advance() == Ok(true) {}
        let violation = run.violations().min_by_key(|violation| violation.step);
        let violation = violation
            .expect("a kernel must be deterministic, but this one passed a history that it failed")
            .clone();
        Self { script, violation }
    }
}

/// The steps that make `moves`. A message that arrives again is first duplicated.
fn steps(moves: &[Move]) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut arrivals = BTreeMap::<Envelope, usize>::new();
    for change in moves {
        let step = match *change {
            Move::Write { at, ref write } => {
                let write = write.clone();
                Step::Write { at, write }
            }
            Move::Receive { message, at } => {
                let original = Envelope::original(message, at);
                let arrived = arrivals.entry(original).or_default();
                let copy = std::mem::replace(arrived, *arrived + 1);
                if copy == 0 {
                    let repeats = moves.iter().filter(|&other| other == change).skip(1);
                    steps.extend(repeats.map(|_| Step::Duplicate(original)));
                }
                Step::Deliver(Envelope { copy, ..original })
            }
            Move::Merge { from, into } => Step::Merge { from, into },
            Move::Save(at) => Step::Save(at),
            Move::Restore(at) => Step::Restore(at),
        };
        steps.push(step);
    }
    steps
}

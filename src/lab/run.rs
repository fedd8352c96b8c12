//! Running a script.

use std::{collections::BTreeSet, fmt, iter::Peekable, slice};

use serde::Serialize;

use super::{
    Invariant, Obstacle, Script, ScriptError, Violation,
    expect::Expect,
    names::Names,
    network::Network,
    script::{Item, Line, Step},
    world::Replicas,
};

/// A script, some way through.
pub struct Run<'a> {
    pub(super) names: &'a Names,
    pub(super) replicas: Box<dyn Replicas>,
    pub(super) network: Network,
    /// The steps so far, each with its line's number.
    pub(super) taken: Vec<(usize, &'a Step)>,
    rest: Peekable<slice::Iter<'a, Line>>,
    unmet: Vec<Failure>,
    /// The invariants that the script says have failed.
    excused: BTreeSet<Invariant>,
}

/// An `expect` that did not hold, or an invariant that failed when none said so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The line of the `expect`, or of the step that broke the invariant.
    pub line: usize,
    /// What went wrong.
    pub cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(script: &'a Script, replicas: Box<dyn Replicas>) -> Self {
        let mut run = Self {
            names: &script.names,
            replicas,
            network: Network::default(),
            taken: Vec::new(),
            rest: script.lines.iter().peekable(),
            unmet: Vec::new(),
            excused: BTreeSet::new(),
        };
        run.check_expects();
        run
    }

    /// Takes the next step and checks the `expect` lines after it. Returns false at the end.
    ///
    /// A step that cannot be taken changes nothing, and stays the next one.
    pub fn advance(&mut self) -> Result<bool, ScriptError> {
        let Some(&&Line {
            number: line,
            item: Item::Step(ref step),
            ..
        }) = self.rest.peek()
        else {
            return Ok(false);
        };
        self.take(step)
            .map_err(|obstacle| ScriptError::blocked(line, obstacle))?;
        self.rest.next();
        self.taken.push((line, step));
        self.check_expects();
        Ok(true)
    }

    /// What has failed so far, in the order of the lines.
    pub fn failures(&self) -> Vec<Failure> {
        let broken = self
            .violations()
            .filter(|violation| !self.excused.contains(&violation.invariant))
            .map(|violation| Failure {
                line: self.taken[violation.step - 1].0,
                cause: violation.to_string(),
            });
        let mut failures: Vec<_> = broken.chain(self.unmet.iter().cloned()).collect();
        failures.sort_by_key(|failure| failure.line);
        failures
    }

    /// The first failure of each of the first four invariants, expected or not.
    pub fn violations(&self) -> impl Iterator<Item = &Violation> {
        self.replicas.violations().values()
    }

    /// Why the replicas have not converged, unless they have.
    pub(super) fn divergence(&self) -> Option<String> {
        let views = self.replicas.views();
        for (other, view) in views.iter().enumerate().skip(1) {
            let live = views[0].live.symmetric_difference(&view.live);
            let removed = views[0].removed.symmetric_difference(&view.removed);
            if let Some(&tag) = live.map(|entry| &entry.tag).chain(removed).next() {
                let (a, b, tag) = (&self.names[0], &self.names[other], self.names.tag(tag));
                return Some(format!("{a} and {b} differ over {tag}"));
            }
        }
        let queued = self.network.queue.first()?;
        let (label, to) = (queued.label(), &self.names[queued.to]);
        Some(format!(
            "the tags match, but {label} is still queued to {to}"
        ))
    }

    fn take(&mut self, step: &Step) -> Result<(), Obstacle> {
        if let Some(change) = self.network.plan(step, self.names)? {
            self.replicas.apply(self.taken.len() + 1, &change)?;
        }
        self.network.take(step, self.names.len());
        Ok(())
    }

    fn check_expects(&mut self) {
        while let Some(&line) = self.rest.peek()
            && let Item::Expect(expected) = &line.item
        {
            self.rest.next();
            self.check(line.number, expected);
        }
    }

    fn check(&mut self, line: usize, expected: &Expect) {
        let found = match *expected {
            Expect::At(at, aspect, _) => {
                let view = &self.replicas.views()[at];
                Expect::At(at, aspect, aspect.read(view, self.names))
            }
            Expect::Converged(_) => Expect::Converged(self.divergence().is_none()),
            Expect::Violated(ref invariants) => {
                let found = self.replicas.violations().keys().copied().collect();
                self.excused.extend(invariants.intersection(&found));
                Expect::Violated(found)
            }
        };
        if found != *expected {
            let (expected, subject) = (brief(expected), expected.subject(self.names));
            let cause = format!("{subject}: expected {expected}, found {}", brief(&found));
            self.unmet.push(Failure { line, cause });
        }
    }
}

/// A claim, short enough that thousands of failed ones stay small.
fn brief(expect: &Expect) -> String {
    const MAX_CHARS: usize = 400;
    let claim = expect.claim();
    match claim.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &claim[..end]),
        None if claim.is_empty() => "none".into(),
        None => claim,
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("step", &self.taken.len())
            .finish_non_exhaustive()
    }
}

//! Step a few replicas by hand, and have every step judged.
//!
//! Nothing moves until a step moves it, so any order of delivery can be written down as a
//! [`Script`], replayed and checked. A [`Lab`] holds one kernel: a [built-in](Lab::builtin) one,
//! or [your own](Lab::new) through the [`Kernel`] trait. It can [run](Lab::run) a script,
//! [explore](Lab::explore) every short history, or [sample](Lab::sample) long random ones.
//!
//! ```
//! use dotset::lab::{Bounds, Flaw, Invariant, KernelKind, Lab, Script, Setup};
//!
//! let script: Script = "
//!     replicas A B
//!     add beacon at A
//!     deliver m1 to B
//!     remove beacon at A
//!     add beacon at B      # A's remove has not seen this add...
//!     deliver m2 to B
//!     deliver m3 to A
//!     expect members at A: beacon   # ...so it survives.
//! ".parse()?;
//! assert!(Lab::builtin(script.setup())?.run(&script)?.is_empty());
//!
//! let mut setup = Setup::default();
//! setup.kernel = KernelKind::Tombstone;
//! setup.flaw = Some(Flaw::MaximaAsClock);
//! let found = Lab::builtin(setup)?.explore(Bounds::default())?.counterexample.unwrap();
//! assert_eq!(found.violation.invariant, Invariant::ConcurrentAddSurvives);
//! println!("{}", found.script);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod expect;
mod explore;
mod frame;
mod history;
mod intern;
mod judge;
mod kernel;
mod kernels;
mod names;
#[cfg(feature = "cli")]
mod narration;
mod network;
mod obstacle;
mod order;
mod parse;
mod run;
mod sample;
mod script;
mod setup;
mod world;

pub use explore::{Bounds, Exploration};
pub use frame::{Frame, LiveMember, QueuedMessage, ReplicaFrame, Verdict};
pub use history::Counterexample;
pub use judge::{Invariant, Violation};
pub use kernel::{Entry, Kernel, Kind, Word, Write, Written};
pub use run::{Failure, Run};
pub use sample::Sampling;
pub use script::{Script, ScriptError};
pub use setup::{Flaw, KernelKind, Policy, Setup, SetupError};

#[cfg(feature = "cli")]
pub(crate) use narration::{DiagramStep, NarratedStep};
pub(crate) use obstacle::Obstacle;

use crate::{crdt::Writer, faults::Delivery};
use kernels::{Compact, Flawed, State, Tombstone};
use names::Names;
use world::{Replicas, World};

/// A kernel under a policy, ready to be put through histories.
pub struct Lab {
    subject: Box<dyn Subject + Send + Sync>,
    policy: Policy,
    /// What a script says to choose this kernel, if it is a built-in one.
    builtin: Option<Setup>,
}

impl Lab {
    /// Puts your own kernel in the lab, to be judged by the rules of `policy`.
    ///
    /// `make` builds an empty replica that writes as the given writer.
    pub fn new<K: Kernel>(
        policy: Policy,
        make: impl Fn(Writer) -> K + Send + Sync + 'static,
    ) -> Self {
        Self {
            subject: Box::new(make),
            policy,
            builtin: None,
        }
    }

    /// One of the built-in kernels, unless it lacks the policy or the flaw.
    pub fn builtin(setup: Setup) -> Result<Self, SetupError> {
        setup.check()?;
        let policy = setup.policy;
        let lab = match (setup.kernel, setup.flaw) {
            (KernelKind::Compact, _) => {
                let set = Compact::set_for(policy);
                Self::new(policy, move |writer| Compact::new(writer, set.clone()))
            }
            (KernelKind::State, _) => Self::new(policy, State::new),
            (KernelKind::Tombstone, None) => Self::new(policy, Tombstone::new),
            (KernelKind::Tombstone, Some(flaw)) => {
                Self::new(policy, move |writer| Flawed::new(writer, flaw))
            }
        };
        Ok(Self {
            builtin: Some(setup),
            ..lab
        })
    }

    /// Runs `script` to its end, and returns what failed: nothing, if it passed.
    ///
    /// The kernel and the policy are this lab's, whatever the script's [setup](Script::setup).
    pub fn run(&self, script: &Script) -> Result<Vec<Failure>, ScriptError> {
        let mut run = self.start(script);
        while run.advance()? {}
        Ok(run.failures())
    }

    /// Starts `script`, to be looked at one step at a time.
    pub fn start<'a>(&self, script: &'a Script) -> Run<'a> {
        Run::new(
            script,
            self.replicas(Delivery::Unordered, script.names.clone()),
        )
    }

    /// Tries every history within `bounds`, shortest first, until one breaks an invariant.
    pub fn explore(&self, bounds: Bounds) -> Result<Exploration, SetupError> {
        explore::explore(self, bounds)
    }

    /// Plays seeded random histories, and shrinks the first that breaks an invariant.
    pub fn sample(&self, sampling: Sampling) -> Result<Option<Counterexample>, SetupError> {
        sample::sample(self, sampling)
    }

    fn replicas(&self, delivery: Delivery, names: Names) -> Box<dyn Replicas> {
        self.subject.replicas(self.policy, delivery, names)
    }
}

impl std::fmt::Debug for Lab {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lab")
            .field("policy", &self.policy)
            .field("builtin", &self.builtin)
            .finish_non_exhaustive()
    }
}

/// A way to make kernels, with their type hidden so that [`Lab`] needs no parameter.
trait Subject {
    fn replicas(&self, policy: Policy, delivery: Delivery, names: Names) -> Box<dyn Replicas>;
    fn search(&self, policy: Policy, bounds: Bounds) -> explore::Searched;
}

impl<K: Kernel, F: Fn(Writer) -> K> Subject for F {
    fn replicas(&self, policy: Policy, delivery: Delivery, names: Names) -> Box<dyn Replicas> {
        Box::new(World::new(self, policy, delivery, names))
    }

    fn search(&self, policy: Policy, bounds: Bounds) -> explore::Searched {
        explore::search(self, policy, bounds)
    }
}

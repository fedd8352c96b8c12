//! Someone's own app under test, on real peers. It is public as [`sim`](crate::sim).

mod group;
mod host;
mod peers;
mod play;
mod stage;

use std::{error::Error, fmt};

use serde::{Serialize, de::DeserializeOwned};

pub use self::group::{Group, Simulation};
use super::{History, Rng, Trial, kinds::Tested, trial::Check};
use crate::{device::Grant, history::Retention, peer::Peer};

/// Your app on one device, for a [`Trial`].
///
/// The value is what the app holds in memory. A crash drops it, with the operations under way.
///
/// ```
/// use std::error::Error;
/// use dotset::{Peer, Set, sim::App};
///
/// struct Guestbook(Set<u32>);
///
/// impl App for Guestbook {
///     type Op = u32;
///     type Read = Vec<u32>;
///
///     async fn start(peer: Peer) -> Result<Self, Box<dyn Error>> {
///         Ok(Self(peer.typed("visitors")?))
///     }
///
///     async fn operate(&self, visitor: u32) -> Result<(), Box<dyn Error>> {
///         Ok(self.0.add(&visitor).await?)
///     }
///
///     fn read(&self) -> Vec<u32> {
///         self.0.members()
///     }
/// }
///
/// Guestbook::trial(|rng| rng.u32(..1000))
///     .check(|visitors, history| assert!(history.acknowledged().all(|it| visitors.contains(it))))
///     .seeds(0..5)
///     .assert();
/// ```
#[expect(async_fn_in_trait, reason = "a simulation has one thread")]
pub trait App: Sized + 'static {
    /// What a user does. A saved schedule holds it as JSON.
    type Op: Clone + Serialize + DeserializeOwned;
    /// What a user sees. Once the faults stop, the members must come to read the same.
    type Read: PartialEq + fmt::Debug;

    /// Starts the app on a peer that has just started: at first, and after each crash. Operations
    /// wait for it. If it fails, as on a disk error, it is called again a second later.
    async fn start(peer: Peer) -> Result<Self, Box<dyn Error>>;

    /// Carries out an operation. Several may be under way at once.
    ///
    /// `Ok` acknowledges it. An error does not fail the run, since mishaps cause errors. A panic does.
    async fn operate(&self, op: Self::Op) -> Result<(), Box<dyn Error>>;

    /// What a user would see now.
    fn read(&self) -> Self::Read;

    /// Begins a test of this app, in which `draw` makes up each operation.
    fn trial(draw: impl Fn(&mut Rng) -> Self::Op + 'static) -> Trial<Rules<Self>> {
        let rules = Rules {
            member_checks: Vec::new(),
            guest_checks: Vec::new(),
            invariants: Vec::new(),
            history: None,
        };
        Trial::new(Tested::App, rules, draw, play::play)
    }
}

/// What the [`Trial`] of an [`App`] holds it to.
pub struct Rules<A: App> {
    member_checks: Vec<Check<A::Read, A::Op>>,
    guest_checks: Vec<Check<A::Read, A::Op>>,
    invariants: Vec<Check<A::Read, A::Op>>,
    history: Option<Retention>,
}

impl<A: App> Trial<Rules<A>> {
    /// Adds a guest with this grant. It runs the app too, and is numbered after the members.
    pub fn guest(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    /// Has every peer keep a [history](crate::Builder::history), for an app that logs or undoes.
    pub fn history(mut self, retention: Retention) -> Self {
        self.subject.history = Some(retention);
        self
    }

    /// Adds a check of what each running member reads once the group has converged. It fails by
    /// a panic, as `assert!` does.
    pub fn check(mut self, check: impl Fn(&A::Read, &History<A::Op>) + 'static) -> Self {
        self.subject.member_checks.push(Box::new(check));
        self
    }

    /// As [`check`](Self::check), for what each guest reads.
    pub fn check_guests(mut self, check: impl Fn(&A::Read, &History<A::Op>) + 'static) -> Self {
        self.subject.guest_checks.push(Box::new(check));
        self
    }

    /// Adds a check of what any device reads, when its app starts and whenever a watcher there
    /// would hear of a change.
    pub fn always(mut self, check: impl Fn(&A::Read, &History<A::Op>) + 'static) -> Self {
        self.subject.invariants.push(Box::new(check));
        self
    }
}

impl<A: App> fmt::Debug for Rules<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").finish_non_exhaustive()
    }
}

//! Someone's own protocol under test.

mod clock;
mod finish;
mod history;
mod io;
mod network;
mod nodes;

use std::{fmt, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

pub(super) use self::clock::Monotonic;
pub use self::{
    history::{Call, History, Ticket},
    io::Io,
};
use super::{Rng, Topology, Trial, kinds::Tested, trial::Check};
use crate::faults::Delivery;

/// One peer of a protocol of your own, as a state machine that the simulator can run.
///
/// The value is what the peer holds in memory, and a crash drops it. All else goes through [`Io`].
/// The same inputs must give the same outputs: read no clock or randomness but those of `Io`, and
/// let nothing depend on the order of a `HashMap`.
///
/// ```
/// use dotset::chaos::{Io, Protocol, Ticket};
///
/// /// The greatest number that anyone has proposed.
/// struct Greatest(u32);
///
/// impl Protocol for Greatest {
///     type Op = u32;
///     type Message = u32;
///     type Disk = u32;
///     type Read = u32;
///
///     fn start(disk: u32, _: &mut Io<Self>) -> Self {
///         Self(disk)
///     }
///
///     fn operate(&mut self, number: u32, ticket: Ticket, io: &mut Io<Self>) {
///         self.0 = self.0.max(number);
///         io.save(self.0);
///         io.acknowledge(ticket);
///     }
///
///     fn receive(&mut self, _from: usize, number: u32, _: &mut Io<Self>) {
///         self.0 = self.0.max(number);
///     }
///
///     fn tick(&mut self, io: &mut Io<Self>) {
///         io.broadcast(self.0);
///     }
///
///     fn read(&self) -> u32 {
///         self.0
///     }
/// }
///
/// Greatest::trial(|rng| rng.u32(..1000))
///     .check(|read, history| assert!(history.acknowledged().all(|number| number <= read)))
///     .seeds(0..20)
///     .assert();
/// ```
pub trait Protocol: Sized + 'static {
    /// What a client asks of a peer. A saved schedule holds it as JSON.
    type Op: Clone + Serialize + DeserializeOwned;
    /// What one peer sends to another.
    type Message: Clone + fmt::Debug;
    /// What a peer saves. A new disk holds the default.
    type Disk: Clone + Default;
    /// What a client sees. The peers have converged when theirs are equal, and stay so.
    type Read: PartialEq + fmt::Debug;

    /// The time between two calls of [`tick`](Self::tick), at least 1 ms.
    const TICK: Duration = Duration::from_millis(500);

    /// Starts a peer from what its disk holds: at first, and after each crash.
    fn start(disk: Self::Disk, io: &mut Io<Self>) -> Self;

    /// Carries out an operation. To end it, now or later, [acknowledge](Io::acknowledge) its ticket,
    /// or [reply](Io::reply) with a result.
    fn operate(&mut self, op: Self::Op, ticket: Ticket, io: &mut Io<Self>);

    /// Takes a message from the peer `from`.
    fn receive(&mut self, from: usize, message: Self::Message, io: &mut Io<Self>);

    /// Does what is done at intervals, such as gossip and retries.
    fn tick(&mut self, _io: &mut Io<Self>) {}

    /// What a client would see now.
    fn read(&self) -> Self::Read;

    /// How many bytes `message` takes on a slow link.
    fn size(_message: &Self::Message) -> usize {
        100
    }

    /// Begins a test of this protocol, in which `draw` makes up each operation.
    fn trial(draw: impl Fn(&mut Rng) -> Self::Op + 'static) -> Trial<Rules<Self>> {
        let rules = Rules {
            delivery: Delivery::Unordered,
            checks: Vec::new(),
            eventually: Vec::new(),
            must_acknowledge: Box::new(|_| true),
            always: Vec::new(),
        };
        Trial::new(Tested::Protocol, rules, draw, nodes::play).topology(Topology::Full)
    }
}

type Always<P> = Box<dyn Fn(&[Option<&P>], &History<<P as Protocol>::Op>)>;
type Filter<Op> = Box<dyn Fn(&Op) -> bool>;

/// What the [`Trial`] of a [`Protocol`] promises it and holds it to.
pub struct Rules<P: Protocol> {
    delivery: Delivery,
    checks: Vec<Check<P::Read, P::Op>>,
    eventually: Vec<Check<P::Read, P::Op>>,
    must_acknowledge: Filter<P::Op>,
    always: Vec<Always<P>>,
}

impl<P: Protocol> Trial<Rules<P>> {
    /// Chooses the network. By default it is unordered, and loses and repeats messages.
    ///
    /// An ordered one is reliable: faults, partitions and crashes only make a message late.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.subject.delivery = delivery;
        self
    }

    /// Adds a check of what each running peer reads once the peers have converged. It fails by a
    /// panic, as `assert!` does.
    pub fn check(mut self, check: impl Fn(&P::Read, &History<P::Op>) + 'static) -> Self {
        self.subject.checks.push(Box::new(check));
        self
    }

    /// Adds a check that what each running peer reads must come to pass once the faults stop, such
    /// as that there is a leader. It may fail until the time for convergence is over.
    pub fn eventually(mut self, check: impl Fn(&P::Read, &History<P::Op>) + 'static) -> Self {
        self.subject.eventually.push(Box::new(check));
        self
    }

    /// Says which operations a healed group must acknowledge. By default it is all of them.
    ///
    /// No other operation is made after healing. For a protocol that never acknowledges, pass `|_| false`.
    pub fn must_acknowledge(mut self, is_owed: impl Fn(&P::Op) -> bool + 'static) -> Self {
        self.subject.must_acknowledge = Box::new(is_owed);
        self
    }

    /// Sets the most that a monotonic clock runs fast or slow. The default is 0.01, or 1%.
    ///
    /// # Panics
    ///
    /// If `share` is not from 0 to 0.5.
    #[track_caller]
    pub fn drift(mut self, share: f64) -> Self {
        let ppm = (share * 1e6).round();
        assert!(
            (0.0..=Monotonic::MAX_DRIFT_PPM.into()).contains(&ppm),
            "a clock's drift is a share from 0 to 0.5, not {share}"
        );
        self.drift_ppm = ppm as i32;
        self
    }

    /// Adds a check that runs after every input to any peer. It is given the peers by their
    /// numbers, with `None` for one that is down or has yet to start. The history has [their clocks](History::clock).
    pub fn always(mut self, check: impl Fn(&[Option<&P>], &History<P::Op>) + 'static) -> Self {
        self.subject.always.push(Box::new(check));
        self
    }
}

impl<P: Protocol> fmt::Debug for Rules<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules")
            .field("delivery", &self.delivery)
            .finish_non_exhaustive()
    }
}

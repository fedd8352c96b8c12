//! The world and a tokio runtime, kept at the same virtual time.
//!
//! Time is tokio's, paused: it jumps to the next timer once every task waits. The world's next
//! event is one such timer. There is one thread, so tasks always run in the same order.

use std::{
    cell::{Ref, RefCell},
    time::Duration,
};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    time::{Instant, sleep, timeout_at},
};

use super::peers::{Peers, World};
use crate::chaos::{
    Invariant, Outcome, Trace, Violation, outcome::Verdict, plan::LARGEST_FIXED, schedule::Setup,
    step::Step, trial::take_unnoticed_panic, world::Subject,
};
use crate::history::Retention;

/// How long a group may take to converge, once the faults have stopped.
pub(super) const BUDGET: Duration = Duration::from_secs(120);
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Stage {
    world: RefCell<World>,
    epoch: Instant,
    runtime: Runtime,
}

impl Stage {
    /// Every peer is down.
    #[track_caller]
    pub fn new(setup: Setup, history: Option<Retention>, trace: Option<Trace>) -> Self {
        assert!(
            Handle::try_current().is_err(),
            "a simulation makes its own runtime: use #[test], and not #[tokio::test]"
        );
        let members = setup.members();
        assert!(
            (1..=LARGEST_FIXED).contains(&members),
            "a simulation of real peers has 1 to {LARGEST_FIXED} members, not {members}"
        );
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime without I/O needs nothing of the system");
        Self {
            world: RefCell::new(World::of_peers(setup, history, trace)),
            epoch: runtime.block_on(async { Instant::now() }),
            runtime,
        }
    }

    /// Starts the peers, and runs the world for as long as `story` takes.
    pub fn run<T>(
        &self,
        story: impl Future<Output = Result<T, Violation>>,
    ) -> Result<T, Violation> {
        // A panic from before this run is no finding.
        take_unnoticed_panic();
        self.runtime.block_on(async {
            self.change(World::start_all)?;
            let ending = tokio::select! {
                biased;
                violation = self.drive() => Err(violation),
                ending = story => ending,
            }?;
            self.catch_up().map(|()| ending)
        })
    }

    /// The runtime outlasts the world here, since the peers' tasks read the real clock as they end.
    pub fn conclude(self, result: Result<Verdict, String>) -> (Outcome, Trace) {
        self.world.into_inner().conclude(result)
    }

    pub fn at(&self, time: Duration) -> Instant {
        self.epoch + time
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn world(&self) -> Ref<'_, World> {
        self.world.borrow()
    }

    /// For counts and notes, which cause no event.
    pub fn record<T>(&self, record: impl FnOnce(&mut World) -> T) -> Result<T, Violation> {
        self.catch_up()?;
        Ok(record(&mut self.world.borrow_mut()))
    }

    pub fn take(&self, step: &Step) -> Verdict {
        self.change(|world| world.take(step))
    }

    /// Stops the faults, ends the partitions and starts the peers that are down.
    pub fn calm(&self) -> Verdict {
        self.change(Peers::finish)
    }

    /// Returns once the running peers hold the same, on disk too.
    pub async fn converge(&self) -> Verdict {
        let deadline = self.now() + BUDGET;
        loop {
            sleep(CHECK_EVERY).await;
            let unequal = self.world().unequal();
            match unequal {
                None if self.world().is_saved() => return Ok(()),
                _ if self.now() < deadline => {}
                Some((a, b)) => {
                    let what = format!("and {b} differ, long after the faults stopped");
                    return Err(Violation::by(a, Invariant::Convergence, what));
                }
                None => {
                    let detail = "writes keep coming, long after the faults stopped".into();
                    return Err(Violation::new(Invariant::Convergence, detail));
                }
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut World) -> Verdict) -> Verdict {
        self.record(change)??;
        self.catch_up()
    }

    async fn drive(&self) -> Violation {
        let wake = self.world().subject.wake.clone();
        loop {
            if let Err(violation) = self.advance() {
                return violation;
            }
            let next = self.world().next_event_at();
            match next {
                Some(at) => drop(timeout_at(self.at(at), wake.notified()).await),
                None => wake.notified().await,
            }
        }
    }

    /// As [`advance`](Self::advance), for callers whose changes to the agenda `drive` must hear of.
    fn catch_up(&self) -> Verdict {
        self.world().subject.wake.notify_one();
        self.advance()
    }

    fn advance(&self) -> Verdict {
        let mut world = self.world.borrow_mut();
        world.run_until(self.now())?;
        if let Some(message) = take_unnoticed_panic() {
            let detail = format!("a panic in a task: {message}");
            return Err(Violation::of_panic(Invariant::Conduct, detail));
        }
        world.pump()
    }
}

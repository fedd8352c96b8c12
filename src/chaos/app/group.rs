//! Real peers that a test steers by hand.

use std::{fmt, time::Duration};

use tokio::time::timeout;

use super::stage::Stage;
use crate::{
    chaos::{
        Stats, Violation,
        plan::check_faults,
        schedule::Setup,
        step::{Act, PeerId, Skew, Step},
        trial::or_panic,
    },
    device::Grant,
    faults::FaultSpec,
    history::Retention,
    peer::Peer,
};

/// The choices for a test that steers a [`Group`] of real peers by hand.
///
/// ```
/// use dotset::sim::Simulation;
///
/// Simulation::new(3).run(async |group| {
///     let (here, there) = (group.peer(0).strings("bans")?, group.peer(2).strings("bans")?);
///     group.partition(&[0]);
///     here.add("203.0.113.7").await?;
///     tokio::time::sleep(std::time::Duration::from_secs(60)).await; // This takes no real minute.
///     assert!(!there.contains("203.0.113.7"));
///
///     group.crash(0);
///     group.converge().await;
///     assert!(there.contains("203.0.113.7"));
///     Ok::<(), dotset::Error>(())
/// })?;
/// # Ok::<(), dotset::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a simulation does nothing until `run`"]
pub struct Simulation {
    setup: Setup,
    time_limit: Duration,
    history: Option<Retention>,
}

impl Simulation {
    /// From 1 to 17 members, each connected to every other. They are numbered from zero, and
    /// named A, B, C and so on.
    pub fn new(members: usize) -> Self {
        Self {
            setup: Setup::plain(members, 0),
            time_limit: Duration::from_secs(3600),
            history: None,
        }
    }

    /// Adds a guest with this grant, which connects to every member. It is numbered after them.
    pub fn guest(mut self, grant: Grant) -> Self {
        self.setup.add_guest(grant);
        self
    }

    /// Has every peer keep a [history](crate::Builder::history) on its disk.
    pub fn history(mut self, retention: Retention) -> Self {
        self.history = Some(retention);
        self
    }

    /// Decides all that is left to chance, such as which messages a fault drops. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.setup.seed = seed;
        self
    }

    /// How long a message is on the wire. The default is 1 ms, which is also the least.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.setup.latency = tickable(latency);
        self
    }

    /// How long a commit takes. The default is 10 ms, and the least is 1 ms.
    pub fn commit_time(mut self, time: Duration) -> Self {
        self.setup.disk = tickable(time);
        self
    }

    /// After how much virtual time a story counts as stuck. The default is an hour.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Starts the peers, runs `story`, and returns what it returns.
    ///
    /// The story runs on a tokio runtime whose time passes only when every task waits, and then
    /// at once. It may spawn tasks and use `tokio::time`, but has no I/O.
    ///
    /// # Panics
    ///
    /// If the story or any task panics, or the [time limit](Self::time_limit) passes. Also inside
    /// another runtime, as in a `#[tokio::test]`.
    #[track_caller]
    pub fn run<T>(&self, story: impl AsyncFnOnce(&Group) -> T) -> T {
        let (group, limit) = (
            Group(Stage::new(self.setup.clone(), self.history, None)),
            self.time_limit,
        );
        let told = group
            .0
            .run(async { Ok(timeout(limit, story(&group)).await) });
        or_panic(group.dated(told).and_then(|told| {
            let limit = humantime::format_duration(limit);
            told.map_err(|_| {
                format!(
                    "the story is still waiting after {limit} of virtual time: \
                     if that is meant, raise `time_limit`"
                )
            })
        }))
    }
}

/// Within what tokio's timers can tell apart, and reach.
fn tickable(time: Duration) -> Duration {
    time.clamp(Duration::from_millis(1), Duration::from_secs(365 * 86_400))
}

/// The peers of a running [`Simulation`], and what can be done to them.
///
/// # Panics
///
/// This is a tool for tests. Its methods panic if there is no such peer.
pub struct Group(Stage);

impl Group {
    /// The handle of a running peer. It cannot invite or revoke, and has no directory.
    ///
    /// # Panics
    ///
    /// If that peer is down.
    #[track_caller]
    pub fn peer(&self, peer: usize) -> Peer {
        let (id, world) = (self.id(peer), self.0.world());
        let running = world.process(id).map(|process| process.peer.clone());
        or_panic(running.ok_or_else(|| format!("peer {peer} is down: `restart` it first")))
    }

    /// Cuts these peers off from the rest. Earlier partitions stay.
    #[track_caller]
    pub fn partition(&self, side: &[usize]) {
        let mut ids = Vec::new();
        for &peer in side {
            ids.push(self.id(peer));
        }
        self.take(&Step::Partition(ids));
    }

    /// Loses all that `from` sends to `to`, while their link stays open.
    #[track_caller]
    pub fn mute(&self, from: usize, to: usize) {
        self.act(from, Act::Mute(self.id(to)));
    }

    /// Ends every partition, and every [`mute`](Self::mute).
    #[track_caller]
    pub fn heal(&self) {
        self.take(&Step::Heal);
    }

    /// Replaces every peer's faults with a [`FaultSpec`] such as `drop=0.3,delay=0ms..200ms`, or
    /// `off`. They last through restarts.
    ///
    /// # Panics
    ///
    /// If `spec` is no such thing.
    #[track_caller]
    pub fn set_faults(&self, spec: &str) {
        let spec: FaultSpec = or_panic(spec.parse());
        or_panic(check_faults(&spec, self.0.world().setup.peers));
        self.take(&Step::Faults(spec));
    }

    /// Stops `peer` at once. It loses what was not on its disk, and a commit under way lands whole
    /// or not at all. Its handles are dead for good: writes fail, and watchers end.
    #[track_caller]
    pub fn crash(&self, peer: usize) {
        self.act(peer, Act::Crash);
    }

    /// Crashes `peer` if it is running, starts it from its disk, and returns its new handle.
    #[track_caller]
    pub fn restart(&self, peer: usize) -> Peer {
        self.crash(peer);
        self.act(peer, Act::Start);
        self.peer(peer)
    }

    /// As [`restart`](Self::restart), with an empty disk.
    #[track_caller]
    pub fn wipe(&self, peer: usize) -> Peer {
        self.act(peer, Act::Wipe);
        self.peer(peer)
    }

    /// Makes the next commit of `peer` fail. The disk then works again.
    #[track_caller]
    pub fn fail_next_commit(&self, peer: usize) {
        self.act(peer, Act::FailCommit);
    }

    /// Sets [the clock](Peer::now) of `peer` ahead of the true time, which begins with 2026.
    #[track_caller]
    pub fn set_clock_ahead(&self, peer: usize, by: Duration) {
        self.act(peer, Act::Clock(Skew::Ahead(by)));
    }

    /// Sets the clock of `peer` behind the true time.
    #[track_caller]
    pub fn set_clock_behind(&self, peer: usize, by: Duration) {
        self.act(peer, Act::Clock(Skew::Behind(by)));
    }

    /// Stops the faults, ends the partitions and starts the peers that are down. Returns once all
    /// hold the same, on disk too. Wrong clocks stay wrong.
    ///
    /// # Panics
    ///
    /// If that takes two virtual minutes, as it can while tasks keep writing.
    pub async fn converge(&self) {
        let converged = async {
            self.0.calm()?;
            self.0.converge().await
        };
        or_panic(self.dated(converged.await));
    }

    /// The mishaps, messages and faults so far.
    pub fn stats(&self) -> Stats {
        self.0.world().stats()
    }

    #[track_caller]
    fn id(&self, peer: usize) -> PeerId {
        PeerId::among(peer, self.0.world().setup.peers)
    }

    #[track_caller]
    fn act(&self, peer: usize, act: Act) {
        self.take(&Step::At(self.id(peer), act));
    }

    #[track_caller]
    fn take(&self, step: &Step) {
        or_panic(self.dated(self.0.take(step)));
    }

    fn dated<T>(&self, result: Result<T, Violation>) -> Result<T, String> {
        result.map_err(|violation| violation.at(self.0.world().now).to_string())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}

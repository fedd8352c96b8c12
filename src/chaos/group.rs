//! A simulated group that a test steers by hand.

use std::{fmt, time::Duration};

use super::{
    Stats, Topology, Violation,
    engine::World,
    outcome::Verdict,
    plan::{LARGEST_FIXED, check_group},
    schedule::Setup,
    step::{Act, Batch, Op, PeerId, Skew, Step},
};
use crate::{
    crdt::{MapId, Member, SetId, WriteError},
    faults::FaultSpec,
};

/// Some simulated peers, numbered from zero, with the judge of `dotset chaos` watching them.
///
/// Time passes only in [`run_for`](Self::run_for) and [`converge`](Self::converge). A message
/// takes 1 ms and a commit 10 ms, so a crash right after a write loses it.
///
/// # Panics
///
/// This is a tool for tests. Its methods panic if there is no such peer, and reads and writes
/// panic at a peer that is down. A broken invariant is kept for [`converge`](Self::converge).
pub struct Group {
    world: World,
    peers: usize,
    verdict: Verdict,
}

impl Group {
    /// Starts 2 to 1,000 peers, connected as real ones would be. The seed decides everything random.
    #[track_caller]
    pub fn new(peers: usize, seed: u64) -> Self {
        let mut setup = Setup::plain(peers, seed);
        if peers > LARGEST_FIXED {
            setup.topology = Topology::Mesh;
        }
        if let Err(error) = check_group(peers, setup.topology) {
            panic!("{error}");
        }
        let mut world = World::of_engines(setup, None);
        let verdict = world.start_all();
        Self {
            world,
            peers,
            verdict,
        }
    }

    /// Adds `member` to `set` at `peer`.
    #[track_caller]
    pub fn add(
        &mut self,
        peer: usize,
        set: &SetId,
        member: impl AsRef<[u8]>,
    ) -> Result<(), WriteError> {
        self.write(peer, &single(Op::Add, set, member))
    }

    /// Adds `member` to `set` at `peer`, to expire after `life` by that peer's clock.
    #[track_caller]
    pub fn add_for(
        &mut self,
        peer: usize,
        set: &SetId,
        member: impl AsRef<[u8]>,
        life: Duration,
    ) -> Result<(), WriteError> {
        self.write(peer, &single(Op::AddFor(life), set, member))
    }

    /// Removes `member` from `set` at `peer`.
    #[track_caller]
    pub fn remove(
        &mut self,
        peer: usize,
        set: &SetId,
        member: impl AsRef<[u8]>,
    ) -> Result<(), WriteError> {
        self.write(peer, &single(Op::Remove, set, member))
    }

    /// Gives `key` of `map` this value at `peer`.
    #[track_caller]
    pub fn put(
        &mut self,
        peer: usize,
        map: &MapId,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), WriteError> {
        let mut batch = single(Op::Add, map.as_ref(), key);
        batch.value = Some(Member::new(value));
        self.write(peer, &batch)
    }

    /// Removes `key` from `map` at `peer`.
    #[track_caller]
    pub fn remove_key(
        &mut self,
        peer: usize,
        map: &MapId,
        key: impl AsRef<[u8]>,
    ) -> Result<(), WriteError> {
        self.remove(peer, map.as_ref(), key)
    }

    /// The concurrent values of `key` that `peer` sees, the winner first.
    #[track_caller]
    pub fn get_all(&self, peer: usize, map: &MapId, key: impl AsRef<[u8]>) -> Vec<Member> {
        let replica = self.world.replica(self.id(peer));
        replica.expect("the peer is down").get_all(map, key)
    }

    /// Whether `peer` sees `member` in `set`.
    #[track_caller]
    pub fn contains(&self, peer: usize, set: &SetId, member: impl AsRef<[u8]>) -> bool {
        self.members(peer, set).contains(&Member::new(member))
    }

    /// The members of `set` that `peer` sees, sorted.
    #[track_caller]
    pub fn members(&self, peer: usize, set: &SetId) -> Vec<Member> {
        let replica = self.world.replica(self.id(peer));
        replica.expect("the peer is down").members(set)
    }

    /// Replaces every peer's faults. In a spec, the peers are named A, B, C and so on.
    pub fn set_faults(&mut self, spec: FaultSpec) {
        self.take(Step::Faults(spec));
    }

    /// Cuts these peers off from the rest. Earlier partitions stay.
    #[track_caller]
    pub fn partition(&mut self, side: &[usize]) {
        self.take(Step::Partition(
            side.iter().map(|&peer| self.id(peer)).collect(),
        ));
    }

    /// Ends every partition.
    pub fn heal(&mut self) {
        self.take(Step::Heal);
    }

    /// Stops `peer`, which loses what was not yet on its disk.
    #[track_caller]
    pub fn crash(&mut self, peer: usize) {
        self.take(Step::At(self.id(peer), Act::Crash));
    }

    /// Starts `peer` again from its disk, if it is down.
    #[track_caller]
    pub fn restart(&mut self, peer: usize) {
        self.take(Step::At(self.id(peer), Act::Start));
    }

    /// Sets the wall clock of `peer` ahead of the true time.
    #[track_caller]
    pub fn set_clock_ahead(&mut self, peer: usize, by: Duration) {
        self.take(Step::At(self.id(peer), Act::Clock(Skew::Ahead(by))));
    }

    /// Lets virtual time pass.
    pub fn run_for(&mut self, time: Duration) {
        self.judged(|world| world.run_until(world.now + time));
    }

    /// Stops the faults, ends the partitions, restarts the peers that are down, and runs until
    /// all agree and have gone quiet, which takes some virtual seconds. Returns the first
    /// invariant that broke since the start.
    pub fn converge(&mut self) -> Result<(), Violation> {
        self.judged(World::finish);
        self.verdict.clone()
    }

    /// Calls [`converge`](Self::converge), and panics if an invariant broke.
    #[track_caller]
    pub fn assert_converged(&mut self) {
        if let Err(violation) = self.converge() {
            panic!("{violation}");
        }
    }

    /// What has happened so far.
    pub fn stats(&self) -> Stats {
        self.world.stats()
    }

    #[track_caller]
    fn id(&self, peer: usize) -> PeerId {
        PeerId::among(peer, self.peers)
    }

    #[track_caller]
    fn write(&mut self, peer: usize, batch: &Batch) -> Result<(), WriteError> {
        let peer = self.id(peer);
        assert!(self.world.replica(peer).is_some(), "the peer is down");
        let mut refusal = None;
        self.judged(|world| {
            refusal = world.write(peer, batch)?;
            Ok(())
        });
        refusal.map_or(Ok(()), Err)
    }

    fn take(&mut self, step: Step) {
        self.judged(|world| world.take(&step));
    }

    /// The group stands still from its first violation on.
    fn judged(&mut self, change: impl FnOnce(&mut World) -> Verdict) {
        if self.verdict.is_ok() {
            self.verdict = change(&mut self.world).map_err(|found| found.at(self.world.now));
        }
    }
}

fn single(op: Op, set: &SetId, member: impl AsRef<[u8]>) -> Batch {
    Batch::new(op, set.clone(), vec![Member::new(member)])
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("peers", &self.peers)
            .field("now", &self.world.now)
            .field("verdict", &self.verdict)
            .finish_non_exhaustive()
    }
}

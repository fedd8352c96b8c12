//! Simulated machines in virtual time: their disks, clocks and wire, and the mishaps that strike them.
//!
//! A [`Subject`] says what runs on the machines.

mod buffer;
mod disk;
mod driver;
mod mishaps;
mod traffic;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::wire::Wire;
pub(super) use self::{
    buffer::time_for,
    disk::MemoryDisk,
    driver::{Driver, Due},
    wire::{Flight, Sender},
};
use super::{
    Invariant, Moment, MomentKind, Outcome, PeerSample, Sample, Stats, Trace, Violation,
    captions::NamedRun,
    outcome::Verdict,
    schedule::Setup,
    step::{Act, PeerId, Skew, Timed},
};
use crate::{
    crdt::Timestamp,
    device::DeviceName,
    faults::FaultSpec,
    sync::{Commit, LinkId, Now},
};

/// The true time at which every run begins: the start of 2026.
const EPOCH: Timestamp = Timestamp::from_millis(1_767_225_600_000);
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// What is under test.
pub(super) trait Subject: Sized {
    /// What a machine loses in a crash.
    type Process;
    type Disk: Clone + Default;
    /// What it puts on the agenda.
    type Planned;
    /// What follows the run, and holds the subject to its promises.
    type Judge;

    /// Gives a machine that is down a process, from what its disk holds.
    fn start(world: &mut World<Self>, peer: PeerId) -> Verdict;

    /// The machine has lost this process.
    fn crashed(world: &mut World<Self>, peer: PeerId, process: Self::Process) -> Verdict;

    /// The time has come for what it planned.
    fn handle(world: &mut World<Self>, planned: Self::Planned) -> Verdict;

    /// Does the subject's part of an act, after the world has done its own. If the act replaces
    /// the disk, the peer is down at this point, and starts next.
    fn act(world: &mut World<Self>, peer: PeerId, act: &Act) -> Verdict;

    /// A partition or a block may have begun or ended.
    fn links_changed(_: &mut World<Self>) -> Verdict {
        Ok(())
    }

    /// Calls [`World::calm`], and checks what must follow.
    fn finish(world: &mut World<Self>) -> Verdict;

    /// How far each peer is from convergence.
    fn distances(world: &World<Self>) -> Vec<usize>;

    /// The counts that are not yet in [`World::stats`].
    fn stats(world: &World<Self>) -> Stats;
}

/// A disk and a clock that last, and a process that comes and goes.
pub(super) struct Machine<S: Subject> {
    pub process: Option<S::Process>,
    /// How often it has stopped. What an earlier process planned is void.
    pub life: u32,
    /// The peers that its process believes itself connected to, under a [`Driver`].
    pub links: BTreeMap<PeerId, LinkId>,
    /// The commit that is under way, under a [`Driver`].
    commit: Option<Commit>,
    pub killed: bool,
    pub disk: S::Disk,
    pub backup: S::Disk,
    pub fails_next_commit: bool,
    pub skew: Skew,
    /// Whether its clock has ever been wrong.
    pub was_skewed: bool,
    pub faults: FaultSpec,
    /// Each machine has its own, so that dropping a step disturbs the others little.
    pub rng: Rng,
}

impl<S: Subject> Machine<S> {
    fn new(seed: u64, peer: PeerId) -> Self {
        Self {
            process: None,
            life: 0,
            links: BTreeMap::new(),
            commit: None,
            killed: false,
            disk: S::Disk::default(),
            backup: S::Disk::default(),
            fails_next_commit: false,
            skew: Skew::NONE,
            was_skewed: false,
            faults: FaultSpec::default(),
            rng: Rng::with_seed(xxh3_64_with_seed(&(peer.0 as u64).to_le_bytes(), seed)),
        }
    }
}

/// Two peers, in no order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pair(pub PeerId, pub PeerId);

impl Pair {
    pub fn of(a: PeerId, b: PeerId) -> Self {
        Self(a.min(b), a.max(b))
    }
}

struct Appointment<P> {
    planned: P,
    /// The peer whose crash would make it void, and that peer's life.
    owner: Option<(PeerId, u32)>,
}

pub(super) struct World<S: Subject> {
    pub setup: Setup,
    pub names: Vec<DeviceName>,
    pub machines: Vec<Machine<S>>,
    pub wire: Wire,
    pub partitioned: BTreeSet<Pair>,
    /// One-way partitions, from and to.
    pub muted: BTreeSet<(PeerId, PeerId)>,
    pub now: Duration,
    /// By time, then by the order in which they were planned.
    agenda: BTreeMap<(Duration, u64), Appointment<S::Planned>>,
    appointments_made: u64,
    pub subject: S,
    pub judge: S::Judge,
    pub stats: Stats,
    pub trace: Option<Trace>,
}

impl<S: Subject> World<S> {
    /// Every peer is down.
    pub fn new(setup: Setup, subject: S, judge: S::Judge, trace: Option<Trace>) -> Self {
        let peers = PeerId::all(setup.peers);
        Self {
            names: peers.clone().map(PeerId::name).collect(),
            machines: peers.map(|peer| Machine::new(setup.seed, peer)).collect(),
            wire: Wire::default(),
            partitioned: BTreeSet::new(),
            muted: BTreeSet::new(),
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            appointments_made: 0,
            subject,
            judge,
            stats: Stats::default(),
            trace,
            setup,
        }
    }

    /// Starts the peers, takes the steps, and finishes.
    pub fn play(mut self, steps: &[Timed]) -> (Outcome, Trace) {
        let result = caught(|| {
            self.start_all()?;
            for Timed { at, step } in steps {
                self.run_until(*at)?;
                self.take(step)?;
            }
            S::finish(&mut self)
        });
        self.conclude(result)
    }

    /// What came of a run that was [`caught`].
    pub fn conclude(mut self, result: Result<Verdict, String>) -> (Outcome, Trace) {
        // A panic is a finding like any other: it has a seed, and it shrinks.
        let result = result.unwrap_or_else(|message| {
            Err(Violation::of_panic(
                Invariant::Conduct,
                format!("a panic: {message}"),
            ))
        });
        let outcome = Outcome {
            violation: result.err().map(|violation| violation.at(self.now)),
            stats: self.stats(),
        };
        self.sample();
        (outcome, self.trace.unwrap_or_default())
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.stats.clone();
        stats += S::stats(self);
        stats
    }

    pub fn run_until(&mut self, end: Duration) -> Verdict {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), Appointment { planned, owner }) = next.remove_entry();
            self.now = at;
            if owner.is_none_or(|(peer, life)| self.machines[peer.0].life == life) {
                self.as_one_input(|world| S::handle(world, planned))?;
            }
            let last_sample = self.trace.as_ref().and_then(|trace| trace.samples.last());
            if last_sample.is_some_and(|last| last.at + SAMPLE_EVERY <= at) {
                self.sample();
            }
        }
        self.now = self.now.max(end);
        Ok(())
    }

    /// Whether a partition, or a block in either one's faults, parts the two.
    pub fn is_cut(&self, a: PeerId, b: PeerId) -> bool {
        let blocks = |a: PeerId, b: PeerId| self.machines[a.0].faults.blocks(&self.names[b.0]);
        self.partitioned.contains(&Pair::of(a, b)) || blocks(a, b) || blocks(b, a)
    }

    pub fn can_connect(&self, a: PeerId, b: PeerId) -> bool {
        a != b
            && self.is_up(a)
            && self.is_up(b)
            && self.setup.joins(a, b)
            && !self.partitioned.contains(&Pair::of(a, b))
    }

    #[cfg(feature = "sim")]
    pub fn next_event_at(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn plan(&mut self, after: Duration, planned: S::Planned) {
        self.appoint(after, planned, None);
    }

    /// As [`plan`](Self::plan), for what a crash of `peer` makes void.
    pub fn plan_for(&mut self, peer: PeerId, after: Duration, planned: S::Planned) {
        self.appoint(after, planned, Some((peer, self.machines[peer.0].life)));
    }

    fn appoint(&mut self, after: Duration, planned: S::Planned, owner: Option<(PeerId, u32)>) {
        self.appointments_made += 1;
        let key = (self.now + after, self.appointments_made);
        self.agenda.insert(key, Appointment { planned, owner });
    }

    pub fn agenda_len(&self) -> usize {
        self.agenda.len()
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerId> + use<S> {
        PeerId::all(self.setup.peers)
    }

    /// `None` while the peer is down.
    pub fn process(&self, peer: PeerId) -> Option<&S::Process> {
        self.machines[peer.0].process.as_ref()
    }

    pub fn is_up(&self, peer: PeerId) -> bool {
        self.machines[peer.0].process.is_some()
    }

    pub fn id_of(&self, name: &DeviceName) -> PeerId {
        PeerId::named(name.as_str(), self.setup.peers).expect("peers hear only of each other")
    }

    pub fn true_time(&self) -> Timestamp {
        EPOCH.saturating_add(self.now)
    }

    pub fn clocks(&self, peer: PeerId) -> Now {
        Now {
            monotonic: self.now,
            wall: self.machines[peer.0].skew.reading(self.true_time()),
        }
    }

    /// Takes one step or event. If it breaks a promise, the trace knows which it was.
    fn as_one_input(&mut self, work: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        if let Some(trace) = &mut self.trace {
            trace.input_from = Some(trace.moments.len());
        }
        work(self)?;
        if let Some(trace) = &mut self.trace {
            trace.input_from = None;
        }
        Ok(())
    }

    /// Whether there is a trace, with room for more than steps.
    pub fn is_tracing(&self) -> bool {
        (self.trace.as_ref()).is_some_and(|trace| !trace.is_full())
    }

    /// Adds a moment to the trace, if there is one, and returns its place.
    pub fn note(
        &mut self,
        peer: Option<PeerId>,
        kind: MomentKind,
        text: impl Display,
    ) -> Option<usize> {
        let moments = &mut self.trace.as_mut()?.moments;
        moments.push(Moment {
            at: self.now,
            peer: peer.map(|peer| peer.0),
            kind,
            text: text.to_string(),
            dots: Vec::new(),
        });
        Some(moments.len() - 1)
    }

    /// As [`note`](Self::note), for what happens so often that a long trace leaves it out.
    pub fn note_dots(
        &mut self,
        peer: PeerId,
        kind: MomentKind,
        text: &str,
        dots: impl FnOnce(&S::Judge) -> Vec<NamedRun>,
    ) -> Option<usize> {
        if !self.is_tracing() {
            return None;
        }
        let place = self.note(Some(peer), kind, text)?;
        self.trace.as_mut()?.moments[place].dots = dots(&self.judge);
        Some(place)
    }

    /// The same, with no dots.
    pub fn remark(&mut self, peer: PeerId, kind: MomentKind, text: &str) -> Option<usize> {
        self.note_dots(peer, kind, text, |_| Vec::new())
    }

    /// Notes what became of a copy of the message that has the place `sent` in the trace.
    pub fn note_fate(&mut self, to: PeerId, sent: Option<usize>, has_arrived: bool) {
        match sent {
            Some(sent) if has_arrived => self.note(Some(to), MomentKind::Arrived { sent }, ""),
            Some(sent) => self.note(Some(to), MomentKind::Lost { sent }, ""),
            None => None,
        };
    }

    /// Counts the run as one in which the running peers came to agree.
    pub fn note_agreement(&mut self, calm_at: Duration, agreed_at: Duration) {
        let pieces = self.setup.pieces(|peer| self.is_up(peer));
        self.stats.count_agreement(&pieces, agreed_at - calm_at);
        if let Some(trace) = &mut self.trace {
            trace.agreed(agreed_at, &pieces);
        }
    }

    pub fn sample(&mut self) {
        if self.trace.is_none() {
            return;
        }
        let is_apart = |a, b| self.partitioned.contains(&Pair::of(a, b));
        let peers = self
            .peers()
            .zip(S::distances(self))
            .map(|(peer, behind)| PeerSample {
                behind,
                down: !self.is_up(peer),
                side: self
                    .peers()
                    .position(|other| !is_apart(peer, other))
                    .filter(|_| !self.partitioned.is_empty()),
                link_cut: self.peers().any(|other| {
                    let muted =
                        self.muted.contains(&(peer, other)) || self.muted.contains(&(other, peer));
                    other != peer
                        && self.setup.joins(peer, other)
                        && !is_apart(peer, other)
                        && (muted || self.is_cut(peer, other))
                }),
            });
        let sample = Sample {
            at: self.now,
            peers: peers.collect(),
        };
        if let Some(trace) = &mut self.trace {
            trace.samples.push(sample);
        }
    }
}

/// What `work` returns, or the message of its panic.
pub(super) fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        text.unwrap_or("no message").into()
    })
}

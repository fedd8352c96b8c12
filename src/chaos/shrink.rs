//! Making a failing schedule small, by trying simpler ones and keeping those that still fail.

use std::time::Duration;

use super::{
    Outcome, Schedule, Topology, Violation,
    plan::LARGEST_FIXED,
    protocol::Monotonic,
    schedule::Setup,
    step::{Act, Batch, Op, PeerId, Step},
};
use crate::{device::DeviceName, faults::FaultSpec};

/// Shrinking stops after simulating this many messages. A limit in time would not repeat.
const MESSAGE_BUDGET: u64 = 10_000_000;
/// What a run costs however little it sends.
const RUN_COST: u64 = 200;

#[derive(Debug)]
pub(crate) struct Shrunk {
    pub schedule: Schedule,
    pub violation: Violation,
    /// What each of its peers was called before.
    pub former_names: Vec<DeviceName>,
}

impl Schedule {
    /// A schedule that breaks the same invariant with as few steps, peers and faults as can be
    /// found. One that passes is returned as it is.
    pub fn shrink(&self) -> Self {
        Shrunk::of(self, &Self::run).map_or_else(|| self.clone(), |shrunk| shrunk.schedule)
    }

    /// Real peers run only the members.
    pub(super) fn without_guests(&self) -> Self {
        let mut members = self.clone();
        while !members.setup.grants.is_empty() {
            let last = PeerId(members.setup.peers - 1);
            drop_peer(&mut members, last);
        }
        members
    }
}

impl Shrunk {
    /// Shrinks what fails under `run`. `None` if it passes, or the failure does not repeat.
    pub fn of(failing: &Schedule, run: &dyn Fn(&Schedule) -> Outcome) -> Option<Self> {
        let violation = run(failing).violation?;
        let mut shrinker = Shrinker {
            run,
            best: failing.clone(),
            former_names: failing.peers(),
            failure: &violation,
            budget: MESSAGE_BUDGET,
        };
        shrinker.attempt(|schedule| schedule.steps.retain(|timed| timed.at <= violation.at));
        // An attempt that passes is run to its end, which is slow while the group is large.
        for share in [2, 3, 4, 8] {
            while shrinker.best.setup.peers > LARGEST_FIXED
                && shrinker.drop_peers(shrinker.best.setup.peers / share)
            {}
        }
        loop {
            let before = shrinker.best.clone();
            shrinker.simplify_setup();
            shrinker.drop_steps();
            shrinker.drop_healed();
            shrinker.drop_peers(1);
            shrinker.simplify_clocks();
            shrinker.simplify_steps();
            shrinker.close_gaps();
            if shrinker.best == before {
                return Some(Self {
                    violation: run(&before).violation?,
                    schedule: before,
                    former_names: shrinker.former_names,
                });
            }
        }
    }
}

struct Shrinker<'a> {
    run: &'a dyn Fn(&Schedule) -> Outcome,
    best: Schedule,
    former_names: Vec<DeviceName>,
    failure: &'a Violation,
    budget: u64,
}

impl Shrinker<'_> {
    /// Keeps the change if it is one and the failure survives it.
    fn attempt(&mut self, change: impl FnOnce(&mut Schedule)) -> bool {
        if self.budget == 0 {
            return false;
        }
        let mut candidate = self.best.clone();
        change(&mut candidate);
        if candidate == self.best {
            return false;
        }
        let outcome = (self.run)(&candidate);
        self.budget = self
            .budget
            .saturating_sub(outcome.stats.messages + RUN_COST);
        let fails = outcome
            .violation
            .is_some_and(|found| found.has_same_reason(self.failure));
        if fails {
            self.best = candidate;
        }
        fails
    }

    /// Halves, then quarters, and so on down to single steps.
    fn drop_steps(&mut self) {
        let mut size = self.best.steps.len().next_power_of_two();
        while size > 0 {
            let mut end = self.best.steps.len();
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(|schedule| drop(schedule.steps.drain(start..end)));
                end = start;
            }
            size /= 2;
        }
    }

    fn drop_healed(&mut self) {
        self.attempt(|schedule| schedule.healed.clear());
        for index in (0..self.best.healed.len()).rev() {
            self.attempt(|schedule| drop(schedule.healed.remove(index)));
        }
    }

    /// What is left of a clock's error is what the failure needs.
    fn simplify_clocks(&mut self) {
        self.attempt(|schedule| schedule.setup.monotonic.clear());
        for (peer, clock) in self.best.setup.monotonic.clone() {
            if self.attempt(|schedule| _ = schedule.setup.monotonic.remove(&peer)) {
                continue;
            }
            let simpler = [
                Monotonic {
                    drift_ppm: 0,
                    ..clock
                },
                Monotonic {
                    offset: Duration::ZERO,
                    ..clock
                },
            ];
            for clock in simpler {
                if self.attempt(|schedule| _ = schedule.setup.monotonic.insert(peer, clock)) {
                    break;
                }
            }
        }
    }

    /// Tries to do without each run of `size` peers, and says whether any went.
    fn drop_peers(&mut self, size: usize) -> bool {
        let peers: Vec<_> = PeerId::all(self.best.setup.peers).rev().collect();
        for run in peers.chunks(size) {
            let setup = &self.best.setup;
            let members = run.iter().filter(|&&peer| !setup.is_guest(peer)).count();
            if setup.members() >= members + 2
                && self.attempt(|it| run.iter().for_each(|&peer| drop_peer(it, peer)))
            {
                run.iter()
                    .for_each(|peer| drop(self.former_names.remove(peer.0)));
            }
        }
        self.best.setup.peers < peers.len()
    }

    fn simplify_setup(&mut self) {
        let plain = Setup::plain(0, 0);
        if self.best.setup.members() <= LARGEST_FIXED {
            self.attempt(|schedule| schedule.setup.topology = Topology::Full);
        }
        self.attempt(|schedule| schedule.setup.latency = plain.latency);
        self.attempt(|schedule| schedule.setup.bandwidth = plain.bandwidth);
        self.attempt(|schedule| schedule.setup.departed = plain.departed);
        self.attempt(|schedule| schedule.setup.disk = plain.disk);
        self.attempt(|schedule| schedule.setup.notice = plain.notice);
        self.attempt(|schedule| schedule.setup.frame_bytes = plain.frame_bytes);
        self.attempt(|schedule| schedule.setup.exact_bytes = plain.exact_bytes);
        self.attempt(|schedule| schedule.setup.queue_bytes = plain.queue_bytes);
        self.attempt(|schedule| schedule.setup.tree_above = plain.tree_above);
        self.attempt(|schedule| schedule.setup.grace = plain.grace);
    }

    fn simplify_steps(&mut self) {
        for index in 0..self.best.steps.len() {
            while simpler(&self.best.steps[index].step)
                .into_iter()
                .any(|step| self.attempt(|schedule| schedule.steps[index].step = step))
            {
            }
        }
    }

    fn close_gaps(&mut self) {
        for index in 0..self.best.steps.len() {
            let previous = self.best.steps[..index].last().map(|timed| timed.at);
            let gap = self.best.steps[index].at - previous.unwrap_or_default();
            for shorter in [10, 100, 1000].map(Duration::from_millis) {
                let cut = gap.saturating_sub(shorter);
                let close = |schedule: &mut Schedule| {
                    schedule.steps[index..]
                        .iter_mut()
                        .for_each(|timed| timed.at -= cut);
                };
                if self.attempt(close) {
                    break;
                }
            }
        }
    }
}

/// Takes out the peer and its steps, and moves the later peers up.
pub(super) fn drop_peer(schedule: &mut Schedule, gone: PeerId) {
    if let Some(guest) = gone.0.checked_sub(schedule.setup.members()) {
        schedule.setup.grants.remove(guest);
    }
    schedule.setup.peers -= 1;
    let last = PeerId(schedule.setup.peers).name();
    let stays = |peer: &mut PeerId| {
        let stays = *peer != gone;
        peer.0 -= usize::from(*peer > gone);
        stays
    };
    schedule.healed.retain_mut(|healed| stays(&mut healed.peer));
    let clocks = std::mem::take(&mut schedule.setup.monotonic).into_iter();
    let kept = clocks.filter_map(|(mut peer, clock)| stays(&mut peer).then_some((peer, clock)));
    schedule.setup.monotonic = kept.collect();
    schedule.steps.retain_mut(|timed| {
        match &mut timed.step {
            Step::Partition(side) if side.len() > 1 => side.retain(|&peer| peer != gone),
            Step::Faults(spec) | Step::At(_, Act::Faults(spec))
                if spec.named_devices().any(|name| *name == last) =>
            {
                return false;
            }
            _ => {}
        }
        timed.step.peers_mut().into_iter().all(stays)
    });
}

fn simpler(step: &Step) -> Vec<Step> {
    let at = |peer: &PeerId, act| Step::At(*peer, act);
    match step {
        Step::Faults(spec) => fewer_faults(spec).map(Step::Faults).collect(),
        Step::At(peer, Act::Faults(spec)) => fewer_faults(spec)
            .map(|spec| at(peer, Act::Faults(spec)))
            .collect(),
        Step::At(peer, Act::Write(batch)) => smaller_batches(batch)
            .map(|batch| at(peer, Act::Write(batch)))
            .collect(),
        _ => Vec::new(),
    }
}

/// The spec without each of its parts in turn.
fn fewer_faults(spec: &FaultSpec) -> impl Iterator<Item = FaultSpec> {
    let parts: Vec<_> = spec.to_string().split(',').map(String::from).collect();
    (0..parts.len()).filter_map(move |index| {
        let mut rest = parts.clone();
        rest.remove(index);
        rest.join(",").parse().ok()
    })
}

fn smaller_batches(batch: &Batch) -> impl Iterator<Item = Batch> {
    let count = batch.members.len();
    let parts = [0..count / 2, count / 2..count, 1..count, 0..count - 1];
    let fewer = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .map(|part| Batch {
            members: batch.members[part].to_vec(),
            ..batch.clone()
        });
    let timeless = matches!(batch.op, Op::AddFor(_)).then(|| Batch {
        op: Op::Add,
        ..batch.clone()
    });
    let unstamped = batch.note.is_some().then(|| Batch {
        note: None,
        ..batch.clone()
    });
    fewer.chain(timeless).chain(unstamped)
}

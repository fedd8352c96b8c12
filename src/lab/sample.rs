//! Seeded random histories, for the depths that an exhaustive search cannot reach.

use fastrand::Rng;

use super::{
    Counterexample, Lab, Script, SetupError,
    history::{MEMBERS, writes_of},
    names::Names,
    setup::check_bound,
    world::{Move, Replicas},
};
use crate::faults::Delivery;

/// Which random histories [`Lab::sample`] plays. The same values give the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sampling {
    /// The first run's seed; each later run takes the next. Default 0.
    pub seed: u64,
    /// How many runs. Default 200.
    pub runs: usize,
    /// How many replicas, 2 to 16. Default 3.
    pub replicas: usize,
    /// How many different members, 1 to 8. Default 3.
    pub members: usize,
    /// The writes, deliveries and merges in each run, 1 to 1,000. Default 60.
    pub steps: usize,
    /// Whether replicas also go back to snapshots. Default no.
    pub restores: bool,
    /// The orders in which messages may arrive. Default unordered.
    pub delivery: Delivery,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            seed: 0,
            runs: 200,
            replicas: 3,
            members: 3,
            steps: 60,
            restores: false,
            delivery: Delivery::Unordered,
        }
    }
}

pub(super) fn sample(lab: &Lab, sampling: Sampling) -> Result<Option<Counterexample>, SetupError> {
    check_bound("replicas", sampling.replicas, 2..=Script::MAX_REPLICAS)?;
    check_bound("members", sampling.members, 1..=MEMBERS.len())?;
    // A delivery may need a `duplicate` line as well, and the script must still be readable.
    check_bound("steps", sampling.steps, 1..=Script::MAX_STEPS / 2)?;
    let sampler = Sampler { lab, sampling };
    let mut seeds = (0..sampling.runs).map(|run| sampling.seed.wrapping_add(run as u64));
    let failing = seeds.find_map(|seed| sampler.failing_run(seed));
    Ok(failing.map(|moves| Counterexample::new(lab, sampling.replicas, &sampler.shrink(moves))))
}

struct Sampler<'a> {
    lab: &'a Lab,
    sampling: Sampling,
}

impl Sampler<'_> {
    fn replicas(&self) -> Box<dyn Replicas> {
        let names = Names::letters(self.sampling.replicas);
        self.lab.replicas(self.sampling.delivery, names)
    }

    /// The run of `seed` up to its first violation, if it has one.
    fn failing_run(&self, seed: u64) -> Option<Vec<Move>> {
        let mut rng = Rng::with_seed(seed);
        // A merge repairs so much that it hides mistakes, so half of the runs do without.
        let merges = rng.bool();
        let mut replicas = self.replicas();
        let (mut moves, mut authors) = (Vec::new(), Vec::new());
        for step in 1..=self.sampling.steps {
            let made = or_earlier(self.draw(&mut rng, &authors, merges), &authors)
                .find(|change| replicas.apply(step, change).is_ok());
            let Some(change) = made else {
                continue;
            };
            if let Move::Write { at, .. } = change {
                authors.push(at);
            }
            moves.push(change);
            if !replicas.violations().is_empty() {
                return Some(moves);
            }
        }
        None
    }

    /// Any message may arrive at any time, so some are late, some repeated and some lost.
    fn draw(&self, rng: &mut Rng, authors: &[usize], merges: bool) -> Move {
        let Sampling { replicas, .. } = self.sampling;
        let at = below(rng, replicas);
        let offset = 1 + below(rng, replicas - 1);
        let other_than = |replica| (replica + offset) % replicas;
        match rng.u8(..20) {
            0 if self.sampling.restores => Move::Save(at),
            1 if self.sampling.restores => Move::Restore(at),
            2 | 3 if merges => Move::Merge {
                from: other_than(at),
                into: at,
            },
            4..14 if !authors.is_empty() => {
                let choice = if rng.bool() { 3 } else { authors.len() };
                let message = authors.len() - 1 - below(rng, choice.min(authors.len()));
                let at = other_than(authors[message]);
                Move::Receive { message, at }
            }
            _ => {
                let member = MEMBERS[below(rng, self.sampling.members)];
                let mut writes = writes_of(member, self.lab.policy);
                let write = writes.swap_remove(below(rng, writes.len()));
                Move::Write { at, write }
            }
        }
    }

    /// Leaves out moves for as long as the rest still fails.
    fn shrink(&self, mut moves: Vec<Move>) -> Vec<Move> {
        loop {
            let before = moves.len();
            for index in (0..before).rev() {
                if index < moves.len()
                    && let Some(shorter) = self.failing_start(without(&moves, index))
                {
                    moves = shorter;
                }
            }
            if moves.len() == before {
                return moves;
            }
        }
    }

    /// `moves` up to their first violation, if they can be made and have one.
    fn failing_start(&self, mut moves: Vec<Move>) -> Option<Vec<Move>> {
        let mut replicas = self.replicas();
        for step in 1..=moves.len() {
            replicas.apply(step, &moves[step - 1]).ok()?;
            if !replicas.violations().is_empty() {
                moves.truncate(step);
                return Some(moves);
            }
        }
        None
    }
}

/// `change`, and then the deliveries that an ordered network may need before it.
fn or_earlier(change: Move, authors: &[usize]) -> impl Iterator<Item = Move> {
    let (earlier, at) = match change {
        Move::Receive { message, at } => (0..message, at),
        _ => (0..0, 0),
    };
    let earlier = earlier.filter(move |&message| authors[message] != at);
    std::iter::once(change).chain(earlier.map(move |message| Move::Receive { message, at }))
}

/// Drawn as 32 bits, so that a seed means the same on every platform.
fn below(rng: &mut Rng, count: usize) -> usize {
    rng.u32(..count as u32) as usize
}

/// `moves` without the one at `index`. A write takes its deliveries with it.
fn without(moves: &[Move], index: usize) -> Vec<Move> {
    let is_write = |change: &Move| matches!(change, Move::Write { .. });
    let mut rest = moves.to_vec();
    if is_write(&rest.remove(index)) {
        let gone = moves[..index].iter().filter(|m| is_write(m)).count();
        rest.retain_mut(|change| match change {
            Move::Receive { message, .. } if *message == gone => false,
            Move::Receive { message, .. } if *message > gone => {
                *message -= 1;
                true
            }
            _ => true,
        });
    }
    rest
}

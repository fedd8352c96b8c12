//! Trying every history up to a bound.
//!
//! The search is breadth-first, so the first failure that it meets is a shortest one. It stays
//! small by keeping no queue: a message, once written, can arrive at any other replica any number
//! of times. A duplicate is then a second arrival, and a drop or a partition is no arrival.
//! An ordered network only takes some of those arrivals away.

mod local;

use smallvec::SmallVec;

use super::{
    Counterexample, Kernel, Lab, Policy, SetupError, Write,
    history::{MEMBERS, writes_of},
    intern::{Id, Interner},
    setup::check_bound,
    world::Move,
};
use crate::{crdt::Writer, faults::Delivery};
use local::Locals;

const MAX_REPLICAS: usize = 4;
const MAX_WRITES: usize = 12;

/// How far [`Lab::explore`] goes. Deliveries, duplicates, drops and merges have no bound.
///
/// The default is the least that shows each built-in [`Flaw`](super::Flaw), with two members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// How many replicas, 1 to 4. Default 2.
    pub replicas: usize,
    /// The most writes in a history, 1 to 12. Default 5.
    pub writes: usize,
    /// How many different members, 1 to 8. Default 2.
    pub members: usize,
    /// The most restores of a snapshot in a history, up to 4. Default 0.
    pub restores: usize,
    /// Gives up after this many states, to bound memory. Default 10 million.
    pub max_states: usize,
    /// The orders in which messages may arrive. Default unordered.
    pub delivery: Delivery,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            replicas: 2,
            writes: 5,
            members: 2,
            restores: 0,
            max_states: 10_000_000,
            delivery: Delivery::Unordered,
        }
    }
}

/// What [`Lab::explore`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exploration {
    /// How many different states it reached.
    pub states: usize,
    /// Whether it covered every history within the bounds, and they all passed.
    ///
    /// If not, there is a counterexample, or else it gave up at [`Bounds::max_states`].
    pub exhausted: bool,
    /// A failing history. None has fewer steps, not counting `duplicate` lines.
    pub counterexample: Option<Counterexample>,
}

pub(super) fn explore(lab: &Lab, bounds: Bounds) -> Result<Exploration, SetupError> {
    check_bound("replicas", bounds.replicas, 1..=MAX_REPLICAS)?;
    check_bound("writes", bounds.writes, 1..=MAX_WRITES)?;
    check_bound("members", bounds.members, 1..=MEMBERS.len())?;
    check_bound("restores", bounds.restores, 0..=4)?;
    check_bound("states", bounds.max_states, 1..=1_000_000_000)?;
    let Searched { states, end } = lab.subject.search(lab.policy, bounds);
    Ok(Exploration {
        states,
        exhausted: matches!(end, End::Exhausted),
        counterexample: match end {
            End::Failed(moves) => Some(Counterexample::new(lab, bounds.replicas, &moves)),
            End::Exhausted | End::GaveUp => None,
        },
    })
}

pub(super) struct Searched {
    states: usize,
    end: End,
}

enum End {
    Exhausted,
    GaveUp,
    Failed(Vec<Move>),
}

pub(super) fn search<K: Kernel>(
    make: &impl Fn(Writer) -> K,
    policy: Policy,
    bounds: Bounds,
) -> Searched {
    let writes = MEMBERS[..bounds.members]
        .iter()
        .map(|member| writes_of(member, policy));
    let mut search = Search {
        bounds,
        writes: writes.collect(),
        locals: Locals::new(policy),
        pools: Interner::new(),
        states: Interner::new(),
        parents: vec![0],
    };
    let mut start = State {
        pool: search.pools.intern(Pool::default()).0,
        locals: [0; MAX_REPLICAS],
    };
    for replica in 0..bounds.replicas {
        start.locals[replica] = search.locals.start(replica, make, bounds.delivery);
    }
    search.states.intern(start);
    let end = search.run();
    let states = search.states.len();
    Searched { states, end }
}

/// The whole lab: what each replica holds, and what they share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    pool: Id,
    locals: [Id; MAX_REPLICAS],
}

/// The messages so far, and how much of each bound is used.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Pool {
    /// One for each write, sorted: which was written first has no bearing on what can follow.
    messages: SmallVec<[Id; 6]>,
    members: u8,
    saves: u8,
    restores: u8,
}

/// A [`Move`] in the search's own numbers.
#[derive(Clone, Copy)]
enum Action {
    Write { member: usize, choice: usize },
    Receive(Id),
    MergeFrom(usize),
    Save,
    Restore,
}

enum Outcome {
    /// The action is refused, or changes nothing.
    Same,
    Reached(State),
    Violation,
}

struct Search<K: Kernel> {
    bounds: Bounds,
    /// The possible writes, by member.
    writes: Vec<Vec<Write>>,
    locals: Locals<K>,
    pools: Interner<Pool>,
    /// In the order of discovery, so this is the breadth-first queue too.
    states: Interner<State>,
    parents: Vec<Id>,
}

impl<K: Kernel> Search<K> {
    fn run(&mut self) -> End {
        let mut actions = Vec::new();
        let mut id: Id = 0;
        while (id as usize) < self.states.len() {
            if self.states.len() > self.bounds.max_states {
                return End::GaveUp;
            }
            let state = self.states[id];
            self.list_actions(state, &mut actions);
            for &(at, action) in &actions {
                match self.act(state, at, action) {
                    Outcome::Same => {}
                    Outcome::Reached(next) => {
                        if self.states.intern(next).1 {
                            self.parents.push(id);
                        }
                    }
                    Outcome::Violation => return End::Failed(self.history(id, (at, action))),
                }
            }
            id += 1;
        }
        End::Exhausted
    }

    /// Fills `actions` with all that each replica can do in `state`.
    fn list_actions(&self, state: State, actions: &mut Vec<(usize, Action)>) {
        let pool = &self.pools[state.pool];
        let Bounds { replicas, .. } = self.bounds;
        actions.clear();
        for at in 0..replicas {
            if pool.messages.len() < self.bounds.writes {
                // Members that nobody has written are all alike, so the next one stands for them.
                let members = self.writes.iter().take(usize::from(pool.members) + 1);
                for (member, writes) in members.enumerate() {
                    let write = |choice| (at, Action::Write { member, choice });
                    actions.extend((0..writes.len()).map(write));
                }
            }
            for &message in &pool.messages {
                if self.locals.sent(message).author != at {
                    actions.push((at, Action::Receive(message)));
                }
            }
            if usize::from(pool.restores) < self.bounds.restores {
                // A snapshot that is never restored changes nothing, so saves have the same bound.
                if usize::from(pool.saves) < self.bounds.restores {
                    actions.push((at, Action::Save));
                }
                actions.push((at, Action::Restore));
            }
        }
        // Merges come last, so that of two equally short histories the plainer one is found.
        for at in 0..replicas {
            let others = (0..replicas).filter(|&from| from != at);
            actions.extend(others.map(|from| (at, Action::MergeFrom(from))));
        }
    }

    fn act(&mut self, mut state: State, at: usize, action: Action) -> Outcome {
        let (before, local) = (state, state.locals[at]);
        state.locals[at] = match action {
            Action::Write { member, choice } => {
                let write = &self.writes[member][choice];
                let Some(wrote) = self.locals.write(local, write) else {
                    return Outcome::Same;
                };
                if wrote.is_wrong || self.repeats_tag(state.pool, wrote.message) {
                    return Outcome::Violation;
                }
                self.update_pool(&mut state, |pool| {
                    pool.messages.push(wrote.message);
                    pool.messages.sort_unstable();
                    pool.members = pool.members.max(member as u8 + 1);
                });
                wrote.local
            }
            Action::Receive(message) => self.locals.receive(local, message),
            Action::MergeFrom(from) => self.locals.merge(local, state.locals[from]),
            Action::Save => {
                self.update_pool(&mut state, |pool| pool.saves += 1);
                return Outcome::Reached(state.with(at, self.locals.save(local)));
            }
            Action::Restore => {
                let Some(restored) = self.locals.restore(local) else {
                    return Outcome::Same;
                };
                self.update_pool(&mut state, |pool| pool.restores += 1);
                restored
            }
        };
        if state == before {
            return Outcome::Same;
        }
        if self
            .locals
            .settle(&mut state.locals[..self.bounds.replicas])
        {
            Outcome::Reached(state)
        } else {
            Outcome::Violation
        }
    }

    fn repeats_tag(&self, pool: Id, message: Id) -> bool {
        let tag = |message| self.locals.sent(message).tag;
        let earlier = &self.pools[pool].messages;
        tag(message).is_some() && earlier.iter().any(|&other| tag(other) == tag(message))
    }

    fn update_pool(&mut self, state: &mut State, update: impl FnOnce(&mut Pool)) {
        let mut pool = self.pools[state.pool].clone();
        update(&mut pool);
        state.pool = self.pools.intern(pool).0;
    }

    /// The moves that lead to the state `end`, followed by `last`.
    fn history(&mut self, end: Id, last: (usize, Action)) -> Vec<Move> {
        let mut path = vec![(self.states[end], last)];
        let mut actions = Vec::new();
        let mut id = end;
        while id != 0 {
            // Storing each state's action would cost more than finding these few again.
            let child = self.states[id];
            id = self.parents[id as usize];
            let parent = self.states[id];
            self.list_actions(parent, &mut actions);
            let taken = actions.iter().find(|&&(at, action)| {
                matches!(self.act(parent, at, action), Outcome::Reached(next) if next == child)
            });
            path.extend(taken.map(|&taken| (parent, taken)));
        }
        let mut written = Vec::new();
        let as_move = |(state, (at, action)): (State, (usize, Action))| match action {
            Action::Write { member, choice } => {
                let write = self.writes[member][choice].clone();
                let wrote = self.locals.write(state.locals[at], &write);
                written.extend(wrote.map(|wrote| wrote.message));
                Move::Write { at, write }
            }
            Action::Receive(id) => {
                let message = written.iter().take_while(|&&other| other != id).count();
                Move::Receive { message, at }
            }
            Action::MergeFrom(from) => Move::Merge { from, into: at },
            Action::Save => Move::Save(at),
            Action::Restore => Move::Restore(at),
        };
        path.into_iter().rev().map(as_move).collect()
    }
}

impl State {
    fn with(mut self, at: usize, local: Id) -> Self {
        self.locals[at] = local;
        self
    }
}

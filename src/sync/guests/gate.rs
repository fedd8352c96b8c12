//! What a member takes of a guest's delta.
//!
//! | the dot, at the member | is taken |
//! | --- | --- |
//! | an unseen birth | if it is the one that this guest has with its nonce, and the guest could have made all that is live of its writer |
//! | unseen, of a writer born to this guest's key | live if the grant and the limits allow, and otherwise as removed |
//! | live, and sent as removed | if the grant and the set's policy allow |
//! | live, of this key, and sent with another entry | as removed |
//! | anything else | never, which is no refusal: repair brings it again if it matters |

use super::{Guest, Usage, rights};
use crate::crdt::{Delta, Dot, DotSet, Entry, Replica, Right, Run, Span, Timestamp, Writer};

/// The most runs of a guest that have written, which is the most births that a key has.
const MAX_BIRTHS: u64 = 100_000;
/// How far its expired entries, its stamps and its gaps may each go beyond twice its quota.
const SPARE: u64 = 10_000;
/// A pass may bring this many entries beyond twice the quota before it brings its removals.
const SWAP_SPARE: u64 = 64;
/// So that the rank of a replica cannot be run up to its cap.
const MAX_COUNTER: u64 = 1 << 32;

/// How a delta came.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::sync) enum Route {
    /// It is taken whole or left to repair.
    Push,
    Repair,
}

pub(in crate::sync) struct Gate<'a> {
    replica: &'a Replica,
    guest: &'a Guest,
    route: Route,
    now: Timestamp,
    /// The writers whose births this delta has brought.
    born: Vec<Writer>,
    live: Vec<(Dot, Entry)>,
    removed: Vec<Run>,
    /// Where the unseen dots that were taken last end.
    taken_to: Option<Dot>,
    passed: Passed,
}

#[derive(Default)]
pub(in crate::sync) struct Passed {
    pub delta: Delta,
    pub usage: Usage,
    /// Entries and removals that the grant or a limit forbids.
    pub refused: u64,
    /// Those of them that are entries, and were taken as removed.
    pub taken_back: u64,
    /// Entries that were taken live though they are beyond the quota.
    pub over_quota: Vec<Dot>,
    /// Whether an unseen dot was left out that may be the guest's own.
    pub left_out: bool,
    /// Whether the member had already seen the dot of one of the entries.
    pub was_partly_seen: bool,
}

impl<'a> Gate<'a> {
    pub fn pass(
        replica: &'a Replica,
        guest: &'a Guest,
        usage: Usage,
        delta: &Delta,
        route: Route,
        now: Timestamp,
    ) -> Passed {
        let mut gate = Self {
            replica,
            guest,
            route,
            now,
            born: Vec::new(),
            live: Vec::new(),
            removed: Vec::new(),
            taken_to: None,
            passed: Passed {
                usage,
                ..Passed::default()
            },
        };
        // Live removals first, since they make room in the quota.
        delta
            .removed()
            .runs()
            .iter()
            .for_each(|&run| gate.remove_live(run));
        delta
            .live()
            .for_each(|(dot, entry)| gate.take_entry(dot, entry));
        delta
            .removed()
            .runs()
            .iter()
            .for_each(|&run| gate.remove_unseen(run));
        if route == Route::Push && gate.passed.left_out {
            return Passed {
                usage,
                refused: gate.passed.refused,
                ..Passed::default()
            };
        }
        Passed {
            delta: Delta::new(gate.live, gate.removed.into_iter().collect()),
            ..gate.passed
        }
    }

    fn is_own(&self, writer: Writer) -> bool {
        self.born.binary_search(&writer).is_ok()
            || self.replica.is_of_key(writer, &self.guest.author.key_id)
    }

    fn remove_live(&mut self, run: Run) {
        // A stamp goes by itself, with its last entry.
        for (dot, entry) in self
            .replica
            .live_entries(run.span())
            .filter(|(_, entry)| !entry.set().holds_stamps())
        {
            let needs = rights::to_retire(self.replica, &self.guest.author, dot, entry);
            if !self.guest.grant.allows(entry, needs) {
                self.passed.refused += 1;
                continue;
            }
            self.removed.push(dot.into());
            if self.is_own(dot.writer) {
                let count = self.passed.usage.of(entry, self.now);
                *count = count.saturating_sub(1);
            }
        }
    }

    fn remove_unseen(&mut self, run: Run) {
        if self.is_own(run.writer) {
            let seen: DotSet = self.replica.seen_in(run.span()).collect();
            for unseen in seen.missing(run) {
                if self.has_room_for(unseen) {
                    self.removed.push(unseen);
                }
            }
        }
    }

    fn take_entry(&mut self, dot: Dot, entry: &Entry) {
        self.passed.was_partly_seen |= dot.counter > 0 && self.replica.seen_run(dot).is_some();
        if !self.is_own(dot.writer) {
            let is_unborn = self.replica.seen_run(Dot::new(dot.writer, 0)).is_none();
            if dot.counter == 0 && is_unborn {
                self.take_birth(dot, entry);
            } else {
                self.passed.left_out |= is_unborn && self.replica.seen_run(dot).is_none();
            }
        } else if let Some(held) = self.replica.live_entry(dot) {
            // Members that took one each would show different guests different things.
            if held != entry && dot.counter > 0 {
                self.refuse_entry(dot);
            }
        } else if self.replica.seen_run(dot).is_none() && self.has_room_for(dot.into()) {
            self.take_unseen(dot, entry);
        }
    }

    fn take_birth(&mut self, dot: Dot, entry: &Entry) {
        let author = &self.guest.author;
        let is_derived =
            |(_, nonce)| author.writer(nonce) == dot.writer && author.birth(nonce) == *entry;
        let may_write = self
            .guest
            .grant
            .patterns()
            .any(|(_, right)| right >= Right::Add);
        // Other members may have brought its dots, and then lost the birth with their disks.
        let could_have_made =
            |(dot, entry)| self.guest.grant.allows(entry, rights::to_make(dot, entry));
        if may_write
            && entry.birth().is_some_and(is_derived)
            && (self.replica.live_entries(Span::of_writer(dot.writer))).all(could_have_made)
            && self.passed.usage.births < MAX_BIRTHS
        {
            self.passed.usage.births += 1;
            for (_, entry) in self.replica.live_entries(Span::of_writer(dot.writer)) {
                *self.passed.usage.of(entry, self.now) += 1;
            }
            self.born.push(dot.writer);
            self.live.push((dot, entry.clone()));
            self.taken_to = Some(dot.next());
        } else {
            self.passed.refused += 1;
            self.passed.left_out = true;
        }
    }

    fn take_unseen(&mut self, dot: Dot, entry: &Entry) {
        if !self.guest.grant.may_make(dot, entry) {
            return self.refuse_entry(dot);
        }
        let (quota, count) = (
            self.guest.grant.quota(),
            *self.passed.usage.of(entry, self.now),
        );
        if entry.set().holds_stamps() || entry.has_expired(self.now) {
            if count >= self.beyond_twice_the_quota(SPARE) {
                return self.removed.push(dot.into());
            }
        } else if count >= quota {
            match self.route {
                Route::Push => return self.passed.left_out = true,
                Route::Repair if count >= self.beyond_twice_the_quota(SWAP_SPARE) => {
                    return self.refuse_entry(dot);
                }
                Route::Repair => self.passed.over_quota.push(dot),
            }
        }
        *self.passed.usage.of(entry, self.now) += 1;
        self.live.push((dot, entry.clone()));
    }

    /// Whether these unseen dots of its own may become seen, and counts the gap that they leave.
    fn has_room_for(&mut self, run: Run) -> bool {
        let before = Dot::new(run.writer, run.start.saturating_sub(1));
        let touches = self.taken_to == Some(run.first())
            || [before, run.span().end]
                .into_iter()
                .any(|dot| self.replica.seen_run(dot).is_some());
        let fits = run.end <= MAX_COUNTER
            && (touches || self.passed.usage.gaps < self.beyond_twice_the_quota(2 * SPARE));
        if fits {
            self.passed.usage.gaps += u64::from(!touches);
            self.taken_to = Some(run.span().end);
        } else {
            self.passed.refused += 1;
            self.passed.left_out = true;
        }
        fits
    }

    fn refuse_entry(&mut self, dot: Dot) {
        self.passed.refused += 1;
        self.passed.taken_back += 1;
        self.removed.push(dot.into());
    }

    fn beyond_twice_the_quota(&self, spare: u64) -> u64 {
        self.guest
            .grant
            .quota()
            .saturating_mul(2)
            .saturating_add(spare)
    }
}

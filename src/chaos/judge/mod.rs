//! The checker. Agreement alone proves nothing, since peers that lose everything agree.
//!
//! So the judge records the dot that each write made and the dots that it retired, and keeps, for
//! each peer and each disk, which of those facts have reached it. It never calls the merge. After
//! every input, the peer's replica must match that account, dot by dot.

mod audit;
mod maps;
mod policy;
mod promises;
mod record;

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use self::{
    policy::{Attempt, Retires},
    record::{Content, FactId, Subject},
};
pub(super) use self::{
    promises::Call,
    record::{Knowledge, Record, Shown, State},
};
use super::{Invariant, Stats, Violation, outcome::Verdict, step::PeerId};
use crate::crdt::{Action, Delta, Dot, Mark, Replica, Timestamp, Write};

/// What the judge holds one peer to.
#[derive(Default)]
struct Account {
    memory: Knowledge,
    /// Removals that it has received, and may be holding back.
    held: BTreeSet<FactId>,
    /// What the commit in progress will put on the disk.
    saving: Knowledge,
    disk: Knowledge,
    backup: Knowledge,
    /// What the writes that it acknowledged stand on.
    acknowledged: Knowledge,
    /// What a watcher, told of each change, believes in.
    watched: Shown,
    /// The keys that the present input has spoken of.
    stirred: BTreeSet<Subject>,
    /// How many links each dot had crossed when it first came here.
    hops: Vec<u8>,
    crashes: u32,
    disks_replaced: u32,
}

/// The states that acknowledging one batch of writes vouches for.
pub(super) struct Receipt(Vec<(FactId, State)>);

/// A peer's wall clock during a write.
pub(super) struct WriteClock {
    /// It showed some time in this range.
    pub reading: RangeInclusive<Timestamp>,
    /// How far ahead of the true time it was.
    pub lead: Duration,
}

pub(super) struct Judge {
    record: Record,
    accounts: Vec<Account>,
    /// Whether some pass has applied its removals unclosed. The gap that it left may spread.
    pub fell_back: bool,
    /// The counts that only the judge can take.
    pub stats: Stats,
}

impl Judge {
    pub fn new(peers: usize) -> Self {
        Self {
            record: Record::default(),
            accounts: (0..peers).map(|_| Account::default()).collect(),
            fell_back: false,
            stats: Stats::default(),
        }
    }

    pub fn dot_count(&self) -> usize {
        self.record.facts.len()
    }

    /// `peer` carried out `writes`, each on a different member, or refused them all.
    pub fn wrote(
        &mut self,
        peer: PeerId,
        writes: &[Write],
        refused: bool,
        clock: &WriteClock,
        replica: &Replica,
    ) -> Result<Receipt, Violation> {
        let must_refuse = writes.iter().any(|write| {
            let (_, observed) = self.observed(peer, write);
            Attempt {
                write,
                observed: &observed,
            }
            .is_refused()
        });
        if refused != must_refuse {
            let did = if refused { "refused" } else { "accepted" };
            let deed = format!("wrongly {did} a write to {}", writes[0].set);
            return Err(Violation::by(peer, Invariant::Policy, deed));
        }
        let mut receipt = Receipt(Vec::new());
        for write in writes.iter().filter(|_| !refused) {
            let touched = match write.set.as_map() {
                Some(map) => self.record_map_write(peer, &map, write, clock, replica)?,
                None => self.record_write(peer, write, clock.lead, replica)?,
            };
            let memory = &self.accounts[peer.0].memory;
            receipt
                .0
                .extend(touched.into_iter().map(|id| (id, memory.state(id))));
        }
        self.check(peer, receipt.0.iter().map(|&(id, _)| id), replica)?;
        Ok(receipt)
    }

    /// `peer` received `delta` from `from`. It must take the entries, and may hold the removals.
    pub fn merged(
        &mut self,
        peer: PeerId,
        from: PeerId,
        delta: &Delta,
        replica: &Replica,
    ) -> Verdict {
        let carried = self.facts_in(from, delta)?;
        let mut news = false;
        for &(id, state) in &carried {
            let account = &mut self.accounts[peer.0];
            let is_new = account.memory.state(id) < state;
            if state == State::Live {
                account.memory.learn(id, state);
            } else if is_new {
                account.held.insert(id);
            }
            let subject = &self.record.facts[id].subject;
            if is_new && subject.0.is_map() {
                account.stirred.insert(subject.clone());
            }
            news |= is_new;
            self.stats.copies += u64::from(state == State::Live);
            if is_new && state == State::Live {
                self.count_arrival(peer, from, id);
            }
        }
        self.stats.merged += u64::from(!carried.is_empty());
        self.stats.merged_to_no_effect += u64::from(!carried.is_empty() && !news);
        self.note_applied(peer, replica);
        self.check(peer, carried.iter().map(|&(id, _)| id), replica)
    }

    /// Finds the held removals that `peer` has now applied.
    fn note_applied(&mut self, peer: PeerId, replica: &Replica) {
        let Account { memory, held, .. } = &mut self.accounts[peer.0];
        if !memory.tallies_with(replica) {
            let is_applied =
                |&id: &FactId| self.record.facts[id].state_in(replica) == State::Removed;
            for id in held.extract_if(.., is_applied) {
                memory.learn(id, State::Removed);
            }
        }
    }

    /// A timer fired at `peer`, which may retire entries that have expired by the true time, and
    /// its own once they have lived as long as it meant them to.
    pub fn timed_out(&mut self, peer: PeerId, replica: &Replica, truth: Timestamp) -> Verdict {
        self.note_applied(peer, replica);
        if self.accounts[peer.0].memory.tallies_with(replica) {
            return Ok(());
        }
        for id in 0..self.record.facts.len() {
            let fact = &self.record.facts[id];
            if let Some(deadline) = fact.deadline()
                && self.accounts[peer.0].memory.state(id) == State::Live
                && fact.state_in(replica) == State::Removed
            {
                let lead = if fact.author == peer {
                    fact.lead
                } else {
                    Duration::ZERO
                };
                if truth.saturating_add(lead) < deadline {
                    let early = format!("{:?} before it truly expired", deadline.since(truth));
                    return Err(self.blame(peer, Invariant::Expiry, "retired", fact.dot, &early));
                }
                self.retire(peer, id);
                self.stats.expired += 1;
            }
        }
        self.check(peer, [].into_iter(), replica)
    }

    /// The names of the dots in `delta`, such as `+A:3 -A:2`.
    pub fn caption(&self, delta: &Delta) -> String {
        const SHOWN: usize = 4;
        let live = delta.live().map(|(dot, _)| ('+', dot));
        let removed = delta.removed().runs().iter().flat_map(|run| run.dots());
        let mut dots = live.chain(removed.map(|dot| ('-', dot)));
        let shown = dots.by_ref().take(SHOWN);
        let mut words: Vec<_> = shown
            .map(|(sign, dot)| format!("{sign}{}", self.record.name(dot)))
            .collect();
        words.extend(dots.next().map(|_| "…".into()));
        words.join(" ")
    }

    fn observed(&self, peer: PeerId, write: &Write) -> (Vec<FactId>, Vec<Mark>) {
        let subject = (write.set.clone(), write.member.clone());
        let live = self.record.live(&subject, &self.accounts[peer.0].memory);
        live.filter_map(|id| Some((id, self.record.facts[id].mark()?)))
            .unzip()
    }

    /// Works out what one write did, and holds that to its policy. Returns the dots that it
    /// observed or made.
    fn record_write(
        &mut self,
        peer: PeerId,
        write: &Write,
        lead: Duration,
        replica: &Replica,
    ) -> Result<Vec<FactId>, Violation> {
        let (mut ids, observed) = self.observed(peer, write);
        let attempt = Attempt {
            write,
            observed: &observed,
        };
        let mut made = replica.marks(&write.set, &write.member);
        for (&id, &mark) in ids.iter().zip(&observed) {
            let dot = self.record.facts[id].dot;
            let stays = made.extract_if(.., |live| live.dot == dot).count() > 0;
            let against = "against its set's policy";
            match (attempt.retires(mark), stays) {
                (Retires::Must, true) => {
                    return Err(self.blame(peer, Invariant::Policy, "kept", dot, against));
                }
                (Retires::MustNot, false) => {
                    return Err(self.blame(peer, Invariant::Policy, "retired", dot, against));
                }
                (_, true) => {}
                (_, false) => self.retire(peer, id),
            }
        }
        made.iter()
            .try_for_each(|live| self.check_unused(peer, live.dot, write))?;
        let marks: Vec<_> = made.iter().map(|live| live.mark).collect();
        if marks != attempt.makes().as_slice() {
            let deed = format!("made {marks:?} for {write:?}, not {:?}", attempt.makes());
            return Err(Violation::by(peer, Invariant::Policy, deed));
        }
        let subject = (write.set.clone(), write.member.clone());
        for live in made {
            let id = self.record.insert(
                peer,
                live.dot,
                subject.clone(),
                Content::Mark(live.mark),
                lead,
            );
            self.accounts[peer.0].memory.learn(id, State::Live);
            ids.push(id);
        }
        self.record.histories.entry(subject).or_default().may_go |= write.action != Action::Add;
        Ok(ids)
    }

    fn check_unused(&self, peer: PeerId, dot: Dot, write: &Write) -> Verdict {
        if self.record.id(dot).is_some() {
            let again = format!("again, for {:?} in {}", write.member, write.set);
            return Err(self.blame(peer, Invariant::UniqueDots, "made", dot, &again));
        }
        Ok(())
    }

    fn retire(&mut self, peer: PeerId, id: FactId) {
        self.record.facts[id].retired = true;
        self.accounts[peer.0].memory.learn(id, State::Removed);
    }

    /// What a message says, all of which some operation must have done.
    fn facts_in(&self, from: PeerId, delta: &Delta) -> Result<Vec<(FactId, State)>, Violation> {
        let live = delta.live().map(|(dot, entry)| match self.record.id(dot) {
            Some(id) if self.record.facts[id].matches(entry) => Ok((id, State::Live)),
            _ => Err(self.blame(
                from,
                Invariant::UniqueDots,
                "sent",
                dot,
                "with an entry that no write gave it",
            )),
        });
        let removed = delta.removed().runs().iter().flat_map(|run| run.dots());
        let removed = removed.map(|dot| match self.record.id(dot) {
            Some(id) if self.record.facts[id].retired => Ok((id, State::Removed)),
            _ => Err(self.blame(
                from,
                Invariant::ObservedRemoves,
                "sent",
                dot,
                "as removed, but nothing retired it",
            )),
        });
        live.chain(removed).collect()
    }

    fn count_arrival(&mut self, peer: PeerId, from: PeerId, id: FactId) {
        let before = self.accounts[from.0].hops.get(id).copied().unwrap_or(0);
        let hops = &mut self.accounts[peer.0].hops;
        hops.resize(self.record.facts.len(), 0);
        hops[id] = before.saturating_add(1);
        self.stats.arrivals += 1;
        self.stats.hops += u64::from(hops[id]);
        self.stats.most_hops = self.stats.most_hops.max(hops[id].into());
    }

    fn blame(
        &self,
        peer: PeerId,
        invariant: Invariant,
        verb: &str,
        dot: Dot,
        rest: &str,
    ) -> Violation {
        let deed = format!("{verb} {} {rest}", self.record.describe(dot));
        Violation::by(peer, invariant, deed).on(self.record.name(dot))
    }
}

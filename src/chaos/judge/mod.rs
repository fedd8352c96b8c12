//! The checker. Agreement alone proves nothing, since peers that lose everything agree.
//!
//! So the judge records the dot that each write made and the dots that it retired, and keeps, for
//! each peer and each disk, which of those facts have reached it. It never calls the merge. After
//! every input, the peer's replica must match that account, dot by dot.

mod audit;
mod captions;
mod gate;
mod guests;
mod maps;
mod policy;
mod promises;
mod provenance;
mod record;
mod whole;
mod wording;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub(super) use self::{
    gate::LIE,
    promises::Call,
    record::{Knowledge, Record, Shown, State},
    writes::WriteClock,
};
use self::{
    guests::GuestAccount,
    record::{FactId, Subject},
    whole::{Batch, Progress},
};
use super::{Invariant, Stats, Violation, outcome::Verdict, step::PeerId};
use crate::crdt::{Delta, Dot, Replica, Run, Timestamp};

/// What the judge holds one peer to.
#[derive(Default)]
struct Account {
    memory: Knowledge,
    /// Entries that it has received and may yet apply, each with its guest if no member has sent it.
    held_entries: BTreeMap<FactId, Option<PeerId>>,
    /// The same for removals.
    held: BTreeSet<FactId>,
    /// Removals that a guest has sent it, which it may apply only to live dots.
    held_if_live: BTreeSet<FactId>,
    /// Runs that a liar has sent it as removed. They may name dots that are made while it holds them.
    lied_runs: BTreeSet<(PeerId, Run)>,
    /// All that guests have spoken of, so that a wrong step can be blamed on the gate.
    from_guests: BTreeSet<(PeerId, Run)>,
    progress: Progress,
    /// What the commit in progress will put on the disk.
    saving: Knowledge,
    disk: Knowledge,
    backup: Knowledge,
    /// What the writes that it acknowledged stand on.
    acknowledged: Knowledge,
    /// What a watcher, told of each change, believes in.
    watched: Shown,
    /// The keys that the present input has spoken of.
    touched_keys: BTreeSet<Subject>,
    /// Those of them whose watchers were told of a change.
    changed_keys: BTreeSet<Subject>,
    /// How many links each dot had crossed when it first came here.
    hops: Vec<u8>,
    crashes: u32,
    guest: Option<GuestAccount>,
    disks_replaced: u32,
}

impl Account {
    fn forget_held(&mut self) {
        self.held_entries.clear();
        self.held.clear();
        self.held_if_live.clear();
    }
}

/// The states that acknowledging one batch of writes vouches for.
pub(super) struct Receipt(Vec<(FactId, State)>);

pub(super) struct Judge {
    record: Record,
    accounts: Vec<Account>,
    /// The stamps that the present input has brought, or taken an entry of.
    touched_stamps: BTreeSet<FactId>,
    /// Forged dots that any peer may retire: stamps, and those with two entries.
    unstable: BTreeSet<FactId>,
    /// Each guest and key that a liar could speak for.
    lying_keys: BTreeSet<(PeerId, usize)>,
    /// What was on the members' disks that are gone.
    lost: Knowledge,
    batches: Vec<Batch>,
    /// The counts that only the judge can take.
    pub stats: Stats,
}

impl Judge {
    pub fn new(peers: usize) -> Self {
        Self {
            record: Record::default(),
            accounts: (0..peers).map(|_| Account::default()).collect(),
            touched_stamps: BTreeSet::new(),
            unstable: BTreeSet::new(),
            lying_keys: BTreeSet::new(),
            lost: Knowledge::default(),
            batches: Vec::new(),
            stats: Stats::default(),
        }
    }

    pub fn dot_count(&self) -> usize {
        self.record.facts.len()
    }

    /// `peer` received `delta` from `from`. It may take that now, later or never.
    pub fn merged(
        &mut self,
        peer: PeerId,
        from: PeerId,
        delta: &Delta,
        replica: &Replica,
    ) -> Verdict {
        if self.is_guest(from) {
            return self.passed_gate(peer, from, delta, replica);
        }
        let carried = self.facts_in(from, peer, delta)?;
        let mut news = false;
        for &(id, state) in &carried {
            let account = &mut self.accounts[peer.0];
            let is_new = account.memory.state(id) < state
                && match state {
                    State::Live => account.held_entries.insert(id, None).is_none(),
                    _ => account.held.insert(id),
                };
            news |= is_new;
            let is_copy = state == State::Live && !self.record.facts[id].is_bookkeeping();
            self.stats.copies += u64::from(is_copy);
            if is_new && is_copy {
                self.count_arrival(peer, from, id);
            }
        }
        self.stats.merged += u64::from(!carried.is_empty());
        self.stats.merged_to_no_effect += u64::from(!carried.is_empty() && !news);
        self.note_applied(peer, replica)?;
        self.check(peer, carried.iter().map(|&(id, _)| id), replica)
    }

    /// Finds what `peer` has now applied, of all that it was sent.
    fn note_applied(&mut self, peer: PeerId, replica: &Replica) -> Verdict {
        if self.accounts[peer.0].memory.tallies_with(replica) {
            return Ok(());
        }
        let facts = &self.record.facts;
        let has_come = |&id: &FactId, _: &mut _| match replica.live_entry(facts[id].dot) {
            Some(entry) => facts[id].matches(entry),
            None => replica.has_seen(facts[id].dot),
        };
        let come: BTreeMap<_, _> = self.accounts[peer.0]
            .held_entries
            .extract_if(.., has_come)
            .collect();
        for &id in come.keys() {
            let fact = &self.record.facts[id];
            // A stamp may have come, and gone with its entries.
            if fact.state_in(replica) == State::Live || fact.is_stamp() {
                self.learn(peer, id, State::Live);
            }
        }
        self.note_applied_lies(peer, replica);
        let account = &mut self.accounts[peer.0];
        let is_applied = |&id: &FactId| self.record.facts[id].state_in(replica) == State::Removed;
        let was_live = |id: &FactId| {
            (account.memory.state(*id) == State::Live || come.contains_key(id)) && is_applied(id)
        };
        let mut applied: Vec<_> = account.held.extract_if(.., is_applied).collect();
        applied.extend(account.held_if_live.extract_if(.., was_live));
        applied.extend(self.unstable.iter().copied().filter(was_live));
        for id in applied {
            match self.is_guest(peer) {
                true => self.learn(peer, id, State::Removed),
                false => self.retire(peer, id),
            }
        }
        self.retire_spent_stamps(peer);
        let taken = come
            .into_iter()
            .filter_map(|(id, guest)| Some((guest?, id)));
        self.check_quotas(peer, taken.collect(), replica)
    }

    /// A timer fired at `peer`, which may retire entries that have expired by the true time, and
    /// its own once they have lived as long as it meant them to.
    pub fn timed_out(&mut self, peer: PeerId, replica: &Replica, truth: Timestamp) -> Verdict {
        if self.accounts[peer.0].memory.tallies_with(replica) {
            return Ok(());
        }
        for (id, fact) in self.record.facts.iter_mut().enumerate() {
            fact.has_lapsed |= fact.has_expired(replica.time())
                && self.accounts[peer.0].memory.state(id) == State::Live
                && fact.state_in(replica) == State::Removed;
        }
        self.note_applied(peer, replica)?;
        let may_sweep = !self.is_guest(peer);
        for id in (0..self.record.facts.len()).filter(|_| may_sweep) {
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
        self.retire_spent_stamps(peer);
        self.check(peer, [].into_iter(), replica)
    }

    fn retire(&mut self, peer: PeerId, id: FactId) {
        self.record.facts[id].retired = true;
        self.learn(peer, id, State::Removed);
    }

    fn learn(&mut self, peer: PeerId, id: FactId, state: State) {
        let (account, fact) = (&mut self.accounts[peer.0], &self.record.facts[id]);
        if !account.memory.learn(id, state) {
            return;
        }
        if fact.subject.0.is_map() {
            account.touched_keys.insert(fact.subject.clone());
        }
        match (&fact.stamp, state) {
            (Some((stamp, _)), State::Removed) => self.touched_stamps.insert(*stamp),
            _ => fact.is_stamp() && self.touched_stamps.insert(id),
        };
        self.note_progress(peer, id, state);
    }

    /// What a message says, all of which some operation must have done, but for what it hides
    /// from a guest.
    fn facts_in(
        &self,
        from: PeerId,
        to: PeerId,
        delta: &Delta,
    ) -> Result<Vec<(FactId, State)>, Violation> {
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
        let removed = delta
            .removed()
            .runs()
            .iter()
            .filter_map(|run| run.without_names())
            .flat_map(Run::dots);
        let removed = removed.map(|dot| match self.record.id(dot) {
            Some(id) if self.record.facts[id].retired || self.may_be_hidden(id, to) => {
                Ok((id, State::Removed))
            }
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

    pub fn blame(
        &self,
        peer: PeerId,
        invariant: Invariant,
        verb: &str,
        dot: Dot,
        rest: &str,
    ) -> Violation {
        let what = format!("{verb} {} {rest}", self.record.describe(dot));
        Violation::by(peer, invariant, what).on(dot, self.record.name(dot))
    }
}

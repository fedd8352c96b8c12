//! What a member may take of a guest's message. It is stated apart from the engine's gate, and from
//! the record's own knowledge of who made each dot. A member may always take less.

use std::time::Duration;

use super::{
    Judge, State,
    record::{Content, FactId},
};
use crate::{
    chaos::{Invariant, outcome::Verdict, step::PeerId},
    crdt::{
        Delta, Dot, Entry, Mark, MarkKind, Member, Policy, Replica, Right, Run, SetId, Timestamp,
    },
};

/// The members and keys of forged entries hold this. They are judged by their dots, not by reads.
pub const LIE: &[u8] = b"\0lie";

/// A forged put under a set's code reads as a member with the key inside it.
pub(super) fn is_forged(member: &[u8]) -> bool {
    member.windows(LIE.len()).any(|part| part == LIE)
}

impl Judge {
    /// `guest` is about to send a forged message with `delta`. The dots in it that are under its own
    /// key are its to make.
    pub fn lied(&mut self, guest: PeerId, delta: &Delta) {
        let Some(account) = &mut self.accounts[guest.0].guest else {
            return;
        };
        account.has_lied = true;
        let keys = account.first_key..=self.record.key_of(guest);
        self.lying_keys.extend(keys.map(|key| (guest, key)));
        let author = account.author.clone();
        for (dot, entry) in delta.live() {
            // The writer of a false birth is in no record, and a drawing must still name it.
            self.record.writers.meet(guest, dot.writer);
            let is_true = |(named, nonce)| named == author && author.writer(nonce) == dot.writer;
            if dot.counter > 0 {
                self.record_forged(guest, dot, Some(entry));
            } else if self.record.id(dot).is_none() && entry.birth().is_some_and(is_true) {
                self.record_lie(guest, dot, Content::Birth(entry.clone()));
            }
        }
        for run in delta
            .removed()
            .runs()
            .iter()
            .filter_map(|run| run.without_names())
        {
            if self.owns_writer(guest, run.first()) {
                (run.dots()).for_each(|dot| self.record_forged(guest, dot, None));
            }
        }
    }

    /// Whether a liar may have given one dot two entries.
    pub fn has_unstable_dots(&self) -> bool {
        !self.unstable.is_empty()
    }

    pub fn owns_writer(&self, guest: PeerId, dot: Dot) -> bool {
        let birth = self.record.id(Dot::new(dot.writer, 0));
        birth.is_some_and(|id| self.is_of_key(id, guest))
    }

    fn record_forged(&mut self, guest: PeerId, dot: Dot, entry: Option<&Entry>) {
        if !self.owns_writer(guest, dot) {
            return;
        }
        let id = (self.record.id(dot))
            .unwrap_or_else(|| self.record_lie(guest, dot, Content::Forged(Vec::new())));
        if let Content::Forged(entries) = &mut self.record.facts[id].content
            && let Some(entry) = entry.filter(|entry| !entries.contains(entry))
        {
            entries.push(entry.clone());
            if entries.len() > 1 || entry.set().holds_stamps() {
                self.unstable.insert(id);
                self.record.facts[id].retired = true;
            }
        }
    }

    fn record_lie(&mut self, guest: PeerId, dot: Dot, content: Content) -> FactId {
        let subject = (SetId::of_births(), Member::new(""));
        (self.record).insert(guest, dot, subject, content, Duration::ZERO)
    }

    /// `member` received `delta` from `guest`.
    pub(super) fn passed_gate(
        &mut self,
        member: PeerId,
        guest: PeerId,
        delta: &Delta,
        replica: &Replica,
    ) -> Verdict {
        if !self.has_lied(guest) {
            self.facts_in(guest, member, delta)?;
        }
        for (dot, entry) in delta.live() {
            self.accounts[member.0]
                .from_guests
                .insert((guest, dot.into()));
            if let Some(id) = self.record.id(dot) {
                self.offered_entry(member, guest, id, entry);
            }
        }
        for run in delta
            .removed()
            .runs()
            .iter()
            .filter_map(|run| run.without_names())
        {
            self.accounts[member.0].from_guests.insert((guest, run));
            if self.has_lied(guest) {
                self.accounts[member.0].lied_runs.insert((guest, run));
            }
            for id in self.record.ids_in(run).collect::<Vec<_>>() {
                self.offered_removal(member, guest, id);
            }
        }
        self.note_applied(member, replica)?;
        self.check(member, [].into_iter(), replica)
    }

    /// Blames the gate for a step that `member` may not have made, if a guest asked for it.
    pub(super) fn check_gate(&self, member: PeerId, replica: &Replica) -> Verdict {
        for &(guest, run) in &self.accounts[member.0].from_guests {
            let is_wrong = |&dot: &Dot| {
                (self.record.id(dot)).is_none_or(|id| {
                    self.accounts[member.0].memory.state(id)
                        < self.record.facts[id].state_in(replica)
                })
            };
            if let Some(dot) = replica
                .seen_in(run.span())
                .flat_map(Run::dots)
                .find(is_wrong)
            {
                let verb = if replica.live_entry(dot).is_some() {
                    "took"
                } else {
                    "removed"
                };
                let rest = format!("on the word of {guest}, which has no right to that");
                return Err(self.blame(member, Invariant::Rights, verb, dot, &rest));
            }
        }
        Ok(())
    }

    pub(super) fn note_applied_lies(&mut self, member: PeerId, replica: &Replica) {
        let account = &self.accounts[member.0];
        let claims = (account.lied_runs.iter())
            .flat_map(|&(guest, run)| self.record.ids_in(run).map(move |id| (guest, id)));
        let applied = claims.filter(|&(_, id)| {
            account.memory.state(id) != State::Removed
                && self.record.facts[id].state_in(replica) == State::Removed
        });
        for (guest, id) in applied.collect::<Vec<_>>() {
            self.offered_removal(member, guest, id);
        }
    }

    /// An entry of one of the guest's keys may become live if the grant allows it, and may be taken as
    /// removed if not.
    fn offered_entry(&mut self, member: PeerId, guest: PeerId, id: FactId, entry: &Entry) {
        let (fact, account) = (&self.record.facts[id], &self.accounts[member.0]);
        if !self.is_of_key(id, guest)
            || !fact.matches(entry)
            || account.memory.state(id) != State::Unseen
        {
            return;
        }
        if matches!(fact.content, Content::Birth(_)) || self.may_make(guest, fact.dot, entry) {
            self.accounts[member.0]
                .held_entries
                .entry(id)
                .or_insert(Some(guest));
        } else {
            self.accounts[member.0].held.insert(id);
            self.allow_removal(id);
        }
    }

    fn offered_removal(&mut self, member: PeerId, guest: PeerId, id: FactId) {
        let is_unseen = self.accounts[member.0].memory.state(id) == State::Unseen;
        let is_birth = matches!(self.record.facts[id].content, Content::Birth(_));
        if is_unseen && self.is_of_key(id, guest) && !is_birth {
            self.accounts[member.0].held.insert(id);
        } else if self.may_retire(guest, id) {
            self.accounts[member.0].held_if_live.insert(id);
        } else {
            return;
        }
        if self
            .lying_keys
            .contains(&(guest, self.record.key_of(guest)))
        {
            self.allow_removal(id);
        }
    }

    /// The dot may now be removed with nothing in its place.
    fn allow_removal(&mut self, id: FactId) {
        let fact = &mut self.record.facts[id];
        (fact.was_removed, fact.has_lapsed) = (true, true);
        if let Some(history) = self.record.histories.get_mut(&fact.subject) {
            history.may_vanish = true;
        }
    }

    /// Whether the entry `id`, if live, counts towards its guest's quota at `now`.
    pub(super) fn counts(&self, id: FactId, entry: Option<&Entry>, now: Timestamp) -> bool {
        self.is_guest(self.record.facts[id].author)
            && entry.is_some_and(|it| !it.set().is_bookkeeping() && !it.has_expired(now))
    }

    /// A member that has `taken` an entry from a guest holds no more of that device's than its quota.
    pub(super) fn check_quotas(
        &self,
        member: PeerId,
        mut taken: Vec<(PeerId, FactId)>,
        replica: &Replica,
    ) -> Verdict {
        let counts = |id: FactId| {
            self.counts(
                id,
                replica.live_entry(self.record.facts[id].dot),
                replica.time(),
            )
        };
        taken.retain(|&(_, id)| counts(id));
        taken.dedup_by_key(|(guest, _)| *guest);
        for (guest, id) in taken {
            let facts = self.record.facts.iter().enumerate();
            let held = facts
                .filter(|&(id, fact)| fact.author == guest && counts(id))
                .count() as u64;
            let quota = self
                .guest(guest)
                .map_or(u64::MAX, |account| account.grant.quota());
            if held > quota {
                let rest = format!("and holds {held} entries of {guest}, whose quota is {quota}");
                return Err(self.blame(
                    member,
                    Invariant::Quota,
                    "took",
                    self.record.facts[id].dot,
                    &rest,
                ));
            }
        }
        Ok(())
    }

    pub(super) fn may_make(&self, guest: PeerId, dot: Dot, entry: &Entry) -> bool {
        let needs = match (entry.mark().map(|mark| mark.kind), entry.set().policy()) {
            (Some(MarkKind::Add), _) => Right::Add,
            (Some(MarkKind::Remove), Some(Policy::RemoveWins | Policy::TwoPhase)) => Right::Write,
            _ if entry.put().is_some() => Right::Write,
            _ if entry.stamp(dot).is_some() => Right::Add,
            _ => return false,
        };
        self.may(guest, needs, entry.set())
    }

    /// A live dot. Births stay, stamps go by themselves, and each policy keeps its promise.
    pub(super) fn may_retire(&self, guest: PeerId, id: FactId) -> bool {
        let fact = &self.record.facts[id];
        let needs = match fact.author == guest {
            true => Right::Add,
            false => Right::Write,
        };
        let allows = |set: &SetId, mark: Option<Mark>| {
            let is_for_good = match set.policy() {
                Some(Policy::TwoPhase) => mark.is_some_and(|mark| mark.kind == MarkKind::Remove),
                policy => policy == Some(Policy::GrowOnly) || set.is_bookkeeping(),
            };
            !is_for_good && self.may(guest, needs, set)
        };
        match &fact.content {
            Content::Forged(entries) => (entries.iter()).any(|it| allows(it.set(), it.mark())),
            _ => allows(&fact.subject.0, fact.mark()),
        }
    }
}

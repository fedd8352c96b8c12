//! Working out what a batch of writes did, and holding that to the policy.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    Judge, Receipt, State,
    policy::{Attempt, Retires},
    record::{Content, FactId},
    wording,
};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{Action, Dot, Mark, MarkKind, Policy, Replica, Timestamp, Write},
};

/// A peer's wall clock during a write.
pub struct WriteClock {
    /// It showed some time in this range.
    pub reading: RangeInclusive<Timestamp>,
    /// How far ahead of the true time it was.
    pub lead: Duration,
}

/// One write, and the replica after its batch.
#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    pub peer: PeerId,
    pub write: &'a Write,
    pub clock: &'a WriteClock,
    pub replica: &'a Replica,
}

impl Judge {
    /// `peer` carried out `writes`, or refused them all. They differ only in their members.
    pub fn wrote(
        &mut self,
        peer: PeerId,
        writes: &[Write],
        refused: bool,
        clock: &WriteClock,
        replica: &Replica,
    ) -> Result<Receipt, Violation> {
        let must_refuse = writes.iter().any(|write| {
            let observed = &self.marks(&self.observed(peer, write).0);
            Attempt { write, observed }.is_refused()
        });
        if let Some(write) = writes.iter().find(|write| !self.has_right(peer, write)) {
            if !refused {
                return Err(self.blame_forbidden(peer, write, replica));
            }
        } else if refused != must_refuse {
            let did = if refused { "refused" } else { "accepted" };
            let what = format!("wrongly {did} a write to {}", writes[0].set);
            return Err(Violation::by(peer, Invariant::Policy, what));
        }
        let written = |write| Written {
            peer,
            write,
            clock,
            replica,
        };
        let (first_new, mut touched) = (self.record.facts.len(), Vec::new());
        for write in writes.iter().filter(|_| !refused) {
            touched.extend(match write.set.as_map() {
                Some(map) => self.record_map_write(written(write), &map)?,
                None => self.record_set_write(written(write))?,
            });
        }
        self.record_stamp(written(&writes[0]), first_new)?;
        self.retire_spent_stamps(peer);
        touched.extend(first_new..self.record.facts.len());
        self.check(peer, touched.iter().copied(), replica)?;
        self.record_batch(peer);
        let memory = &self.accounts[peer.0].memory;
        let states = touched.into_iter().map(|id| (id, memory.state(id)));
        Ok(Receipt(states.collect()))
    }

    /// Names a dot that a write beyond the grant retired, or else one that it made.
    fn blame_forbidden(&mut self, peer: PeerId, write: &Write, replica: &Replica) -> Violation {
        let observed = self.observed(peer, write).0.into_iter();
        let retired = observed
            .filter(|&id| self.record.facts[id].state_in(replica) == State::Removed)
            .min_by_key(|&id| self.record.facts[id].author == peer);
        let mut live: Vec<_> = match write.set.as_map() {
            Some(map) => (replica.values(&map, &write.member).iter().map(|it| it.dot)).collect(),
            None => (replica
                .marks(&write.set, &write.member)
                .iter()
                .map(|it| it.dot))
            .collect(),
        };
        live.retain(|&dot| self.record.id(dot).is_none());
        let what = format!("a write to {} that its grant forbids", write.set);
        let (verb, dot) = match (retired, live.first()) {
            (Some(id), _) => ("retired", self.record.facts[id].dot),
            (None, Some(&dot)) => ("made", dot),
            (None, None) => return Violation::by(peer, Invariant::Rights, format!("made {what}")),
        };
        self.record.writers.meet(peer, dot.writer);
        self.blame(peer, Invariant::Rights, verb, dot, &format!("by {what}"))
    }

    /// The live dots of the write's member that bear on it, and those that it must leave alone.
    pub(super) fn observed(&self, peer: PeerId, write: &Write) -> (Vec<FactId>, Vec<FactId>) {
        let subject = (write.set.clone(), write.member.clone());
        let live = self.record.live(&subject, &self.accounts[peer.0].memory);
        let by_device = matches!(
            write.set.policy(),
            Some(Policy::AddWins | Policy::RemoveWins)
        );
        live.partition(|&id| {
            let mark = self.record.facts[id].mark();
            let is_against = mark.is_some_and(|mark| mark.kind == MarkKind::Remove);
            let author = self.known_author(peer, id);
            match write.action {
                Action::RemoveMine => !is_against && author == Some(peer),
                Action::Remove => true,
                _ if is_against || !by_device => true,
                _ => author.map_or(!self.is_guest(peer), |author| author == peer),
            }
        })
    }

    fn marks(&self, ids: &[FactId]) -> Vec<Mark> {
        let marks = ids.iter().filter_map(|&id| self.record.facts[id].mark());
        marks.collect()
    }

    /// Returns the dots that the write observed.
    fn record_set_write(&mut self, written: Written) -> Result<Vec<FactId>, Violation> {
        let Written { peer, write, .. } = written;
        let (ids, spared) = self.observed(peer, write);
        let observed = &self.marks(&ids);
        let attempt = Attempt { write, observed };
        let mut made = written.replica.marks(&write.set, &write.member);
        let duties = (ids.iter().zip(observed)).map(|(&id, &mark)| (id, attempt.retires(mark)));
        for (id, duty) in duties.chain(spared.iter().map(|&id| (id, Retires::MustNot))) {
            let dot = self.record.facts[id].dot;
            let stays = made.extract_if(.., |live| live.dot == dot).count() > 0;
            self.check_duty(peer, id, duty, stays)?;
        }
        made.iter()
            .try_for_each(|live| self.check_unused(written, live.dot))?;
        let marks: Vec<_> = made.iter().map(|live| live.mark).collect();
        if marks != attempt.makes().as_slice() {
            let what = format!(
                "made {} for {:?} in {}, not {}",
                wording::marks(&marks),
                write.member,
                write.set,
                wording::marks(attempt.makes().as_slice())
            );
            return Err(Violation::by(peer, Invariant::Policy, what));
        }
        for live in made {
            self.record_entry(written, live.dot, Content::Mark(live.mark))?;
        }
        let subject = (write.set.clone(), write.member.clone());
        self.record.histories.entry(subject).or_default().may_vanish |= write.action != Action::Add;
        Ok(ids)
    }

    /// Notes that a write retired a dot that it had observed, unless that `stays`.
    pub(super) fn check_duty(
        &mut self,
        peer: PeerId,
        id: FactId,
        duty: Retires,
        stays: bool,
    ) -> Verdict {
        let verb = match (duty, stays) {
            (Retires::Must, true) => "kept",
            (Retires::MustNot, false) => "retired",
            (_, true) => return Ok(()),
            (_, false) => {
                self.retire(peer, id);
                return Ok(());
            }
        };
        let (dot, rest) = (self.record.facts[id].dot, "against its set's policy");
        Err(self.blame(peer, Invariant::Policy, verb, dot, rest))
    }

    pub(super) fn check_unused(&self, Written { peer, write, .. }: Written, dot: Dot) -> Verdict {
        if self.record.id(dot).is_some() {
            let again = format!("again, for {:?} in {}", write.member, write.set);
            return Err(self.blame(peer, Invariant::UniqueDots, "made", dot, &again));
        }
        Ok(())
    }

    /// Records the entry that a write made, after its writer's birth if that is new too.
    pub(super) fn record_entry(
        &mut self,
        written: Written,
        dot: Dot,
        content: Content,
    ) -> Result<FactId, Violation> {
        self.record_birth(written, dot)?;
        let subject = (written.write.set.clone(), written.write.member.clone());
        let id = (self.record).insert(written.peer, dot, subject, content, written.clock.lead);
        self.learn(written.peer, id, State::Live);
        Ok(id)
    }
}

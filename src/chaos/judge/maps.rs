//! What a put must do, what a key must read as, and when a key may be missing.

use std::collections::BTreeSet;

use super::{
    Judge, Shown, State,
    gate::is_forged,
    policy::Retires,
    record::{Content, FactId, Subject},
    wording,
    writes::Written,
};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{Action, MapChange, MapId, Member, Replica, Timestamp},
};

impl Judge {
    /// A write to a map retires all that it observed of its key, and a put makes one entry that
    /// outranks them. Returns the dots that it observed.
    pub(super) fn record_map_write(
        &mut self,
        written: Written,
        map: &MapId,
    ) -> Result<Vec<FactId>, Violation> {
        let (peer, write, clock) = (written.peer, written.write, written.clock);
        let (ids, spared) = self.observed(peer, write);
        let mut left = written.replica.values(map, &write.member);
        let duties = ids.iter().map(|&id| (id, Retires::Must));
        for (id, duty) in duties.chain(spared.iter().map(|&id| (id, Retires::MustNot))) {
            let dot = self.record.facts[id].dot;
            let stays = left.extract_if(.., |live| live.dot == dot).count() > 0;
            self.check_duty(peer, id, duty, stays)?;
        }
        left.iter()
            .try_for_each(|live| self.check_unused(written, live.dot))?;

        let above = ids.iter().map(|&id| self.record.facts[id].rank().0 + 1);
        let above = above.max().unwrap_or(0);
        let order_at = |time: &Timestamp| time.as_millis().max(above);
        let orders = order_at(clock.reading.start())..=order_at(clock.reading.end());
        let deadline = match write.action {
            Action::AddUntil(deadline) => Some(deadline),
            _ => None,
        };
        let made = match (&left[..], write.value()) {
            ([], None) => None,
            ([live], Some(value))
                if *live.value == *value
                    && live.deadline == deadline
                    && orders.contains(&live.order) =>
            {
                let content = Content::Put {
                    value: live.value.clone(),
                    order: live.order,
                    deadline,
                };
                Some(self.record_entry(written, live.dot, content)?)
            }
            _ => {
                let left = left.iter().map(|live| {
                    let until = live.deadline.map(|at| format!(" until {at}"));
                    let until = until.unwrap_or_default();
                    format!("{:?} of order {}{until}", live.value, live.order)
                });
                let what = format!(
                    "left {} for {:?} in {map}, after a write of {} whose order is {} to {}",
                    wording::list(left),
                    write.member,
                    wording::value(write.value().map(Member::new).as_ref()),
                    orders.start(),
                    orders.end()
                );
                return Err(Violation::by(peer, Invariant::Policy, what));
            }
        };
        for &id in &ids {
            let fact = &mut self.record.facts[id];
            fact.was_removed |= made.is_none();
            fact.replaced_by.extend(made);
        }
        Ok(ids)
    }

    /// A watcher at `peer` heard of `change`.
    pub fn heard_of_key(&mut self, peer: PeerId, change: MapChange) -> Verdict {
        if is_forged(&change.key) {
            return Ok(());
        }
        let subject = (change.map.as_ref().clone(), change.key.clone());
        let account = &mut self.accounts[peer.0];
        account.touched_keys.insert(subject.clone());
        let before = match &change.value {
            Some(_) => (account.watched).insert(subject.clone(), change.value.clone()),
            None => account.watched.remove(&subject),
        };
        let before = before.flatten();
        if before != change.previous || change.is_empty() {
            let what = format!(
                "told its watchers that {:?} in {} went from {} to {}, when they had {}",
                subject.1,
                subject.0,
                wording::value(change.previous.as_ref()),
                wording::value(change.value.as_ref()),
                wording::value(before.as_ref())
            );
            return Err(Violation::by(peer, Invariant::Members, what));
        }
        if before != change.value {
            self.accounts[peer.0].changed_keys.insert(subject);
        }
        Ok(())
    }

    /// A key that has changed has not gone back to an older value, nor missing without a cause.
    fn check_moved_forward(&self, peer: PeerId, subject: &Subject) -> Verdict {
        let (id, verb, rest) = match self.accounts[peer.0]
            .watched
            .get(subject)
            .and_then(Option::as_ref)
        {
            Some(value) => (
                self.replaced_winner(peer, subject, value),
                "shows",
                "again, though it knows of a later put",
            ),
            None => (
                self.must_stay(subject, |id| self.has_seen(peer, id)),
                "lost the key of",
                "for a while, though nobody removed it",
            ),
        };
        match id.filter(|_| !self.may_be_torn(subject)) {
            Some(id) => Err(self.blame(
                peer,
                Invariant::KeysStay,
                verb,
                self.record.facts[id].dot,
                rest,
            )),
            None => Ok(()),
        }
    }

    /// `peer` has told its watchers all that an input did. Keys with deadlines are left to the
    /// last check, since watchers may hear of many expiries in steps.
    pub fn settled(&mut self, peer: PeerId, replica: &Replica) -> Verdict {
        self.check_whole(peer)?;
        for subject in std::mem::take(&mut self.accounts[peer.0].changed_keys) {
            self.check_moved_forward(peer, &subject)?;
        }
        for subject in std::mem::take(&mut self.accounts[peer.0].touched_keys) {
            let account = &self.accounts[peer.0];
            let mut live = self.record.live(&subject, &account.memory);
            if live.all(|id| self.record.facts[id].deadline().is_none()) {
                let winner = self.check_key(peer, &subject, replica, replica.time())?;
                let watched = account.watched.get(&subject).and_then(Option::as_ref);
                if watched != winner.as_ref() {
                    let (map, key) = &subject;
                    let what = format!(
                        "left its watchers with {} for {key:?} in {map}, not {}",
                        wording::value(watched),
                        wording::value(winner.as_ref())
                    );
                    return Err(Violation::by(peer, Invariant::Members, what));
                }
            }
        }
        Ok(())
    }

    /// Checks `get` and `get_all`, and returns the winner.
    pub(super) fn check_key(
        &self,
        peer: PeerId,
        subject @ (set, key): &Subject,
        replica: &Replica,
        now: Timestamp,
    ) -> Result<Option<Member>, Violation> {
        let Some(map) = set.as_map() else {
            return Ok(None);
        };
        let due = (self.record).values(subject, &self.accounts[peer.0].memory, now);
        let (winner, all) = (replica.get(&map, key), replica.get_all(&map, key));
        if all != due || winner.as_ref() != due.first() {
            let what = format!(
                "reads {key:?} in {map} as {} out of {}, not out of {}",
                wording::value(winner.as_ref()),
                wording::values(&all),
                wording::values(&due)
            );
            return Err(Violation::by(peer, Invariant::Members, what));
        }
        Ok(winner)
    }

    /// Counts the keys that nobody removed, that `peer` showed before it stopped, and that it now lacks.
    pub(super) fn count_rolled_back(&mut self, peer: PeerId, before: &Shown) {
        let now = &self.accounts[peer.0].watched;
        let gone = before.iter().filter(|&(subject, value)| {
            let gave_it = |id: FactId| self.record.facts[id].value() == value.as_ref();
            value.is_some()
                && !now.contains_key(subject)
                && self.must_stay(subject, gave_it).is_some()
        });
        self.stats.keys_rolled_back += gone.count() as u64;
    }

    pub(super) fn has_seen(&self, peer: PeerId, id: FactId) -> bool {
        self.accounts[peer.0].memory.state(id) != State::Unseen
    }

    /// One of the `chosen` puts of this key from which no chain of overwrites ends in a remove or
    /// a deadline. Whoever has seen it must have a value.
    fn must_stay(&self, subject: &Subject, chosen: impl Fn(FactId) -> bool) -> Option<FactId> {
        let may_vanish = self.leading_to(subject, |id| {
            let fact = &self.record.facts[id];
            fact.was_removed || fact.deadline().is_some()
        });
        let mut facts = self.record.facts_of(subject).iter().copied();
        facts.rfind(|&id| chosen(id) && !may_vanish.contains(&id))
    }

    /// The put with this value, if `peer` has seen one that replaced it, or a later one.
    fn replaced_winner(&self, peer: PeerId, subject: &Subject, value: &Member) -> Option<FactId> {
        let live = self.record.live(subject, &self.accounts[peer.0].memory);
        let giving = live.filter(|&id| self.record.facts[id].value() == Some(value));
        giving
            .max_by_key(|&id| self.record.facts[id].rank())
            .filter(|&winner| !self.record.facts[winner].was_retired_for_age())
            .filter(|&winner| {
                let known = || self.leading_to(subject, |id| self.has_seen(peer, id));
                self.record.facts[winner]
                    .replaced_by
                    .iter()
                    .any(|id| known().contains(id))
            })
    }

    /// The puts of this key that are a goal, or that a chain of overwrites joins to a later goal.
    fn leading_to(&self, subject: &Subject, is_goal: impl Fn(FactId) -> bool) -> BTreeSet<FactId> {
        let mut found = BTreeSet::new();
        for &id in self.record.facts_of(subject).iter().rev() {
            let later = &self.record.facts[id].replaced_by;
            if is_goal(id) || later.iter().any(|id| found.contains(id)) {
                found.insert(id);
            }
        }
        found
    }
}

//! Holding replicas, reads and watchers to the judge's account.

use super::{Judge, Knowledge, Shown, State, gate::is_forged, record::FactId};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{Change, ChangeKind, DotSet, Replica, Timestamp},
};

impl Judge {
    /// Checks the dots that an input spoke of, and by the totals that no other moved.
    pub(super) fn check(
        &self,
        peer: PeerId,
        mut touched: impl Iterator<Item = FactId>,
        replica: &Replica,
    ) -> Verdict {
        if self.accounts[peer.0].memory.tallies_with(replica) {
            return touched.try_for_each(|id| self.check_dot(peer, id, replica));
        }
        self.check_gate(peer, replica)?;
        self.audit(peer, replica)
    }

    /// Checks every dot and every entry.
    pub fn audit(&self, peer: PeerId, replica: &Replica) -> Verdict {
        (0..self.record.facts.len()).try_for_each(|id| self.check_dot(peer, id, replica))?;
        let state = match self.is_guest(peer) {
            true => replica.state().with_removed(DotSet::default()),
            false => replica.state(),
        };
        self.facts_in(peer, peer, &state)?;
        if self.accounts[peer.0].memory.tallies_with(replica) {
            Ok(())
        } else {
            Err(Violation::by(
                peer,
                Invariant::Conduct,
                "miscounts its own dots",
            ))
        }
    }

    fn check_dot(&self, peer: PeerId, id: FactId, replica: &Replica) -> Verdict {
        let fact = &self.record.facts[id];
        let (invariant, verb, rest) = match (
            self.accounts[peer.0].memory.state(id),
            fact.state_in(replica),
        ) {
            (due, found) if due == found => return Ok(()),
            (State::Live, _) => (
                Invariant::AddsSurvive,
                "lost",
                "though nothing that it knows of retired it",
            ),
            (State::Removed, State::Live) => (
                Invariant::RemovedStayRemoved,
                "holds",
                "though it knew it to be removed",
            ),
            (State::Removed, _) => (
                Invariant::RemovedStayRemoved,
                "forgot that",
                "was removed, so a stale copy would revive it",
            ),
            (State::Unseen, State::Live) => {
                (Invariant::Conduct, "holds", "though it never received it")
            }
            (State::Unseen, _) => (
                Invariant::ObservedRemoves,
                "removed",
                "without having observed it",
            ),
        };
        Err(self.blame(peer, invariant, verb, fact.dot, rest))
    }

    /// For a real peer, whose messages cannot be seen: it holds nothing that no operation made,
    /// and has lost nothing since the last look.
    #[cfg(feature = "peer-base")]
    pub fn looked_at(&mut self, peer: PeerId, replica: &Replica, now: Timestamp) -> Verdict {
        for fact in &mut self.record.facts {
            // Whether a stamp went too soon shows at the end, in what its entries say.
            fact.has_lapsed |= fact.has_expired(now);
            fact.retired |= fact.goes_alone();
        }
        for (id, state) in self.facts_in(peer, peer, &replica.state())? {
            self.learn(peer, id, state);
        }
        self.touched_stamps.clear();
        self.audit(peer, replica)?;
        self.check_whole(peer)
    }

    /// `stored` was read from the disk of a real peer.
    #[cfg(feature = "peer-base")]
    pub fn looked_at_disk(&mut self, peer: PeerId, stored: &Replica) {
        self.accounts[peer.0].disk = self.record.knowledge_in(stored);
    }

    /// A watcher at `peer` heard of `change`.
    pub fn heard(&mut self, peer: PeerId, change: Change) -> Verdict {
        if is_forged(&change.member) {
            return Ok(());
        }
        let subject = (change.set, change.member);
        let watched = &mut self.accounts[peer.0].watched;
        let is_change = match change.kind {
            ChangeKind::Added => watched.insert(subject.clone(), None).is_none(),
            ChangeKind::Removed => watched.remove(&subject).is_some(),
        };
        if !is_change {
            let kind = match change.kind {
                ChangeKind::Added => "added",
                ChangeKind::Removed => "removed",
            };
            let what = format!(
                "told its watchers twice that {:?} in {} was {kind}",
                subject.1, subject.0
            );
            return Err(Violation::by(peer, Invariant::Members, what));
        }
        let history = self.record.histories.get(&subject);
        let may_vanish = history.is_some_and(|history| history.may_vanish);
        if change.kind == ChangeKind::Removed && !may_vanish && !self.may_be_torn(&subject) {
            let what = format!(
                "lost {:?} of {} for a while, though nobody removed it",
                subject.1, subject.0
            );
            let violation = Violation::by(peer, Invariant::KeysStay, what);
            let mut facts = self.record.facts_of(&subject).iter();
            let seen = facts.rfind(|&&id| self.has_seen(peer, id));
            return Err(match seen.map(|&id| self.record.facts[id].dot) {
                Some(dot) => violation.on(dot, self.record.name(dot)),
                None => violation,
            });
        }
        Ok(())
    }

    /// Checks what `peer`, whose clock shows `now`, reads and has told its watchers.
    pub fn check_members(&self, peer: PeerId, replica: &Replica, now: Timestamp) -> Verdict {
        let sets = replica.sets();
        let listed = sets.iter().flat_map(|set| {
            let members = replica.members(&set.id).into_iter();
            members.map(|member| ((set.id.clone(), member), None))
        });
        let maps = replica.maps();
        let listed = listed.chain(maps.iter().flat_map(|map| {
            let pairs = replica.pairs(&map.id, "").into_iter();
            pairs.map(|(key, value)| ((map.id.as_ref().clone(), key), Some(value)))
        }));
        let (forged, listed): (Shown, Shown) =
            listed.partition(|((_, member), _)| is_forged(member));
        let watched = &self.accounts[peer.0].watched;
        self.check_shown(peer, &listed, "lists", now)?;
        self.check_shown(peer, watched, "watchers", now)?;
        for subject in self.record.histories.keys() {
            self.check_key(peer, subject, replica, now)?;
        }
        let counts = sets.iter().map(|set| set.members);
        let counted: usize = counts.chain(maps.iter().map(|map| map.keys)).sum();
        if counted != watched.len() + forged.len() {
            let what = format!("counts {counted} members, not {}", watched.len());
            return Err(Violation::by(peer, Invariant::Members, what));
        }
        Ok(())
    }

    pub fn check_shown(&self, peer: PeerId, shown: &Shown, place: &str, now: Timestamp) -> Verdict {
        let due = self.visible(peer, now);
        let mut subjects = due.keys().chain(shown.keys());
        let Some(subject @ (set, member)) = subjects.find(|it| due.get(it) != shown.get(it)) else {
            return Ok(());
        };
        let wrongly = match shown.get(subject) {
            None => "hides".into(),
            Some(None) => "shows".into(),
            Some(Some(value)) => format!("shows {value:?} for"),
        };
        let what = format!("wrongly {wrongly} {member:?} of {set} in its {place}");
        Err(Violation::by(peer, Invariant::Members, what))
    }

    pub fn visible(&self, peer: PeerId, now: Timestamp) -> Shown {
        let (record, memory) = (&self.record, &self.accounts[peer.0].memory);
        let shown = record.histories.keys().filter_map(|subject| {
            let winner = record.values(subject, memory, now).into_iter().next();
            (winner.is_some() || record.is_visible(subject, memory, now))
                .then(|| (subject.clone(), winner))
        });
        shown.collect()
    }

    /// Whether the two know the same.
    pub fn check_agreement(&self, a: PeerId, b: PeerId) -> Verdict {
        if self.accounts[a.0].memory == self.accounts[b.0].memory {
            return Ok(());
        }
        [(a, b), (b, a)].into_iter().try_for_each(|(peer, other)| {
            let theirs = &self.accounts[other.0].memory;
            let rest = format!("which {other} has, long after the faults stopped");
            self.check_covers(
                &self.accounts[peer.0].memory,
                theirs,
                peer,
                Invariant::Convergence,
                &rest,
            )
        })
    }

    /// For two peers that know the same dots: whether those hold the same entries.
    pub fn check_same_entries(
        &self,
        (a, ours): (PeerId, &Replica),
        (b, theirs): (PeerId, &Replica),
    ) -> Verdict {
        if ours.fingerprint() == theirs.fingerprint() {
            return Ok(());
        }
        let mut dots = self.record.facts.iter().map(|fact| fact.dot);
        Err(
            match dots.find(|&dot| ours.live_entry(dot) != theirs.live_entry(dot)) {
                Some(dot) => {
                    let rest = format!("with another entry than {b} does");
                    self.blame(a, Invariant::Convergence, "holds", dot, &rest)
                }
                None => Violation::by(
                    a,
                    Invariant::Convergence,
                    format!("and {b} hold the same, and their digests differ"),
                ),
            },
        )
    }

    /// Whether `peer` is rid of the entries that had expired by `moment`.
    pub fn check_reclaimed(&self, peer: PeerId, moment: Timestamp) -> Verdict {
        let live = self.accounts[peer.0]
            .memory
            .states()
            .filter(|&(_, state)| state == State::Live);
        let mut facts = live.map(|(id, _)| &self.record.facts[id]);
        match facts.find(|fact| fact.has_expired(moment)) {
            Some(fact) => Err(self.blame(
                peer,
                Invariant::Expiry,
                "still holds",
                fact.dot,
                "long after it expired",
            )),
            None => Ok(()),
        }
    }

    /// Blames `peer` if `held` lacks any of `due`.
    pub(super) fn check_covers(
        &self,
        held: &Knowledge,
        due: &Knowledge,
        peer: PeerId,
        invariant: Invariant,
        rest: &str,
    ) -> Verdict {
        // No wait speaks of what goes with no write.
        let counts = |&id: &FactId| {
            invariant != Invariant::TruthfulWait
                || due.state(id) == State::Live
                || !self.record.facts[id].goes_alone()
        };
        // A user's entry tells more than the birth that came with it.
        let lacked = held.lacks(due).filter(counts);
        match lacked.min_by_key(|&id| self.record.facts[id].is_bookkeeping()) {
            Some(id) => {
                let verb = if due.state(id) == State::Live {
                    "lacks"
                } else {
                    "lacks the removal of"
                };
                Err(self.blame(peer, invariant, verb, self.record.facts[id].dot, rest))
            }
            None => Ok(()),
        }
    }

    /// For each peer, the dots of which one of `sources` knows more.
    pub fn distances(&self, sources: impl Iterator<Item = PeerId>) -> Vec<usize> {
        let mut all = Knowledge::default();
        sources.for_each(|peer| all.join(&self.accounts[peer.0].memory));
        let distance = |account: &super::Account| account.memory.lacks(&all).count();
        self.accounts.iter().map(distance).collect()
    }
}

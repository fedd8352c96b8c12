//! Births and stamps: each entry must tell who made it, when and why.

use std::time::Duration;

use super::{
    Judge, Knowledge, State,
    record::{Content, FactId},
    wording,
    writes::Written,
};
use crate::{
    chaos::{Invariant, outcome::Verdict, step::PeerId},
    crdt::{Dot, Entry, Member, Replica, Run},
};

impl Judge {
    /// The device behind a dot, if its birth has reached `peer`.
    pub(super) fn known_author(&self, peer: PeerId, id: FactId) -> Option<PeerId> {
        self.holds_birth(&self.accounts[peer.0].memory, id)
            .then_some(self.record.facts[id].author)
    }

    /// Whether the birth of this dot's writer is live in `held`.
    pub(super) fn holds_birth(&self, held: &Knowledge, id: FactId) -> bool {
        let birth = Dot::new(self.record.facts[id].dot.writer, 0);
        (self.record.id(birth)).is_some_and(|birth| held.state(birth) == State::Live)
    }

    /// A writer's first dot comes with a birth that names its device, and yields that writer.
    pub(super) fn record_birth(
        &mut self,
        Written { peer, replica, .. }: Written,
        dot: Dot,
    ) -> Verdict {
        let own = Dot::new(dot.writer, 0);
        if self.record.id(own).is_some() {
            return Ok(());
        }
        let is_true = |entry: &&Entry| {
            entry.birth().is_some_and(|(author, nonce)| {
                *author.name == peer.to_string() && author.writer(nonce) == dot.writer
            })
        };
        let Some(entry) = replica.live_entry(own).filter(is_true) else {
            let name = replica.author_of(dot.writer).map(|author| author.name);
            let author = wording::author(name.as_deref());
            let rest = format!("as {author}, with no true birth to name its own device");
            self.record.writers.meet(peer, dot.writer);
            return Err(self.blame(peer, Invariant::Provenance, "made", dot, &rest));
        };
        self.record_bookkeeping(peer, own, entry, Content::Birth(entry.clone()));
        Ok(())
    }

    /// A stamped batch ends with one stamp for the entries that it made, from `first_new` on.
    pub(super) fn record_stamp(&mut self, written: Written, first_new: FactId) -> Verdict {
        let (facts, peer) = (&self.record.facts, written.peer);
        let first = (first_new..facts.len()).find(|&id| !facts[id].is_bookkeeping());
        let Some((first, stamp)) = first.zip(written.write.stamp()) else {
            return Ok(());
        };
        let (stamped, start) = (first..facts.len(), facts[first].dot);
        let own = facts[stamped.end - 1].dot.next();
        let run = Run {
            writer: start.writer,
            start: start.counter,
            end: own.counter,
        };
        let is_true = |entry: &&Entry| {
            entry.set().name() == written.write.set.name()
                && entry.stamp(own) == Some((run, stamp.clone()))
        };
        let Some(entry) = written.replica.live_entry(own).filter(is_true) else {
            let rest = "without the time and note of its request";
            return Err(self.blame(peer, Invariant::Provenance, "made", start, rest));
        };
        self.check_unused(written, own)?;
        let content = Content::Stamp(stamped.clone(), entry.clone());
        let id = self.record_bookkeeping(peer, own, entry, content);
        for fact in &mut self.record.facts[stamped] {
            fact.stamp = Some((id, stamp.clone()));
        }
        Ok(())
    }

    fn record_bookkeeping(
        &mut self,
        peer: PeerId,
        dot: Dot,
        entry: &Entry,
        content: Content,
    ) -> FactId {
        let subject = (entry.set().clone(), Member::new(""));
        let id = (self.record).insert(peer, dot, subject, content, Duration::ZERO);
        self.learn(peer, id, State::Live);
        id
    }

    /// Each peer retires a stamp by itself, once it knows all its entries to be removed.
    pub(super) fn retire_spent_stamps(&mut self, peer: PeerId) {
        for id in std::mem::take(&mut self.touched_stamps) {
            let memory = &self.accounts[peer.0].memory;
            if let Content::Stamp(stamped, _) = &self.record.facts[id].content
                && memory.state(id) == State::Live
                && stamped.clone().all(|id| memory.state(id) == State::Removed)
            {
                self.retire(peer, id);
            }
        }
        self.touched_stamps.clear();
    }

    /// Checks what `peer` says of each entry's origin, and that each of its stamps still has an entry.
    pub fn check_provenance(&mut self, peer: PeerId, replica: &Replica) -> Verdict {
        let memory = &self.accounts[peer.0].memory;
        let is_live = |id: FactId| memory.state(id) == State::Live;
        let mut stranded = 0;
        for id in (0..self.record.facts.len()).filter(|&id| is_live(id)) {
            let fact = &self.record.facts[id];
            let blame = |verb, rest: &str| {
                Err(self.blame(peer, Invariant::Provenance, verb, fact.dot, rest))
            };
            let author = replica.author_of(fact.dot.writer);
            let author = author.map(|author| author.name.to_string());
            if author != self.known_author(peer, id).map(|peer| peer.to_string()) {
                return blame(
                    "takes",
                    &format!("to be by {}", wording::author(author.as_deref())),
                );
            }
            if matches!(fact.content, Content::Forged(_)) {
                continue;
            }
            let due = fact.stamp.clone().filter(|&(id, _)| is_live(id));
            if (fact.stamp.as_ref()).is_some_and(|&(id, _)| memory.state(id) == State::Removed) {
                // A liar may retire its own stamp, as it might have made none.
                if !self.was_elsewhere(id, State::Live, peer)
                    && !self.lying_keys.contains(&(fact.author, fact.key))
                {
                    return blame("has retired the stamp of", "while that is live");
                }
                stranded += 1;
            }
            let stamp = replica.stamp_of(fact.dot);
            if stamp != due.map(|(_, stamp)| stamp) {
                return blame("gives", &wording::stamp(stamp.as_ref()));
            }
            if let Content::Stamp(stamped, _) = &fact.content {
                match stamped.clone().map(|id| memory.state(id)).min() {
                    _ if stamped.clone().any(is_live) => {}
                    Some(State::Unseen) => stranded += 1,
                    _ => return blame("keeps", "though all its entries are removed"),
                }
            }
        }
        self.stats.stranded_stamps += stranded;
        Ok(())
    }
}

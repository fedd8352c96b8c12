//! The judge's own account of every dot, and of how much of it one peer or disk knows.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    chaos::step::PeerId,
    crdt::{Dot, Entry, Mark, MarkKind, Member, Replica, Run, SetId, Timestamp, Writer},
};

/// A dot's place in the record.
pub type FactId = usize;
/// What a write is about.
pub type Subject = (SetId, Member);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    #[default]
    Unseen,
    Live,
    Removed,
}

/// A dot that some write made.
pub struct Fact {
    pub dot: Dot,
    pub subject: Subject,
    pub mark: Mark,
    pub author: PeerId,
    /// How far ahead its author's clock was, and so its deadline.
    pub lead: Duration,
    /// Whether an operation, at any peer, has retired it.
    pub retired: bool,
}

impl Fact {
    pub fn matches(&self, entry: &Entry) -> bool {
        let (set, member) = &self.subject;
        entry.set() == set && entry.member() == Some(member) && entry.mark() == Some(self.mark)
    }

    /// The state of this dot in a replica.
    pub fn state_in(&self, replica: &Replica) -> State {
        if replica
            .entries_in(Run::from(self.dot).span())
            .next()
            .is_some()
        {
            State::Live
        } else if replica.seen_run(self.dot).is_some() {
            State::Removed
        } else {
            State::Unseen
        }
    }
}

#[derive(Default)]
pub struct History {
    pub facts: Vec<FactId>,
    /// Whether anyone has removed the member, or given it a deadline.
    pub may_go: bool,
}

#[derive(Default)]
pub struct Record {
    pub facts: Vec<Fact>,
    pub histories: BTreeMap<Subject, History>,
    ids: BTreeMap<Dot, FactId>,
    /// Whose each writer is, and which of that peer's, from 1.
    writers: BTreeMap<Writer, (PeerId, usize)>,
}

impl Record {
    pub fn id(&self, dot: Dot) -> Option<FactId> {
        self.ids.get(&dot).copied()
    }

    pub fn insert(
        &mut self,
        author: PeerId,
        dot: Dot,
        subject: Subject,
        mark: Mark,
        lead: Duration,
    ) -> FactId {
        if !self.writers.contains_key(&dot.writer) {
            let earlier = self
                .writers
                .values()
                .filter(|(peer, _)| *peer == author)
                .count();
            self.writers.insert(dot.writer, (author, earlier + 1));
        }
        let id = self.facts.len();
        self.ids.insert(dot, id);
        self.histories
            .entry(subject.clone())
            .or_default()
            .facts
            .push(id);
        let retired = false;
        self.facts.push(Fact {
            dot,
            subject,
            mark,
            author,
            lead,
            retired,
        });
        id
    }

    /// The subject's dots that are live in `knowledge`.
    pub fn live(&self, subject: &Subject, knowledge: &Knowledge) -> impl Iterator<Item = FactId> {
        let facts = self
            .histories
            .get(subject)
            .into_iter()
            .flat_map(|history| &history.facts);
        facts
            .copied()
            .filter(|&id| knowledge.state(id) == State::Live)
    }

    /// The read rule: a live add that has not expired, and no live remove.
    pub fn is_visible(&self, subject: &Subject, knowledge: &Knowledge, now: Timestamp) -> bool {
        let marks = || self.live(subject, knowledge).map(|id| self.facts[id].mark);
        marks().all(|mark| mark.kind == MarkKind::Add)
            && marks().any(|mark| mark.deadline.is_none_or(|deadline| now < deadline))
    }

    /// Such as `A:3`, or `A2:3` for A's second writer.
    pub fn name(&self, dot: Dot) -> String {
        match self.writers.get(&dot.writer) {
            Some((peer, 1)) => format!("{peer}:{}", dot.counter),
            Some((peer, nth)) => format!("{peer}{nth}:{}", dot.counter),
            None => dot.to_string(),
        }
    }

    /// Such as `A:3 (an add of "m1" in s)`.
    pub fn describe(&self, dot: Dot) -> String {
        let Some(fact) = self.id(dot).map(|id| &self.facts[id]) else {
            return self.name(dot);
        };
        let kind = if fact.mark.kind == MarkKind::Add {
            "an add"
        } else {
            "a remove"
        };
        let (set, member) = &fact.subject;
        format!("{} ({kind} of {member:?} in {set})", self.name(dot))
    }
}

/// The state of every dot, as one peer or one disk should have it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Knowledge {
    live: usize,
    removed: usize,
    /// It ends with the last dot that is not unseen.
    states: Vec<State>,
}

impl Knowledge {
    pub fn state(&self, id: FactId) -> State {
        self.states.get(id).copied().unwrap_or_default()
    }

    pub fn states(&self) -> impl Iterator<Item = (FactId, State)> {
        self.states.iter().copied().enumerate()
    }

    /// Moves the dot up to `state`, and says whether that was news.
    pub fn learn(&mut self, id: FactId, state: State) -> bool {
        let before = self.state(id);
        if state <= before {
            return false;
        }
        if self.states.len() <= id {
            self.states.resize(id + 1, State::Unseen);
        }
        self.states[id] = state;
        self.live =
            self.live + usize::from(state == State::Live) - usize::from(before == State::Live);
        self.removed += usize::from(state == State::Removed);
        true
    }

    pub fn join(&mut self, other: &Self) {
        for (id, state) in other.states() {
            self.learn(id, state);
        }
    }

    /// The dots of which `other` knows more.
    pub fn lacks(&self, other: &Self) -> impl Iterator<Item = FactId> {
        other
            .states()
            .filter(|&(id, state)| self.state(id) < state)
            .map(|(id, _)| id)
    }

    /// Whether the replica has as many live dots as this, and as many removed ones.
    pub fn tallies_with(&self, replica: &Replica) -> bool {
        replica.entry_count() == self.live
            && replica.rank() == (self.live + 2 * self.removed) as u64
    }
}

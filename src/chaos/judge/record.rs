//! The judge's own account of every dot, and of how much of it one peer or disk knows.

use std::{collections::BTreeMap, fmt, ops::Range, time::Duration};

use super::whole::BatchId;
use crate::{
    chaos::{captions::Writers, step::PeerId},
    crdt::{Dot, Entry, Mark, MarkKind, Member, Replica, Run, SetId, Stamp, Timestamp},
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

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unseen => "unseen",
            Self::Live => "live",
            Self::Removed => "removed",
        })
    }
}

/// What a watcher or a list shows: each member, and each key with its value.
pub type Shown = BTreeMap<Subject, Option<Member>>;

/// What an entry says of its subject.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Mark(Mark),
    Put {
        value: Member,
        order: u64,
        deadline: Option<Timestamp>,
    },
    /// A writer's birth, which its subject has no part in.
    Birth(Entry),
    /// The time and note of these earlier dots, of the subject's set.
    Stamp(Range<FactId>, Entry),
    /// The entries that a lying guest has sent under this dot of its own: none, one, or several.
    Forged(Vec<Entry>),
}

/// A dot that some write made.
pub struct Fact {
    pub dot: Dot,
    pub subject: Subject,
    pub content: Content,
    pub author: PeerId,
    /// Which of its author's keys made it.
    pub key: usize,
    /// How far ahead its author's clock was, and so its deadline.
    pub lead: Duration,
    /// Whether an operation, at any peer, has retired it.
    pub retired: bool,
    /// Whether one of those operations was a remove.
    pub was_removed: bool,
    /// The puts among them. They are later in the record.
    pub replaced_by: Vec<FactId>,
    /// The stamp of its write, and the dot that holds it.
    pub stamp: Option<(FactId, Stamp)>,
    pub made_in: Option<BatchId>,
    pub removed_in: Vec<BatchId>,
    /// Whether it was retired by no write: for its age, by a gate, or on a liar's word.
    pub has_lapsed: bool,
    /// Whether a guest's new grant kept it from delivering this entry, or its removal.
    pub is_given_up: bool,
    /// Whether its author has started without it, and so can have it only from another peer.
    pub was_lost_by_author: bool,
}

impl Fact {
    /// Then only a peer whose clock is behind by more than the grace can show it.
    pub fn was_retired_for_age(&self) -> bool {
        self.has_lapsed && self.deadline().is_some()
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        match &self.content {
            Content::Birth(own) | Content::Stamp(_, own) => return own == entry,
            Content::Forged(entries) => return entries.contains(entry),
            Content::Mark(_) | Content::Put { .. } => {}
        }
        let (set, member) = &self.subject;
        let found = match entry.put() {
            Some(put) => Some((
                put.key,
                Content::Put {
                    value: Member::new(put.value),
                    order: put.order,
                    deadline: put.deadline,
                },
            )),
            None => entry.member().zip(entry.mark().map(Content::Mark)),
        };
        entry.set() == set && found.is_some_and(|(of, it)| of == &**member && it == self.content)
    }

    /// The sets that its entries claim.
    pub fn sets(&self) -> Vec<&SetId> {
        match &self.content {
            Content::Forged(entries) => entries.iter().map(Entry::set).collect(),
            _ => vec![&self.subject.0],
        }
    }

    pub fn mark(&self) -> Option<Mark> {
        match self.content {
            Content::Mark(mark) => Some(mark),
            _ => None,
        }
    }

    pub fn value(&self) -> Option<&Member> {
        match &self.content {
            Content::Put { value, .. } => Some(value),
            _ => None,
        }
    }

    /// Among a key's puts, the greatest wins.
    pub fn rank(&self) -> (u64, Dot) {
        match self.content {
            Content::Put { order, .. } => (order, self.dot),
            _ => (0, self.dot),
        }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        match self.content {
            Content::Mark(mark) => mark.deadline,
            Content::Put { deadline, .. } => deadline,
            _ => None,
        }
    }

    pub fn is_stamp(&self) -> bool {
        self.subject.0.holds_stamps()
    }

    /// Whether its removal may belong to no batch.
    pub fn goes_alone(&self) -> bool {
        self.has_lapsed || self.is_stamp() || matches!(self.content, Content::Forged(_))
    }

    pub fn is_bookkeeping(&self) -> bool {
        self.subject.0.is_bookkeeping()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }

    /// The state of this dot in a replica.
    pub fn state_in(&self, replica: &Replica) -> State {
        if replica.live_entry(self.dot).is_some() {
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
    pub may_vanish: bool,
}

#[derive(Default)]
pub struct Record {
    pub facts: Vec<Fact>,
    pub histories: BTreeMap<Subject, History>,
    /// How many keys each guest has had.
    pub keys: BTreeMap<PeerId, usize>,
    ids: BTreeMap<Dot, FactId>,
    pub writers: Writers,
}

impl Record {
    pub fn id(&self, dot: Dot) -> Option<FactId> {
        self.ids.get(&dot).copied()
    }

    pub fn key_of(&self, peer: PeerId) -> usize {
        self.keys.get(&peer).copied().unwrap_or(0)
    }

    /// The recorded dots of `run`, however long that is.
    pub fn ids_in(&self, run: Run) -> impl Iterator<Item = FactId> {
        let span = run.span();
        self.ids.range(span.start..span.end).map(|(_, &id)| id)
    }

    pub fn insert(
        &mut self,
        author: PeerId,
        dot: Dot,
        subject: Subject,
        content: Content,
        lead: Duration,
    ) -> FactId {
        self.writers.meet(author, dot.writer);
        let id = self.facts.len();
        self.ids.insert(dot, id);
        if !subject.0.is_bookkeeping() {
            let history = self.histories.entry(subject.clone()).or_default();
            history.facts.push(id);
        }
        self.facts.push(Fact {
            dot,
            subject,
            content,
            author,
            key: self.key_of(author),
            lead,
            retired: false,
            was_removed: false,
            replaced_by: Vec::new(),
            stamp: None,
            made_in: None,
            removed_in: Vec::new(),
            has_lapsed: false,
            is_given_up: false,
            was_lost_by_author: false,
        });
        id
    }

    /// The state of each recorded dot in `replica`.
    pub fn knowledge_in(&self, replica: &Replica) -> Knowledge {
        let mut found = Knowledge::default();
        for (id, fact) in self.facts.iter().enumerate() {
            found.learn(id, fact.state_in(replica));
        }
        found
    }

    /// The subject's dots, oldest first.
    pub fn facts_of(&self, subject: &Subject) -> &[FactId] {
        let history = self.histories.get(subject);
        history.map_or(&[], |history| &history.facts)
    }

    /// Those that are live in `knowledge`.
    pub fn live(&self, subject: &Subject, knowledge: &Knowledge) -> impl Iterator<Item = FactId> {
        let facts = self.facts_of(subject).iter().copied();
        facts.filter(|&id| knowledge.state(id) == State::Live)
    }

    /// The read rule of a set: a live add that has not expired, and no live remove.
    pub fn is_visible(&self, subject: &Subject, knowledge: &Knowledge, now: Timestamp) -> bool {
        let facts = || self.live(subject, knowledge).map(|id| &self.facts[id]);
        facts().all(|fact| fact.mark().is_some_and(|mark| mark.kind == MarkKind::Add))
            && facts().any(|fact| !fact.has_expired(now))
    }

    /// The read rule of a map: the live values that have not expired, the winner first.
    pub fn values(&self, subject: &Subject, knowledge: &Knowledge, now: Timestamp) -> Vec<Member> {
        let facts = self.live(subject, knowledge).map(|id| &self.facts[id]);
        let mut facts: Vec<_> = facts.filter(|fact| !fact.has_expired(now)).collect();
        facts.sort_by_key(|fact| std::cmp::Reverse(fact.rank()));
        facts.into_iter().filter_map(Fact::value).cloned().collect()
    }

    pub fn name(&self, dot: Dot) -> String {
        self.writers.name(dot)
    }

    /// Such as `A:3 (an add of "m1" in s)`.
    pub fn describe(&self, dot: Dot) -> String {
        let Some(fact) = self.id(dot).map(|id| &self.facts[id]) else {
            return self.name(dot);
        };
        let kind = match fact.content {
            Content::Birth(_) => {
                return format!(
                    "{} (a birth, which names its writer's device)",
                    self.name(dot)
                );
            }
            Content::Forged(_) => return format!("{} (forged)", self.name(dot)),
            Content::Stamp(..) => {
                return format!("{} (a stamp, with a write's time and note)", self.name(dot));
            }
            Content::Put { .. } => "a put",
            Content::Mark(mark) if mark.kind == MarkKind::Add => "an add",
            Content::Mark(_) => "a remove",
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
        replica.live_count() == self.live && replica.rank() == (self.live + 2 * self.removed) as u64
    }
}

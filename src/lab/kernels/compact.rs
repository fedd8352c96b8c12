//! The product's own kernel. Under multi-value it is one of its maps.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
};

use crate::{
    crdt::{self, Delta, Dot, MapId, MarkKind, Replica, SetId, Writer},
    lab::{Entry, Kernel, Kind, Policy, Word, Write, Written},
};

#[derive(Clone)]
pub struct Compact {
    replica: Replica,
    set: SetId,
}

impl Compact {
    pub fn new(writer: Writer, set: SetId) -> Self {
        let replica = Replica::new(writer);
        Self { replica, set }
    }

    /// The one set or map that a lab's replicas write to.
    pub fn set_for(policy: Policy) -> SetId {
        let set = |policy| SetId::new("lab", policy);
        let id = match policy {
            Policy::AddWins => set(crdt::Policy::AddWins),
            Policy::RemoveWins => set(crdt::Policy::RemoveWins),
            Policy::TwoPhase => set(crdt::Policy::TwoPhase),
            Policy::GrowOnly => set(crdt::Policy::GrowOnly),
            Policy::MultiValue => MapId::new("lab").map(|map| map.as_ref().clone()),
        };
        id.expect("a plain word names a set")
    }
}

impl Kernel for Compact {
    type Delta = Delta;

    fn write(&mut self, write: &Write) -> Written<Delta> {
        let (set, member) = (&self.set, write.member.as_bytes());
        let write = match (&write.kind, set.as_map()) {
            (Kind::Put(value), Some(map)) => crdt::Write::put(&map, member, value.as_bytes()),
            (Kind::Add | Kind::Put(_), _) => crdt::Write::add(set, member),
            (Kind::Remove, _) => crdt::Write::remove(set, member),
        };
        // The policy allows this write, so the judge reports a refusal as a write that was lost.
        let (delta, _) = self.replica.write(&write).unwrap_or_default();
        let tag = delta.live().next().map(|(tag, _)| tag);
        Written::new(tag, delta)
    }

    fn merge(&mut self, delta: &Delta) {
        self.replica.merge(delta);
    }

    fn state(&self) -> Delta {
        self.replica.state()
    }

    fn live(&self) -> BTreeSet<Entry> {
        let read = |(tag, entry): (Dot, crdt::Entry)| {
            let (member, kind) = match (entry.put(), entry.mark().map(|mark| mark.kind)) {
                (Some(put), _) => (put.key, Kind::Put(word(put.value)?)),
                (None, Some(MarkKind::Remove)) => (entry.member()?, Kind::Remove),
                (None, _) => (entry.member()?, Kind::Add),
            };
            Some(Entry::new(word(member)?, tag, kind))
        };
        self.replica.entries().filter_map(read).collect()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.replica.removed().flat_map(crdt::Run::dots).collect()
    }

    fn members(&self) -> BTreeSet<Word> {
        let members = match self.set.as_map() {
            Some(map) => (self.replica.pairs(&map, "").into_iter())
                .map(|(key, _)| key)
                .collect(),
            None => self.replica.members(&self.set),
        };
        members.iter().filter_map(|member| word(member)).collect()
    }

    /// There are no tombstones: only the live entries, and a record for each range of seen dots.
    fn stored(&self) -> usize {
        self.replica.entry_count() + self.replica.seen().count()
    }

    fn restored(&mut self, fresh: Writer) {
        self.replica.set_writer(fresh);
    }
}

fn word(stored: &[u8]) -> Option<Word> {
    str::from_utf8(stored).ok().map(Word::from)
}

/// Compares the states themselves: the lab does not take the fingerprint's word for it.
impl PartialEq for Compact {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.replica, &other.replica);
        ours.writer() == theirs.writer()
            && ours.needs_writer() == theirs.needs_writer()
            && ours.seen().eq(theirs.seen())
            && ours.entries().eq(theirs.entries())
    }
}

impl Eq for Compact {}

impl Hash for Compact {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.replica.writer(), self.replica.fingerprint()).hash(hasher);
    }
}

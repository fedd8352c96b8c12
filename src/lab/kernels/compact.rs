//! The product's own kernel, and a multi-value register on the same dots.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
};

use crate::{
    crdt::{self, Delta, Dot, MarkKind, Replica, SetId, WriteError, Writer},
    lab::{Entry, Kernel, Kind, Policy, Word, Write, Written},
};

/// A register's entry is its key, this, and its value. No word holds a control character.
const KEY_END: char = '\0';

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

    /// The one set that a lab's replicas write to.
    pub fn set_for(policy: Policy) -> SetId {
        let policy = match policy {
            Policy::AddWins | Policy::MultiValue => crdt::Policy::AddWins,
            Policy::RemoveWins => crdt::Policy::RemoveWins,
            Policy::TwoPhase => crdt::Policy::TwoPhase,
            Policy::GrowOnly => crdt::Policy::GrowOnly,
        };
        SetId::new("lab", policy).expect("a plain word names a set")
    }

    /// Retires every observed dot of `key` and makes one, so concurrent puts all stay.
    fn put(&mut self, key: &Word, value: &str) -> Result<Delta, WriteError> {
        let observed = self.live().into_iter().filter(|entry| entry.member == *key);
        let retired = observed.map(|entry| entry.tag).collect();
        let entry = crdt::Entry::plain(&self.set, format!("{key}{KEY_END}{value}").as_bytes());
        Ok(self.replica.author(Some(entry), retired)?.0)
    }
}

impl Kernel for Compact {
    type Delta = Delta;

    fn write(&mut self, write: &Write) -> Written<Delta> {
        let delta = match &write.kind {
            Kind::Add => self.replica.add(&self.set, &*write.member),
            Kind::Remove => self.replica.remove(&self.set, &*write.member),
            Kind::Put(value) => self.put(&write.member, value),
        };
        // The policy allows this write, so the judge reports a refusal as a write that was lost.
        let delta = delta.unwrap_or_default();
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
            let (member, kind) = match (split(entry.member()?)?, entry.mark()?.kind) {
                ((key, Some(value)), _) => (key, Kind::Put(value.into())),
                ((member, None), MarkKind::Add) => (member, Kind::Add),
                ((member, None), MarkKind::Remove) => (member, Kind::Remove),
            };
            Some(Entry::new(member.into(), tag, kind))
        };
        self.replica.entries().filter_map(read).collect()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.replica.removed().flat_map(crdt::Run::dots).collect()
    }

    fn members(&self) -> BTreeSet<Word> {
        let members = self.replica.members(&self.set);
        let words = members.iter().filter_map(|member| split(member.as_bytes()));
        words.map(|(member, _)| member.into()).collect()
    }

    /// There are no tombstones: only the live entries, and a record for each range of seen dots.
    fn stored(&self) -> usize {
        self.replica.entry_count() + self.replica.seen().count()
    }

    fn restored(&mut self, fresh: Writer) {
        self.replica.set_writer(fresh);
    }
}

/// A stored member as the lab's member, or as a register's key and value.
fn split(stored: &[u8]) -> Option<(&str, Option<&str>)> {
    let mut parts = str::from_utf8(stored).ok()?.split(KEY_END);
    Some((parts.next()?, parts.next()))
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

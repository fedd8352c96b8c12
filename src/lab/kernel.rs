//! What the lab asks of a merge.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use crate::crdt::{Dot, Writer};

/// A member, a key or a value.
pub type Word = Arc<str>;

/// What a write does, and so what the entry that it makes says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Adds the member.
    Add,
    /// Removes the member. It makes an entry only under remove-wins and two-phase.
    Remove,
    /// Gives the key this value, under multi-value.
    Put(Word),
}

/// One add, remove or put.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Write {
    /// The member, or the key of a put.
    pub member: Word,
    /// What to do with it.
    pub kind: Kind,
}

impl Write {
    /// The entry that this write makes, if it is given `tag`.
    pub fn entry(&self, tag: Dot) -> Entry {
        Entry::new(self.member.clone(), tag, self.kind.clone())
    }
}

/// What one tag stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Entry {
    /// The member, or the key of a put.
    pub member: Word,
    /// The name that its write gave it.
    pub tag: Dot,
    /// The kind of write that made it.
    pub kind: Kind,
}

impl Entry {
    /// The entry that a write of this `kind` made for `member`, under `tag`.
    pub fn new(member: Word, tag: Dot, kind: Kind) -> Self {
        Self { member, tag, kind }
    }
}

/// The result of a write.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written<D> {
    /// The tag that the write made, if it made one.
    pub tag: Option<Dot>,
    /// The message for the other replicas.
    pub delta: D,
}

impl<D> Written<D> {
    /// A write that made `tag`, and that `delta` tells the others of.
    pub fn new(tag: Option<Dot>, delta: D) -> Self {
        Self { tag, delta }
    }
}

/// One replica of a tagged set: its state, its writes and its merge.
///
/// A kernel must be deterministic, and treat all members alike. Two that are equal must behave
/// alike, which a derived `Eq` ensures: [`explore`](super::Lab::explore) visits only one of them.
/// `examples/own_kernel.rs` has a whole kernel.
pub trait Kernel: Clone + Eq + Hash + 'static {
    /// A message between replicas.
    type Delta: Clone + Eq + Hash;

    /// Whether a write's message tells all that its author knows, and not that write alone.
    const SENDS_STATE: bool = false;

    /// Carries out `write`. The lab passes on only writes that the policy allows.
    fn write(&mut self, write: &Write) -> Written<Self::Delta>;

    /// Takes in a message, or another replica's [`state`](Self::state).
    fn merge(&mut self, delta: &Self::Delta);

    /// All that this replica knows, as one message.
    fn state(&self) -> Self::Delta;

    /// The entries that count.
    fn live(&self) -> BTreeSet<Entry>;

    /// The tags that this replica knows to be retired.
    fn removed(&self) -> BTreeSet<Dot>;

    /// What a reader sees. By default, each member with a live add or put and no live remove.
    fn members(&self) -> BTreeSet<Word> {
        visible(self.live().iter())
    }

    /// How many records the replica keeps, for display. By default, live plus removed tags.
    fn stored(&self) -> usize {
        self.live().len() + self.removed().len()
    }

    /// What a write's message carries besides that write, in a few words, for display.
    fn also_carried(_delta: &Self::Delta) -> Option<String> {
        Self::SENDS_STATE.then(|| "its author's whole state".into())
    }

    /// The replica has gone back to a snapshot. Here is a writer that nobody has used.
    fn restored(&mut self, _fresh: Writer) {}

    /// A step has left every replica with the same live entries: a tempting moment to forget
    /// things. A second call in a row must change nothing.
    fn agreed(&mut self) {}
}

/// The read rule that all policies share.
pub(super) fn visible<'a>(live: impl Iterator<Item = &'a Entry>) -> BTreeSet<Word> {
    let (removes, adds): (Vec<_>, Vec<_>) = live.partition(|entry| entry.kind == Kind::Remove);
    let mut members: BTreeSet<_> = adds.iter().map(|entry| entry.member.clone()).collect();
    for entry in removes {
        members.remove(&entry.member);
    }
    members
}

/// What a kernel shows of itself at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub members: BTreeSet<Word>,
    pub live: BTreeSet<Entry>,
    pub removed: BTreeSet<Dot>,
}

impl View {
    pub fn of(kernel: &impl Kernel) -> Self {
        Self {
            members: kernel.members(),
            live: kernel.live(),
            removed: kernel.removed(),
        }
    }

    pub fn live_tags(&self) -> BTreeSet<Dot> {
        self.live.iter().map(|entry| entry.tag).collect()
    }

    /// Each writer's highest tag, live or removed. Writers at zero are left out.
    pub fn maxima(&self) -> Vec<Dot> {
        let tags = &self.live_tags() | &self.removed;
        let tags: Vec<_> = tags.into_iter().filter(|tag| tag.counter > 0).collect();
        tags.chunk_by(|a, b| a.writer == b.writer)
            .filter_map(|tags| tags.last().copied())
            .collect()
    }
}

//! Entries with their authors, times and notes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Author, Claim, ClaimKind, Dot, Entry, Replica, SetId, Snapshot, Stamp, Writer};

/// A live entry, with who made it, when and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributed {
    /// The entry's name.
    pub dot: Dot,
    /// What it says: see [`Entry::member`], [`Entry::mark`] and [`Entry::put`].
    pub entry: Entry,
    /// `None` if its writer has no birth, as when it wrote without an author.
    pub by: Option<Author>,
    /// `None` unless its request was stamped.
    pub stamp: Option<Stamp>,
}

impl Replica {
    /// The entries that count in a set or map, by member or key and then by dot: the unexpired
    /// adds of visible members, or the unexpired puts.
    pub fn attributed(&self, set: &SetId) -> Vec<Attributed> {
        self.attributed_snapshot(set).attributed()
    }

    /// Every live entry of one member or key, in dot order, with remove marks and expired ones.
    pub fn entries_of(&self, set: &SetId, member: impl AsRef<[u8]>) -> Vec<Attributed> {
        let mut dots: Vec<_> = self.dots_of(set, member.as_ref()).collect();
        dots.sort_unstable();
        let attribute = |dot| Some(self.attribute(dot, self.live_entry(dot)?));
        dots.into_iter().filter_map(attribute).collect()
    }

    /// `entry`, with what this replica knows of its author and stamp.
    fn attribute(&self, dot: Dot, entry: &Entry) -> Attributed {
        Attributed {
            dot,
            entry: entry.clone(),
            by: self.author_of(dot.writer),
            stamp: self.stamp_of(dot),
        }
    }

    /// A snapshot that also has the births and stamps of its entries.
    pub(crate) fn attributed_snapshot(&self, set: &SetId) -> Snapshot {
        let mut snapshot = self.snapshot(set);
        let mut bookkeeping = BTreeMap::new();
        for &(dot, _) in &snapshot.picked {
            let birth = self.birth_of(dot.writer);
            bookkeeping.extend(birth.map(|birth| (Dot::new(dot.writer, 0), birth)));
            bookkeeping.extend(self.stamp_entry(dot));
        }
        let copies = bookkeeping
            .into_iter()
            .map(|(dot, entry)| (dot, entry.clone()));
        snapshot.picked.extend(copies);
        snapshot
    }

    /// The live entries of a member or key, in no meaningful order.
    pub(crate) fn unsorted_entries_of<'a>(
        &'a self,
        set: &SetId,
        member: &'a [u8],
    ) -> impl Iterator<Item = (Dot, &'a Entry)> + use<'a> {
        let dots = self.dots_of(set, member);
        dots.filter_map(|dot| Some((dot, self.live_entry(dot)?)))
    }

    /// The live dots of a member or key, in no meaningful order.
    pub(crate) fn dots_of<'a>(
        &'a self,
        set: &SetId,
        member: &'a [u8],
    ) -> impl Iterator<Item = Dot> + use<'a> {
        let index = self.indexes.find(set).into_iter();
        let puts = index.flat_map(move |index| index.keys.of(member));
        let marks = self.unsorted_marks(set, member).map(|live| live.dot);
        marks.chain(puts.map(|place| self.live.dot(place)))
    }
}

impl Snapshot {
    /// See [`Replica::attributed`].
    pub fn attributed(&self) -> Vec<Attributed> {
        self.attribute(self.counting())
    }

    /// The entries behind [`export`](Self::export), by member. In a set there is one for each device
    /// that made such a write, and the longest-lived comes last.
    pub fn attributed_export(&self) -> Vec<Attributed> {
        if self.is_map() {
            return self.attribute(self.winners().map(|(dot, entry, _)| (dot, entry)));
        }
        let mut marks: Vec<_> = self.unexpired().collect();
        let is_add = |claim: Claim<'_>| claim.kind == ClaimKind::Add;
        marks.sort_unstable_by_key(|&(dot, _, claim)| {
            (
                claim.subject,
                is_add(claim),
                Reverse((claim.lifetime(), dot)),
            )
        });
        let (authors, mut kept) = (self.authors(), Vec::new());
        for marks in marks.chunk_by(|a, b| a.2.subject == b.2.subject) {
            let (start, mut devices) = (kept.len(), BTreeSet::new());
            for &(dot, entry, claim) in marks {
                let device = authors.get(&dot.writer).map(|author| &author.name);
                if claim.kind == marks[0].2.kind && devices.insert(device) {
                    kept.push((dot, entry));
                }
            }
            kept[start..].reverse();
        }
        self.attribute(kept)
    }

    fn authors(&self) -> BTreeMap<Writer, Author> {
        let births = self.all_entries().filter(|(dot, _)| dot.counter == 0);
        (births.filter_map(|(dot, entry)| Some((dot.writer, entry.birth()?.0)))).collect()
    }

    fn attribute<'a>(
        &self,
        entries: impl IntoIterator<Item = (Dot, &'a Entry)>,
    ) -> Vec<Attributed> {
        let stamps = self
            .all_entries()
            .filter_map(|(dot, it)| Some((dot, it.stamp(dot)?)));
        let (authors, stamps) = (self.authors(), BTreeMap::from_iter(stamps));
        let attribute = |(dot, entry): (Dot, &Entry)| Attributed {
            dot,
            entry: entry.clone(),
            by: authors.get(&dot.writer).cloned(),
            stamp: (stamps.range(dot..).next())
                .filter(|(_, (run, _))| run.first() <= dot)
                .map(|(_, (_, stamp))| stamp.clone()),
        };
        entries.into_iter().map(attribute).collect()
    }
}

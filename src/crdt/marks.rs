//! The way from a set's member to its live entries.

use std::{collections::BTreeMap, num::NonZeroU32};

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Dot, LiveMark, Mark, MarkKind, Member, Span, Timestamp,
    blocks::{Blocks, Place},
    expiry::Moment,
    postings::Postings,
};

/// A member with more entries than this keeps them in a [`Crowd`].
const FEW: usize = if cfg!(test) { 2 } else { 8 };

/// A member, with its hash in this replica's index.
#[derive(Clone, Copy)]
pub(super) struct Hashed<'a> {
    member: &'a [u8],
    hash: NonZeroU32,
}

impl<'a> Hashed<'a> {
    #[inline]
    pub fn new(member: &'a [u8], seed: u64) -> Self {
        let hash = NonZeroU32::new(xxh3_64_with_seed(member, seed) as u32);
        Self {
            member,
            hash: hash.unwrap_or(NonZeroU32::MIN),
        }
    }
}

/// The entries of one member, in order. In the table they would all share one probe cluster,
/// and every write would have to read each of them.
#[derive(Clone, Default)]
struct Crowd(BTreeMap<Rank, Place>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    kind: MarkKind,
    first: bool,
    lifetime: Timestamp,
    dot: Dot,
}

impl Rank {
    fn of(LiveMark { dot, mark }: LiveMark) -> Self {
        Self {
            kind: mark.kind,
            first: mark.first,
            lifetime: mark.lifetime(),
            dot,
        }
    }
}

impl Crowd {
    /// The marks of one sort that end by `lifetime`, the longest-lived first.
    fn up_to(
        &self,
        kind: MarkKind,
        first: bool,
        lifetime: Timestamp,
    ) -> impl Iterator<Item = Place> {
        let rank = |lifetime, dot| Rank {
            kind,
            first,
            lifetime,
            dot,
        };
        let ranks = rank(Timestamp::default(), Span::ALL.start)..rank(lifetime, Span::ALL.end);
        self.0.range(ranks).rev().map(|(_, &place)| place)
    }

    /// The longest-lived mark of each sort, which between them decide whether the member shows.
    fn leaders(&self) -> impl Iterator<Item = Place> {
        [MarkKind::Add, MarkKind::Remove]
            .into_iter()
            .flat_map(|kind| [(kind, true), (kind, false)])
            .filter_map(|(kind, first)| self.up_to(kind, first, Timestamp::MAX).next())
    }
}

/// One set's marks. A member's are all in the table, or all in its crowd.
#[derive(Clone, Default)]
pub(super) struct Marks {
    postings: Postings,
    crowds: BTreeMap<Member, Crowd>,
    removes: usize,
}

pub(super) type Observed = SmallVec<[LiveMark; 4]>;

impl Marks {
    /// Every live mark of one member, in no meaningful order.
    pub fn of<'a>(
        &'a self,
        blocks: &'a Blocks,
        key: Hashed<'a>,
    ) -> impl Iterator<Item = LiveMark> + use<'a> {
        let crowd = self.crowds.get(key.member).into_iter();
        let crowd = crowd.flat_map(|crowd| crowd.0.values().copied());
        let posted = self.posted(blocks, key).map(|(_, live)| live);
        posted.chain(read_all(blocks, crowd))
    }

    /// The one read rule: a live add that has not expired, and no live remove.
    ///
    /// The first posting settles most reads. That takes so few instructions that the cache misses
    /// of successive reads overlap.
    #[inline]
    pub fn is_visible(&self, blocks: &Blocks, key: Hashed<'_>, now: Moment) -> bool {
        match self.postings.first(key.hash) {
            None if self.crowds.is_empty() => false,
            Some(place)
                if self.removes == 0 && blocks.entry(place).body.adds_for_good(key.member) =>
            {
                true
            }
            _ => self.is_visible_by_all_marks(blocks, key, now),
        }
    }

    #[inline(never)]
    fn is_visible_by_all_marks(&self, blocks: &Blocks, key: Hashed<'_>, now: Moment) -> bool {
        self.leads(blocks, key, |live| live.is_unexpired_add(now))
            && !(self.removes > 0 && self.is_opposed(blocks, key))
    }

    pub fn is_opposed(&self, blocks: &Blocks, key: Hashed<'_>) -> bool {
        self.leads(blocks, key, |live| live.mark.kind == MarkKind::Remove)
    }

    /// Adds to `observed` the marks that matter to a write of `kind` that lasts for `lifetime`:
    /// all that it might retire, and the longest-lived of each sort. Marks of that `kind` count
    /// only if they pass `is_relevant`.
    #[inline]
    pub fn observe(
        &self,
        blocks: &Blocks,
        key: Hashed<'_>,
        (kind, lifetime): (MarkKind, Timestamp),
        is_relevant: impl Fn(&LiveMark) -> bool,
        observed: &mut Observed,
    ) {
        let Some(crowd) = self.crowds.get(key.member) else {
            for (_, live) in self.posted(blocks, key) {
                if live.mark.kind != kind || is_relevant(&live) {
                    observed.push(live);
                }
            }
            return;
        };
        let marks = |kind, first, lifetime| read_all(blocks, crowd.up_to(kind, first, lifetime));
        for first in [true, false] {
            observed.extend(marks(kind.opposite(), first, Timestamp::MAX));
            observed.extend(marks(kind, first, Timestamp::MAX).find(&is_relevant));
        }
        observed.extend(marks(kind, false, lifetime).filter(&is_relevant));
    }

    #[inline]
    pub fn prefetch(&self, key: Hashed<'_>) {
        self.postings.prefetch(key.hash);
    }

    /// The places of all marks, in no meaningful order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        let crowded = self.crowds.values().flat_map(|crowd| crowd.0.values());
        self.postings.places().chain(crowded.copied())
    }

    /// Returns whether the member was visible at `now`, and whether it is.
    #[inline]
    pub fn insert(
        &mut self,
        blocks: &Blocks,
        key: Hashed<'_>,
        (place, live): (Place, LiveMark),
        now: Moment,
    ) -> (bool, bool) {
        let others = self.posted(blocks, key).count();
        let is_new = others == 0 && !self.crowds.contains_key(key.member);
        let was_visible = !is_new && self.is_visible(blocks, key, now);
        self.removes += usize::from(live.mark.kind == MarkKind::Remove);
        if is_new || (1..FEW).contains(&others) {
            self.postings.insert(key.hash, place);
        } else {
            self.add_to_crowd(blocks, key, (place, live));
        }
        if is_new {
            (false, live.is_unexpired_add(now))
        } else {
            (was_visible, self.is_visible(blocks, key, now))
        }
    }

    /// Returns whether the member was visible at `now`, and whether it is.
    pub fn remove(
        &mut self,
        blocks: &Blocks,
        key: Hashed<'_>,
        (place, live): (Place, LiveMark),
        now: Moment,
    ) -> (bool, bool) {
        let was_visible = self.is_visible(blocks, key, now);
        self.removes -= usize::from(live.mark.kind == MarkKind::Remove);
        match self.crowds.get_mut(key.member) {
            None => self.postings.remove(key.hash, place),
            Some(Crowd(crowd)) if crowd.len() > 1 => drop(crowd.remove(&Rank::of(live))),
            Some(_) => drop(self.crowds.remove(key.member)),
        }
        (was_visible, self.is_visible(blocks, key, now))
    }

    #[cold]
    fn add_to_crowd(&mut self, blocks: &Blocks, key: Hashed<'_>, new: (Place, LiveMark)) {
        let posted: Vec<_> = self.posted(blocks, key).collect();
        for &(place, _) in &posted {
            self.postings.remove(key.hash, place);
        }
        let ranked = posted.into_iter().chain([new]);
        let Crowd(crowd) = self.crowds.entry(Member::new(key.member)).or_default();
        crowd.extend(ranked.map(|(place, live)| (Rank::of(live), place)));
    }

    /// Whether any mark is `wanted`, for a test that the longest-lived of a sort would pass.
    fn leads(&self, blocks: &Blocks, key: Hashed<'_>, wanted: impl Fn(LiveMark) -> bool) -> bool {
        self.posted(blocks, key).any(|(_, live)| wanted(live))
            || (self.crowds.get(key.member))
                .is_some_and(|crowd| read_all(blocks, crowd.leaders()).any(&wanted))
    }

    #[inline]
    fn posted<'a>(
        &'a self,
        blocks: &'a Blocks,
        key: Hashed<'a>,
    ) -> impl Iterator<Item = (Place, LiveMark)> + use<'a> {
        self.postings.find(key.hash).filter_map(move |place| {
            let (mark, member) = blocks.entry(place).body.read()?;
            (member == key.member).then(|| (place, live_mark(blocks, place, mark)))
        })
    }
}

fn read_all(
    blocks: &Blocks,
    places: impl Iterator<Item = Place>,
) -> impl Iterator<Item = LiveMark> {
    places.filter_map(|place| Some(live_mark(blocks, place, blocks.entry(place).body.read()?.0)))
}

#[inline]
fn live_mark(blocks: &Blocks, place: Place, mark: Mark) -> LiveMark {
    LiveMark {
        dot: blocks.dot(place),
        mark,
    }
}

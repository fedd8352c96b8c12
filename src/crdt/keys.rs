//! The way from a map's key to its live entries, in the order of the keys.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map},
    ops::Bound::{Included, Unbounded},
};

use super::{
    Dot, Member, Span,
    blocks::{Blocks, Place},
    expiry::Moment,
};

/// Among a key's entries, the greatest wins: by order stamp, and then by dot.
type Rank = (u64, Dot);

/// One map's entries.
#[derive(Clone, Default)]
pub(super) struct Keys {
    /// Each key's greatest entry. Most keys have no other.
    heads: BTreeMap<Member, Place>,
    rivals: BTreeMap<(Member, Rank), Place>,
}

/// A key's winner before and after a change.
pub(super) type Winners = (Option<Place>, Option<Place>);

/// The different values of one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Values {
    pub winner: Option<Member>,
    pub rivals: Vec<Member>,
}

/// From the values of its entries, the greatest first.
impl FromIterator<Member> for Values {
    fn from_iter<I: IntoIterator<Item = Member>>(values: I) -> Self {
        let (mut values, mut listed) = (values.into_iter(), BTreeSet::new());
        let winner = values.next();
        let is_new = |it: &Member| Some(it) != winner.as_ref() && listed.insert(it.clone());
        let rivals = values.filter(is_new).collect();
        Self { winner, rivals }
    }
}

impl Keys {
    /// The live entries of `key`, the greatest first.
    pub fn of(&self, key: &[u8]) -> impl Iterator<Item = Place> {
        let head = self.heads.get_key_value(key).into_iter();
        head.flat_map(|(key, &head)| with_rivals(&self.rivals, key, head))
    }

    /// The greatest entry of `key` that has not expired at `now`.
    pub fn winner(&self, blocks: &Blocks, key: &[u8], now: Moment) -> Option<Place> {
        self.of(key).find(|&place| counts(blocks, place, now))
    }

    /// The values of `key` that have not expired at `now`, were there no entry at `except`.
    pub fn values(
        &self,
        blocks: &Blocks,
        key: &[u8],
        now: Moment,
        except: Option<Place>,
    ) -> Values {
        let counting = (self.of(key)).filter(|&it| Some(it) != except && counts(blocks, it, now));
        (counting.filter_map(|place| blocks.entry(place).shared_value())).collect()
    }

    /// The live entries of the keys that start with `prefix`, by key.
    pub fn places(&self, prefix: &[u8]) -> impl Iterator<Item = Place> {
        self.heads
            .range::<[u8], _>((Included(prefix), Unbounded))
            .take_while(move |(key, _)| key.starts_with(prefix))
            .flat_map(|(key, &head)| with_rivals(&self.rivals, key, head))
    }

    pub fn insert(&mut self, blocks: &Blocks, key: &Member, place: Place, now: Moment) -> Winners {
        let mut head = match self.heads.entry(key.clone()) {
            btree_map::Entry::Vacant(head) => {
                head.insert(place);
                return (None, counts(blocks, place, now).then_some(place));
            }
            btree_map::Entry::Occupied(head) => head,
        };
        let old = *head.get();
        let was = first_unexpired(&self.rivals, blocks, key, old, now);
        let loser = if rank(blocks, old) < rank(blocks, place) {
            head.insert(place)
        } else {
            place
        };
        let head = *head.get();
        self.rivals.insert(rival(blocks, loser), loser);
        if head != old {
            self.share_key(blocks, key, head);
        }
        (was, first_unexpired(&self.rivals, blocks, key, head, now))
    }

    pub fn remove(&mut self, blocks: &Blocks, key: &Member, place: Place, now: Moment) -> Winners {
        let btree_map::Entry::Occupied(mut head) = self.heads.entry(key.clone()) else {
            return (None, None);
        };
        let old = *head.get();
        let was = first_unexpired(&self.rivals, blocks, key, old, now);
        let next = match rivals_of(&self.rivals, key).next() {
            Some(_) if old != place => place,
            Some(next) => {
                head.insert(next);
                next
            }
            None => {
                head.remove();
                return (was, None);
            }
        };
        let head = *head.get();
        self.rivals.remove(&rival(blocks, next));
        if head != old {
            self.share_key(blocks, key, head);
        }
        (was, first_unexpired(&self.rivals, blocks, key, head, now))
    }

    /// A long key shares its entry's bytes. Left as it was, it would keep an old value alive.
    fn share_key(&mut self, blocks: &Blocks, key: &Member, head: Place) {
        if key.is_shared() {
            self.heads.remove(key);
            self.heads.insert(rival(blocks, head).0, head);
        }
    }
}

type Rivals = BTreeMap<(Member, Rank), Place>;

fn rivals_of<'a>(rivals: &'a Rivals, key: &Member) -> impl Iterator<Item = Place> + use<'a> {
    let (least, greatest) = ((0, Span::ALL.start), (u64::MAX, Span::ALL.end));
    let of_key = rivals.range((key.clone(), least)..(key.clone(), greatest));
    of_key.rev().map(|(_, &place)| place)
}

/// Looks the rivals up only if the head was not enough.
fn with_rivals<'a>(
    rivals: &'a Rivals,
    key: &'a Member,
    head: Place,
) -> impl Iterator<Item = Place> {
    let rest = std::iter::once_with(|| rivals_of(rivals, key)).flatten();
    std::iter::once(head).chain(rest)
}

fn first_unexpired(
    rivals: &Rivals,
    blocks: &Blocks,
    key: &Member,
    head: Place,
    now: Moment,
) -> Option<Place> {
    with_rivals(rivals, key, head).find(|&place| counts(blocks, place, now))
}

fn counts(blocks: &Blocks, place: Place, now: Moment) -> bool {
    let put = blocks.entry(place).put();
    put.is_some_and(|put| !now.is_past(put.deadline, blocks.dot(place)))
}

fn rank(blocks: &Blocks, place: Place) -> Rank {
    let order = blocks.entry(place).put().map_or(0, |put| put.order);
    (order, blocks.dot(place))
}

fn rival(blocks: &Blocks, place: Place) -> (Member, Rank) {
    let entry = blocks.entry(place);
    let key = entry.put().map_or(&[][..], |put| put.key);
    (entry.share(key), rank(blocks, place))
}

//! From ranges that overlap to disjoint ones, and from those to aligned blocks.

use std::collections::BinaryHeap;

use crate::{addresses::AddressRange, crdt::Timestamp};

/// Addresses that are blocked until some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ban {
    pub range: AddressRange,
    /// [`Timestamp::MAX`] for good.
    pub until: Timestamp,
}

/// Where ranges overlap, the greatest of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    BannedUntil(Timestamp),
    Spared,
}

/// The addresses of `bans` that are in none of `holes`, each with its latest deadline. The result
/// is sorted and disjoint, and neighbours with one deadline are joined.
pub fn disjoint(
    bans: impl Iterator<Item = Ban>,
    holes: impl Iterator<Item = AddressRange>,
) -> Vec<Ban> {
    let bans = bans.map(|ban| (ban.range, Cover::BannedUntil(ban.until)));
    cut(bans
        .chain(holes.map(|hole| (hole, Cover::Spared)))
        .collect())
}

fn cut(mut covers: Vec<(AddressRange, Cover)>) -> Vec<Ban> {
    // This sort is quick on a few sorted runs.
    covers.sort_by_key(|&(range, _)| range);
    let mut cut = Vec::with_capacity(covers.len());
    for family in covers.chunk_by(|a, b| a.0.family == b.0.family) {
        sweep(family, &mut cut);
    }
    cut
}

fn sweep(covers: &[(AddressRange, Cover)], cut: &mut Vec<Ban>) {
    let (mut waiting, mut open) = (covers.iter().peekable(), BinaryHeap::new());
    let mut next = Some(0);
    while let Some(first) = next {
        while let Some((range, cover)) = waiting.next_if(|(range, _)| range.first <= first) {
            open.push((*cover, *range));
        }
        while open.peek().is_some_and(|(_, range)| range.last < first) {
            open.pop();
        }
        let next_start = waiting.peek().map(|(range, _)| range.first);
        let Some(&(cover, range)) = open.peek() else {
            next = next_start;
            continue;
        };
        let last = next_start.map_or(range.last, |start| range.last.min(start - 1));
        if let Cover::BannedUntil(until) = cover {
            let range = AddressRange {
                first,
                last,
                ..range
            };
            push_joined(cut, Ban { range, until });
        }
        next = last.checked_add(1);
    }
}

fn push_joined(cut: &mut Vec<Ban>, ban: Ban) {
    let continues = |earlier: &&mut Ban| {
        (earlier.until, earlier.range.family) == (ban.until, ban.range.family)
            && earlier.range.last + 1 == ban.range.first
    };
    match cut.last_mut().filter(continues) {
        Some(earlier) => earlier.range.last = ban.range.last,
        None => cut.push(ban),
    }
}

/// The fewest aligned blocks that make up `range`, in order.
pub fn blocks(range: AddressRange) -> impl Iterator<Item = AddressRange> {
    let mut next = Some(range.first);
    std::iter::from_fn(move || {
        let first = next.filter(|&first| first <= range.last)?;
        let fits = (range.last - first).checked_add(1).map_or(128, u128::ilog2);
        let length = range.family.bits() - fits.min(first.trailing_zeros());
        let block = AddressRange { first, ..range }.block(length);
        next = block.last.checked_add(1);
        Some(block)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addresses::Family;

    #[test]
    fn each_address_is_in_one_block_with_its_latest_deadline_unless_it_is_spared() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let family = [Family::V4, Family::V6][round % 2];
            // Both ends of the address space.
            let base = [0, family.host_mask(0) - 63][round / 2 % 2];
            let mut ban = || {
                let (a, b) = (base + random.u128(..64), base + random.u128(..64));
                let (first, last) = (a.min(b), a.max(b));
                Ban {
                    range: AddressRange {
                        family,
                        first,
                        last,
                    },
                    until: Timestamp::from_millis(random.u64(..3)),
                }
            };
            let (bans, holes) = ([(); 5].map(|()| ban()), [ban().range]);
            let cut = disjoint(bans.into_iter(), holes.into_iter());
            assert!(cut.is_sorted());
            for number in base..=base + 63 {
                let holds = |range: &AddressRange| (range.first..=range.last).contains(&number);
                let latest = (bans.iter().filter(|ban| holds(&ban.range)))
                    .map(|ban| ban.until)
                    .max()
                    .filter(|_| !holes.iter().any(holds));
                let found = cut.iter().flat_map(|ban| {
                    (blocks(ban.range).inspect(|block| assert!(block.prefix_len().is_some())))
                        .filter(holds)
                        .map(|_| ban.until)
                });
                assert_eq!(Vec::from_iter(found), Vec::from_iter(latest));
            }
        }
    }
}

//! A table from a member's hash to the places of its entries.
//!
//! It probes linearly through one array, so a write misses the cache once: its lookup loads the
//! very line that it then stores to. A table with separate control bytes misses twice in a row.

use std::num::NonZeroU32;

use super::blocks::Place;

const MIN_BUCKETS: usize = 4;

/// It keeps the member's hash, so that resizing the table reads no entry.
#[derive(Clone, Copy)]
struct Posting {
    hash: NonZeroU32,
    place: Place,
}

/// No empty bucket lies between a posting and its home, and at least a quarter are empty.
#[derive(Clone)]
pub(super) struct Postings {
    /// A power of two of them.
    buckets: Vec<Option<Posting>>,
    len: usize,
}

impl Postings {
    pub fn new() -> Self {
        Self {
            buckets: vec![None; MIN_BUCKETS],
            len: 0,
        }
    }

    /// The places that were inserted with `hash`.
    #[inline]
    pub fn find(&self, hash: NonZeroU32) -> impl Iterator<Item = Place> {
        self.probe(self.home(hash))
            .map_while(|bucket| self.buckets[bucket])
            .filter(move |posting| posting.hash == hash)
            .map(|posting| posting.place)
    }

    /// All places, in hash order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.buckets.iter().flatten().map(|posting| posting.place)
    }

    pub fn insert(&mut self, hash: NonZeroU32, place: Place) {
        self.len += 1;
        if self.len > self.buckets.len() / 4 * 3 {
            self.resize(self.buckets.len() * 2);
        }
        self.put(Posting { hash, place });
    }

    /// Empties the posting's bucket, and moves back each later one that the gap would hide.
    pub fn remove(&mut self, hash: NonZeroU32, place: Place) {
        let is_it =
            |&bucket: &usize| self.buckets[bucket].is_none_or(|posting| posting.place == place);
        let Some(mut gap) = self.probe(self.home(hash)).find(is_it) else {
            return;
        };
        self.len -= usize::from(self.buckets[gap].take().is_some());
        for bucket in self.probe(gap + 1) {
            let Some(posting) = self.buckets[bucket] else {
                break;
            };
            if self.distance(self.home(posting.hash), bucket) >= self.distance(gap, bucket) {
                self.buckets.swap(gap, bucket);
                gap = bucket;
            }
        }
        if self.len < self.buckets.len() / 8 {
            self.resize(self.buckets.len() / 2);
        }
    }

    #[inline]
    fn put(&mut self, posting: Posting) {
        if let Some(bucket) = self
            .probe(self.home(posting.hash))
            .find(|&bucket| self.buckets[bucket].is_none())
        {
            self.buckets[bucket] = Some(posting);
        }
    }

    fn resize(&mut self, buckets: usize) {
        let old = std::mem::replace(&mut self.buckets, vec![None; buckets]);
        old.into_iter()
            .flatten()
            .for_each(|posting| self.put(posting));
    }

    /// The buckets from `start` on, round and round.
    #[inline]
    fn probe(&self, start: usize) -> impl Iterator<Item = usize> + use<> {
        let mask = self.buckets.len() - 1;
        (start..).map(move |bucket| bucket & mask)
    }

    fn home(&self, hash: NonZeroU32) -> usize {
        hash.get() as usize & (self.buckets.len() - 1)
    }

    fn distance(&self, from: usize, to: usize) -> usize {
        to.wrapping_sub(from) & (self.buckets.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list_while_it_grows_and_empties() {
        let mut rng = fastrand::Rng::with_seed(1);
        // Few hashes, with homes at both ends of the table, so that clusters meet and wrap round.
        let hashes: Vec<_> = (1..12)
            .chain(u32::MAX - 12..=u32::MAX)
            .filter_map(NonZeroU32::new)
            .collect();
        let (mut table, mut model) = (Postings::new(), Vec::new());
        for step in 0..1200 {
            if step < 600 && rng.u8(..4) > 0 {
                let (hash, place) = (hashes[rng.usize(..hashes.len())], Place::in_block(step));
                table.insert(hash, place);
                model.push(Posting { hash, place });
            } else if !model.is_empty() {
                let gone = model.swap_remove(rng.usize(..model.len()));
                table.remove(gone.hash, gone.place);
            }
            for &hash in &hashes {
                let found: Vec<_> = table.find(hash).collect();
                let mut expected = model.iter().filter(|posting| posting.hash == hash);
                assert_eq!(found.len(), expected.clone().count());
                assert!(expected.all(|posting| found.contains(&posting.place)));
            }
            assert_eq!(table.places().count(), model.len());
        }
        assert_eq!(table.buckets.len(), MIN_BUCKETS);
    }
}

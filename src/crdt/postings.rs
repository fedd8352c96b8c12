//! A table from a member's hash to the places of its entries.
//!
//! It probes linearly through one array, so a write misses the cache once: its lookup loads the
//! very line that it then stores to. A table with separate control bytes misses twice in a row.
//!
//! A large table is cut into shards, which resize at different loads, so that no write has to
//! wait for more than one of them.

use std::num::NonZeroU32;

use super::blocks::Place;

const MIN_BUCKETS: usize = 4;
/// A table with more postings than this is sharded, until it is down to an eighth of that.
const UNSHARDED: usize = if cfg!(test) { 128 } else { 12_000 };
const SHARDS: usize = 256;
/// How many buckets in 1,024 the first shard fills before it grows. The last fills 191 more.
const LEAST_LOAD: usize = 640;

/// It keeps the member's hash, so that resizing the table reads no entry. Packed, it takes 9 bytes
/// and not 12, so more of the table stays in the cache.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
struct Posting {
    hash: NonZeroU32,
    place: Place,
}

#[derive(Clone)]
pub(super) struct Postings {
    /// One, or [`SHARDS`] that are chosen by a hash's top byte.
    shards: Vec<Shard>,
    len: usize,
}

impl Default for Postings {
    fn default() -> Self {
        Self::with_shards(1)
    }
}

impl Postings {
    /// The places that were inserted with `hash`.
    #[inline]
    pub fn find(&self, hash: NonZeroU32) -> impl Iterator<Item = Place> {
        self.shards[self.shard_of(hash)].find(hash)
    }

    /// One of those, which is nearly always the only one.
    #[inline(always)]
    pub fn first(&self, hash: NonZeroU32) -> Option<Place> {
        self.find(hash).next()
    }

    /// Starts to load the bucket where a search for `hash` begins.
    #[inline]
    pub fn prefetch(&self, hash: NonZeroU32) {
        let shard = &self.shards[self.shard_of(hash)];
        std::hint::black_box(shard.buckets[shard.home(hash)].is_some());
    }

    /// All places, in hash order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.postings().map(|posting| posting.place)
    }

    #[inline]
    pub fn insert(&mut self, hash: NonZeroU32, place: Place) {
        if self.len == UNSHARDED && self.shards.len() == 1 {
            self.reshard(SHARDS);
        }
        self.put(Posting { hash, place });
    }

    pub fn remove(&mut self, hash: NonZeroU32, place: Place) {
        let shard = self.shard_of(hash);
        self.len -= usize::from(self.shards[shard].remove(hash, place));
        if self.len == UNSHARDED / 8 && self.shards.len() > 1 {
            self.reshard(1);
        }
    }

    fn with_shards(count: usize) -> Self {
        let shard = |number| Shard {
            buckets: vec![None; MIN_BUCKETS],
            len: 0,
            load: LEAST_LOAD + (2 * number + 1) * 96 / count,
        };
        Self {
            shards: (0..count).map(shard).collect(),
            len: 0,
        }
    }

    #[cold]
    fn reshard(&mut self, count: usize) {
        let old = std::mem::replace(self, Self::with_shards(count));
        old.postings().for_each(|posting| self.put(posting));
    }

    #[inline]
    fn put(&mut self, posting: Posting) {
        let shard = self.shard_of(posting.hash);
        self.shards[shard].insert(posting);
        self.len += 1;
    }

    fn postings(&self) -> impl Iterator<Item = Posting> {
        let buckets = self.shards.iter().flat_map(|shard| &shard.buckets);
        buckets.flatten().copied()
    }

    #[inline]
    fn shard_of(&self, hash: NonZeroU32) -> usize {
        (hash.get() >> 24) as usize & (self.shards.len() - 1)
    }
}

/// No empty bucket lies between a posting and its home, and some are always empty.
#[derive(Clone)]
struct Shard {
    /// A power of two of them.
    buckets: Vec<Option<Posting>>,
    len: usize,
    /// How many buckets in 1,024 may be filled.
    load: usize,
}

impl Shard {
    #[inline]
    fn find(&self, hash: NonZeroU32) -> impl Iterator<Item = Place> {
        self.probe(self.home(hash))
            .map_while(|bucket| self.buckets[bucket])
            .filter(move |posting| { posting.hash } == hash)
            .map(|posting| posting.place)
    }

    #[inline]
    fn insert(&mut self, posting: Posting) {
        self.len += 1;
        if self.len > self.capacity() {
            self.resize(self.buckets.len() * 2);
        }
        self.put(posting);
    }

    #[inline]
    fn capacity(&self) -> usize {
        (self.buckets.len() as u64 * self.load as u64 / 1024) as usize
    }

    /// Empties the posting's bucket, and moves back each later one that the gap would hide.
    /// Returns whether it was there.
    fn remove(&mut self, hash: NonZeroU32, place: Place) -> bool {
        let is_it =
            |&bucket: &usize| self.buckets[bucket].is_none_or(|posting| posting.place == place);
        let Some(mut gap) = self.probe(self.home(hash)).find(is_it) else {
            return false;
        };
        if self.buckets[gap].take().is_none() {
            return false;
        }
        self.len -= 1;
        for bucket in self.probe(gap + 1) {
            let Some(posting) = self.buckets[bucket] else {
                break;
            };
            if self.distance(self.home(posting.hash), bucket) >= self.distance(gap, bucket) {
                self.buckets.swap(gap, bucket);
                gap = bucket;
            }
        }
        if self.len < self.capacity() / 5 {
            self.resize(self.buckets.len() / 2);
        }
        true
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
        let (mut table, mut model) = (Postings::default(), Vec::new());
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
                let mut expected = model.iter().filter(|posting| { posting.hash } == hash);
                assert_eq!(found.len(), expected.clone().count());
                assert!(expected.all(|posting| found.contains(&posting.place)));
            }
            assert_eq!(table.places().count(), model.len());
        }
        assert!(matches!(&table.shards[..], [only] if only.buckets.len() == MIN_BUCKETS));
    }
}

//! The live entries, in dot order.
//!
//! Entries sit in blocks of 64 consecutive counters. A block names its dots with one bit each,
//! so an entry does not store its dot, and the tree of hash sums has one item a block.

use std::{collections::BTreeSet, iter, ops::Bound, sync::Arc};

use super::{
    Dot, Entry, Run, Span, fingerprint::HashSum, shared_slab::SharedSlab, sum_map::SumMap,
};

pub(crate) const BLOCK_LEN: u64 = u64::BITS as u64;
/// The entries that a new block has room for.
const LEAST_ROOM: usize = 4;
/// One block of a disk.
const LITTLE_BYTES: usize = 4096;

/// Where an entry is, for as long as it is live. Packed, since a map has one for each key.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed)]
pub(super) struct Place {
    block: u32,
    offset: u8,
}

#[cfg(test)]
impl Place {
    pub fn in_block(block: u32) -> Self {
        Self { block, offset: 0 }
    }
}

/// The live entries among [`BLOCK_LEN`] consecutive dots. A clone shares them until either copy
/// changes, which is what makes a snapshot cheap.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    first: Dot,
    /// Bit `i` is set when the dot `i` after `first` is live.
    pub live: u64,
    /// An entry for each set bit, in order, and then room to grow.
    slots: Arc<[Option<Entry>]>,
    /// The bytes of the bodies that it has lost.
    lost_bytes: usize,
}

impl Block {
    /// The dot that the block starts at, live or not.
    pub fn first(&self) -> Dot {
        self.first
    }

    pub fn entries(&self) -> impl Iterator<Item = (Dot, &Entry)> {
        let dots = self.runs().flat_map(Run::dots);
        dots.zip(self.slots.iter().flatten())
    }

    /// Whether a stored copy from before its latest removals would waste little room.
    pub fn has_lost_little(&self) -> bool {
        self.len() > BLOCK_LEN as usize / 2 && self.lost_bytes <= LITTLE_BYTES
    }

    fn len(&self) -> usize {
        self.live.count_ones() as usize
    }

    fn is_full(&self) -> bool {
        self.live == u64::MAX
    }

    #[inline]
    fn position(&self, offset: u8) -> usize {
        (self.live & !(u64::MAX << offset)).count_ones() as usize
    }

    fn insert(&mut self, offset: u8, entry: Entry) {
        let (at, len) = (self.position(offset), self.len());
        if len == self.slots.len() {
            self.resize((2 * len).clamp(LEAST_ROOM, BLOCK_LEN as usize));
        }
        let slots = Arc::make_mut(&mut self.slots);
        slots[len] = Some(entry);
        if at < len {
            slots[at..=len].rotate_right(1);
        }
        self.live |= 1 << offset;
    }

    fn remove(&mut self, offset: u8) {
        let (at, len) = (self.position(offset), self.len());
        let slots = Arc::make_mut(&mut self.slots);
        self.lost_bytes += slots[at].take().map_or(0, |it| it.body.bytes().len());
        slots[at..len].rotate_left(1);
        self.live &= !(1 << offset);
        if (1..=slots.len() / 2).contains(&(len - 1)) {
            self.resize(len - 1);
        }
    }

    fn resize(&mut self, capacity: usize) {
        let old = Arc::make_mut(&mut self.slots);
        self.slots = (0..capacity).map(|at| old.get_mut(at)?.take()).collect();
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> + use<> {
        runs_of(self.first, self.live)
    }
}

pub(super) fn runs_of(Dot { writer, counter }: Dot, mut bits: u64) -> impl Iterator<Item = Run> {
    iter::from_fn(move || {
        let start = (bits != 0).then(|| bits.trailing_zeros())?;
        let end = start + (bits >> start).trailing_ones();
        bits &= u64::MAX.checked_shl(end).unwrap_or(0);
        Some(Run {
            writer,
            start: counter + u64::from(start),
            end: counter + u64::from(end),
        })
    })
}

/// The first dot of the block that holds `dot`.
pub(super) fn block_start(dot: Dot) -> Dot {
    Dot::new(dot.writer, dot.counter - dot.counter % BLOCK_LEN)
}

fn offset_of(dot: Dot) -> u8 {
    (dot.counter % BLOCK_LEN) as u8
}

#[derive(Clone, Default)]
pub(super) struct Blocks {
    blocks: SharedSlab<Block>,
    /// From each block's first dot to its place in the slab.
    order: SumMap<u32>,
    /// Where each stretch of full blocks starts and ends, so that a walk can step over it.
    full_edges: BTreeSet<Dot>,
    len: usize,
}

impl Blocks {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn order(&self) -> &SumMap<u32> {
        &self.order
    }

    pub fn find(&self, dot: Dot) -> Option<Place> {
        let item = self
            .order
            .floor(dot)
            .filter(|item| item.key == block_start(dot))?;
        let place = Place {
            block: item.value,
            offset: offset_of(dot),
        };
        (self.block(place).live >> place.offset & 1 == 1).then_some(place)
    }

    #[inline]
    pub fn entry(&self, place: Place) -> &Entry {
        let block = self.block(place);
        let slot = &block.slots[block.position(place.offset)];
        slot.as_ref().expect("a place names a live entry")
    }

    #[inline]
    pub fn dot(&self, place: Place) -> Dot {
        let first = self.block(place).first;
        Dot::new(first.writer, first.counter + u64::from(place.offset))
    }

    /// Keeps `entry` under `dot`, which is not live.
    pub fn insert(&mut self, dot: Dot, entry: Entry) -> Place {
        let (first, hash) = (block_start(dot), HashSum::of_entry(dot, &entry));
        let mut present = None;
        self.order.grow_floor(first, |key, &mut block| {
            present = (key == first).then_some(block);
            present.map(|_| hash)
        });
        let block = present.unwrap_or_else(|| {
            // A writer that filled the block before will most likely fill this one too.
            let room = if self.full_edges.contains(&first) {
                BLOCK_LEN as usize
            } else {
                LEAST_ROOM
            };
            let block = self.blocks.insert(Block {
                first,
                live: 0,
                lost_bytes: 0,
                slots: (0..room).map(|_| None).collect(),
            });
            self.order.update(first, |_| Some((block, hash)));
            block
        });
        let place = Place {
            block,
            offset: offset_of(dot),
        };
        let block = &mut self.blocks[place.block];
        block.insert(place.offset, entry);
        if block.is_full() {
            self.toggle_full(first);
        }
        self.len += 1;
        place
    }

    pub fn remove(&mut self, place: Place) {
        let hash = HashSum::of_entry(self.dot(place), self.entry(place));
        let block = &mut self.blocks[place.block];
        let (first, was_full) = (block.first, block.is_full());
        block.remove(place.offset);
        let emptied = block.live == 0;
        self.order.update(first, |item| {
            item.filter(|_| !emptied)
                .map(|item| (item.value, item.hash - hash))
        });
        if emptied {
            self.blocks.remove(place.block);
        }
        if was_full {
            self.toggle_full(first);
        }
        self.len -= 1;
    }

    /// The live dots in `span`, in order. A run that crosses blocks comes in up to three pieces.
    pub fn runs(&self, span: Span) -> impl Iterator<Item = Run> {
        let mut blocks = self.overlapping(span);
        let steps = iter::from_fn(move || {
            let block = blocks.next()?;
            if !block.is_full() {
                return Some(runs_of(block.first, block.live).chain(None));
            }
            let later = (Bound::Excluded(block.first), Bound::Unbounded);
            let end = *self.full_edges.range(later).next()?;
            blocks = self.overlapping(Span { start: end, ..span });
            let stretch = Run {
                end: end.counter,
                ..block.first.into()
            };
            Some(runs_of(block.first, 0).chain(Some(stretch)))
        });
        steps.flatten().filter_map(move |run| run.clip(span))
    }

    /// The live entries in `span`, in order.
    pub fn entries(&self, span: Span) -> impl Iterator<Item = (Dot, &Entry)> {
        self.overlapping(span)
            .flat_map(Block::entries)
            .skip_while(move |(dot, _)| *dot < span.start)
            .take_while(move |(dot, _)| *dot < span.end)
    }

    /// The blocks that may have dots of `span`, in order.
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = &Block> {
        self.hashed(span).map(|(block, _)| block)
    }

    /// The same, each with the sum of its entries' hashes.
    pub fn hashed(&self, span: Span) -> impl Iterator<Item = (&Block, HashSum)> {
        let items = self.order.iter_from(block_start(span.start));
        items
            .take_while(move |item| item.key < span.end)
            .map(|item| (&self.blocks[item.value], item.hash))
    }

    /// The block at `first` has become full, or stopped being so. No entry has the last counter,
    /// so a block that can be full has an end.
    fn toggle_full(&mut self, first: Dot) {
        for edge in [first, Dot::new(first.writer, first.counter + BLOCK_LEN)] {
            if !self.full_edges.remove(&edge) {
                self.full_edges.insert(edge);
            }
        }
    }

    #[inline]
    fn block(&self, place: Place) -> &Block {
        &self.blocks[place.block]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crdt::{DotSet, Writer};

    #[test]
    fn runs_step_over_full_blocks_and_miss_no_hole() {
        let mut rng = fastrand::Rng::with_seed(1);
        let entry = Entry::plain(&"s".parse().unwrap(), b"x");
        let dot = |counter| Dot::new(Writer::new(1), counter);
        let (mut blocks, mut model) = (Blocks::default(), BTreeSet::new());
        for counter in 1..1000 {
            blocks.insert(dot(counter), entry.clone());
            model.insert(dot(counter));
        }
        assert_eq!(blocks.runs(Span::ALL).count(), 3);
        let holes: Vec<_> = (0..12).map(|_| dot(rng.u64(1..1000))).collect();
        for _ in 0..300 {
            let hole = holes[rng.usize(..holes.len())];
            if model.remove(&hole) {
                blocks.remove(blocks.find(hole).unwrap());
            } else {
                model.insert(hole);
                blocks.insert(hole, entry.clone());
            }
            let (start, end) = (dot(rng.u64(..500)), dot(rng.u64(500..1100)));
            assert_eq!(
                blocks.runs(Span { start, end }).collect::<DotSet>(),
                model.range(start..end).copied().collect()
            );
        }
    }
}

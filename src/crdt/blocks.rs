//! The live entries, in dot order.
//!
//! Entries sit in blocks of 64 consecutive counters. A block names its dots with one bit each,
//! so an entry does not store its dot, and the tree of hash sums has one item a block.

use slab::Slab;

use super::{Dot, Run, Span, entry::Body, fingerprint::HashSum, index::SetNumber, sum_map::SumMap};

const BLOCK_LEN: u64 = u64::BITS as u64;

/// An entry as it is kept, with its set as a number.
#[derive(Clone)]
pub(super) struct Slot {
    pub set: SetNumber,
    pub body: Body,
}

/// Where an entry is, for as long as it is live.
#[derive(Clone, Copy, PartialEq, Eq)]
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

#[derive(Clone)]
struct Block {
    first: Dot,
    /// Bit `i` is set when the dot `i` after `first` is live.
    live: u64,
    /// One for each set bit, in order.
    slots: Vec<Slot>,
}

impl Block {
    fn position(&self, offset: u8) -> usize {
        (self.live & !(u64::MAX << offset)).count_ones() as usize
    }

    fn runs(&self) -> impl Iterator<Item = Run> + use<> {
        let (Dot { writer, counter }, mut bits) = (self.first, self.live);
        std::iter::from_fn(move || {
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
    blocks: Slab<Block>,
    /// From each block's first dot to its place in the slab.
    order: SumMap<u32>,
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
    pub fn slot(&self, place: Place) -> &Slot {
        let block = self.block(place);
        &block.slots[block.position(place.offset)]
    }

    pub fn dot(&self, place: Place) -> Dot {
        let first = self.block(place).first;
        Dot::new(first.writer, first.counter + u64::from(place.offset))
    }

    /// Keeps `slot` under `dot`, which is not live.
    pub fn insert(&mut self, dot: Dot, slot: Slot, hash: HashSum) -> Place {
        let first = block_start(dot);
        let mut present = None;
        self.order.grow_floor(first, |key, &mut block| {
            present = (key == first).then_some(block);
            present.map(|_| hash)
        });
        let block = present.unwrap_or_else(|| {
            let block = self.blocks.insert(Block {
                first,
                live: 0,
                slots: Vec::new(),
            }) as u32;
            self.order.update(first, |_| Some((block, hash)));
            block
        });
        let place = Place {
            block,
            offset: offset_of(dot),
        };
        let block = &mut self.blocks[place.block as usize];
        block.slots.insert(block.position(place.offset), slot);
        block.live |= 1 << place.offset;
        self.len += 1;
        place
    }

    /// Takes out the entry at `place`, whose hash is `hash`.
    pub fn remove(&mut self, place: Place, hash: HashSum) -> Slot {
        let block = &mut self.blocks[place.block as usize];
        let slot = block.slots.remove(block.position(place.offset));
        block.live &= !(1 << place.offset);
        if block.slots.len() <= block.slots.capacity() / 2 {
            block.slots.shrink_to_fit();
        }
        let emptied = block.live == 0;
        self.order.update(block.first, |item| {
            item.filter(|_| !emptied)
                .map(|item| (item.value, item.hash - hash))
        });
        if emptied {
            self.blocks.remove(place.block as usize);
        }
        self.len -= 1;
        slot
    }

    /// The live dots in `span`, in order. A run that crosses blocks comes in pieces.
    pub fn runs(&self, span: Span) -> impl Iterator<Item = Run> {
        self.overlapping(span)
            .flat_map(Block::runs)
            .filter_map(move |run| run.clip(span))
    }

    /// All live entries, in no meaningful order.
    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.blocks.iter().flat_map(|(_, block)| &block.slots)
    }

    /// The live entries in `span`, in order.
    pub fn entries(&self, span: Span) -> impl Iterator<Item = (Dot, &Slot)> {
        self.overlapping(span)
            .flat_map(|block| block.runs().flat_map(Run::dots).zip(&block.slots))
            .skip_while(move |(dot, _)| *dot < span.start)
            .take_while(move |(dot, _)| *dot < span.end)
    }

    fn overlapping(&self, span: Span) -> impl Iterator<Item = &Block> {
        let items = self.order.iter_from(block_start(span.start));
        items
            .take_while(move |item| item.key < span.end)
            .map(|item| &self.blocks[item.value as usize])
    }

    fn block(&self, place: Place) -> &Block {
        &self.blocks[place.block as usize]
    }
}

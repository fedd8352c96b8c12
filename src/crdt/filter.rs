//! Which live entries a reader may see. To it, the others are removed dots.

use super::{
    BLOCK_LEN, Dot, Replica, Run, SetId, Span,
    blocks::{block_start, runs_of},
    fingerprint::HashSum,
    sum_map::SumMap,
};

/// It holds no entry: only a bit for each one that is shown, and the sum of each block's hashes.
#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub(super) blocks: SumMap<u64>,
    pub(super) len: usize,
}

impl Filter {
    /// Brings the blocks that overlap `span` up to `replica`.
    pub fn refresh(
        &mut self,
        replica: &Replica,
        span: Span,
        shows: &mut impl FnMut(&SetId) -> bool,
    ) {
        let known = self
            .blocks
            .iter_from(block_start(span.start))
            .map(|item| item.key);
        let emptied: Vec<_> = (known.take_while(|&first| first < span.end))
            .filter(|&first| {
                replica
                    .live
                    .order()
                    .floor(first)
                    .is_none_or(|it| it.key != first)
            })
            .collect();
        for first in emptied {
            self.set(first, 0, HashSum::default());
        }
        for (block, whole) in replica.live.hashed(span) {
            let bit = |dot: Dot| 1 << (dot.counter % BLOCK_LEN);
            let shown = block.entries().filter(|(_, entry)| shows(&entry.set));
            let bits = shown.fold(0, |bits, (dot, _)| bits | bit(dot));
            let hidden = block
                .entries()
                .filter(|&(dot, _)| bits != 0 && bits & bit(dot) == 0);
            let hidden = hidden
                .map(|(dot, entry)| HashSum::of_entry(dot, entry))
                .sum();
            self.set(block.first(), bits, whole - hidden);
        }
    }

    pub(super) fn runs(&self, span: Span) -> impl Iterator<Item = Run> {
        let blocks = self.blocks.iter_from(block_start(span.start));
        (blocks.take_while(move |block| block.key < span.end))
            .flat_map(|block| runs_of(block.key, block.value))
            .filter_map(move |run| run.clip(span))
    }

    fn set(&mut self, first: Dot, bits: u64, hash: HashSum) {
        self.blocks.update(first, |old| {
            self.len += bits.count_ones() as usize;
            self.len -= old.map_or(0, |old| old.value.count_ones() as usize);
            (bits != 0).then_some((bits, hash))
        });
    }
}

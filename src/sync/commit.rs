//! What a disk must write to catch up with a replica.

use crate::{
    crdt::{
        BLOCK_LEN, Block, Delta, Dot, DotSet, Entry, FormerView, Heads, Ledger, Order, Replica,
        Run, Span, encode_live,
    },
    device::Grant,
};

/// An entry this long gets a row of its own, so that a write beside it need not store it again.
const LARGE_ENTRY: usize = 1024;

/// Brings the disk to the state that the replica had at one moment. Apply all of it or none.
///
/// It is quick to make, since it shares the replica's blocks. The encoding is left to the disk.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Whole pages, which are the replica's blocks, and those of them that have live entries.
    page_ranges: Vec<(Run, Vec<Block>)>,
    /// Runs of seen dots. Each takes the place of the stored runs that start inside it.
    pub(crate) seen: Vec<Run>,
    /// Runs of the dots that a guest removed itself, which replace stored ones in the same way.
    pub(crate) own_removals: Vec<Run>,
    /// With these, a guest's stored ones go, and so do its other stored removals.
    pub(crate) former_views: Option<Vec<FormerView>>,
    pub(crate) ledger: Ledger,
    /// The dots that have moved since the commit before.
    dots: DotSet,
    /// The heads that the commit before left.
    after: Heads,
    /// Later commits have greater ones.
    pub(super) serial: u64,
    /// The grant of the guest that made it.
    pub(crate) grant: Option<Grant>,
    /// With one, it holds all of the replica, and takes the place of all that was stored.
    pub(crate) succession: Option<Box<Succession>>,
}

/// What a change of a guest's grant asks of the disk, beside a new store.
#[derive(Clone, Debug, Default)]
pub(crate) struct Succession {
    /// The guest's own entries that may be unsent and cannot go on, with their births and stamps.
    pub left: Delta,
    /// Whether removals that may be unsent cannot go on either.
    pub has_lost_removals: bool,
    /// Whether the guest may now read other names.
    pub has_new_view: bool,
    /// Whether the replica lacks some of the view, until it has caught up with a member.
    pub is_behind: bool,
}

impl Succession {
    /// For two changes that share one commit.
    pub(super) fn join(&mut self, other: Self) {
        let left = std::mem::take(&mut self.left);
        self.left = [left, other.left].into_iter().collect();
        self.has_lost_removals |= other.has_lost_removals;
        self.has_new_view |= other.has_new_view;
        self.is_behind |= other.is_behind;
    }
}

/// What a commit does to some whole pages.
pub(crate) struct PageRange {
    pub dots: Run,
    pub change: PageChange,
}

pub(crate) enum PageChange {
    /// These replace every stored row and mask that starts in the range. They are in order, and a
    /// page without live entries has none.
    Rows(Vec<Row>),
    /// One page has only lost a few entries. Its rows stay, under a bit for each dot that is live.
    Mask(u64),
}

/// Some consecutive live entries of one page.
pub(crate) struct Row {
    pub start: Dot,
    /// An encoded delta with nothing removed.
    pub entries: Vec<u8>,
}

impl Commit {
    pub(super) fn by(self, grant: Option<&Grant>) -> Self {
        Self {
            grant: grant.cloned(),
            ..self
        }
    }

    pub(super) fn after(self, heads: &Heads, serial: u64) -> Self {
        Self {
            after: heads.clone(),
            serial,
            ..self
        }
    }

    /// The commit that stores all of `replica`.
    pub(crate) fn of_all(replica: &Replica) -> Self {
        let mut commit = Self::of(replica, &replica.seen().collect());
        commit.replace_guests_records(replica);
        commit
    }

    pub(super) fn replace_guests_records(&mut self, replica: &Replica) {
        self.own_removals = replica.own_removals().within(Span::ALL).collect();
        self.former_views = Some(replica.former_views.clone());
    }

    /// The commit that stores the present state of `dots`.
    pub(crate) fn of(replica: &Replica, dots: &DotSet) -> Self {
        let entries = dots.runs().iter().filter_map(|run| run.without_names());
        let paged: DotSet = entries.map(Run::whole_blocks).collect();
        let range = |&dots: &Run| (dots, replica.blocks(dots.span()).collect());
        let mut seen: Vec<Run> = Vec::new();
        for run in dots.runs() {
            if seen
                .last()
                .is_none_or(|last| last.span().end <= run.first())
            {
                seen.extend(replica.seen_run(run.first()));
            }
        }
        let record = replica.own_removals();
        let parts = dots.runs().iter().flat_map(|run| record.within(run.span()));
        let mut own_removals: Vec<_> = parts
            .filter_map(|part| record.run_with(part.first()))
            .collect();
        own_removals.dedup();
        Self {
            page_ranges: paged.runs().iter().map(range).collect(),
            seen,
            own_removals,
            ledger: replica.ledger.clone(),
            dots: dots.clone(),
            ..Self::default()
        }
    }

    /// The state of the dots that moved, without the names.
    pub(super) fn to_delta(&self) -> Delta {
        let blocks = self.page_ranges.iter().flat_map(|(_, blocks)| blocks);
        let live = (blocks.flat_map(Block::entries)).filter(|&(dot, _)| self.dots.contains(dot));
        let delta = Delta::new(
            live.map(|(dot, entry)| (dot, entry.clone())),
            DotSet::default(),
        );
        let live: DotSet = delta.live().map(|(dot, _)| dot).collect();
        let moved = self
            .dots
            .runs()
            .iter()
            .filter_map(|run| run.without_names());
        delta.with_removed(moved.flat_map(|run| live.missing(run)).collect())
    }

    /// Whether this commit, which is of all of some replica, has the same state as `replica`.
    #[cfg(feature = "peer-base")]
    pub(crate) fn holds_just(&self, replica: &Replica) -> bool {
        let other = Self::of_all(replica);
        self.dots == other.dots && self.to_delta() == other.to_delta()
    }

    pub(super) fn order(&self) -> Order {
        Order::between(&self.after, &self.dots.names(), &self.ledger.heads)
    }

    /// Encodes the pages, which is the costly part.
    pub(crate) fn page_ranges(&self) -> impl Iterator<Item = PageRange> {
        let is_masked = |block: &Block| {
            block.has_lost_little() && !block.runs().any(|run| self.dots.overlaps(run))
        };
        let rewritten = |dots, blocks: &[Block]| PageRange {
            dots,
            change: PageChange::Rows(blocks.iter().flat_map(rows).collect()),
        };
        self.page_ranges.iter().flat_map(move |(dots, blocks)| {
            let (mut ranges, mut dots, mut blocks) = (Vec::new(), *dots, &blocks[..]);
            while let Some(at) = blocks.iter().position(is_masked) {
                let page = Run::from(blocks[at].first()).whole_blocks();
                let before = Run {
                    end: page.start,
                    ..dots
                };
                let change = PageChange::Mask(blocks[at].live);
                ranges.extend([
                    rewritten(before, &blocks[..at]),
                    PageRange { dots: page, change },
                ]);
                (dots.start, blocks) = (page.end, &blocks[at + 1..]);
            }
            ranges.push(rewritten(dots, blocks));
            ranges.into_iter().filter(|range| !range.dots.is_empty())
        })
    }
}

/// The entries of `row` that the mask of its page leaves.
pub(crate) fn masked(row: &Delta, mask: u64) -> Delta {
    let live = (row.live()).filter(|(dot, _)| mask >> (dot.counter % BLOCK_LEN) & 1 == 1);
    Delta::new(live.map(|(dot, it)| (dot, it.clone())), DotSet::default())
}

fn rows(page: &Block) -> Vec<Row> {
    let is_small = |(_, entry): &(Dot, &Entry)| entry.body.bytes().len() < LARGE_ENTRY;
    let entries: Vec<_> = page.entries().collect();
    let parts = entries.chunk_by(|a, b| is_small(a) && is_small(b));
    let row = |(index, part): (usize, &[(Dot, &Entry)])| Row {
        start: if index == 0 { page.first() } else { part[0].0 },
        entries: encode_live(part),
    };
    parts.enumerate().map(row).collect()
}

//! What a disk must write to catch up with a replica.

use crate::crdt::{Dot, DotSet, PAGE_LEN, Replica, Run};

/// Brings the disk to the state that the replica had at one moment. Apply all of it or none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Commit {
    pub stretches: Vec<Stretch>,
    /// Runs of seen dots. Each takes the place of the stored runs that start inside it.
    pub seen: Vec<Run>,
}

/// Replaces every stored page that starts in `dots`.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    pub dots: Run,
    /// In order. A page without live entries is left out.
    pub pages: Vec<Page>,
}

/// The live entries among [`PAGE_LEN`] consecutive dots.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    pub start: Dot,
    /// An encoded delta with nothing removed.
    pub entries: Vec<u8>,
}

impl Commit {
    /// The commit that stores the present state of `dots`.
    pub fn of(replica: &Replica, dots: &DotSet) -> Self {
        let whole_pages = |run: &Run| Run {
            start: run.start - run.start % PAGE_LEN,
            end: run
                .end
                .checked_next_multiple_of(PAGE_LEN)
                .unwrap_or(u64::MAX),
            ..*run
        };
        let stretch = |&dots: &Run| {
            let pages = replica.pages(dots).map(|(start, delta)| Page {
                start,
                entries: delta.to_bytes(),
            });
            Stretch {
                dots,
                pages: pages.collect(),
            }
        };
        let paged: DotSet = dots.runs().iter().map(whole_pages).collect();
        let mut seen: Vec<_> = dots
            .runs()
            .iter()
            .filter_map(|run| replica.seen_run(run.first()))
            .collect();
        seen.dedup();
        Self {
            stretches: paged.runs().iter().map(stretch).collect(),
            seen,
        }
    }
}

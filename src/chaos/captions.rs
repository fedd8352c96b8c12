//! How dots are named in findings and traces.

use std::{collections::BTreeMap, fmt};

use super::step::PeerId;
use crate::crdt::{Dot, DotSet, Run, Writer};

/// Names each dot after the peer that made it.
#[derive(Default)]
pub(super) struct Writers {
    names: BTreeMap<Writer, WriterName>,
    counts: BTreeMap<PeerId, usize>,
}

/// Such as `A`, or `A2` for A's second writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WriterName {
    /// Which of that peer's writers it is, from 1.
    Of(PeerId, usize),
    /// No peer of the run has written with it.
    Unknown,
}

impl fmt::Display for WriterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(peer, 1) => write!(f, "{peer}"),
            Self::Of(peer, nth) => write!(f, "{peer}{nth}"),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// Consecutive dots that a moment in a trace is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NamedRun {
    pub writer: WriterName,
    pub run: Run,
    /// Otherwise they are removed.
    pub is_live: bool,
}

impl NamedRun {
    pub fn contains(&self, dot: Dot) -> bool {
        self.run.span().contains(Run::from(dot).span())
    }
}

impl Writers {
    pub fn meet(&mut self, peer: PeerId, writer: Writer) {
        self.names.entry(writer).or_insert_with(|| {
            let count = self.counts.entry(peer).or_default();
            *count += 1;
            WriterName::Of(peer, *count)
        });
    }

    fn name_of(&self, writer: Writer) -> WriterName {
        *self.names.get(&writer).unwrap_or(&WriterName::Unknown)
    }

    /// Such as `A:3`, or `A2:3` for A's second writer.
    pub fn name(&self, dot: Dot) -> String {
        format!("{}:{}", self.name_of(dot.writer), dot.counter)
    }

    /// The live dots and then the removed ones, without the names of batches.
    pub fn runs(&self, live: &DotSet, removed: &DotSet) -> Vec<NamedRun> {
        let mut named = Vec::new();
        for (dots, is_live) in [(live, true), (removed, false)] {
            let runs = dots.runs().iter().filter_map(|run| run.without_names());
            named.extend(runs.map(|run| NamedRun {
                writer: self.name_of(run.writer),
                run,
                is_live,
            }));
        }
        named.sort_by_key(|it| (!it.is_live, it.writer));
        named
    }
}

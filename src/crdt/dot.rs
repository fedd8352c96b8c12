//! Dots, and the two kinds of range over them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::BLOCK_LEN;

/// The author of a sequence of dots: 64 random bits.
///
/// Draw one afresh each time a replica is opened, and never continue an old one. That is why a
/// crash, a restored backup or a cloned disk cannot make the same dot twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Writer(#[serde(with = "postcard::fixint::le")] u64);

impl Writer {
    /// The writer with these bits.
    pub const fn new(bits: u64) -> Self {
        Self(bits)
    }

    /// The writer's bits.
    pub const fn bits(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// The name of one entry. Dots are ordered by writer, then counter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dot {
    /// Who made the entry.
    pub writer: Writer,
    /// Which of that writer's entries it is, from 1.
    pub counter: u64,
}

impl Dot {
    /// The dot `counter` of `writer`.
    pub const fn new(writer: Writer, counter: u64) -> Self {
        Self { writer, counter }
    }

    /// The dot after this one. No entry has the last counter, so ends always exist.
    pub(crate) fn next(self) -> Self {
        Self::new(self.writer, self.counter.saturating_add(1))
    }
}

impl fmt::Display for Dot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.writer, self.counter)
    }
}

impl fmt::Debug for Dot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}:{}", self.writer, self.counter)
    }
}

/// Consecutive dots of one writer: the counters `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Run {
    /// Whose dots they are.
    pub writer: Writer,
    /// The first counter.
    pub start: u64,
    /// One past the last counter.
    pub end: u64,
}

impl Run {
    /// Each dot of the run. A peer may send a run of 2^64 dots, so bound what you take.
    pub fn dots(self) -> impl Iterator<Item = Dot> {
        (self.start..self.end).map(move |counter| Dot::new(self.writer, counter))
    }

    pub(crate) fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub(crate) fn first(self) -> Dot {
        Dot::new(self.writer, self.start)
    }

    pub(crate) fn span(self) -> Span {
        Span {
            start: self.first(),
            end: Dot::new(self.writer, self.end),
        }
    }

    /// This run, widened to the blocks that it touches.
    pub(crate) fn whole_blocks(self) -> Self {
        Self {
            start: self.start - self.start % BLOCK_LEN,
            end: (self.end.checked_next_multiple_of(BLOCK_LEN)).unwrap_or(u64::MAX),
            ..self
        }
    }

    /// The part of this run that lies in `span`.
    pub(crate) fn clip(self, span: Span) -> Option<Self> {
        let start = self.span().start.max(span.start);
        let end = self.span().end.min(span.end);
        (start < end).then_some(Self {
            start: start.counter,
            end: end.counter,
            ..self
        })
    }

    /// What is left of this run without `holes`, which lie inside it, in order.
    pub(crate) fn without(self, holes: impl Iterator<Item = Self>) -> impl Iterator<Item = Self> {
        let last = Self {
            start: self.end,
            ..self
        };
        let mut start = self.start;
        holes
            .chain([last])
            .map(move |hole| Self {
                start: std::mem::replace(&mut start, hole.end),
                end: hole.start,
                ..self
            })
            .filter(|part| !part.is_empty())
    }
}

impl From<Dot> for Run {
    fn from(dot: Dot) -> Self {
        Self {
            writer: dot.writer,
            start: dot.counter,
            end: dot.next().counter,
        }
    }
}

/// The dots `start..end`, across any number of writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Dot,
    pub end: Dot,
}

impl Span {
    pub const ALL: Self = Self {
        start: Dot::new(Writer(0), 0),
        end: Dot::new(Writer(u64::MAX), u64::MAX),
    };

    pub fn of_writer(writer: Writer) -> Self {
        Self {
            start: Dot::new(writer, 0),
            end: Dot::new(writer, u64::MAX),
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

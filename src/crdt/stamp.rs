//! When and why entries were made. A *stamp* is one entry, for the dots just before its own.
//!
//! Each replica retires a stamp by itself, once all those dots are seen and removed. That follows
//! from the state alone, so replicas still converge, and it needs no help from whoever removed them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Delta, Dot, DotSet, Entry, Merged, Replica, Run, Timestamp, Write, WriteError, entry::Body,
};

/// A request's time and note. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp(Arc<(Timestamp, Option<Box<str>>)>);

/// A stamp's body. `docs/formats.md` has the bytes.
#[derive(Serialize, Deserialize)]
enum Stamped<'a> {
    Request {
        /// With the stamp's own name, it names the set.
        policy: u8,
        dots: u64,
        at: Timestamp,
        note: Option<&'a str>,
    },
}

impl Stamp {
    /// The longest note, in bytes.
    pub const MAX_NOTE_LEN: usize = 1024;

    /// The stamp of a request that was made at `at`.
    pub fn new(at: Timestamp, note: Option<&str>) -> Result<Self, WriteError> {
        match note.map(str::len) {
            Some(len) if len > Self::MAX_NOTE_LEN => Err(WriteError::NoteTooLong(len)),
            _ => Ok(Self(Arc::new((at, note.map(Box::from))))),
        }
    }

    /// When the request was made, by its writer's clock.
    pub fn at(&self) -> Timestamp {
        self.0.0
    }

    /// Why. Another device may have written it, so it can hold any character.
    pub fn note(&self) -> Option<&str> {
        self.0.1.as_deref()
    }
}

impl Entry {
    /// The dots that this entry stamps and what it says of them, if it is a stamp under `dot`.
    pub fn stamp(&self, dot: Dot) -> Option<(Run, Stamp)> {
        let (run, Stamped::Request { at, note, .. }) = self.read_stamp(dot)?;
        Some((run, Stamp::new(at, note).ok()?))
    }

    pub(super) fn stamped_run(&self, dot: Dot) -> Option<Run> {
        Some(self.read_stamp(dot)?.0)
    }

    /// Bytes after the known fields are left for later releases.
    fn read_stamp(&self, dot: Dot) -> Option<(Run, Stamped<'_>)> {
        let read = || postcard::take_from_bytes(self.body.bytes()).ok();
        let (stamped @ Stamped::Request { dots, .. }, _) = self.set.holds_stamps().then(read)??;
        let run = Run {
            writer: dot.writer,
            start: dot.counter.checked_sub(dots)?,
            end: dot.counter,
        };
        // Counter 0 is the birth, which would keep the stamp alive for good.
        (run.start > 0 && !run.is_empty()).then_some((run, stamped))
    }
}

impl Replica {
    /// The time and note of the request that made `dot`, if it was stamped and the stamp is live.
    pub fn stamp_of(&self, dot: Dot) -> Option<Stamp> {
        let (own, entry) = self.stamp_entry(dot)?;
        Some(entry.stamp(own)?.1)
    }

    pub(crate) fn stamp_entry(&self, dot: Dot) -> Option<(Dot, &Entry)> {
        let (own, _) = self.stamps_over(dot.into()).next()?;
        Some((own, self.live.entry(self.live.find(own)?)))
    }

    /// Where the dots of the writes that follow will start.
    pub(crate) fn next_dot(&self) -> Dot {
        self.next_dot
    }

    /// Gives `write`'s stamp, if it has one, to the dots that were made from `start` on.
    pub(crate) fn stamp_since(&mut self, start: Dot, write: &Write) -> Option<(Delta, Merged)> {
        let stamp = write.stamp()?;
        let first = if start.writer == self.writer() {
            start.counter
        } else {
            1
        };
        let stamped = Stamped::Request {
            policy: write.set.policy_code(),
            dots: self
                .next_dot
                .counter
                .checked_sub(first)
                .filter(|&dots| dots > 0)?,
            at: stamp.at(),
            note: stamp.note(),
        };
        let entry = Entry {
            set: write.set.for_stamps(),
            body: Body::from_bytes(&super::encode(&stamped)),
        };
        self.make(Some(entry), DotSet::default()).ok()
    }

    /// The stamps with a dot in `run` whose dots are all seen and removed.
    ///
    /// A forged stamp may cover entries of another set, which some guests hold as removed. They
    /// would retire it alone, so it is spent too once such an entry is the first live one.
    pub(super) fn spent_stamps(&self, run: Run) -> impl Iterator<Item = Dot> {
        let is_spent = |own: Dot, dots: Run| {
            let is_its_own = |(_, entry): (Dot, &Entry)| {
                let stamp = self.live_entry(own).map(|stamp| stamp.set.name());
                !entry.set.is_bookkeeping() && stamp == Some(entry.set.name())
            };
            (self.seen.run_with(dots.first())).is_some_and(|seen| seen.end >= dots.end)
                && !self
                    .live_entries(dots.span())
                    .next()
                    .is_some_and(is_its_own)
        };
        let stamps = self.stamps_over(run);
        stamps.filter_map(move |(own, dots)| is_spent(own, dots).then_some(own))
    }

    fn stamps_over(&self, run: Run) -> impl Iterator<Item = (Dot, Run)> {
        let later = self.stamps.range(run.first().next()..);
        let with_dots = |(&own, &start): (&Dot, &u64)| {
            (
                own,
                Run {
                    writer: own.writer,
                    start,
                    end: own.counter,
                },
            )
        };
        later
            .map(with_dots)
            .take_while(move |(_, dots)| dots.first() < run.span().end)
    }
}

//! The exact set of dots that a replica has seen.

use super::{
    Dot, Run, Span, Writer,
    fingerprint::HashSum,
    sum_map::{Item, SumMap},
};

/// Runs of seen dots. It has gaps while messages are out of order, and is never a mere maximum.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    /// From each run's first dot to its end. No two runs touch.
    runs: SumMap<u64>,
    dot_count: u128,
}

fn run_of(item: &Item<u64>) -> Run {
    Run {
        writer: item.key.writer,
        start: item.key.counter,
        end: item.value,
    }
}

impl Seen {
    pub(super) fn runs(&self) -> &SumMap<u64> {
        &self.runs
    }

    pub fn dot_count(&self) -> u128 {
        self.dot_count
    }

    /// The whole run that holds `dot`.
    pub fn run_with(&self, dot: Dot) -> Option<Run> {
        self.runs
            .floor(dot)
            .map(run_of)
            .filter(|run| dot < run.span().end)
    }

    /// One past the highest counter seen of `writer`.
    pub fn end_of(&self, writer: Writer) -> Option<u64> {
        self.end_up_to(Dot::new(writer, u64::MAX))
    }

    /// The end of the last run of `dot`'s writer that starts no later than `dot`.
    pub fn end_up_to(&self, dot: Dot) -> Option<u64> {
        let last = self.runs.floor(dot)?;
        (last.key.writer == dot.writer).then_some(last.value)
    }

    /// The seen dots in `span`, in order.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Run> {
        let from = self.run_with(span.start).map_or(span.start, Run::first);
        self.runs
            .iter_from(from)
            .map_while(move |item| run_of(item).clip(span))
    }

    /// Adds `new` if it follows straight on from a run and touches no other, as most dots do.
    /// Returns whether it did; if so, none of it had been seen.
    pub fn append(&mut self, new: Run) -> bool {
        let appended = self.runs.grow_floor(new.span().end, |first, end| {
            (Dot::new(first.writer, *end) == new.first()).then(|| {
                *end = new.end;
                HashSum::of_seen(new)
            })
        });
        self.dot_count += appended.map_or(0, |_| new.len().into());
        appended.is_some()
    }

    pub fn insert(&mut self, new: Run) {
        let before = self.runs.floor(new.first()).map(run_of);
        let grown = before.filter(|run| new.first() <= run.span().end);
        let mut run = grown.map_or(new, |old| Run {
            end: old.end.max(new.end),
            ..old
        });
        while let Some(absorbed) = self.runs.floor(run.span().end).map(run_of)
            && absorbed.first() > run.first()
        {
            self.runs.update(absorbed.first(), |_| None);
            self.dot_count -= u128::from(absorbed.len());
            run.end = run.end.max(absorbed.end);
        }
        self.runs
            .update(run.first(), |_| Some((run.end, HashSum::of_seen(run))));
        self.dot_count += u128::from(run.len() - grown.map_or(0, Run::len));
    }

    /// The hash of the seen dots before `dot`.
    pub(super) fn hash_before(&self, dot: Dot) -> HashSum {
        match self.run_with(dot) {
            Some(run) => {
                self.runs.before(run.first()).hash
                    + HashSum::of_seen(Run {
                        end: dot.counter,
                        ..run
                    })
            }
            None => self.runs.before(dot).hash,
        }
    }
}

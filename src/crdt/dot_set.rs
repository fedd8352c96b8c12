//! A set of dots, as sorted runs.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Dot, Run};

/// A set of dots. It costs one [`Run`] for each stretch of consecutive dots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotSet {
    /// Sorted, none empty, and no two touching.
    runs: SmallVec<[Run; 1]>,
}

impl DotSet {
    /// The dots of `runs`, none of which is empty.
    #[inline]
    pub(super) fn new(mut runs: SmallVec<[Run; 1]>) -> Self {
        if runs.len() < 2 {
            return Self { runs };
        }
        // They mostly come as a few sorted stretches, which this sort only merges.
        runs.sort();
        runs.dedup_by(|next, kept| {
            let touches = kept.writer == next.writer && next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self { runs }
    }

    /// The runs, in order.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Whether there is no dot.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether `dot` is in the set.
    pub fn contains(&self, dot: Dot) -> bool {
        self.overlaps(dot.into())
    }

    pub(crate) fn overlaps(&self, run: Run) -> bool {
        self.within(run).next().is_some()
    }

    /// The parts of `run` that are not in the set.
    pub(crate) fn missing(&self, run: Run) -> impl Iterator<Item = Run> {
        run.without(self.within(run))
    }

    fn within(&self, run: Run) -> impl Iterator<Item = Run> {
        let before = self
            .runs
            .partition_point(|own| own.span().end <= run.first());
        self.runs[before..]
            .iter()
            .map_while(move |own| own.clip(run.span()))
    }
}

impl Serialize for DotSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.runs().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DotSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Run>::deserialize(deserializer).map(Self::from_iter)
    }
}

impl FromIterator<Run> for DotSet {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        Self::new(runs.into_iter().filter(|run| !run.is_empty()).collect())
    }
}

impl FromIterator<Dot> for DotSet {
    fn from_iter<I: IntoIterator<Item = Dot>>(dots: I) -> Self {
        dots.into_iter().map(Run::from).collect()
    }
}

//! What an undo must know of the history before it goes through the changes: the earlier undos,
//! the removals that were repeated later, and the gaps.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Filter,
    lane::Lane,
    reader::Snapshot,
    record::{Fact, Serial, UndoMark},
};
use crate::{crdt::DotSet, device::DeviceName};

#[derive(Default)]
pub(super) struct Outline {
    /// The first record to read.
    pub from: Serial,
    /// The earlier undos for which the history still has all that they read. Only these can be
    /// worked out again. The writes of any other are taken as they are.
    pub undos: BTreeMap<Serial, UndoMark>,
    /// The one that the filter names, unless that has been undone already.
    pub reverses: Option<Serial>,
    /// Those that were undone themselves, with that one.
    reversed: BTreeSet<Serial>,
    pub removed_again: DotSet,
    pub gaps: BTreeMap<Serial, Lane>,
    /// The gaps for which an earlier undo is missing from `undos`.
    pub spoiling: BTreeSet<Serial>,
    /// The devices whose entries may have been made by chosen changes that the history lacks.
    pub unsure_of: BTreeSet<DeviceName>,
}

impl Outline {
    /// An earlier undo that ran after the filter's start may have read from further back.
    pub fn read(snapshot: &Snapshot, filter: &Filter) -> Self {
        let mut from = filter.first_serial();
        loop {
            let outline = Self::read_from(snapshot, filter, from);
            match outline.undos.values().map(|mark| mark.from).min() {
                Some(earlier) if earlier < from => from = earlier,
                _ => return outline.with_reversals(filter),
            }
        }
    }

    fn read_from(snapshot: &Snapshot, filter: &Filter, from: Serial) -> Self {
        let (mut outline, mut removed_again) = (Self::default(), Vec::new());
        for (lane, record) in snapshot.read(from, |_| true) {
            match record.fact {
                Fact::Undo(mark) => drop(outline.undos.insert(record.serial, *mark)),
                Fact::RemovedAgain(_, dots) => removed_again.extend_from_slice(dots.runs()),
                Fact::Gap(start) => {
                    outline.gaps.insert(record.serial, lane.clone());
                    match lane {
                        _ if record.serial < filter.first_serial() => {}
                        Lane::Own(guest) => drop(outline.unsure_of.insert(guest)),
                        Lane::Main if start.is_none() => {
                            outline.unsure_of.extend(filter.scope.by.iter().cloned());
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        // An undo's result rests on its own choice, and on those of the undos that it read.
        let spoils = |serial: Serial, mark: &UndoMark| {
            let start = mark.from.min(serial);
            let is_read = |lane: &Lane| {
                let mut read = outline.undos.range(start..=serial);
                read.any(|(_, it)| lane.concerns(&it.scope))
            };
            let mut gaps = outline.gaps.range(start..serial);
            let new = gaps.find(|(gap, lane)| !mark.gaps.contains(gap) && is_read(lane));
            Some((serial, *new?.0))
        };
        let spoiled = outline
            .undos
            .iter()
            .filter_map(|(&serial, it)| spoils(serial, it));
        for (undo, gap) in Vec::from_iter(spoiled) {
            outline.undos.remove(&undo);
            outline.spoiling.insert(gap);
        }
        Self {
            from,
            removed_again: removed_again.into_iter().collect(),
            ..outline
        }
    }

    fn with_reversals(mut self, filter: &Filter) -> Self {
        let named = filter.committed.as_ref().and_then(|it| it.undo);
        self.reverses = named
            .filter(|it| self.undos.contains_key(it) && !self.reversed_with(None).contains(it));
        self.reversed = self.reversed_with(self.reverses);
        self
    }

    /// An undo is reversed by a later one that is not reversed itself.
    fn reversed_with(&self, latest: Option<Serial>) -> BTreeSet<Serial> {
        let mut reversed = BTreeSet::from_iter(latest);
        for (serial, mark) in self.undos.iter().rev() {
            if !reversed.contains(serial) {
                reversed.extend(mark.reverses);
            }
        }
        reversed
    }

    /// The earlier undos that chose the record with this serial, and have not been undone.
    pub fn choosing(&self, serial: Serial) -> impl Iterator<Item = &UndoMark> {
        let later = self.undos.range(serial..);
        let in_force = later.filter(|(own, _)| !self.reversed.contains(own));
        (in_force.map(|(_, mark)| mark))
            .filter(move |mark| mark.serials.iter().any(|it| it.contains(&serial)))
    }
}

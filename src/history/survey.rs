//! What the sets would hold had the chosen changes never been made.
//!
//! The chosen changes are those of this undo and of the earlier ones that are in force. One pass
//! over the history keeps two things: the live entries that they `made`, and the entries that were
//! `lost` to them. What earlier undos wrote counts as chosen too, and so is worked out again.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Filter, Gap, History, Undone,
    clock::Steps,
    outline::Outline,
    reader::{Authors, Event, Snapshot},
    record::{Arrival, Fact, Record, Serial, Step, UndoMark},
};
use crate::{
    crdt::{Claim, Dot, Entry, Member, Policy, SetId},
    device::DeviceName,
};

/// How often to read again if the history has lost files while it was read.
const TRIES: usize = 3;

/// A member or key.
pub(super) type Subject = (SetId, Member);

/// An entry that would still be live.
pub(super) struct Lost {
    pub dot: Dot,
    pub entry: Entry,
    pub author: Option<DeviceName>,
    pub note: Option<Box<str>>,
    /// Whether this undo chose its loss, and so must account for it.
    pub is_chosen_now: bool,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub(super) made: BTreeSet<Dot>,
    pub(super) lost: BTreeMap<Subject, Vec<Lost>>,
    pub(crate) mark: UndoMark,
    /// Whether it chose anything that no earlier undo has.
    pub(crate) is_new: bool,
    pub(crate) undone: Undone,
}

/// Who chose a step.
#[derive(Clone, Copy, Default)]
struct Choice {
    now: bool,
    before: bool,
    /// One of them chose all that anyone did from its start on.
    all: bool,
    /// One of them knows that the entry was not made by a change that it chose.
    is_sure: bool,
}

/// The undos that chose a record, as far as its time goes.
struct Choosers<'a> {
    now: Option<&'a UndoMark>,
    before: Vec<&'a UndoMark>,
}

#[derive(Default)]
struct Replay {
    survey: Survey,
    /// Live entries of chosen changes that another device's write may share, each with `Choice::now`.
    shared: BTreeMap<Dot, bool>,
    /// Of the entries that are removed again later: their subjects, and their restored copies.
    subjects: BTreeMap<Dot, Subject>,
    copies: BTreeMap<Dot, Dot>,
    originals: BTreeMap<Dot, Dot>,
    /// The hashes of the subjects that were overruled.
    left: BTreeSet<u64>,
    /// The hashes of the subjects in which the latest repair replaced an entry.
    replaced_by_repair: BTreeSet<u64>,
    chosen: Option<Range<Serial>>,
}

impl Survey {
    /// It may block.
    pub fn of(history: &History, filter: Filter, mut authors: Authors) -> Self {
        let (filter, mut tries) = (filter.at(&authors.own_name), 1);
        loop {
            let snapshot = history.snapshot();
            let outline = Outline::read(&snapshot, &filter);
            let (survey, gaps) = Self::replay(&snapshot, &outline, &filter, &mut authors);
            if gaps.iter().eq(outline.gaps.keys()) || tries == TRIES {
                return survey;
            }
            tries += 1;
        }
    }

    /// Also returns the gaps that it met.
    fn replay(
        snapshot: &Snapshot,
        outline: &Outline,
        filter: &Filter,
        authors: &mut Authors,
    ) -> (Self, BTreeSet<Serial>) {
        let steps = Steps::read(snapshot, filter.first_serial());
        let mut mark = UndoMark {
            scope: filter.scope.clone(),
            chose_all: filter.scope.has_everyone() && filter.until.is_none(),
            unsure_of: outline.unsure_of.clone(),
            reverses: outline.reverses,
            ..UndoMark::default()
        };
        let (mut replay, mut gaps) = (Replay::default(), BTreeSet::new());
        for (lane, record) in snapshot.read(outline.from, |_| true) {
            if let Fact::Gap(_) = record.fact {
                gaps.insert(record.serial);
                let gap = Gap::of(&lane, &record, &steps).filter(|gap| {
                    let is_within =
                        record.serial >= filter.first_serial() && gap.until >= filter.since;
                    is_within && lane.concerns(&filter.scope)
                        || outline.spoiling.contains(&record.serial)
                });
                replay.survey.undone.gaps.extend(gap);
            }
            let when = steps.when(record.serial, record.at);
            let choosers = Choosers {
                now: (filter.covers(record.serial, when.earliest..when.latest)).then_some(&mark),
                before: outline.choosing(record.serial).collect(),
            };
            replay.record(&record, &choosers, outline, authors);
        }
        let starts = outline.undos.values().map(|earlier| earlier.from);
        let own_start = replay.chosen.as_ref().map(|serials| serials.start);
        mark.from = starts.chain(own_start).min().unwrap_or(Serial::MAX);
        mark.gaps = outline.gaps.range(mark.from..).map(|it| *it.0).collect();
        mark.serials = match &filter.committed {
            Some(committed) => committed.batches.clone(),
            None => replay.chosen.into_iter().collect(),
        };
        let mut survey = replay.survey;
        survey.is_new |= mark.reverses.is_some();
        survey.mark = mark;
        survey.undone.left = replay.left.len();
        survey.undone.maybe_shared = replay.shared.into_values().filter(|&now| now).count();
        if filter.committed.is_none() {
            survey.undone.clock_steps = steps.since(filter.since).collect();
        }
        (survey, gaps)
    }
}

impl Choosers<'_> {
    fn choose(
        &self,
        (set, member): (&SetId, &[u8]),
        (by, via): (Option<&DeviceName>, Option<&DeviceName>),
        author: Option<&DeviceName>,
    ) -> Choice {
        let mut choice = Choice::default();
        let marks = self.before.iter().map(|&mark| (mark, false));
        for (mark, is_now) in marks.chain(self.now.map(|mark| (mark, true))) {
            if mark.scope.has_subject(set, member) && mark.scope.has_device(by, via) {
                choice.now |= is_now;
                choice.before |= !is_now;
                choice.all |= mark.chose_all;
                choice.is_sure |= author.is_none_or(|it| !mark.unsure_of.contains(it));
            }
        }
        choice
    }
}

impl Choice {
    fn is_made(self) -> bool {
        self.now || self.before
    }
}

fn hash(set: &SetId, member: &[u8]) -> u64 {
    xxh3_64_with_seed(member, set.digest())
}

impl Replay {
    fn record(
        &mut self,
        record: &Record,
        choosers: &Choosers<'_>,
        outline: &Outline,
        authors: &mut Authors,
    ) {
        let own_name = authors.own_name.clone();
        let choose = |arrival: &Arrival, (set, member): &Subject| {
            let origin = (arrival.maker(&own_name), arrival.neighbour());
            choosers.choose((set, member), origin, None)
        };
        match &record.fact {
            Fact::Moved(arrival, step, entries) => {
                if !matches!(arrival, Arrival::Via(_) | Arrival::Merge) || *step == Step::Removed {
                    self.replaced_by_repair.clear();
                }
                authors.events(record.at, (arrival, *step, entries), |event| {
                    self.event(&event, record.serial, arrival, choosers, outline);
                });
            }
            Fact::RemovedAgain(arrival, dots) => {
                let known = dots.runs().iter().map(|run| run.first()..run.span().end);
                let known = known.flat_map(|dots| self.subjects.range(dots));
                for (dot, subject) in Vec::from_iter(known.map(|(dot, it)| (*dot, it.clone()))) {
                    match choose(arrival, &subject) {
                        choice if choice.is_made() => self.note_choice(choice, record.serial),
                        _ => {
                            self.survey.made.extend(self.copies.remove(&dot));
                            self.overrule(&subject, |_| true);
                        }
                    }
                }
            }
            Fact::HiddenRemoval(arrival) => {
                let (mut chosen, undone) = (Choice::default(), &mut self.survey.undone);
                self.survey.lost.retain(|subject, lost| {
                    let choice = choose(arrival, subject);
                    if choice.now {
                        chosen = choice;
                    } else if !choice.before && lost.iter().any(|it| it.is_chosen_now) {
                        undone.maybe_removed += 1;
                        undone.neighbours.extend(arrival.neighbour().cloned());
                    }
                    choice.is_made()
                });
                self.note_choice(chosen, record.serial);
            }
            Fact::Undo(_) | Fact::ClockStep(_) | Fact::Gap(_) => {}
        }
    }

    fn note_choice(&mut self, choice: Choice, serial: Serial) {
        if choice.now {
            self.chosen.get_or_insert(serial..serial).end = serial.saturating_add(1);
            self.survey.is_new |= !choice.before;
        }
    }

    fn event(
        &mut self,
        event: &Event<'_>,
        serial: Serial,
        arrival: &Arrival,
        choosers: &Choosers<'_>,
        outline: &Outline,
    ) {
        let Some(claim) = event.entry.claim() else {
            return;
        };
        let (dot, set) = (event.dot, event.entry.set());
        let subject = || (set.clone(), event.entry.share(claim.subject));
        let is_retired = event.step != Step::Inserted;
        let was_made = is_retired && self.survey.made.remove(&dot);
        let was_shared = is_retired && self.shared.remove(&dot).is_some();
        if is_retired && outline.removed_again.contains(dot) {
            self.subjects.insert(dot, subject());
        }
        if let Arrival::Undo(mark) = arrival {
            let is_replayed = outline.undos.contains_key(mark);
            match event.step {
                Step::Inserted if self.take_lost(&subject(), claim, dot, outline) => {}
                Step::Inserted if is_replayed => drop(self.survey.made.insert(dot)),
                _ if is_replayed && is_retired && !was_made => {
                    self.lose(subject(), event, outline.reverses == Some(*mark))
                }
                _ => {}
            }
            return;
        }
        if event.is_expiry && event.by.is_none() {
            return;
        }
        let choice = choosers.choose((set, claim.subject), (event.by, event.via), event.author);
        let is_first_sync = matches!(arrival, Arrival::FirstSync(_));
        if !choice.is_made() || is_first_sync {
            self.survey.undone.from_first_sync += usize::from(choice.now);
            if !is_first_sync {
                self.count_unattributed(event, claim, choosers);
            }
            if *arrival != Arrival::Retraction {
                self.follow(&subject(), event, claim);
            }
            return;
        }
        self.note_choice(choice, serial);
        // There a repeated write makes no entry, so it rests on the first one's.
        let is_shared =
            !choice.all && matches!(set.policy(), Some(Policy::GrowOnly | Policy::TwoPhase));
        match event.step {
            Step::Inserted if is_shared => drop(self.shared.insert(dot, choice.now)),
            Step::Inserted => {
                self.survey.made.insert(dot);
                if choice.now && self.replaced_by_repair.remove(&hash(set, claim.subject)) {
                    self.survey.undone.unattributed += 1;
                    (self.survey.undone.neighbours).extend(arrival.neighbour().cloned());
                }
            }
            Step::Replaced if is_shared => {}
            _ if was_made || was_shared && !choice.all => {}
            _ if choice.is_sure => self.lose(subject(), event, choice.now),
            _ => self.survey.undone.of_unknown_age += usize::from(choice.now),
        }
    }

    /// Repair names nobody for an old value. It counts if the write that came with it is chosen.
    fn count_unattributed(&mut self, event: &Event<'_>, claim: Claim<'_>, choosers: &Choosers<'_>) {
        let set = event.entry.set();
        let is_meant = |mark: &UndoMark| {
            !mark.scope.by.is_empty() && mark.scope.has_subject(set, claim.subject)
        };
        if event.by.is_some() || !choosers.now.is_some_and(is_meant) {
            return;
        }
        if event.step == Step::Replaced {
            self.replaced_by_repair.insert(hash(set, claim.subject));
        } else {
            self.survey.undone.unattributed += 1;
            self.survey.undone.neighbours.extend(event.via.cloned());
        }
    }

    fn lose(&mut self, subject: Subject, event: &Event<'_>, is_chosen_now: bool) {
        let lost = self.survey.lost.entry(subject);
        lost.or_insert_with(|| Vec::with_capacity(1)).push(Lost {
            dot: event.dot,
            entry: event.entry.clone(),
            author: event.author.cloned(),
            note: event.note.map(Box::from),
            is_chosen_now,
        });
    }

    /// An earlier undo wrote `copy`. Says whether that brought back an entry which is lost.
    fn take_lost(
        &mut self,
        subject: &Subject,
        claim: Claim<'_>,
        copy: Dot,
        outline: &Outline,
    ) -> bool {
        let Some(lost) = self.survey.lost.get_mut(subject) else {
            return false;
        };
        let Some(index) = lost.iter().position(|it| it.entry.claim() == Some(claim)) else {
            return false;
        };
        let dot = lost.swap_remove(index).dot;
        if lost.is_empty() {
            self.survey.lost.remove(subject);
        }
        let original = self.originals.remove(&dot).unwrap_or(dot);
        if outline.removed_again.contains(original) {
            self.originals.insert(copy, original);
            self.copies.insert(original, copy);
        }
        true
    }

    /// A change that stays would have retired the lost entries too, if its maker had seen them.
    fn follow(&mut self, subject: &Subject, event: &Event<'_>, claim: Claim<'_>) {
        let is_put = claim.value().is_some();
        match event.step {
            Step::Inserted if subject.0.policy() == Some(Policy::TwoPhase) => {}
            Step::Inserted => self.overrule(subject, |lost| is_put || lost.kind != claim.kind),
            Step::Removed => self.overrule(subject, |_| true),
            // What replaced a mark speaks for itself, unless repair hides the writes between them.
            Step::Replaced => {
                let has_opposites = subject.0.policy() != Some(Policy::AddWins);
                let is_hidden = event.by.is_none() && has_opposites;
                self.overrule(subject, |_| is_put || is_hidden);
            }
        }
    }

    fn overrule(&mut self, subject: &Subject, is_overruled: impl Fn(Claim<'_>) -> bool) {
        let Some(lost) = self.survey.lost.get_mut(subject) else {
            return;
        };
        for old in lost.extract_if(.., |it| it.entry.claim().is_some_and(&is_overruled)) {
            if old.is_chosen_now {
                self.left.insert(hash(&subject.0, &subject.1));
            }
        }
        if lost.is_empty() {
            self.survey.lost.remove(subject);
        }
    }
}

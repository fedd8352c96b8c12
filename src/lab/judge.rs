//! The invariants, judged from the history of writes and never by a kernel's merge.
//!
//! A write leaves two kinds of fact: the entry that it made, and the tags that it retired. The
//! judge follows those facts from replica to replica as messages carry them. What a replica has
//! been told settles what must be live there, whatever its kernel made of the messages.

use std::{collections::BTreeSet, fmt};

use super::{
    Entry, Kind, Obstacle, Policy, Word, Write,
    kernel::{View, visible},
    names::Names,
    script::Quoted,
};
use crate::crdt::Dot;

/// Something that must hold in a correct observed-remove set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Invariant {
    /// Each tag names exactly one write.
    UniqueTags = 1,
    /// A write retires what its policy says, of the tags that its replica had received.
    RemoveTargetsObserved,
    /// A tag that a replica has received is live there, unless a write known there retired it.
    ConcurrentAddSurvives,
    /// A tag retired by a write known to a replica is not live there.
    RemovedStayRemoved,
    /// All replicas hold the same tags and no message is queued. This one may be false for a while.
    Converged,
}

impl Invariant {
    /// Those that must hold after every step.
    pub(super) const SAFETY: [Self; 4] = [
        Self::UniqueTags,
        Self::RemoveTargetsObserved,
        Self::ConcurrentAddSurvives,
        Self::RemovedStayRemoved,
    ];

    /// Its number, as `expect violated` has it.
    pub fn number(self) -> u8 {
        self as u8
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::UniqueTags => "Unique tags",
            Self::RemoveTargetsObserved => "Remove targets only observed dots",
            Self::ConcurrentAddSurvives => "Concurrent add survives",
            Self::RemovedStayRemoved => "Removed dots stay removed",
            Self::Converged => "Converged",
        }
    }
}

/// The first time that an invariant failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which one.
    pub invariant: Invariant,
    /// At which step, from 1.
    pub step: usize,
    /// What happened, to which tag, at which replica.
    pub cause: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, name) = (self.invariant.number(), self.invariant.name());
        let Self { step, cause, .. } = self;
        write!(
            f,
            "invariant {number} ({name}) fails at step {step}: {cause}"
        )
    }
}

/// One way of breaking an invariant.
#[derive(Clone, Debug)]
pub(super) enum Breach {
    Repeated(Dot),
    Invented(Entry),
    MadeNoTag,
    MadeNeedlessTag(Dot),
    RetiredUnseen(Dot),
    RetiredWrongly(Dot),
    Spared(Dot),
    Lost(Entry),
    Revived(Entry),
    Hidden(Word),
    Shown(Word),
}

impl Breach {
    pub fn invariant(&self) -> Invariant {
        match self {
            Self::Repeated(_) | Self::Invented(_) | Self::MadeNeedlessTag(_) => {
                Invariant::UniqueTags
            }
            Self::RetiredUnseen(_) | Self::RetiredWrongly(_) | Self::Spared(_) => {
                Invariant::RemoveTargetsObserved
            }
            Self::MadeNoTag | Self::Lost(_) | Self::Hidden(_) => Invariant::ConcurrentAddSurvives,
            Self::Revived(_) | Self::Shown(_) => Invariant::RemovedStayRemoved,
        }
    }

    pub fn describe(&self, replica: usize, names: &Names) -> String {
        let at = &names[replica];
        let tag = |tag: &Dot| names.tag(*tag);
        let entry = |entry: &Entry| format!("{} ({})", tag(&entry.tag), Quoted(&entry.member));
        match self {
            Self::Repeated(t) => format!("{at} made {} a second time", tag(t)),
            Self::Invented(e) => format!("{} is live at {at}, which was never sent it", entry(e)),
            Self::MadeNoTag => format!("the write at {at} made no tag, so it is lost"),
            Self::MadeNeedlessTag(t) => format!("{at} made {}, where the policy has none", tag(t)),
            Self::RetiredUnseen(t) => format!("{at} retired {}, which it never received", tag(t)),
            Self::RetiredWrongly(t) => format!("{at} retired {}, which this write may not", tag(t)),
            Self::Spared(t) => format!("{at} had observed {}, and did not retire it", tag(t)),
            Self::Lost(e) => format!(
                "{} reached {at} and is not live there, though no write known there retired it",
                entry(e)
            ),
            Self::Revived(e) => format!(
                "{} is live at {at}, though a write known there retired it",
                entry(e)
            ),
            Self::Hidden(m) => format!("{at} hides {}, though its tags show it", Quoted(m)),
            Self::Shown(m) => format!("{at} shows {}, though its tags hide it", Quoted(m)),
        }
    }
}

/// What one write did, what a message tells, or all that a replica has been told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    pub made: BTreeSet<Entry>,
    pub retired: BTreeSet<Dot>,
}

impl Facts {
    /// What `write` did at its author, seen from outside the kernel.
    pub fn of_write(write: &Write, tag: Option<Dot>, before: &View, after: &View) -> Self {
        let vanished = before.live.difference(&after.live).map(|entry| entry.tag);
        let marked = after.removed.difference(&before.removed).copied();
        Self {
            made: tag.map(|tag| write.entry(tag)).into_iter().collect(),
            retired: vanished.chain(marked).collect(),
        }
    }

    pub fn learn(&mut self, told: &Self) {
        self.made.extend(told.made.iter().cloned());
        self.retired.extend(&told.retired);
    }

    /// The entries that these facts leave live.
    fn live(&self) -> impl Iterator<Item = &Entry> {
        let made = self.made.iter();
        made.filter(|entry| !self.retired.contains(&entry.tag))
    }

    fn observed<'a>(&'a self, member: &'a Word) -> impl Iterator<Item = &'a Entry> {
        self.live().filter(move |entry| entry.member == *member)
    }

    /// Refuses a write that `policy` does not allow at a replica that knows this much.
    pub fn allow(&self, policy: Policy, write: &Write) -> Result<(), Obstacle> {
        let is_remove = |entry: &Entry| entry.kind == Kind::Remove;
        match (policy, &write.kind) {
            (Policy::MultiValue, Kind::Put(_)) => Ok(()),
            (Policy::MultiValue, _) => Err(Obstacle::OnlyPuts),
            (_, Kind::Put(_)) => Err(Obstacle::NoPuts { policy }),
            (Policy::GrowOnly, Kind::Remove) => Err(Obstacle::GrowOnly),
            (Policy::TwoPhase, Kind::Add) if self.observed(&write.member).any(is_remove) => {
                let member = write.member.to_string();
                Err(Obstacle::RemovedForGood { member })
            }
            _ => Ok(()),
        }
    }

    /// Judges what `write` `did`, at a replica that knew this much before it.
    pub fn judge_write(&self, policy: Policy, write: &Write, did: &Self) -> Vec<Breach> {
        let observed: Vec<_> = self.observed(&write.member).collect();
        let is_repeat = observed.iter().any(|entry| entry.kind == write.kind);
        let is_permanent = matches!(policy, Policy::TwoPhase | Policy::GrowOnly);
        let has_tag = !(policy == Policy::AddWins && write.kind == Kind::Remove);
        let mut breaches = Vec::new();
        match did.made.first() {
            None if has_tag && !(is_permanent && is_repeat) => breaches.push(Breach::MadeNoTag),
            Some(entry) if !has_tag => breaches.push(Breach::MadeNeedlessTag(entry.tag)),
            _ => {}
        }

        // A write must retire what it opposes. It may replace marks of its own kind, too.
        let opposes = |entry: &Entry| policy == Policy::MultiValue || entry.kind != write.kind;
        let may_retire: BTreeSet<_> = observed
            .iter()
            .filter(|entry| opposes(entry) || !is_permanent)
            .map(|entry| entry.tag)
            .collect();
        let received: BTreeSet<_> = self.made.iter().map(|entry| entry.tag).collect();
        let retired = &did.retired - &self.retired;
        let unseen = retired.difference(&received);
        breaches.extend(unseen.copied().map(Breach::RetiredUnseen).take(1));
        let wrong = retired.difference(&may_retire);
        breaches.extend(wrong.copied().map(Breach::RetiredWrongly).take(1));
        let spared = observed
            .iter()
            .find(|entry| opposes(entry) && !retired.contains(&entry.tag));
        breaches.extend(spared.map(|entry| Breach::Spared(entry.tag)));
        breaches
    }

    /// Judges a replica that has been told this much, and shows `view`.
    pub fn judge_view(&self, view: &View) -> Vec<Breach> {
        let lost = self.live().find(|entry| !view.live.contains(entry));
        let revived = view.live.iter().find(|e| self.retired.contains(&e.tag));
        let invented = view.live.difference(&self.made).next();
        let readable = visible(view.live.iter());
        let hidden = readable.difference(&view.members).next();
        let shown = view.members.difference(&readable).next();
        let breaches = [
            lost.cloned().map(Breach::Lost),
            revived.cloned().map(Breach::Revived),
            invented.cloned().map(Breach::Invented),
            hidden.cloned().map(Breach::Hidden),
            shown.cloned().map(Breach::Shown),
        ];
        breaches.into_iter().flatten().collect()
    }
}

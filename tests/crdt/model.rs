//! A naive replica to judge the kernel by: every mark ever made, and every mark ever retired.

use std::collections::{BTreeMap, BTreeSet};

use dotset::crdt::{Delta, Dot, Policy, Writer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Made {
    pub member: u8,
    pub is_add: bool,
    pub first: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub made: BTreeMap<Dot, Made>,
    pub retired: BTreeSet<Dot>,
}

impl Facts {
    /// What a delta says, read without merging it.
    pub fn of(delta: &Delta) -> Self {
        let made = delta.live().map(|(dot, entry)| {
            let mark = entry.mark().unwrap();
            let is_add = mark.kind == dotset::crdt::MarkKind::Add;
            (
                dot,
                Made {
                    member: entry.member().unwrap()[0],
                    is_add,
                    first: mark.first,
                },
            )
        });
        Self {
            made: made.collect(),
            retired: delta
                .removed()
                .runs()
                .iter()
                .flat_map(|run| run.dots())
                .collect(),
        }
    }

    pub fn learn(&mut self, other: &Self) {
        self.made.extend(&other.made);
        self.retired.extend(&other.retired);
    }

    pub fn live(&self) -> impl Iterator<Item = (Dot, Made)> {
        self.made
            .iter()
            .filter(|(dot, _)| !self.retired.contains(dot))
            .map(|(dot, made)| (*dot, *made))
    }

    pub fn members(&self) -> BTreeSet<u8> {
        let with = |is_add| {
            self.live()
                .filter(|(_, made)| made.is_add == is_add)
                .map(|(_, made)| made.member)
                .collect()
        };
        let (added, removed): (BTreeSet<_>, BTreeSet<_>) = (with(true), with(false));
        &added - &removed
    }

    /// What the policy's table says that this write does; `None` if it is refused.
    pub fn write(&self, policy: Policy, writer: Writer, member: u8, is_add: bool) -> Option<Self> {
        let observed: Vec<_> = self
            .live()
            .filter(|(_, made)| made.member == member)
            .collect();
        let has = |is_add| observed.iter().any(|(_, made)| made.is_add == is_add);
        let makes = match (policy, is_add) {
            (Policy::AddWins, _) => is_add,
            (Policy::RemoveWins, _) => true,
            (Policy::TwoPhase, true) if has(false) => return None,
            (Policy::GrowOnly, false) => return None,
            _ => !has(is_add),
        };
        let retired = observed
            .iter()
            .filter(|(_, made)| made.is_add != is_add || makes && !made.first);
        let counter = self.made.keys().filter(|dot| dot.writer == writer).count() as u64 + 1;
        let first = !observed
            .iter()
            .any(|(_, made)| made.is_add == is_add && made.first);
        Some(Self {
            made: makes
                .then_some((
                    Dot::new(writer, counter),
                    Made {
                        member,
                        is_add,
                        first,
                    },
                ))
                .into_iter()
                .collect(),
            retired: retired.map(|(dot, _)| *dot).collect(),
        })
    }
}

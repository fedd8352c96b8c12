//! The judge takes no kernel's word: each mistake here is one that replicas would agree on.

use std::collections::BTreeSet;

use dotset::{
    crdt::{Dot, Writer},
    lab::{Bounds, Entry, Kernel, Kind, Lab, Policy, Word, Write, Written},
};

use crate::tags::Tags;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mistake {
    None,
    IgnoresAdds,
    IgnoresRemoves,
    RemovesOneTag,
    RemovesAllMembers,
    KeepsRemovesToItself,
    SendsMoreThanItSays,
    ShowsNothing,
    ShowsRemovedMembers,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Toy {
    last: Dot,
    tags: Tags,
    mistake: Mistake,
}

impl Kernel for Toy {
    type Delta = Tags;

    fn write(&mut self, write: &Write) -> Written<Tags> {
        let mut delta = Tags::default();
        let live = self.live().into_iter();
        let mut observed = live
            .filter(|entry| entry.member == write.member)
            .map(|e| e.tag);
        match (&write.kind, self.mistake) {
            (Kind::Add, Mistake::IgnoresAdds) | (Kind::Remove, Mistake::IgnoresRemoves) => {}
            (Kind::Add | Kind::Put(_), _) => {
                self.last.counter += 1;
                delta.added.insert(write.entry(self.last));
            }
            (_, Mistake::RemovesOneTag) => delta.removed.extend(observed.next()),
            (_, Mistake::RemovesAllMembers) => {
                delta.removed.extend(self.live().iter().map(|e| e.tag))
            }
            _ => delta.removed.extend(observed),
        }
        self.merge(&delta);
        let tag = delta.added.first().map(|entry| entry.tag);
        match self.mistake {
            Mistake::KeepsRemovesToItself => delta.removed.clear(),
            Mistake::SendsMoreThanItSays => delta = self.state(),
            _ => {}
        }
        Written::new(tag, delta)
    }

    fn merge(&mut self, delta: &Tags) {
        self.tags.unite(delta);
    }

    fn state(&self) -> Tags {
        self.tags.clone()
    }

    fn live(&self) -> BTreeSet<Entry> {
        self.tags.live()
    }

    fn removed(&self) -> BTreeSet<Dot> {
        self.tags.removed.clone()
    }

    fn members(&self) -> BTreeSet<Word> {
        let entries = match self.mistake {
            Mistake::ShowsNothing => BTreeSet::new(),
            Mistake::ShowsRemovedMembers => self.tags.added.clone(),
            _ => self.live(),
        };
        entries.into_iter().map(|entry| entry.member).collect()
    }
}

/// The number of the invariant that the shortest failing history breaks, and how.
fn verdict(policy: Policy, mistake: Mistake) -> Option<(u8, String)> {
    let toy = move |writer: Writer| Toy {
        last: Dot::new(writer, 0),
        tags: Tags::default(),
        mistake,
    };
    let mut bounds = Bounds::default();
    bounds.writes = 3;
    let found = Lab::new(policy, toy)
        .explore(bounds)
        .unwrap()
        .counterexample?;
    Some((found.violation.invariant.number(), found.violation.cause))
}

#[test]
fn each_mistake_is_caught_and_named() {
    assert_eq!(verdict(Policy::AddWins, Mistake::None), None);
    for (mistake, invariant, cause) in [
        (Mistake::IgnoresAdds, 3, "made no tag"),
        (Mistake::IgnoresRemoves, 2, "had observed A:1"),
        (Mistake::RemovesOneTag, 2, "had observed A:2"),
        (
            Mistake::RemovesAllMembers,
            2,
            "retired A:1, which this write may not",
        ),
        (Mistake::KeepsRemovesToItself, 4, "A:1 (x) is live at B"),
        (Mistake::SendsMoreThanItSays, 1, "never sent it"),
        (Mistake::ShowsNothing, 3, "A hides x"),
        (Mistake::ShowsRemovedMembers, 4, "A shows x"),
    ] {
        let found = verdict(Policy::AddWins, mistake).expect(cause);
        assert!(
            found.0 == invariant && found.1.contains(cause),
            "{mistake:?}: {found:?}"
        );
    }
}

#[test]
fn an_add_wins_kernel_does_not_pass_for_another_policy() {
    for (policy, cause) in [
        (Policy::RemoveWins, "made no tag"),
        (Policy::TwoPhase, "made no tag"),
        (Policy::MultiValue, "had observed A:1"),
    ] {
        let found = verdict(policy, Mistake::None).expect(cause);
        assert!(found.1.contains(cause), "{policy}: {found:?}");
    }
}

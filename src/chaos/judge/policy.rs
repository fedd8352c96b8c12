//! What a write may do, stated apart from the kernel that does it.

use crate::crdt::{Action, Mark, MarkKind, Member, Policy, Put, Timestamp, Write};

/// A write, with the live marks of its member that bear on it.
pub struct Attempt<'a> {
    pub write: &'a Write,
    pub observed: &'a [Mark],
}

/// Whether a write retires one of the marks that it observed.
#[derive(PartialEq)]
pub enum Retires {
    Must,
    May,
    MustNot,
}

impl Attempt<'_> {
    pub fn is_refused(&self) -> bool {
        match (self.write.set.policy(), self.write.action) {
            _ if self.write.set.is_map() => {
                self.write.member.len() > Put::MAX_KEY_LEN
                    || self.write.value().unwrap_or_default().len() > Put::MAX_VALUE_LEN
            }
            _ if self.write.member.len() > Member::MAX_LEN => true,
            (Some(Policy::GrowOnly), Action::Remove) => true,
            (Some(Policy::GrowOnly | Policy::TwoPhase), Action::RemoveMine) => true,
            (Some(Policy::GrowOnly | Policy::TwoPhase), Action::AddUntil(_)) => true,
            (Some(Policy::TwoPhase), Action::Add) => self.saw(MarkKind::Remove),
            (policy, _) => policy.is_none(),
        }
    }

    /// The mark that it must make.
    pub fn makes(&self) -> Option<Mark> {
        let kind = self.kind();
        let makes = match self.write.set.policy()? {
            _ if self.write.action == Action::RemoveMine => false,
            Policy::AddWins => kind == MarkKind::Add,
            Policy::RemoveWins => true,
            Policy::TwoPhase | Policy::GrowOnly => !self.saw(kind),
        };
        makes.then(|| Mark {
            kind,
            first: !self
                .observed
                .iter()
                .any(|mark| mark.kind == kind && mark.first),
            deadline: match self.write.action {
                Action::AddUntil(deadline) => Some(deadline),
                _ => None,
            },
        })
    }

    pub fn retires(&self, old: Mark) -> Retires {
        let end = |mark: Mark| mark.deadline.unwrap_or(Timestamp::from_millis(u64::MAX));
        let timeless = |mark: &Mark| mark.deadline.is_none();
        match self.makes() {
            _ if old.kind != self.kind() => Retires::Must,
            None => Retires::MustNot,
            Some(new) if old.first || end(old) > end(new) => Retires::MustNot,
            Some(new) if timeless(&new) && self.observed.iter().all(timeless) => Retires::Must,
            // With deadlines about, a refresh keeps one long-lived mark of its choice.
            Some(_) => Retires::May,
        }
    }

    fn kind(&self) -> MarkKind {
        match self.write.action {
            Action::Remove | Action::RemoveMine => MarkKind::Remove,
            _ => MarkKind::Add,
        }
    }

    fn saw(&self, kind: MarkKind) -> bool {
        self.observed.iter().any(|mark| mark.kind == kind)
    }
}

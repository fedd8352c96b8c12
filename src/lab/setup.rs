//! The choice of kernel, policy and flaw.

use std::{fmt, ops::RangeInclusive};

use serde::Serialize;

use super::script::excerpt;
use crate::named::named;

named! {
    /// A built-in kernel.
    #[derive(Default)]
    KernelKind, "kernel", SetupError {
        /// The product's own: live entries and exact ranges of seen dots.
        #[default]
        Compact = "compact",
        /// Sparse deltas, with a tombstone for each removed tag. Add-wins only.
        Tombstone = "tombstone",
        /// Two sets that only grow, sent whole. Add-wins only.
        State = "state",
    }
}

named! {
    /// What a write does: the product's four [policies](crate::crdt::Policy), or a register.
    #[derive(Default)]
    Policy, "policy", SetupError {
        /// An add outlives a concurrent remove.
        #[default]
        AddWins = "add-wins",
        /// A remove outlives a concurrent add.
        RemoveWins = "remove-wins",
        /// A removed member never returns.
        TwoPhase = "two-phase",
        /// Nothing is ever removed.
        GrowOnly = "grow-only",
        /// A register for each key, in which concurrent puts all stay.
        MultiValue = "multi-value",
    }
}

named! {
    /// A known mistake, planted in the tombstone kernel to show what a rule is for.
    Flaw, "flaw", SetupError {
        /// Forgets removed tags whenever all replicas have the same live tags.
        DiscardTombstones = "discard-tombstones",
        /// A remove carries the member, and erases whatever the receiver holds for it.
        RemoveByValue = "remove-by-value",
        /// A remove names every tag up to the maxima, seen or not.
        RemoveByRange = "remove-by-range",
        /// Counters run 1, 2, 3, 0, 1.
        WrapCounter = "wrap-counter",
        /// Ignores an added tag at or below its writer's maximum.
        MaximaAsClock = "maxima-as-clock",
    }
}

/// A built-in kernel, a policy and perhaps a flaw. The default is `compact` under add-wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setup {
    /// The kernel.
    pub kernel: KernelKind,
    /// The policy. Only `compact` has any but add-wins.
    pub policy: Policy,
    /// The flaw. Only `tombstone` takes one.
    pub flaw: Option<Flaw>,
}

impl Setup {
    pub(super) fn check(self) -> Result<(), SetupError> {
        let Self { kernel, policy, .. } = self;
        match self.flaw {
            Some(flaw) if kernel != KernelKind::Tombstone => Err(SetupError(format!(
                "the flaw {flaw} breaks only the tombstone kernel, not {kernel}: \
                 choose tombstone, or no flaw"
            ))),
            _ if kernel != KernelKind::Compact && policy != Policy::AddWins => Err(SetupError(
                format!("the {kernel} kernel is add-wins only: choose compact for {policy}"),
            )),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}, policy {}", self.kernel, self.policy)?;
        self.flaw.map_or(Ok(()), |flaw| write!(f, ", flaw {flaw}"))
    }
}

/// The lab has no such kernel, policy, flaw or bound, or they do not go together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    fn unknown(what: &str, word: &str, names: &[&str]) -> Self {
        let (word, names) = (excerpt(word), names.join(", "));
        Self(format!("there is no {what} {word}: choose from {names}"))
    }
}

pub(super) fn check_bound(
    what: &str,
    value: usize,
    allowed: RangeInclusive<usize>,
) -> Result<(), SetupError> {
    if allowed.contains(&value) {
        return Ok(());
    }
    let (min, max) = allowed.into_inner();
    Err(SetupError(format!(
        "the number of {what} must be from {min} to {max}, not {value}"
    )))
}

//! Why a well-formed step cannot be taken.

use serde::Serialize;

use super::{Policy, script::Quoted};

/// It prints as advice to a script's author. The page has its own words for each kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Obstacle {
    #[error("{a} and {b} are partitioned: `heal {a} {b}` first")]
    Partitioned { a: String, b: String },
    #[error("{message} is not queued to {to}: {why}")]
    NotQueued {
        message: String,
        to: String,
        why: &'static str,
    },
    #[error("the network's order does not let it arrive now")]
    OutOfOrder,
    #[error("{name} has no snapshot: `save {name}` first")]
    NoSnapshot { name: String },
    #[error("once restored, {name} writes as {name}2, {name}3 and so on: rename {other}")]
    Lookalike { name: String, other: String },
    #[error("multi-value takes only `put KEY VALUE at A`")]
    OnlyPuts,
    #[error("a put needs `policy multi-value`, not {policy}")]
    NoPuts { policy: Policy },
    #[error("nothing can be removed from a grow-only set")]
    GrowOnly,
    #[error("{} was removed, and a two-phase set never takes it back", Quoted(.member))]
    RemovedForGood { member: String },
}

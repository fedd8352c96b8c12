//! Which runs to draw: everything that is not pinned is left to the seed.

use super::{
    Flaw, Maps, Mishap, Schedule, Topology, Workload,
    draw::{Operations, draw},
    step::PeerId,
};
use crate::{crdt::Policy, device::DeviceName, faults::FaultSpec, sync::MAX_NEIGHBOURS};

/// A family of runs. Each field that is `None` is drawn from the seed, which also switches some
/// kinds of trouble off entirely, so that the others can reach extremes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// How many members: 2 to [`MAX_PEERS`](Self::MAX_PEERS). A seed draws 2 to 7.
    pub peers: Option<usize>,
    /// How many guests beside them: up to [`MAX_GUESTS`](Self::MAX_GUESTS). A seed draws 0 to 3,
    /// or none if `peers` is pinned. A pinned mishap or flaw that needs guests gets some.
    pub guests: Option<usize>,
    /// How many adds, puts and removes: up to [`MAX_OPS`](Self::MAX_OPS). A seed draws 20 to 200.
    pub ops: Option<usize>,
    /// Which peers connect. More than 17 peers need [`Topology::Mesh`], and get it by default.
    pub topology: Option<Topology>,
    /// The policies of the sets that are written to.
    pub policies: Option<Vec<Policy>>,
    /// How many of the writes go to a map. If the policies are pinned, it is none by default.
    pub maps: Option<Maps>,
    /// What the peers write.
    pub workload: Option<Workload>,
    /// What happens to messages. Peers are named A, B, C and so on.
    pub faults: Option<FaultSpec>,
    /// What may happen to peers and links.
    pub mishaps: Option<Vec<Mishap>>,
    /// A mistake to plant. No seed draws one.
    pub flaw: Option<Flaw>,
}

/// The plan asks for something that cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidPlan {
    /// Too few peers, or too many.
    #[error("a group has 2 to {max} peers, not {0}", max = Plan::MAX_PEERS)]
    Peers(usize),
    /// Too many guests.
    #[error("a group has at most {max} guests, not {0}", max = Plan::MAX_GUESTS)]
    Guests(usize),
    /// Too many operations.
    #[error("a run has at most {max} operations, not {0}: use more runs", max = Plan::MAX_OPS)]
    Ops(usize),
    /// More peers than this topology takes.
    #[error("the {0} topology takes at most {LARGEST_FIXED} peers: use mesh")]
    Topology(Topology),
    /// An empty list of policies.
    #[error("there is no policy to write under: name at least one")]
    NoPolicy,
    /// The faults name a device that is not sure to be in the group.
    #[error("the faults name {0:?}, but the peers are A, B and so on: pin enough of them")]
    UnknownPeer(DeviceName),
}

/// Real peers form a full mesh up to this size.
pub(super) const LARGEST_FIXED: usize = MAX_NEIGHBOURS + 1;

impl Plan {
    /// The largest group.
    pub const MAX_PEERS: usize = 1000;
    /// The most guests.
    pub const MAX_GUESTS: usize = 1000;
    /// The most operations in one run.
    pub const MAX_OPS: usize = 10_000;

    /// The run that `seed` draws. Whether the plan is valid does not depend on the seed.
    ///
    /// Another release may draw another run from the same seed: to keep one, save the schedule.
    pub fn schedule(&self, seed: u64) -> Result<Schedule, InvalidPlan> {
        self.schedule_of(seed, None)
    }

    /// The same, with a user's `operations` in place of dotset's writes.
    pub(super) fn schedule_of(
        &self,
        seed: u64,
        operations: Option<Operations>,
    ) -> Result<Schedule, InvalidPlan> {
        let fewest_peers = self.peers.unwrap_or(2);
        check_group(fewest_peers, self.topology.unwrap_or(Topology::Mesh))?;
        if let Some(spec) = &self.faults {
            check_faults(spec, fewest_peers)?;
        }
        if let Some(guests) = self.guests.filter(|&guests| guests > Self::MAX_GUESTS) {
            return Err(InvalidPlan::Guests(guests));
        }
        if let Some(ops) = self.ops.filter(|&ops| ops > Self::MAX_OPS) {
            return Err(InvalidPlan::Ops(ops));
        }
        if self.policies.as_ref().is_some_and(Vec::is_empty) {
            return Err(InvalidPlan::NoPolicy);
        }
        Ok(draw(self, seed, operations))
    }
}

pub(super) fn check_group(peers: usize, topology: Topology) -> Result<(), InvalidPlan> {
    if !(2..=Plan::MAX_PEERS).contains(&peers) {
        Err(InvalidPlan::Peers(peers))
    } else if peers > LARGEST_FIXED && topology != Topology::Mesh {
        Err(InvalidPlan::Topology(topology))
    } else {
        Ok(())
    }
}

pub(super) fn check_faults(spec: &FaultSpec, peers: usize) -> Result<(), InvalidPlan> {
    let mut names = spec.named_devices();
    match names.find(|name| PeerId::named(name.as_str(), peers).is_none()) {
        Some(name) => Err(InvalidPlan::UnknownPeer(name.clone())),
        None => Ok(()),
    }
}

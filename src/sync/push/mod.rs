//! Pushes on their way: those that wait to be sent, those that came too early, those that did not
//! come, and those that are kept for a neighbour that missed them.

mod missing;
mod parked;
mod queue;
mod recent;

pub(super) use self::{
    missing::{Missing, Overdue},
    parked::{Arrived, Parked},
    queue::PushQueue,
    recent::Recent,
};
use super::message::Push;

/// About what a push takes in memory beside its encoding, for the bounds on those that are kept.
const OVERHEAD: usize = 256;

impl Push {
    /// No less than the encoding's length.
    pub(super) fn size_bound(&self) -> usize {
        self.delta.size_bound() + self.order.size_bound()
    }
}

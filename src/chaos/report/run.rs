//! One run, taken again to be drawn.

use std::time::Duration;

use crate::{
    chaos::{Mishap, Moment, MomentKind, Outcome, Schedule, Trace, Violation},
    device::DeviceName,
};

/// Runs a schedule on whatever was tested, and adds to the trace if it is given one.
pub type Player<'a> = &'a dyn Fn(&Schedule, Option<Trace>) -> (Outcome, Trace);

pub struct Run {
    pub peers: Vec<DeviceName>,
    pub trace: Trace,
    pub violation: Option<Violation>,
    pub operations: u64,
}

impl Run {
    pub fn of(schedule: &Schedule, play: Player) -> Self {
        let (outcome, trace) = play(schedule, Some(Trace::default()));
        Self {
            peers: schedule.peers(),
            trace,
            violation: outcome.violation,
            operations: outcome.stats.operations,
        }
    }

    pub fn blamed(&self) -> Option<usize> {
        let blamed = self.violation.as_ref()?.peer.as_ref()?;
        self.peers.iter().position(|name| name == blamed)
    }

    pub fn calm_at(&self) -> Option<Duration> {
        let mut moments = self.trace.moments.iter();
        Some(moments.find(|moment| moment.kind == MomentKind::Calm)?.at)
    }

    pub fn mishaps(&self) -> impl Iterator<Item = (&Moment, Mishap)> {
        self.trace
            .moments
            .iter()
            .filter_map(|moment| match moment.kind {
                MomentKind::Mishap(mishap) => Some((moment, mishap)),
                _ => None,
            })
    }

    pub fn has_dots(&self) -> bool {
        self.trace
            .moments
            .iter()
            .any(|moment| !moment.dots.is_empty())
    }
}

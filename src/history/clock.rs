//! The times of records, by the clock as it is now.

use std::time::Duration;

use super::{
    lane::Lane,
    reader::Snapshot,
    record::{Fact, Record, Serial},
};
use crate::crdt::Timestamp;

/// This device's wall clock stepped, as it does when it is corrected or the device has slept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockStep {
    /// When, by the clock as it is now.
    pub at: Timestamp,
    /// How far.
    pub by: Duration,
    /// Whether it stepped ahead.
    pub is_forward: bool,
}

/// When a record was made. A step back is a correction. A step ahead may be one, or a sleep.
#[derive(Clone, Copy)]
pub(super) struct When {
    pub earliest: Timestamp,
    /// As near to the recorded time as those two allow.
    pub likely: Timestamp,
    pub latest: Timestamp,
}

/// The clock's steps, in order.
#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

struct Step {
    serial: Serial,
    at: Timestamp,
    millis: i64,
    /// The sum of the steps back from this one on, and of all steps.
    back: i64,
    net: i64,
}

impl Steps {
    pub fn read(snapshot: &Snapshot, from: Serial) -> Self {
        let step = |(_, Record { serial, at, fact })| match fact {
            Fact::ClockStep(millis) => Some(Step {
                serial,
                at,
                millis,
                back: 0,
                net: 0,
            }),
            _ => None,
        };
        let records = snapshot.read(from, |lane| *lane == Lane::Main);
        let (mut steps, mut back, mut net) = (Vec::from_iter(records.filter_map(step)), 0i64, 0i64);
        for step in steps.iter_mut().rev() {
            back = back.saturating_add(step.millis.min(0));
            net = net.saturating_add(step.millis);
            (step.back, step.net) = (back, net);
        }
        Self(steps)
    }

    /// Of the record with this serial and recorded time.
    pub fn when(&self, serial: Serial, at: Timestamp) -> When {
        let next = self.0.get(self.0.partition_point(|it| it.serial <= serial));
        let (back, net) = next.map_or((0, 0), |step| (step.back, step.net));
        let shifted = |millis| Timestamp::from_millis(at.as_millis().saturating_add_signed(millis));
        When {
            earliest: shifted(back),
            likely: shifted(net.min(0)),
            latest: shifted(net),
        }
    }

    /// Those that may have come at `moment` or later.
    pub fn since(&self, moment: Timestamp) -> impl Iterator<Item = ClockStep> {
        self.0.iter().filter_map(move |step| {
            let when = self.when(step.serial, step.at);
            (when.latest >= moment).then_some(ClockStep {
                at: when.likely,
                by: Duration::from_millis(step.millis.unsigned_abs()),
                is_forward: step.millis > 0,
            })
        })
    }
}

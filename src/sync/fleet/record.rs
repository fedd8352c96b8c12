//! The latest sighting of a device, as it is held here.

use std::time::Duration;

use super::{
    health::{Health, Report},
    job::{JobHealth, JobState},
    memory::RememberedDevice,
    message::{SentHealth, Sighting},
    moment::{Moment, seconds},
};
use crate::device::DeviceName;

/// What a sighting may take to cross the group.
const MAX_TRANSIT: Duration = Duration::from_secs(10);

/// How a health is to be sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    Hash,
    Whole,
}

#[derive(Clone)]
pub(super) struct Record {
    pub serial: u64,
    pub lost: bool,
    /// `None` for one that was remembered across a restart.
    pub seen: Option<Moment>,
    pub period_seconds: u16,
    pub report: Report,
    /// The neighbours that sent it, the earliest first.
    pub senders: Vec<DeviceName>,
}

impl Record {
    /// Of two records of one name, the one with the greater rank is kept.
    pub fn rank(&self) -> (u64, bool) {
        (self.serial, self.lost)
    }

    pub fn age(&self, now: Duration) -> Option<Duration> {
        Some(self.seen?.age(now))
    }

    pub fn period(&self) -> Duration {
        Duration::from_secs(self.period_seconds.into())
    }

    pub fn is_current(&self, now: Duration) -> bool {
        !self.lost && (self.age(now)).is_some_and(|age| age <= 2 * self.period() + MAX_TRANSIT)
    }

    pub fn to_sighting(&self, name: DeviceName, form: Form, now: Duration) -> Sighting {
        let success_ages = self.report.success_ages(now);
        Sighting {
            name,
            serial: self.serial,
            lost: self.lost,
            age_seconds: self.age(now).map(seconds),
            period_seconds: self.period_seconds,
            health: match form {
                Form::Hash => SentHealth::Hash(self.report.hash),
                Form::Whole => SentHealth::Whole(Health::clone(&self.report.health)),
            },
            success_ages_seconds: success_ages.map(|age| age.map(seconds)).collect(),
        }
    }

    pub fn to_remembered(&self) -> RememberedDevice {
        let health = &self.report.health;
        RememberedDevice {
            serial: self.serial,
            version: health.version.clone(),
            roaming: health.roaming,
            jobs: health.descriptions().cloned().collect(),
        }
    }
}

impl From<RememberedDevice> for Record {
    fn from(device: RememberedDevice) -> Self {
        let stopped = |description| JobHealth {
            description,
            state: JobState::Stopped,
            needs_attention: true,
            failure: None,
        };
        Self {
            serial: device.serial,
            lost: true,
            seen: None,
            period_seconds: 0,
            report: Report::new(Health {
                version: device.version,
                disk_failing: false,
                roaming: device.roaming,
                jobs: device.jobs.into_iter().map(stopped).collect(),
            }),
            senders: Vec::new(),
        }
    }
}

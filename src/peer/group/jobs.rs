//! Jobs: the programs that act on the sets, and whether each is keeping up.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    crdt::Timestamp,
    device::DeviceName,
    net::{DeviceReport, Problem},
    peer::{
        Error, Peer,
        driver::{jobs::Reader, shared::Shared},
    },
    sync::{JobDescription, JobHealth, JobState},
};

/// One job of one device, as this peer sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Where it runs.
    pub device: DeviceName,
    /// What it is.
    pub description: JobDescription,
    /// How it is doing. Another device's job that was current is told as behind only after 15 seconds.
    pub state: JobState,
    /// Whether there is no current news of its device. It then counts as stopped, and may not be.
    pub away: bool,
    /// The latest success that is known here, by this device's clock.
    pub last_success: Option<Timestamp>,
    /// Why it is failing, or was when it stopped. These are its own words, which may hold anything.
    pub failure: Option<String>,
    /// Whether it is failing, stopped, or behind for 15 seconds. One of a
    /// [roaming](crate::Builder::roaming) device that is away needs none.
    pub needs_attention: bool,
}

impl JobStatus {
    fn new(device: &DeviceName, health: JobHealth, last_success: Option<Timestamp>) -> Self {
        Self {
            device: device.clone(),
            description: health.description,
            state: health.state,
            away: false,
            last_success,
            failure: health.failure,
            needs_attention: health.needs_attention,
        }
    }

    /// The jobs of another device.
    pub(super) fn from_report(device: &DeviceReport, now: Timestamp) -> Vec<Self> {
        let news = &device.news;
        let is_revoked = device.problem == Some(Problem::Revoked);
        let Some(health) = news.health.as_ref().filter(|_| !is_revoked) else {
            return Vec::new();
        };
        let status = |(index, job): (usize, &JobHealth)| {
            let age = news.success_ages.get(index).copied().flatten();
            let last_success = age.map(|age| now.saturating_sub(age));
            let told = Self::new(&device.name, job.clone(), last_success);
            match news.is_current {
                true => told,
                false => Self {
                    state: JobState::Stopped,
                    away: true,
                    needs_attention: !health.roaming,
                    ..told
                },
            }
        };
        health.jobs.iter().enumerate().map(status).collect()
    }
}

/// A running job's report, from [`Peer::start_job`]. Dropping it leaves the job
/// [stopped](JobState::Stopped), which needs attention until it starts again or is forgotten.
#[must_use = "the job is stopped when this is dropped"]
pub struct Job {
    shared: Arc<Shared>,
    description: JobDescription,
    has_ended: bool,
}

impl Peer {
    /// Registers a program that acts on the sets, so that the status of this device and of every
    /// member tells whether it is keeping up. It is behind until it reports, and is remembered
    /// across restarts until it [ends](Job::end).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), dotset::Error> {
    /// # use dotset::{JobDescription, JobState, Peer};
    /// # let peer = Peer::builder().name("desk").offline().start().await?;
    /// let job = peer.start_job(JobDescription::new("loader", ["bans"])).await?;
    /// job.report_failure("the proxy refused the list");
    /// assert_eq!(peer.jobs()[0].state, JobState::Failing);
    /// job.end().await?;
    /// # Ok(()) }
    /// ```
    pub async fn start_job(&self, description: JobDescription) -> Result<Job, Error> {
        self.start_job_as(description, None).await
    }

    pub(crate) async fn start_job_as(
        &self,
        description: JobDescription,
        reader: Option<Reader>,
    ) -> Result<Job, Error> {
        self.running()?;
        let shared = self.shared.clone();
        shared
            .jobs
            .start(description.clone(), reader, shared.now())?;
        let job = Job {
            shared,
            description,
            has_ended: false,
        };
        job.try_to_save().await;
        Ok(job)
    }

    /// Drops this device's stopped job `name`, if it has one.
    pub async fn forget_job(&self, name: &str) -> Result<(), Error> {
        self.forget_job_as(name, None).await
    }

    pub(crate) async fn forget_job_as(
        &self,
        name: &str,
        reader: Option<Reader>,
    ) -> Result<(), Error> {
        self.running()?;
        self.shared.jobs.forget(name, reader)?;
        self.shared.save_jobs().await
    }

    /// The jobs of this device, and then those of the others. A guest knows only its own.
    pub fn jobs(&self) -> Vec<JobStatus> {
        let (devices, now) = (self.shared.host.devices(), self.now());
        let others = devices.iter();
        let others = others.flat_map(|device| JobStatus::from_report(device, now));
        self.own_jobs().into_iter().chain(others).collect()
    }

    pub(super) fn own_jobs(&self) -> Vec<JobStatus> {
        let jobs = self.shared.jobs.list(self.shared.now()).into_iter();
        jobs.map(|job| JobStatus::new(self.name(), job.health, job.last_success))
            .collect()
    }
}

impl Job {
    /// What it was started as.
    pub fn description(&self) -> &JobDescription {
        &self.description
    }

    /// It has applied all that it has been given.
    pub fn report_current(&self) {
        self.shared
            .jobs
            .note_success(&self.description.name, self.shared.now());
    }

    /// It has changes that it has not yet applied. A job that is failing stays so.
    pub fn report_behind(&self) {
        self.shared
            .jobs
            .note_behind(&self.description.name, self.shared.now());
    }

    /// Its latest try failed. Every member is told the first 400 bytes of `reason`.
    pub fn report_failure(&self, reason: &str) {
        self.shared
            .jobs
            .note_failure(&self.description.name, reason);
    }

    /// Ends it for good, so that nobody misses it.
    pub async fn end(mut self) -> Result<(), Error> {
        self.shared.jobs.end(&self.description.name);
        self.has_ended = true;
        self.shared.save_jobs().await
    }

    /// A job must go on while the disk fails. The status tells of that, and the peer tries again.
    pub(crate) async fn try_to_save(&self) {
        self.shared.save_jobs().await.ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended {
            self.shared.jobs.note_stopped(&self.description.name);
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("name", &self.description.name)
            .finish_non_exhaustive()
    }
}

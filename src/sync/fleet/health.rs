//! What a device says of itself.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    job::{JobDescription, JobHealth, MAX_DESCRIPTION_BYTES, MAX_JOBS, plain_failure},
    moment::Moment,
};

const MAX_VERSION_LEN: usize = 32;

pub(super) type HealthHash = [u8; 4];

/// The part that seldom changes, so that a hash can mostly travel in its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Health {
    pub version: String,
    pub disk_failing: bool,
    /// Whether it comes and goes, so that its absence needs no attention.
    pub roaming: bool,
    pub jobs: Vec<JobHealth>,
}

impl Health {
    /// It is shown to people and passed on, so it is kept short and plain.
    fn sanitise(&mut self) {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || ".-+".contains(*c);
        let plain = self.version.chars().filter(is_plain);
        self.version = plain.take(MAX_VERSION_LEN).collect();

        self.jobs.truncate(MAX_JOBS);
        let (mut names, mut bytes) = (BTreeSet::new(), 0);
        self.jobs.retain_mut(|job| {
            job.failure = job.failure.as_deref().map(plain_failure);
            bytes += job.description.size();
            bytes <= MAX_DESCRIPTION_BYTES
                && job.description.is_plain()
                && names.insert(job.description.name.clone())
        });
        self.jobs.shrink_to_fit();
    }

    pub(super) fn descriptions(&self) -> impl Iterator<Item = &JobDescription> {
        self.jobs.iter().map(|job| &job.description)
    }

    /// Whether the two agree in all that is remembered across a restart.
    pub(super) fn is_remembered_as(&self, other: &Self) -> bool {
        (&self.version, self.roaming) == (&other.version, other.roaming)
            && self.descriptions().eq(other.descriptions())
    }
}

/// A sanitised health, and when each of its jobs last succeeded.
#[derive(Clone)]
pub(super) struct Report {
    pub health: Arc<Health>,
    pub hash: HealthHash,
    successes: Vec<Option<Moment>>,
}

impl Report {
    /// One that knows of no success.
    pub fn new(mut health: Health) -> Self {
        health.sanitise();
        let bytes = postcard::to_stdvec(&health).unwrap_or_default();
        Self {
            hash: (xxhash_rust::xxh3::xxh3_64(&bytes) as u32).to_le_bytes(),
            health: Arc::new(health),
            successes: Vec::new(),
        }
    }

    pub fn with_successes(self, ages_seconds: &[Option<u32>], now: Duration) -> Self {
        let ages = ages_seconds.iter().take(self.health.jobs.len());
        Self {
            successes: ages.map(|age| Some(Moment::ago((*age)?, now))).collect(),
            ..self
        }
    }

    /// How long ago each job last succeeded.
    pub fn success_ages(&self, now: Duration) -> impl Iterator<Item = Option<Duration>> {
        (self.successes.iter()).map(move |success| Some((*success)?.age(now)))
    }

    /// For a guest. Jobs name files, and sets that it may not read.
    pub fn without_jobs(&self) -> Self {
        Self::new(Health {
            version: self.health.version.clone(),
            jobs: Vec::new(),
            ..*self.health
        })
    }
}

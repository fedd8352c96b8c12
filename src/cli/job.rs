//! Telling the peer how a mirror, a firewall or a subscription is doing.

use anyhow::Result;

use super::directory::Directory;
use crate::socket::JobKind;

/// What a job is.
pub struct Description {
    pub kind: JobKind,
    /// Its file, table or set.
    pub name: String,
    pub sets: Vec<String>,
    pub except: Vec<String>,
}

/// A job's report, which it repeats to each peer that starts. Dropping it leaves the job stopped.
pub struct Job {}

impl Job {
    /// The job is behind until it reports.
    pub fn start(_dir: &Directory, _description: Description) -> Result<Self> {
        Ok(Self {})
    }

    /// Whether it has ever succeeded with these sets, in this run or an earlier one.
    pub fn has_succeeded(&self) -> bool {
        false
    }

    /// It has changes that it has not yet applied.
    pub fn report_behind(&self) {}

    /// It is current, or failing.
    pub fn report(&self, _outcome: &Result<()>) {}

    /// On SIGINT, ends the job for good, and then the process.
    pub fn end_on_interrupt(&self) -> Result<()> {
        Ok(())
    }

    /// Ends it for good.
    pub fn end(self) {}
}

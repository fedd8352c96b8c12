//! The requests about jobs, and about the addresses that no job may block.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{
    failure::{Code, Failure},
    reply::Done,
    request::{EndJob, Job, Jobs, Spared},
    session::{Outcome, Session},
    status::{JobsReply, MemberAddress, SparedReply},
};
use crate::{
    peer::{Error, JobError},
    sync::{JobDescription, JobState},
};

/// How long the connection of a process that has just died may take to let go of its job.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_CHECK: Duration = Duration::from_millis(20);

impl Session<'_> {
    pub fn job(&mut self, request: Job) -> Outcome<Job> {
        if request.state == JobState::Stopped {
            let refusal = "a job stops when its connection closes: report another state";
            return Err(Failure::new(Code::Invalid, refusal));
        }
        let description = JobDescription {
            kind: request.kind,
            name: request.name,
            sets: request.sets,
            except: request.except,
        };
        let name = description.name.clone();
        let held = self.held_jobs.remove(&name);
        // One whose description has changed stops here, and starts again.
        let job = match held.filter(|job| *job.description() == description) {
            Some(job) => job,
            None => {
                let reader = self.client.account.reader();
                once_released(|| {
                    self.block_on(self.peer.start_job_as(description.clone(), reader))
                })?
            }
        };
        match request.state {
            JobState::Current => {
                job.report_current();
                self.block_on(job.try_to_save());
            }
            JobState::Failing => job.report_failure(&request.failure.unwrap_or_default()),
            JobState::Behind | JobState::Stopped => job.report_behind(),
        }
        self.held_jobs.insert(name, job);
        Ok(Done {})
    }

    pub fn end_job(&mut self, EndJob { name }: EndJob) -> Outcome<EndJob> {
        let reader = self.client.account.reader();
        match self.held_jobs.remove(&name) {
            Some(job) => self.block_on(job.end())?,
            None => once_released(|| self.block_on(self.peer.forget_job_as(&name, reader)))?,
        }
        Ok(Done {})
    }

    pub fn jobs(&mut self, _: Jobs) -> Outcome<Jobs> {
        let jobs = self.peer.jobs().into_iter().map(Into::into).collect();
        Ok(JobsReply { jobs })
    }

    pub fn spared(&mut self, _: Spared) -> Outcome<Spared> {
        let addresses = self.peer.member_addresses().into_iter();
        Ok(SparedReply {
            port: self.peer.local_addr().map(|address| address.port()),
            addresses: addresses
                .map(|(device, address)| MemberAddress { device, address })
                .collect(),
        })
    }
}

fn once_released<T>(attempt: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(Error::Job(JobError::Running(_))) if started.elapsed() < RELEASE_WAIT => {
                thread::sleep(RELEASE_CHECK)
            }
            outcome => return outcome,
        }
    }
}

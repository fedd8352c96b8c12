//! The requests about jobs, and about the addresses that no job may block.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{
    failure::{Code, Failure},
    request::{EndJob, Job, Jobs, Spared},
    session::{Outcome, Session},
};
use crate::{crdt::Timestamp, device::DeviceName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    #[default]
    Mirror,
    Firewall,
    Subscription,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Current,
    Behind,
    Failing,
    Stopped,
}

#[derive(Serialize, Deserialize)]
pub struct JobReply {
    pub device: DeviceName,
    pub kind: JobKind,
    pub name: String,
    pub sets: Vec<String>,
    pub except: Vec<String>,
    pub state: JobState,
    /// Its last success.
    pub at_ms: Option<Timestamp>,
    pub failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct JobsReply {
    pub jobs: Vec<JobReply>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SparedReply {
    /// The peer's UDP port.
    pub port: Option<u16>,
    pub addresses: Vec<MemberAddress>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberAddress {
    pub device: DeviceName,
    pub address: IpAddr,
}

impl Session<'_> {
    pub fn job(&mut self, _: Job) -> Outcome<Job> {
        Err(Failure::new(Code::UnknownOp, "not built yet"))
    }

    pub fn end_job(&mut self, _: EndJob) -> Outcome<EndJob> {
        Err(Failure::new(Code::UnknownOp, "not built yet"))
    }

    pub fn jobs(&mut self, _: Jobs) -> Outcome<Jobs> {
        Ok(JobsReply { jobs: Vec::new() })
    }

    pub fn spared(&mut self, _: Spared) -> Outcome<Spared> {
        Ok(SparedReply::default())
    }
}

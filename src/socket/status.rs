//! The answers to `status`, `jobs` and `spared`. They have their own types, so that the library's stay free to change.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::failure::Cause;
use crate::{
    crdt::{Role, Timestamp},
    device::{DeviceName, Grant},
    faults::{FaultCounts, FaultSpec},
    peer::{DeviceStatus, JobStatus, Status, describe_holdback},
    sync::{Holdback, JobKind, JobState},
    trust::UnusedInvite,
};

#[derive(Serialize, Deserialize)]
pub struct StatusReply {
    pub name: DeviceName,
    pub version: String,
    pub needs_attention: bool,
    pub role: Role,
    pub grant: Option<Grant>,
    pub taken_back: u64,
    pub group: String,
    pub admin: bool,
    pub listen: Option<SocketAddr>,
    pub digest: String,
    pub entries: usize,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub udp_bytes_sent: u64,
    pub conflicts: u64,
    pub stale_pushes: u64,
    pub overdue: bool,
    pub catching_up: bool,
    pub unsent: bool,
    pub fault_spec: FaultSpec,
    pub faults: FaultCounts,
    pub disk_error: Option<String>,
    pub notices: Vec<Explained>,
    pub roaming: bool,
    pub jobs: Vec<JobReply>,
    pub invites: Vec<InviteReply>,
    pub peers: Vec<DeviceReply>,
}

#[derive(Serialize, Deserialize)]
pub struct InviteReply {
    pub name: DeviceName,
    pub role: Role,
    pub grant: Option<Grant>,
    pub expires_ms: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceReply {
    pub name: DeviceName,
    pub role: Option<Role>,
    pub grant: Option<Grant>,
    pub refused: u64,
    pub backing_off: bool,
    pub connected: bool,
    pub in_sync: bool,
    pub fetched_entries: Option<usize>,
    pub holdback: Option<Explained>,
    pub out_of_sync_ms: Option<u64>,
    pub address: Option<SocketAddr>,
    pub round_trip_us: Option<u64>,
    pub problem: Option<Explained>,
    pub blocked: bool,
    pub via: Option<DeviceName>,
    pub last_seen_ms: Option<Timestamp>,
    pub version: Option<String>,
    pub disk_failing: Option<bool>,
    pub hook_failing: Option<bool>,
    pub roaming: bool,
    pub jobs: Vec<JobReply>,
    pub needs_attention: bool,
    pub clock_ahead_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct JobReply {
    pub device: DeviceName,
    pub kind: JobKind,
    pub name: String,
    pub sets: Vec<String>,
    pub except: Vec<String>,
    pub state: JobState,
    /// Whether there is no current news of its device, so that it counts as stopped.
    pub away: bool,
    /// Its last success.
    pub at_ms: Option<Timestamp>,
    pub failure: Option<String>,
    pub needs_attention: bool,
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

/// A device's problem or holdback, or a notice.
#[derive(Serialize, Deserialize)]
pub struct Explained {
    pub code: String,
    pub message: String,
    /// The code of the problem or the obstacle that a notice is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Explained {
    fn new(problem_or_notice: &(impl Serialize + ToString)) -> Self {
        let fields = json!(problem_or_notice);
        Self {
            code: fields["kind"].as_str().unwrap_or_default().into(),
            message: problem_or_notice.to_string(),
            cause: (fields["problem"]["kind"]
                .as_str()
                .or(fields["obstacle"].as_str()))
            .map(String::from),
        }
    }
}

impl From<Holdback> for Explained {
    fn from(holdback: Holdback) -> Self {
        Self {
            code: json!(Cause::from(holdback))
                .as_str()
                .unwrap_or_default()
                .into(),
            message: describe_holdback(holdback).into(),
            cause: None,
        }
    }
}

#[cfg(feature = "cli")]
impl DeviceReply {
    /// Its problem, if that is one of those with no details, which the code alone gives in full.
    pub fn simple_problem(&self) -> Option<crate::net::Problem> {
        serde_json::from_value(json!({ "kind": self.problem.as_ref()?.code })).ok()
    }
}

impl From<Status> for StatusReply {
    fn from(status: Status) -> Self {
        let role = match (&status.grant, status.admin) {
            (Some(_), _) => Role::Guest,
            (None, true) => Role::Admin,
            (None, false) => Role::Member,
        };
        Self {
            name: status.name,
            version: status.version,
            needs_attention: status.needs_attention,
            role,
            grant: status.grant,
            taken_back: status.taken_back,
            group: status.group.to_string(),
            admin: status.admin,
            listen: status.listen,
            digest: status.digest.to_string(),
            entries: status.entries,
            bytes_sent: status.bytes_sent,
            bytes_received: status.bytes_received,
            udp_bytes_sent: status.udp_bytes_sent,
            conflicts: status.conflicts,
            stale_pushes: status.stale_pushes,
            overdue: status.overdue,
            catching_up: status.catching_up,
            unsent: status.unsent,
            fault_spec: status.fault_spec,
            faults: status.faults,
            disk_error: status.disk_error,
            notices: status.notices.iter().map(Explained::new).collect(),
            roaming: status.roaming,
            jobs: status.jobs.into_iter().map(Into::into).collect(),
            invites: status.invites.into_iter().map(Into::into).collect(),
            peers: status.peers.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<UnusedInvite> for InviteReply {
    fn from(invite: UnusedInvite) -> Self {
        Self {
            name: invite.name,
            role: invite.role,
            grant: invite.grant,
            expires_ms: invite.expires,
        }
    }
}

impl From<JobStatus> for JobReply {
    fn from(job: JobStatus) -> Self {
        Self {
            device: job.device,
            kind: job.description.kind,
            name: job.description.name,
            sets: job.description.sets,
            except: job.description.except,
            state: job.state,
            away: job.away,
            at_ms: job.last_success,
            failure: job.failure,
            needs_attention: job.needs_attention,
        }
    }
}

impl From<DeviceStatus> for DeviceReply {
    fn from(device: DeviceStatus) -> Self {
        let now = Timestamp::from(SystemTime::now());
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(i64::MAX);
        let ahead = |clock: Timestamp| millis(clock.since(now)) - millis(now.since(clock));
        Self {
            name: device.name,
            role: device.role,
            grant: device.grant,
            refused: device.refused,
            backing_off: device.backing_off,
            connected: device.connected,
            in_sync: device.in_sync,
            fetched_entries: device.fetched_entries,
            holdback: device.holdback.map(Explained::from),
            out_of_sync_ms: device.out_of_sync_for.map(|time| time.as_millis() as u64),
            address: device.address,
            round_trip_us: device.round_trip.map(|time| time.as_micros() as u64),
            problem: device.problem.as_ref().map(Explained::new),
            blocked: device.blocked,
            via: device.via,
            last_seen_ms: device.last_seen,
            version: device.version,
            disk_failing: device.disk_failing,
            hook_failing: device.hook_failing,
            roaming: device.roaming,
            jobs: device.jobs.into_iter().map(Into::into).collect(),
            needs_attention: device.needs_attention,
            clock_ahead_ms: device.differing_clock.map(ahead),
        }
    }
}

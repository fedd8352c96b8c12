//! From the way a connection ended to a [`Problem`], and a short memory of those.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use quinn::{ConnectionError, TransportErrorCode};
use rustls::AlertDescription;
use tokio::time::Instant;

use super::{
    Notice, Problem,
    control::{Farewell, shortened},
    link::Ending,
    problem::NO_ADDRESS,
};
use crate::device::DeviceName;

/// Whatever is still wrong is found again well within this time, by the next try.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// Strangers can cause notices, so they get only this many of each kind.
const MAX_STRANGERS: usize = 8;
/// With this many, the old ones are dropped.
const MAX_PROBLEMS: usize = 8192;

impl Ending {
    /// `None` when nothing is wrong.
    pub fn problem(&self, name: &DeviceName, address: SocketAddr) -> Option<Problem> {
        use {Ending::*, Farewell::*};
        Some(match self {
            Said(Redundant) | Heard(Redundant) => return None,
            Said(Evicted) | Heard(Evicted) => Problem::NotNeighbour,
            Said(Excluded(proof)) | Heard(Excluded(proof)) => Problem::from_exclusion(proof, name),
            Said(OlderVersion) | Heard(OlderVersion) => Problem::OlderVersion,
            Said(NotKept) => Problem::LeftOut,
            Heard(NotKept) => Problem::ThisDeviceLeftOut,
            Said(Rival) | Heard(Rival) => Problem::RivalAuthority,
            Said(Twin) => Problem::RunningTwice,
            Heard(Twin) => Problem::ThisDeviceRunningTwice,
            Said(Misbehaved(reason)) => Problem::Misbehaved {
                reason: reason.clone(),
            },
            Heard(Misbehaved(reason)) => Problem::ThisDeviceMisbehaved {
                reason: reason.clone(),
            },
            Said(Leaving) | Heard(Leaving) => unreachable_at(address),
            Failed(error) => refusal(error, address).unwrap_or_else(|| unreachable_at(address)),
        })
    }
}

fn unreachable_at(address: SocketAddr) -> Problem {
    match address {
        NO_ADDRESS => Problem::NoStream,
        _ => Problem::Unreachable {
            addresses: vec![address],
        },
    }
}

/// Why either side turned the handshake down, if one did.
pub(super) fn refusal(error: &ConnectionError, address: SocketAddr) -> Option<Problem> {
    let (code, reason) = match error {
        ConnectionError::VersionMismatch => return Some(Problem::AnotherVersion { address }),
        ConnectionError::TransportError(error) => (error.code, error.reason.as_str().into()),
        ConnectionError::ConnectionClosed(close) => {
            (close.error_code, String::from_utf8_lossy(&close.reason))
        }
        _ => return None,
    };
    let alert = (0..=u8::MAX).find(|alert| TransportErrorCode::crypto(*alert) == code)?;
    Some(match AlertDescription::from(alert) {
        // Two authorities with one subject show as a bad signature.
        AlertDescription::UnknownCA | AlertDescription::DecryptError => {
            Problem::AnotherGroup { address }
        }
        AlertDescription::NoApplicationProtocol => Problem::AnotherVersion { address },
        _ => Problem::Certificate {
            address,
            reason: shortened(&reason),
        },
    })
}

/// What a notice is about. A newer notice replaces an older one on the same topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Twin,
    RosterFile,
    Discovery,
    Peer(String),
    /// An mDNS instance.
    Nearby(String),
    Stranger(IpAddr),
    Rival(DeviceName),
}

impl Topic {
    /// Whether the notice is dropped after a time, since no event withdraws it.
    fn expires(&self) -> bool {
        matches!(self, Self::Twin | Self::Stranger(_) | Self::Rival(_))
    }

    fn shares_quota_with(&self, other: &Self) -> bool {
        matches!(
            (self, other),
            (Self::Nearby(_), Self::Nearby(_)) | (Self::Stranger(_), Self::Stranger(_))
        )
    }
}

#[derive(Default)]
pub(super) struct Diagnoses {
    problems: BTreeMap<DeviceName, (Problem, Instant)>,
    notices: BTreeMap<Topic, (Notice, Instant)>,
}

impl Diagnoses {
    /// [`Problem::OlderVersion`] is neither replaced nor forgotten: a later try that fails says
    /// nothing of the device's version, and over a byte stream there may be no later try.
    pub fn note_problem(&mut self, name: &DeviceName, problem: Problem) {
        if self.problem(name) == Some(&Problem::OlderVersion) {
            return;
        }
        if problem == Problem::OlderVersion {
            tracing::warn!(device = %name, "{problem}");
        } else if self.problem(name) != Some(&problem) {
            tracing::debug!(device = %name, "{problem}");
        }
        // An earlier authority's key can make any number of names.
        if self.problems.len() >= MAX_PROBLEMS {
            (self.problems).retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        }
        self.problems
            .insert(name.clone(), (problem, Instant::now()));
    }

    /// The device has shown that it speaks this version of the protocol.
    pub fn note_same_version(&mut self, name: &DeviceName) {
        if self.problem(name) == Some(&Problem::OlderVersion) {
            self.problems.remove(name);
        }
    }

    /// A connection disproves every problem but those that can come with one.
    pub fn note_connected(&mut self, name: &DeviceName) {
        if self.problem_while_connected(name).is_none() {
            self.problems.remove(name);
        }
    }

    pub fn problem(&self, name: &DeviceName) -> Option<&Problem> {
        let (problem, at) = self.problems.get(name)?;
        (*problem == Problem::OlderVersion || at.elapsed() < REMEMBERED_FOR).then_some(problem)
    }

    /// A problem that is worth showing even while the device is connected.
    pub fn problem_while_connected(&self, name: &DeviceName) -> Option<&Problem> {
        self.problem(name).filter(|problem| {
            matches!(
                problem,
                Problem::RunningTwice
                    | Problem::Misbehaved { .. }
                    | Problem::ThisDeviceMisbehaved { .. }
            )
        })
    }

    pub fn post(&mut self, topic: Topic, notice: Notice) {
        self.notices.retain(|topic, (_, at)| is_current(topic, *at));
        if !self.notices.contains_key(&topic) {
            let alike = self
                .notices
                .keys()
                .filter(|other| topic.shares_quota_with(other));
            if alike.count() >= MAX_STRANGERS {
                return;
            }
            tracing::warn!("{notice}");
        }
        self.notices.insert(topic, (notice, Instant::now()));
    }

    pub fn withdraw(&mut self, topic: &Topic) {
        self.notices.remove(topic);
    }

    pub fn withdraw_nearby(&mut self) {
        self.notices
            .retain(|topic, _| !matches!(topic, Topic::Nearby(_)));
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        (self.notices.iter())
            .filter(|(topic, (_, at))| is_current(topic, *at))
            .map(|(_, (notice, _))| notice)
    }
}

fn is_current(topic: &Topic, posted: Instant) -> bool {
    !topic.expires() || posted.elapsed() < REMEMBERED_FOR
}

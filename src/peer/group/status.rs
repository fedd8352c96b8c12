//! The answer to "why is this not syncing?".

use std::{
    fmt,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use crate::{
    crdt::{Fingerprint, Replica, Role, Timestamp},
    device::{DeviceName, Grant},
    faults::{FaultCounts, FaultSpec},
    net::{DeviceReport, Network, Notice, Problem},
    peer::{
        Peer,
        driver::{core::Core, tasks::VERSION},
        group::jobs::JobStatus,
        start::unsent,
    },
    sync::{CLOCK_TOLERANCE, Holdback, JobState, MAX_NEIGHBOURS},
    trust::{Access, GroupId, UnusedInvite},
};

/// A peer, and each device that it knows, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// This device.
    pub name: DeviceName,
    /// The version of dotset that it runs.
    #[serde(default)]
    pub version: String,
    /// Whether this device, or one that it knows, has a trouble that someone should mend.
    #[serde(default)]
    pub needs_attention: bool,
    /// Its group.
    pub group: GroupId,
    /// Whether it may invite and revoke.
    pub admin: bool,
    /// What it may do, if it is a guest.
    pub grant: Option<Grant>,
    /// On a guest, how many of its entries members have removed since the start, for being beyond
    /// its quota or its grant.
    pub taken_back: u64,
    /// Where it listens, unless it is offline.
    pub listen: Option<SocketAddr>,
    /// Equal at two peers exactly when their states are.
    pub digest: Fingerprint,
    /// Live entries, in all sets.
    pub entries: usize,
    /// Bytes of sync messages sent since the start.
    pub bytes_sent: u64,
    /// Bytes of the sync messages other than pushes that it made since the start, before faults.
    pub repair_bytes: u64,
    /// Bytes of sync messages received since the start.
    pub bytes_received: u64,
    /// Bytes of UDP payload sent since the start, with all that QUIC adds.
    pub udp_bytes_sent: u64,
    /// How often two entries claimed one dot since the start. It should be zero.
    pub conflicts: u64,
    /// Pushes that brought nothing new since the start, such as repeated or late ones.
    #[serde(default)]
    pub stale_pushes: u64,
    /// Whether it keeps expired entries for want of a second clock: see [`Peer::sweep`].
    pub overdue: bool,
    /// Whether it has joined, or lost its store, and has not since had all that a neighbour held
    /// which had itself caught up. Its sets may then look empty though they are not. For a group
    /// that has no such device, see [`Peer::assume_caught_up`].
    pub catching_up: bool,
    /// Whether it has writes that no other device is known to have on disk. It outlives a restart.
    #[serde(default)]
    pub unsent: bool,
    /// The faults in force.
    pub fault_spec: FaultSpec,
    /// What faults have done since the start.
    pub faults: FaultCounts,
    /// Why writes are being refused, if the disk is failing.
    pub disk_error: Option<String>,
    /// Trouble that belongs to no one device.
    pub notices: Vec<Notice>,
    /// Whether it was started as [roaming](crate::Builder::roaming).
    #[serde(default)]
    pub roaming: bool,
    /// Its [jobs](Peer::start_job), by name.
    #[serde(default)]
    pub jobs: Vec<JobStatus>,
    /// The invites that it made and that still work, the oldest first.
    #[serde(default)]
    pub invites: Vec<UnusedInvite>,
    /// The other devices, by name.
    pub peers: Vec<DeviceStatus>,
}

/// Another device, as this peer sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// Its name.
    pub name: DeviceName,
    /// Its role, if this device has heard.
    pub role: Option<Role>,
    /// What it may do, if it is a guest.
    pub grant: Option<Grant>,
    /// How many of this guest's entries and removals were refused here since the start.
    pub refused: u64,
    /// Whether its writes are ignored for the moment, since they kept being refused.
    pub backing_off: bool,
    /// Whether it is a neighbour now.
    pub connected: bool,
    /// Whether it is connected, and differs from this peer at most by writes that are on their way.
    /// To know that it has a write, [wait](Peer::wait_for).
    pub in_sync: bool,
    /// While a large catch-up from it is under way, how many entries have come. None of them
    /// shows until all have.
    pub fetched_entries: Option<usize>,
    /// If this device is a guest: why that member has not taken all its writes.
    pub holdback: Option<Holdback>,
    /// For how long it has been connected and not in sync.
    pub out_of_sync_for: Option<Duration>,
    /// When it was last in sync, by this device's clock; `None` if not since this peer started.
    pub last_in_sync: Option<Timestamp>,
    /// Where it is, or was last tried.
    pub address: Option<SocketAddr>,
    /// The connection's round-trip time.
    pub round_trip: Option<Duration>,
    /// Why it is not connected, or what is wrong although it is.
    pub problem: Option<Problem>,
    /// Whether a `block` fault, at either end, cuts the link.
    pub blocked: bool,
    /// What its clock shows, if that is more than 30 seconds from this one's. Sync goes on, but
    /// members expire at different moments, and expired entries may not be reclaimed.
    pub differing_clock: Option<Timestamp>,
    /// The neighbour through which current news of it comes, unless it is connected.
    pub via: Option<DeviceName>,
    /// When it was last known to be running, by this device's clock.
    pub last_seen: Option<Timestamp>,
    /// The version of dotset that it last ran, if this device has heard.
    pub version: Option<String>,
    /// Whether its disk refuses writes. `None` without current news.
    pub disk_failing: Option<bool>,
    /// Whether one of its jobs is failing. `None` in the same case.
    pub hook_failing: Option<bool>,
    /// Whether it has said that it [comes and goes](crate::Builder::roaming).
    #[serde(default)]
    pub roaming: bool,
    /// Its jobs, by name. A guest is told of none.
    #[serde(default)]
    pub jobs: Vec<JobStatus>,
    /// Whether it has a trouble that someone should mend. A revoked device never has.
    #[serde(default)]
    pub needs_attention: bool,
}

impl Peer {
    /// The most devices that a peer is connected to at once. Writes reach the rest through those.
    pub const MAX_NEIGHBOURS: usize = MAX_NEIGHBOURS;

    /// How this peer and the devices that it knows are doing.
    pub fn status(&self) -> Status {
        let (identity, network) = (self.shared.roster.identity(), self.shared.host.network());
        let devices = self.shared.host.devices();
        let mut notices = network.map_or_else(
            || Notice::from_roster(&self.shared.roster),
            Network::notices,
        );
        let save_error = self.shared.jobs.save_error();
        notices.extend(save_error.map(|reason| Notice::JobsNotSaved { reason }));
        notices.extend((self.dir().is_some_and(unsent::exists)).then_some(Notice::UnsentFile));
        let has_left_over = self.shared.with(|core, _| !core.left_over.is_empty());
        notices.extend(has_left_over.then_some(Notice::LeftOver));
        let rivals = self.read(Replica::rival_kinds).into_iter();
        notices.extend(rivals.map(|set| Notice::RivalKinds { set }));
        let (jobs, invites) = (self.own_jobs(), self.shared.roster.unused_invites());
        let admin = identity.is_admin() && !self.is_revoked();
        let udp_bytes_sent = network.map_or(0, Network::udp_bytes_sent);
        let mut status = self.shared.with(|core, now| Status {
            version: VERSION.into(),
            needs_attention: false,
            name: identity.name().clone(),
            group: identity.group(),
            admin,
            grant: core.engine.grant().cloned(),
            taken_back: core.refused_entries,
            listen: self.local_addr(),
            digest: core.engine.replica().fingerprint(),
            entries: core.engine.replica().entry_count(),
            bytes_sent: core.engine.counts().bytes_sent,
            repair_bytes: core.engine.counts().repair_bytes,
            bytes_received: core.engine.counts().bytes_received,
            udp_bytes_sent,
            conflicts: core.engine.counts().conflicts,
            stale_pushes: core.engine.counts().stale_pushes,
            catching_up: core.is_catching_up,
            unsent: core.engine.has_unsent(),
            overdue: identity.grant().is_none()
                && core.engine.has_overdue()
                && !core.engine.has_second_clock(),
            fault_spec: core.engine.faults().spec().clone(),
            faults: core.engine.faults().counts(),
            disk_error: core.disk_error.as_ref().map(ToString::to_string),
            notices,
            roaming: self.shared.is_roaming,
            jobs,
            invites,
            peers: devices
                .into_iter()
                .map(|device| device_status(device, core, now.wall))
                .collect(),
        });
        // A guest hears only of its neighbours, and needs only one.
        let excuses_absence =
            status.grant.is_some() && status.peers.iter().any(|device| device.connected);
        for device in &mut status.peers {
            device.needs_attention = device.has_trouble(excuses_absence);
        }
        status.needs_attention = network.is_none() || status.has_trouble();
        status
    }
}

impl Status {
    fn has_trouble(&self) -> bool {
        // Anyone nearby can cause the first two. The others follow from what an admin meant to do.
        let is_ours = |notice: &Notice| {
            !matches!(
                notice,
                Notice::Refused { .. }
                    | Notice::AnotherGroupNearby { .. }
                    | Notice::OnlyAdmin
                    | Notice::UnsentFile
                    | Notice::LeftOver
            )
        };
        self.disk_error.is_some()
            || self.conflicts > 0
            || !self.fault_spec.is_off()
            || (self.catching_up && !self.peers.is_empty())
            || self.notices.iter().any(is_ours)
            || self.jobs.iter().any(|job| job.needs_attention)
            || self.peers.iter().any(|device| device.needs_attention)
    }
}

impl DeviceStatus {
    fn has_trouble(&self, excuses_absence: bool) -> bool {
        let is_excused = |problem: &Problem| {
            let is_absence = problem.is_not_found() || *problem == Problem::NotHeard;
            problem.is_harmless() || (is_absence && (excuses_absence || self.roaming))
        };
        self.problem != Some(Problem::Revoked)
            && (!self.problem.iter().all(is_excused)
                || self.blocked
                || self.backing_off
                || self.holdback.is_some()
                || self.differing_clock.is_some()
                || self.disk_failing == Some(true)
                || self.jobs.iter().any(|job| job.needs_attention))
    }
}

fn device_status(device: DeviceReport, core: &Core, now: Timestamp) -> DeviceStatus {
    let link = core
        .engine
        .link_status(&device.name)
        .filter(|_| device.connected);
    let refusals = core.engine.refusals(&device.name);
    let jobs = JobStatus::from_report(&device, now);
    let news = device.news;
    let is_reached = link.is_some() || news.via.is_some();
    let current = news
        .health
        .as_ref()
        .filter(|_| is_reached && news.is_current);
    DeviceStatus {
        disk_failing: current.map(|health| health.disk_failing),
        hook_failing: current.map(|_| jobs.iter().any(|job| job.state == JobState::Failing)),
        roaming: news.health.as_ref().is_some_and(|health| health.roaming),
        jobs,
        version: news.health.map(|health| health.version.clone()),
        via: news.via,
        last_seen: news.silent_for.map(|time| now.saturating_sub(time)),
        needs_attention: false,
        role: device.access.as_ref().map(Access::role),
        grant: device.access.as_ref().and_then(Access::grant).cloned(),
        refused: refusals.map_or(0, |refusals| refusals.count),
        backing_off: refusals.is_some_and(|refusals| refusals.backing_off),
        connected: link.is_some(),
        in_sync: link.is_some_and(|link| link.in_sync),
        fetched_entries: (core.engine.catch_up())
            .filter(|catch_up| catch_up.from == device.name)
            .map(|catch_up| catch_up.entries),
        holdback: link.and_then(|link| link.holdback),
        out_of_sync_for: link
            .filter(|link| !link.in_sync)
            .and_then(|link| link.apart_for),
        last_in_sync: core.engine.last_in_sync(&device.name),
        address: device.address,
        round_trip: device.rtt,
        problem: device.problem,
        blocked: core.engine.is_blocked(&device.name),
        differing_clock: link
            .and_then(|link| link.clock)
            .filter(|clock| clock.distance(now) > CLOCK_TOLERANCE),
        name: device.name,
    }
}

/// Status has many sources. Looking at a fixed pace covers them all.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// A peer's status as it changes, from [`Peer::watch_status`]. It is a `Stream`.
#[must_use = "a watch does nothing unless it is read"]
pub struct StatusWatch(BoxStream<'static, Status>);

impl Peer {
    /// The status now, and again within 200 ms of any lasting change to it, until the peer shuts
    /// down. Counts, times and the digest are up to date in each item, but cause none.
    pub fn watch_status(&self) -> StatusWatch {
        let start = (self.clone(), None);
        let changes = stream::unfold(start, |(peer, shown): (_, Option<Status>)| async move {
            loop {
                peer.running().ok()?;
                let status = peer.status();
                let lasting = Some(lasting_part(status.clone()));
                if lasting != shown {
                    return Some((status, (peer, lasting)));
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
        StatusWatch(changes.fuse().boxed())
    }
}

/// Blanks the counts, the times and the digest. Any other field, and any new one, causes an item.
fn lasting_part(status: Status) -> Status {
    let timeless = |jobs: Vec<JobStatus>| {
        let job = |job| JobStatus {
            last_success: None,
            ..job
        };
        jobs.into_iter().map(job).collect()
    };
    let device = |device: DeviceStatus| DeviceStatus {
        refused: 0,
        fetched_entries: device.fetched_entries.and(Some(0)),
        out_of_sync_for: None,
        last_in_sync: device.last_in_sync.and(Some(Timestamp::default())),
        round_trip: None,
        differing_clock: device.differing_clock.and(Some(Timestamp::default())),
        last_seen: None,
        jobs: timeless(device.jobs),
        ..device
    };
    Status {
        taken_back: 0,
        digest: Fingerprint::default(),
        entries: 0,
        bytes_sent: 0,
        repair_bytes: 0,
        bytes_received: 0,
        udp_bytes_sent: 0,
        conflicts: 0,
        stale_pushes: 0,
        faults: FaultCounts::default(),
        jobs: timeless(status.jobs),
        peers: status.peers.into_iter().map(device).collect(),
        ..status
    }
}

impl StatusWatch {
    /// The next status, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Status> {
        self.0.next().await
    }
}

impl Stream for StatusWatch {
    type Item = Status;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Status>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for StatusWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatusWatch").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_status_watch_hears_of_unsent_writes() {
        let peer = Peer::builder().name("a").offline().start().await.unwrap();
        let mut watch = peer.watch_status();
        assert!(!watch.next().await.unwrap().unsent);
        peer.strings("set").unwrap().add("x").await.unwrap();
        let next = tokio::time::timeout(Duration::from_secs(60), watch.next());
        assert!(next.await.unwrap().unwrap().unsent);
    }

    #[tokio::test]
    async fn every_flag_of_a_status_is_watched_and_no_count() {
        let peer = Peer::builder().name("a").offline().start().await.unwrap();
        let mut status = serde_json::to_value(peer.status()).unwrap();
        status["peers"] = serde_json::json!([{
            "name": "b", "refused": 0, "backing_off": false, "connected": false, "in_sync": false,
            "blocked": false, "needs_attention": false, "roaming": false,
        }]);
        let lasting = |json| lasting_part(serde_json::from_value(json).unwrap());
        for object in ["", "/peers/0"] {
            for (field, value) in status.pointer(object).unwrap().as_object().unwrap() {
                let mut changed = status.clone();
                changed.pointer_mut(object).unwrap()[field] =
                    match (value.as_bool(), value.as_u64()) {
                        (Some(flag), _) => (!flag).into(),
                        (_, Some(count)) => (count ^ 1).into(),
                        _ => continue,
                    };
                let is_heard = lasting(changed) != lasting(status.clone());
                assert_eq!(is_heard, value.is_boolean(), "{object}/{field}");
            }
        }
    }
}

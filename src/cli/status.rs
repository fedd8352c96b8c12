//! `status`: the answer to "why is this not syncing?".

use std::{net::SocketAddr, time::Duration};

use crate::{FaultSpec, Grant, crdt::Timestamp, faults::FaultCounts};
use anyhow::Result;
use indicatif::HumanBytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::Explained,
    directory::Directory,
    output::{count, is_closed_pipe, moment, print_json, print_lines, span, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if this device, or one that it knows, needs attention
    #[arg(long)]
    check: bool,
}

#[derive(Deserialize)]
pub struct StatusReply {
    name: String,
    version: Option<String>,
    /// Release 1 does not say.
    needs_attention: Option<bool>,
    group: String,
    admin: bool,
    grant: Option<Grant>,
    #[serde(default)]
    taken_back: u64,
    pub listen: Option<SocketAddr>,
    digest: String,
    entries: u64,
    bytes_sent: u64,
    bytes_received: u64,
    conflicts: u64,
    #[serde(default)]
    overdue: bool,
    #[serde(default)]
    pub catching_up: bool,
    fault_spec: FaultSpec,
    faults: FaultCounts,
    disk_error: Option<String>,
    notices: Vec<Explained>,
    peers: Vec<DeviceReply>,
}

#[derive(Deserialize)]
struct DeviceReply {
    name: String,
    grant: Option<Grant>,
    #[serde(default)]
    refused: u64,
    #[serde(default)]
    backing_off: bool,
    connected: bool,
    in_sync: bool,
    out_of_sync_ms: Option<u64>,
    address: Option<String>,
    round_trip_us: Option<u64>,
    problem: Option<Explained>,
    blocked: bool,
    clock_ahead_ms: Option<i64>,
    via: Option<String>,
    last_seen_ms: Option<Timestamp>,
    version: Option<String>,
    disk_failing: Option<bool>,
    hook_failing: Option<bool>,
    needs_attention: Option<bool>,
}

/// Returns false if `--check` finds that something needs attention.
pub fn run(dir: &Directory, Args { json, check }: Args) -> Result<bool> {
    let reply: Value = dir.open()?.call(json!({ "op": "status" }))?;
    let status = StatusReply::deserialize(&reply)?;
    let printed = match json {
        true => print_json(&reply),
        false => print_lines(status.lines()),
    };
    let needs_attention = status.needs_attention;
    match printed {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(!check || !needs_attention.unwrap_or_else(|| !status.troubles().is_empty())),
    }
}

impl StatusReply {
    fn lines(&self) -> Vec<String> {
        let troubles = self.troubles().into_iter();
        let troubles = troubles.map(|trouble| format!("! {trouble}")).collect();
        let paragraphs: Vec<_> = [self.own_lines(), self.device_lines(), troubles]
            .into_iter()
            .filter(|lines| !lines.is_empty())
            .collect();
        paragraphs.join(&String::new())
    }

    pub fn notice(&self, code: &str) -> Option<String> {
        let notice = self.notices.iter().find(|notice| notice.code == code)?;
        Some(notice.to_string())
    }

    /// A sentence for each thing that stands in the way of syncing.
    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = Vec::new();
        if self.listen.is_none() {
            troubles.push(
                "no peer is running on the network, so nothing syncs: start `dotset serve`".into(),
            );
        }
        troubles.extend(
            self.disk_error
                .iter()
                .map(|error| format!("the disk is failing, and writes are refused: {error}")),
        );
        if self.catching_up && !self.peers.is_empty() {
            troubles.push(
                "this device has not yet caught up with another, so its sets may lack members"
                    .into(),
            );
        }
        if self.taken_back > 0 {
            troubles.push(format!(
                "members took back {} of this guest, for being beyond its quota or its grant",
                count(self.taken_back, "entry")
            ));
        }
        if self.overdue {
            troubles.push("expired entries are kept until another device's clock agrees with this one; if this clock is right, `dotset sweep` retires them".into());
        }
        troubles.extend(self.notices.iter().map(ToString::to_string));
        troubles.extend(self.peers.iter().flat_map(DeviceReply::troubles));
        if !self.fault_spec.is_off() {
            troubles.push(format!(
                "faults are on ({}); `dotset faults off` ends them",
                self.fault_spec
            ));
        }
        if self.conflicts > 0 {
            troubles.push(format!(
                "{} over a dot, which only a bug can cause: see the peer's log",
                count(self.conflicts, "conflict")
            ));
        }
        troubles
    }

    /// Whether the group is too large for every device to be a neighbour.
    pub fn has_distant_devices(&self) -> bool {
        let mut problems = self.peers.iter().flat_map(|device| &device.problem);
        problems.any(|problem| ["not_neighbour", "not_heard"].contains(&&*problem.code))
    }

    pub fn has_connected_guests(&self) -> bool {
        let mut devices = self.peers.iter();
        devices.any(|device| device.connected && device.grant.is_some())
    }

    fn own_lines(&self) -> Vec<String> {
        let role = match &self.grant {
            Some(grant) => format!(" (guest: {grant})"),
            None if self.admin => " (may invite and revoke)".into(),
            None => String::new(),
        };
        let mut rows = vec![
            ["device".into(), format!("{}{role}", self.name)],
            ["group".into(), self.group.clone()],
            [
                "data".into(),
                format!("{}, digest {}", count(self.entries, "entry"), self.digest),
            ],
        ];
        rows.extend(
            self.version
                .clone()
                .map(|version| ["version".into(), version]),
        );
        if let Some(listen) = &self.listen {
            let traffic = format!(
                "{} sent, {} received",
                HumanBytes(self.bytes_sent),
                HumanBytes(self.bytes_received)
            );
            rows.extend([
                ["listening".into(), listen.to_string()],
                ["traffic".into(), traffic],
            ]);
        }
        if self.faults != FaultCounts::default() {
            let FaultCounts {
                dropped,
                duplicated,
                delayed,
                replayed,
                blocked,
                ..
            } = self.faults;
            let counts = format!(
                "{dropped} dropped, {duplicated} duplicated, {delayed} delayed, {replayed} replayed, {blocked} blocked"
            );
            rows.push(["faults".into(), counts]);
        }
        table(&rows)
    }

    fn device_lines(&self) -> Vec<String> {
        if self.peers.is_empty() {
            let way_out = if self.admin {
                "; `dotset invite NAME` adds one"
            } else {
                ""
            };
            return vec![format!("No other device is known yet{way_out}.")];
        }
        let heading = ["DEVICE", "STATE", "VERSION", "ADDRESS", "ROUND TRIP"].map(String::from);
        table(
            &[heading]
                .into_iter()
                .chain(self.peers.iter().map(DeviceReply::row))
                .collect::<Vec<_>>(),
        )
    }
}

impl DeviceReply {
    fn state(&self) -> String {
        let problem = self.problem.as_ref().map(|problem| problem.code.as_str());
        let reach = match (&self.via, self.last_seen_ms) {
            _ if self.blocked => "blocked".into(),
            _ if self.connected && self.disk_failing == Some(true) => "connected".into(),
            _ if self.in_sync => "in sync".into(),
            _ if self.connected => format!(
                "out of sync for {}",
                span(Duration::from_millis(self.out_of_sync_ms.unwrap_or(0)))
            ),
            _ if problem == Some("revoked") => "revoked".into(),
            (Some(via), _) => format!("reached through {via}"),
            (None, Some(at)) => format!("not heard from since {}", moment(at)),
            (None, None) if problem == Some("connecting") => "connecting".into(),
            (None, None) => "not connected".into(),
        };
        let failing = [(self.disk_failing, "disk"), (self.hook_failing, "hook")];
        let failing = failing
            .iter()
            .filter(|(is_failing, _)| *is_failing == Some(true));
        failing.fold(reach, |state, (_, part)| format!("{state}, {part} failing"))
    }

    fn row(&self) -> [String; 5] {
        let round_trip = self
            .round_trip_us
            .filter(|_| self.connected)
            .map(|micros| format!("{:.1} ms", micros as f64 / 1000.0));
        [
            format!(
                "{}{}",
                self.name,
                self.grant.as_ref().map_or("", |_| " (guest)")
            ),
            self.state(),
            self.version.clone().unwrap_or_default(),
            self.address.clone().unwrap_or_default(),
            round_trip.unwrap_or_default(),
        ]
    }

    fn troubles(&self) -> impl Iterator<Item = String> {
        const HARMLESS: [&str; 5] = [
            "connecting",
            "revoked",
            "guest_away",
            "not_neighbour",
            "indirect",
        ];
        let problem = self.problem.as_ref().filter(|problem| {
            self.needs_attention != Some(false) && !HARMLESS.contains(&&*problem.code)
        });
        let problem = problem.map(ToString::to_string);
        let disk = (self.disk_failing == Some(true)).then(|| {
            "its disk is failing, so it refuses writes and keeps others' in memory only; `dotset status` there says why".into()
        });
        let hook = (self.hook_failing == Some(true)).then(|| {
            "a mirror or another hook is failing there; `dotset status` there says which".into()
        });
        let blocked = self.blocked.then(|| {
            "a fault cuts the link; run `dotset faults off` on whichever end set it".into()
        });
        let clock = self.clock_ahead_ms.map(|ahead| {
            let (gap, way) = (span(Duration::from_millis(ahead.unsigned_abs())), if ahead > 0 { "ahead of" } else { "behind" });
            format!("its clock is {gap} {way} this one, so members expire at different moments: set both by NTP")
        });
        let refused = (self.refused > 0).then(|| {
            let pause = if self.backing_off {
                ", and its writes are ignored for a while"
            } else {
                ""
            };
            format!(
                "refused {} beyond its grant or its quota{pause}; if this goes on, revoke it",
                count(self.refused, "write")
            )
        });
        [problem, disk, hook, blocked, clock, refused]
            .into_iter()
            .flatten()
            .map(|trouble| format!("{}: {trouble}", self.name))
    }
}

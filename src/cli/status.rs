//! `status`: the answer to "why is this not syncing?".

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use dotset::{FaultSpec, Grant, faults::FaultCounts};
use indicatif::HumanBytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::Explained,
    directory::Directory,
    output::{count, print_json, print_lines, span, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
pub struct StatusReply {
    name: String,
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
}

pub fn run(dir: &Directory, Args { json }: Args) -> Result<()> {
    let status: Value = dir.open()?.call(json!({ "op": "status" }))?;
    if json {
        return print_json(&status);
    }
    let status = StatusReply::deserialize(status)?;
    let troubles = status
        .troubles()
        .iter()
        .map(|trouble| format!("! {trouble}"))
        .collect();
    let paragraphs: Vec<_> = [status.own_lines(), status.device_lines(), troubles]
        .into_iter()
        .filter(|lines| !lines.is_empty())
        .collect();
    print_lines(paragraphs.join(&String::new()))
}

impl StatusReply {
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
        problems.any(|problem| problem.code == "not_neighbour")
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
        let heading = ["DEVICE", "STATE", "ADDRESS", "ROUND TRIP"].map(String::from);
        table(
            &[heading]
                .into_iter()
                .chain(self.peers.iter().map(DeviceReply::row))
                .collect::<Vec<_>>(),
        )
    }
}

impl DeviceReply {
    fn row(&self) -> [String; 4] {
        let state = match self.out_of_sync_ms {
            _ if self.blocked => "blocked".into(),
            _ if !self.connected => self.expected_absence().unwrap_or("not connected").into(),
            _ if self.in_sync => "in sync".into(),
            apart => format!(
                "out of sync for {}",
                span(Duration::from_millis(apart.unwrap_or(0)))
            ),
        };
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
            state,
            self.address.clone().unwrap_or_default(),
            round_trip.unwrap_or_default(),
        ]
    }

    /// Why it is not connected, if that is nothing to mend.
    fn expected_absence(&self) -> Option<&'static str> {
        match self.problem.as_ref()?.code.as_str() {
            "connecting" => Some("connecting"),
            "revoked" => Some("revoked"),
            "guest_away" => Some("not connected"),
            "not_neighbour" => Some("reached through others"),
            _ => None,
        }
    }

    fn troubles(&self) -> impl Iterator<Item = String> {
        let problem = self
            .problem
            .as_ref()
            .filter(|_| self.expected_absence().is_none());
        let problem = problem.map(ToString::to_string);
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
        [problem, blocked, clock, refused]
            .into_iter()
            .flatten()
            .map(|trouble| format!("{}: {trouble}", self.name))
    }
}

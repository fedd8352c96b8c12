//! `status`: the answer to "why is this not syncing?".

use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;

use super::{
    advice,
    directory::Directory,
    jobs,
    output::{even_if_unread, moment, print_json, print_lines, span},
};
use crate::{
    crdt::Role,
    faults::FaultCounts,
    net::Problem,
    socket::{DeviceReply, InviteReply, StatusReply, request},
    words::{count, table},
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

/// Returns false if `--check` finds that something needs attention.
pub fn run(dir: &Directory, Args { json, check }: Args) -> Result<bool> {
    let status = dir.open()?.call(request::Status {})?;
    even_if_unread(match json {
        true => print_json(&status),
        false => print_lines(lines(&status)),
    })?;
    Ok(!(check && status.needs_attention))
}

fn lines(status: &StatusReply) -> Vec<String> {
    let others = status.peers.iter().flat_map(|device| &device.jobs);
    let all_jobs: Vec<_> = status.jobs.iter().chain(others).collect();
    let troubles = troubles(status)
        .into_iter()
        .chain(jobs::troubles(&all_jobs, &status.name));
    let troubles = troubles.map(|trouble| format!("! {trouble}")).collect();
    let mut paragraphs = vec![
        own_lines(status),
        device_lines(status),
        invite_lines(status),
        jobs::lines(&all_jobs),
        troubles,
    ];
    paragraphs.retain(|lines| !lines.is_empty());
    paragraphs.join(&String::new())
}

/// A sentence for each thing that stands in the way of syncing.
pub fn troubles(status: &StatusReply) -> Vec<String> {
    let mut troubles = Vec::new();
    if status.listen.is_none() {
        troubles.push(
            "no peer is running on the network, so nothing syncs: start `dotset serve`".into(),
        );
    }
    troubles.extend(
        status
            .disk_error
            .iter()
            .map(|error| format!("the disk is failing, and writes are refused: {error}")),
    );
    if status.catching_up && !status.peers.is_empty() {
        troubles.push(not_caught_up(status));
    }
    if status.taken_back > 0 {
        troubles.push(format!(
            "members refused {} of this guest, for being beyond its quota or its grant",
            count(status.taken_back, "entry")
        ));
    }
    if status.overdue {
        troubles.push("expired entries are kept until another device's clock agrees with this one; if this clock is right, `dotset sweep` retires them".into());
    }
    troubles.extend(status.notices.iter().map(advice::explained));
    troubles.extend(status.peers.iter().flat_map(device_troubles));
    if !status.fault_spec.is_off() {
        troubles.push(format!(
            "faults are on ({}); `dotset faults off` ends them",
            status.fault_spec
        ));
    }
    if status.conflicts > 0 {
        troubles.push(format!(
            "{} over a dot, which only a bug can cause: see the peer's log",
            count(status.conflicts, "conflict")
        ));
    }
    troubles
}

fn not_caught_up(status: &StatusReply) -> String {
    let trouble = "this device has not yet caught up with another, so its sets may lack members";
    // To be in sync with a member that had caught up would have ended the wait.
    let mut neighbours = status
        .peers
        .iter()
        .filter(|device| device.connected)
        .peekable();
    match neighbours.peek().is_some() && neighbours.all(|device| device.in_sync) {
        true => format!(
            "{trouble}; no neighbour is known to have the group's sets either: start a device that has them or, if none is left, run `dotset assume-caught-up` on a member"
        ),
        false => trouble.into(),
    }
}

/// How far a large catch-up has come.
pub fn fetching(device: &DeviceReply) -> Option<String> {
    let entries = count(device.fetched_entries? as u64, "entry");
    Some(format!(
        "catching up with {}: {entries} so far",
        device.name
    ))
}

fn own_lines(status: &StatusReply) -> Vec<String> {
    let role = match &status.grant {
        Some(grant) => format!(" (guest: {grant})"),
        None if status.admin => " (may invite and revoke)".into(),
        None => String::new(),
    };
    let mut rows = vec![
        ["device".into(), format!("{}{role}", status.name)],
        ["group".into(), status.group.clone()],
        [
            "data".into(),
            format!(
                "{}, digest {}",
                count(status.entries as u64, "entry"),
                status.digest
            ),
        ],
        ["version".into(), status.version.clone()],
    ];
    if status.roaming {
        rows.push(["roaming".into(), "its absence needs no attention".into()]);
    }
    if status.unsent {
        rows.push([
            "unsent".into(),
            "writes that no other device is known to have".into(),
        ]);
    }
    let fetching = status.peers.iter().find_map(fetching);
    rows.extend(fetching.map(|it| {
        [
            "progress".into(),
            format!("{it}, which show once all have come"),
        ]
    }));
    if let Some(listen) = &status.listen {
        let traffic = format!(
            "{} sent, {} received",
            HumanBytes(status.bytes_sent),
            HumanBytes(status.bytes_received)
        );
        rows.extend([
            ["listening".into(), listen.to_string()],
            ["traffic".into(), traffic],
        ]);
    }
    if status.faults != FaultCounts::default() {
        let FaultCounts {
            dropped,
            duplicated,
            delayed,
            replayed,
            blocked,
            ..
        } = status.faults;
        let counts = format!(
            "{dropped} dropped, {duplicated} duplicated, {delayed} delayed, {replayed} replayed, {blocked} blocked"
        );
        rows.push(["faults".into(), counts]);
    }
    table(&rows)
}

fn device_lines(status: &StatusReply) -> Vec<String> {
    if status.peers.is_empty() {
        let way_out = if status.admin && status.invites.is_empty() {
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
            .chain(status.peers.iter().map(row))
            .collect::<Vec<_>>(),
    )
}

fn invite_lines(status: &StatusReply) -> Vec<String> {
    let row = |invite: &InviteReply| {
        let rights = match (&invite.grant, invite.role) {
            (Some(grant), _) => format!("guest: {grant}"),
            (None, Role::Admin) => "admin".into(),
            (None, _) => "member".into(),
        };
        [invite.name.to_string(), moment(invite.expires_ms), rights]
    };
    let heading = ["UNUSED INVITE", "EXPIRES", "RIGHTS"].map(String::from);
    let heading = (!status.invites.is_empty()).then_some(heading);
    table(&Vec::from_iter(
        heading.into_iter().chain(status.invites.iter().map(row)),
    ))
}

fn state(device: &DeviceReply) -> String {
    let problem = device.simple_problem();
    let reach = match (&device.via, device.last_seen_ms) {
        _ if device.blocked => "blocked".into(),
        _ if device.connected && device.disk_failing == Some(true) => "connected".into(),
        _ if device.in_sync => "in sync".into(),
        _ if device.connected => format!(
            "out of sync for {}",
            span(Duration::from_millis(device.out_of_sync_ms.unwrap_or(0)))
        ),
        _ if problem == Some(Problem::Revoked) => "revoked".into(),
        (Some(via), _) => format!("reached through {via}"),
        (None, Some(at)) => format!("not heard from since {}", moment(at)),
        (None, None) if problem == Some(Problem::Connecting) => "connecting".into(),
        (None, None) => "not connected".into(),
    };
    match device.disk_failing {
        Some(true) => format!("{reach}, disk failing"),
        _ => reach,
    }
}

fn row(device: &DeviceReply) -> [String; 5] {
    let round_trip = device
        .round_trip_us
        .filter(|_| device.connected)
        .map(|micros| format!("{:.1} ms", micros as f64 / 1000.0));
    [
        format!(
            "{}{}",
            device.name,
            match (device.role, device.roaming) {
                (Some(Role::Guest), true) => " (guest, roaming)",
                (Some(Role::Guest), false) => " (guest)",
                (Some(Role::Admin), true) => " (admin, roaming)",
                (Some(Role::Admin), false) => " (admin)",
                (_, true) => " (roaming)",
                (_, false) => "",
            }
        ),
        state(device),
        device.version.clone().unwrap_or_default(),
        device.address.map_or(String::new(), |at| at.to_string()),
        round_trip.unwrap_or_default(),
    ]
}

fn device_troubles(device: &DeviceReply) -> impl Iterator<Item = String> {
    let is_harmless = device.simple_problem().is_some_and(|it| it.is_harmless());
    let problem = device
        .problem
        .as_ref()
        .filter(|_| device.needs_attention && !is_harmless);
    let problem = problem.map(advice::explained);
    let disk = (device.disk_failing == Some(true)).then(|| {
            "its disk is failing, so it refuses writes and keeps others' in memory only; `dotset status` there says why".into()
        });
    let blocked = device
        .blocked
        .then(|| "a fault cuts the link; run `dotset faults off` on whichever end set it".into());
    let clock = device.clock_ahead_ms.map(|ahead| {
            let (gap, way) = (span(Duration::from_millis(ahead.unsigned_abs())), if ahead > 0 { "ahead of" } else { "behind" });
            format!("its clock is {gap} {way} this one, so members expire at different moments: set both by NTP")
        });
    let refused = (device.refused > 0).then(|| {
        let pause = if device.backing_off {
            ", and its writes are ignored for a while"
        } else {
            ""
        };
        format!(
            "refused {} beyond its grant or its quota{pause}; if this goes on, revoke it",
            count(device.refused, "write")
        )
    });
    let holdback = device.holdback.as_ref().map(advice::explained);
    [problem, holdback, disk, blocked, clock, refused]
        .into_iter()
        .flatten()
        .map(|trouble| format!("{}: {trouble}", device.name))
}

//! What the peer knows, in the protocol's words. A field may be added here, and never changed.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

use super::JsonMember;
use crate::{
    crdt::{LiveMark, MarkKind, Policy, SetSummary, Timestamp},
    peer::{DeviceStatus, Peer, Set, Status},
};

const PROTOCOL: u32 = 1;

pub(super) fn hello(peer: &Peer) -> Value {
    let dir = peer.dir().and_then(|dir| std::path::absolute(dir).ok());
    json!({
        "protocol": PROTOCOL,
        "version": env!("CARGO_PKG_VERSION"),
        "name": peer.name(),
        "dir": dir.as_ref().and_then(|dir| dir.to_str()),
    })
}

pub(super) fn set(set: &SetSummary) -> Value {
    json!({
        "set": set.id.to_string(),
        "name": set.id.name(),
        "policy": set.id.policy().map(Policy::name),
        "members": set.members,
        "entries": set.entries,
    })
}

pub(super) fn inspection(set: &Set<[u8]>, member: JsonMember) -> Value {
    let (contains, marks) = set.peer.read(|replica| {
        (
            replica.contains(set.id(), &member.0),
            replica.marks(set.id(), &member.0),
        )
    });
    json!({
        "set": set.id().to_string(),
        "member": member,
        "contains": contains,
        "marks": marks.iter().map(mark).collect::<Vec<_>>(),
    })
}

fn mark(LiveMark { dot, mark }: &LiveMark) -> Value {
    json!({
        "dot": dot.to_string(),
        "kind": match mark.kind {
            MarkKind::Add => "add",
            MarkKind::Remove => "remove",
        },
        "first": mark.first,
        "expires_ms": mark.deadline,
    })
}

pub(super) fn status(status: &Status) -> Value {
    json!({
        "name": status.name,
        "group": status.group.to_string(),
        "admin": status.admin,
        "listen": status.listen,
        "digest": status.digest.to_string(),
        "entries": status.entries,
        "bytes_sent": status.bytes_sent,
        "bytes_received": status.bytes_received,
        "udp_bytes_sent": status.udp_bytes_sent,
        "conflicts": status.conflicts,
        "unclosed_passes": status.unclosed_passes,
        "overdue": status.overdue,
        "catching_up": status.catching_up,
        "fault_spec": status.fault_spec,
        "faults": status.faults,
        "disk_error": status.disk_error,
        "notices": status.notices.iter().map(explained).collect::<Vec<_>>(),
        "peers": status.peers.iter().map(device).collect::<Vec<_>>(),
    })
}

fn device(device: &DeviceStatus) -> Value {
    let now = Timestamp::from(SystemTime::now());
    let ahead = |clock: Timestamp| millis(clock.since(now)) - millis(now.since(clock));
    json!({
        "name": device.name,
        "connected": device.connected,
        "in_sync": device.in_sync,
        "out_of_sync_ms": device.out_of_sync_for.map(millis),
        "address": device.address,
        "round_trip_us": device.round_trip.map(|time| time.as_micros() as u64),
        "problem": device.problem.as_ref().map(explained),
        "blocked": device.blocked,
        "clock_ahead_ms": device.differing_clock.map(ahead),
    })
}

/// A problem or a notice. Only its kind is promised, so its other fields stay free to change.
fn explained(trouble: &(impl Serialize + ToString)) -> Value {
    let fields = json!(trouble);
    let mut explained = json!({ "code": fields["kind"], "message": trouble.to_string() });
    if let Some(problem) = fields.get("problem") {
        explained["cause"] = problem["kind"].clone();
    }
    explained
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

//! What the peer knows, in the protocol's words. A field may be added here, and never changed.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use serde_json::{Value, json};

use super::{JsonMember, request::Item};
use crate::{
    crdt::{Attributed, MarkKind, Member, Policy, SetId, SetSummary, Stamp, Timestamp},
    peer::{DeviceStatus, Peer, Status, VERSION},
};

const PROTOCOL: u32 = 1;

pub(super) fn hello(peer: &Peer) -> Value {
    let dir = peer.dir().and_then(|dir| std::path::absolute(dir).ok());
    json!({
        "protocol": PROTOCOL,
        "version": VERSION,
        "name": peer.name(),
        "dir": dir.as_ref().and_then(|dir| dir.to_str()),
    })
}

pub(super) fn set(set: &SetSummary) -> Value {
    json!({
        "set": set.id.to_string(),
        "name": set.id.name(),
        "policy": set.id.policy().map_or("map", Policy::name),
        "members": set.members,
        "entries": set.entries,
    })
}

pub(super) fn inspection(
    set: &SetId,
    member: JsonMember,
    contains: bool,
    mut entries: Vec<Attributed>,
) -> Value {
    // A key's winner comes first, and a member's marks stay in dot order.
    entries.sort_by_key(|live| Reverse(live.entry.put().map(|put| (put.order, live.dot))));
    json!({
        "set": set.to_string(),
        "member": member,
        "contains": contains,
        "marks": entries.into_iter().filter_map(mark).collect::<Vec<_>>(),
    })
}

fn mark(live: Attributed) -> Option<Value> {
    let mut fields = json!({ "dot": live.dot.to_string() });
    if let Some(put) = live.entry.put() {
        (fields["kind"], fields["order"]) = ("put".into(), put.order.into());
        fields["value"] = json!(JsonMember(Member::new(put.value)));
    } else {
        let mark = live.entry.mark()?;
        let kind = match mark.kind {
            MarkKind::Add => "add",
            MarkKind::Remove => "remove",
        };
        (fields["kind"], fields["first"]) = (kind.into(), mark.first.into());
    }
    let EntryRow {
        by,
        at_ms,
        expires_ms,
        note,
        ..
    } = entry(live)?;
    (fields["by"], fields["at_ms"]) = (json!(by), json!(at_ms));
    (fields["expires_ms"], fields["note"]) = (json!(expires_ms), json!(note));
    Some(fields)
}

#[derive(Serialize)]
pub(super) struct EntryRow {
    pub member: JsonMember,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<JsonMember>,
    pub by: Option<Arc<str>>,
    at_ms: Option<Timestamp>,
    expires_ms: Option<Timestamp>,
    note: Option<String>,
}

impl Item for EntryRow {
    fn size(&self) -> usize {
        self.member.size()
            + self.value.as_ref().map_or(0, Item::size)
            + self.note.as_ref().map_or(0, String::len)
    }
}

pub(super) fn entry(
    Attributed {
        entry, by, stamp, ..
    }: Attributed,
) -> Option<EntryRow> {
    let claim = entry.claim()?;
    Some(EntryRow {
        member: JsonMember(Member::new(claim.subject)),
        value: claim.value().map(Member::new).map(JsonMember),
        by: by.map(|author| author.name),
        at_ms: stamp.as_ref().map(Stamp::at),
        expires_ms: claim.deadline,
        note: stamp.as_ref().and_then(Stamp::note).map(String::from),
    })
}

pub(super) fn status(status: &Status) -> Value {
    let role = match (&status.grant, status.admin) {
        (Some(_), _) => crate::crdt::Role::Guest,
        (None, true) => crate::crdt::Role::Admin,
        (None, false) => crate::crdt::Role::Member,
    };
    json!({
        "name": status.name,
        "version": status.version,
        "needs_attention": status.needs_attention,
        "role": role,
        "grant": status.grant,
        "taken_back": status.taken_back,
        "group": status.group.to_string(),
        "admin": status.admin,
        "listen": status.listen,
        "digest": status.digest.to_string(),
        "entries": status.entries,
        "bytes_sent": status.bytes_sent,
        "bytes_received": status.bytes_received,
        "udp_bytes_sent": status.udp_bytes_sent,
        "conflicts": status.conflicts,
        "stale_pushes": status.stale_pushes,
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
        "role": device.role,
        "grant": device.grant,
        "refused": device.refused,
        "backing_off": device.backing_off,
        "connected": device.connected,
        "in_sync": device.in_sync,
        "out_of_sync_ms": device.out_of_sync_for.map(millis),
        "address": device.address,
        "round_trip_us": device.round_trip.map(|time| time.as_micros() as u64),
        "problem": device.problem.as_ref().map(explained),
        "blocked": device.blocked,
        "via": device.via,
        "last_seen_ms": device.last_seen,
        "version": device.version,
        "disk_failing": device.disk_failing,
        "hook_failing": device.hook_failing,
        "needs_attention": device.needs_attention,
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

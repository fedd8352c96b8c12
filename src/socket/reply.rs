//! What the peer answers. A field may be added here, and never changed.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    failure::Failure,
    json::{JsonMember, JsonPair, Record, Size},
};
use crate::{
    crdt::Timestamp,
    device::{DeviceName, Grant},
    faults::FaultSpec,
};

/// One line of a reply. The last is `Ok` or `Error`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The request's [answer](super::request::Call::Answer).
    Ok(serde_json::Value),
    Error(Failure),
    Warning(Warning),
    Progress {
        done: usize,
        total: usize,
    },
    Members(Vec<JsonMember>),
    Pairs(Vec<JsonPair>),
    Entries(Vec<Entry>),
    Records(Vec<Record>),
    Sets(Vec<SetSummary>),
    /// The members or pairs just before this are the whole set.
    Snapshot(Count),
    Added(JsonMember),
    Put(JsonPair),
    Removed(JsonMember),
    Change(Box<Change>),
    Gap(Gap),
    /// The next part of the file, in base64.
    Backup(String),
}

#[derive(Serialize, Deserialize)]
pub struct Warning {
    pub code: WarningCode,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    Revoked,
    Clock,
    OtherPolicy,
    NoSuchSet,
    NoSuchDevice,
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub version: String,
    pub name: DeviceName,
    pub dir: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Done {}

#[derive(Serialize, Deserialize)]
pub struct Count {
    pub count: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Removed {
    pub count: usize,
    pub absent: usize,
    /// With `mine`, how many other devices keep in the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Replaced {
    pub added: usize,
    pub removed: usize,
    pub kept: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Imported {
    pub count: usize,
    pub added: usize,
    pub removed: usize,
    pub expired: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Presence {
    pub contains: bool,
}

/// A key's winning value, and all its concurrent ones, the winner first.
#[derive(Serialize, Deserialize)]
pub struct Values {
    pub value: Option<JsonMember>,
    pub values: Vec<JsonMember>,
}

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub set: String,
    pub member: JsonMember,
    pub contains: bool,
    pub marks: Vec<Mark>,
}

/// One entry of the member that is inspected.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub dot: String,
    #[serde(flatten)]
    pub kind: MarkKind,
    pub by: Option<Arc<str>>,
    pub at_ms: Option<Timestamp>,
    pub expires_ms: Option<Timestamp>,
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MarkKind {
    Add { first: bool },
    Remove { first: bool },
    Put { value: JsonMember, order: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub member: JsonMember,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<JsonMember>,
    pub by: Option<Arc<str>>,
    pub at_ms: Option<Timestamp>,
    pub expires_ms: Option<Timestamp>,
    pub note: Option<String>,
}

impl Size for Entry {
    fn size(&self) -> usize {
        self.member.size()
            + self.value.as_ref().map_or(0, Size::size)
            + self.note.as_ref().map_or(0, String::len)
    }
}

#[derive(Serialize, Deserialize)]
pub struct SetSummary {
    pub set: String,
    pub name: String,
    pub policy: String,
    pub members: usize,
    pub entries: usize,
}

impl Size for SetSummary {
    fn size(&self) -> usize {
        self.set.len() + self.name.len()
    }
}

/// One change in the history.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub at_ms: Timestamp,
    pub set: String,
    pub member: JsonMember,
    pub change: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<JsonMember>,
    pub expires_ms: Option<Timestamp>,
    pub by: Option<DeviceName>,
    pub via: Option<DeviceName>,
    pub note: Option<String>,
}

/// A time of which the history knows nothing.
#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub from_ms: Option<Timestamp>,
    pub until_ms: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Undone {
    pub retired: usize,
    pub restored: usize,
    pub left: usize,
    pub unattributed: usize,
    pub neighbours: BTreeSet<DeviceName>,
    pub from_first_sync: usize,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize, Deserialize)]
pub struct BackedUp {
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Synced {
    pub synced: Vec<DeviceName>,
    pub disk_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct FaultsInForce {
    pub spec: FaultSpec,
    pub unknown_devices: Vec<DeviceName>,
}

#[derive(Serialize, Deserialize)]
pub struct Invited {
    pub invite: String,
    /// Whether the name was in use already.
    pub known: bool,
    pub grant: Option<Grant>,
}

//! What the peer answers. A field may be added here, and never changed.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    failure::Failure,
    json::{JsonMember, JsonPair, Record, Size},
};
use crate::{
    crdt::{Kind, Member, Timestamp},
    device::{DeviceName, Grant},
    faults::FaultSpec,
    trust::Rotation,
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
    Rivals(Rivals),
    /// The changes since the last such line or snapshot are whole batches.
    BatchEnd {},
    /// The set that the next `standings` are of.
    Set(String),
    Standings(Vec<Standing>),
    Change(Box<Change>),
    Gap(Gap),
    /// The next part of the file, in base64.
    Backup(String),
}

/// For each `Name { fields }`, makes a struct that is a JSON object with those fields.
macro_rules! objects {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attr:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            $($(#[$attr])* pub $field: $type,)*
        }
    )*};
}

objects! {
    Warning { code: WarningCode, message: String }
    Greeting { protocol: u32, version: String, name: DeviceName, dir: Option<String> }
    Done {}
    Count { count: usize }
    Removed {
        count: usize,
        absent: usize,
        /// With `mine`, how many other devices keep in the set.
        #[serde(skip_serializing_if = "Option::is_none")]
        remaining: Option<usize>,
    }
    Replaced { added: usize, removed: usize, kept: usize }
    Imported { count: usize, added: usize, removed: usize, expired: usize }
    /// `rivals` are the kinds that devices declared at once, which leave it none.
    DeclaredKind { kind: Option<Kind>, rivals: Vec<Kind> }
    Presence { contains: bool }
    Matched { members: Vec<JsonMember> }
    /// A key's winning value, and all its concurrent ones, the winner first.
    Values { value: Option<JsonMember>, values: Vec<JsonMember> }
    /// A key's concurrent values beside the one that wins.
    Rivals { key: JsonMember, values: Vec<JsonMember> }
    Inspection { set: String, member: JsonMember, contains: bool, marks: Vec<Mark> }
    /// One entry of the member that is inspected.
    Mark {
        dot: String,
        #[serde(flatten)]
        kind: MarkKind,
        by: Option<Arc<str>>,
        at_ms: Option<Timestamp>,
        expires_ms: Option<Timestamp>,
        note: Option<String>,
    }
    Entry {
        member: JsonMember,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<JsonMember>,
        by: Option<Arc<str>>,
        at_ms: Option<Timestamp>,
        expires_ms: Option<Timestamp>,
        note: Option<String>,
    }
    /// What a member's entries amount to.
    #[derive(Default)]
    Standing {
        member: JsonMember,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<JsonMember>,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_ms: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        beyond_grant: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gone: bool,
    }
    SetSummary { set: String, name: String, policy: String, kind: Option<Kind>, members: usize, entries: usize }
    /// One change in the history.
    Change {
        at_ms: Timestamp,
        set: String,
        member: JsonMember,
        change: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<JsonMember>,
        expires_ms: Option<Timestamp>,
        by: Option<DeviceName>,
        via: Option<DeviceName>,
        note: Option<String>,
    }
    /// A time of which the history knows nothing.
    Gap { from_ms: Option<Timestamp>, until_ms: Timestamp, one_guest: bool }
    ClockStep { at_ms: Timestamp, by_ms: i64 }
    Undone {
        retired: usize,
        restored: usize,
        left: usize,
        unattributed: usize,
        neighbours: BTreeSet<DeviceName>,
        maybe_removed: usize,
        maybe_shared: usize,
        from_first_sync: usize,
        of_unknown_age: usize,
        maybe_in_gap: usize,
        gaps: Vec<Gap>,
        clock_steps: Vec<ClockStep>,
    }
    BackedUp { bytes: usize }
    Synced { synced: Vec<DeviceName>, disk_error: Option<String> }
    FaultsInForce { spec: FaultSpec, unknown_devices: Vec<DeviceName> }
    Invited {
        invite: String,
        /// Whether the name was in use already.
        known: bool,
        grant: Option<Grant>,
        /// What replacing an admin's key did.
        rotation: Option<Rotation>,
    }
    CheckedInvite {
        /// Whether a start with the invite would change the device.
        needed: bool,
    }
    Revoked {
        /// What revoking an admin did.
        rotation: Option<Rotation>,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    Revoked,
    Clock,
    OtherPolicy,
    NoSuchSet,
    NoSuchDevice,
    BeyondGrant,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MarkKind {
    Add { first: bool },
    Remove { first: bool },
    Put { value: JsonMember, order: u64 },
}

impl Rivals {
    pub fn new(key: &Member, values: &[Member]) -> Self {
        Self {
            key: JsonMember(key.clone()),
            values: values.iter().cloned().map(JsonMember).collect(),
        }
    }
}

impl Size for Entry {
    fn size(&self) -> usize {
        self.member.size()
            + self.value.as_ref().map_or(0, Size::size)
            + self.note.as_ref().map_or(0, String::len)
    }
}

impl Size for Standing {
    fn size(&self) -> usize {
        self.member.size() + self.value.as_ref().map_or(0, Size::size)
    }
}

impl Size for SetSummary {
    fn size(&self) -> usize {
        self.set.len() + self.name.len()
    }
}

//! What a client can ask, and what each request is answered with.
//!
//! Unknown fields are refused: were a misspelt `ttl_ms` skipped, a ban would last for ever.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    json::{JsonMember, JsonPair, Record, Size},
    reply,
    status::{JobsReply, SparedReply, StatusReply},
};
use crate::{
    crdt::{self, Timestamp},
    device::{self, DeviceName},
    sync::{JobKind, JobState},
    trust::Rotation,
};

/// One kind of request.
pub trait Call: Into<Request> {
    /// What the `ok` that ends its reply holds.
    type Answer: Serialize + DeserializeOwned;
}

/// The names of some devices.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a device's name, or a list of them")]
pub enum Devices {
    One(String),
    Several(Vec<String>),
}

/// For each `Op { fields } -> Answer`, makes a struct that is a [`Call`], and its case of [`Request`].
macro_rules! requests {
    ($($op:ident { $($(#[$serde:meta])? $field:ident: $type:ty),* $(,)? } -> $answer:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        #[serde(tag = "op", rename_all = "snake_case", expecting = "an object with an op")]
        pub enum Request {
            $($op($op),)*
            #[serde(other)]
            Unknown,
        }

        $(
            #[derive(Default, Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            pub struct $op {
                $($(#[$serde])? pub $field: $type,)*
            }

            impl From<$op> for Request {
                fn from(request: $op) -> Self {
                    Self::$op(request)
                }
            }

            impl Call for $op {
                type Answer = $answer;
            }
        )*
    };
}

requests! {
    Hello {} -> reply::Greeting;

    Add {
        set: String,
        members: Vec<JsonMember>,
        ttl_ms: Option<NonZeroU64>,
        note: Option<String>,
        #[serde(default)] more: bool,
    } -> reply::Count;
    Put {
        set: String,
        pairs: Vec<JsonPair>,
        ttl_ms: Option<NonZeroU64>,
        note: Option<String>,
        #[serde(default)] more: bool,
    } -> reply::Count;
    Remove {
        set: String,
        members: Vec<JsonMember>,
        #[serde(default)] mine: bool,
        note: Option<String>,
        #[serde(default)] more: bool,
    } -> reply::Removed;
    RemoveBy { set: String, by: String } -> reply::Count;
    Replace {
        set: String,
        members: Option<Vec<JsonMember>>,
        pairs: Option<Vec<JsonPair>>,
        max_remove: Option<usize>,
        max_remove_percent: Option<f64>,
        always_allow: Option<usize>,
        note: Option<String>,
        #[serde(default)] dry_run: bool,
        #[serde(default)] more: bool,
    } -> reply::Replaced;
    Import {
        records: Vec<Record>,
        note: Option<String>,
        #[serde(default)] dry_run: bool,
        #[serde(default)] more: bool,
    } -> reply::Imported;
    Clear { set: String } -> reply::Replaced;
    Drop { set: String } -> reply::Count;
    Sweep {} -> reply::Count;
    Kind { set: String, kind: Option<crdt::Kind>, #[serde(default)] if_none: bool } -> reply::DeclaredKind;

    Contains { set: String, member: JsonMember } -> reply::Presence;
    Matches {
        set: String,
        kind: Option<crdt::Kind>,
        members: Vec<JsonMember>,
        #[serde(default)] more: bool,
    } -> reply::Matched;
    Get { set: String, key: JsonMember } -> reply::Values;
    Inspect { set: String, member: JsonMember } -> reply::Inspection;
    List { set: String, prefix: Option<JsonMember> } -> reply::Count;
    Entries { set: String, by: Option<String>, prefix: Option<JsonMember> } -> reply::Count;
    Watch { set: String } -> reply::Done;
    Standings { sets: Vec<String>, #[serde(default)] follow: bool } -> reply::Done;
    Sets {} -> reply::Count;
    Export { sets: Option<Vec<String>> } -> reply::Count;

    Log {
        #[serde(default)] since_ms: Timestamp,
        until_ms: Option<Timestamp>,
        set: Option<String>,
        member: Option<JsonMember>,
        by: Option<Devices>,
        via: Option<Devices>,
        #[serde(default)] follow: bool,
    } -> reply::Count;
    Undo {
        since_ms: Timestamp,
        until_ms: Option<Timestamp>,
        set: Option<String>,
        member: Option<JsonMember>,
        by: Option<Devices>,
        via: Option<Devices>,
        #[serde(default)] dry_run: bool,
    } -> reply::Undone;

    Status {} -> StatusReply;
    Job {
        kind: JobKind,
        name: String,
        sets: Vec<String>,
        #[serde(default)] except: Vec<String>,
        state: JobState,
        failure: Option<String>,
    } -> reply::Done;
    EndJob { name: String } -> reply::Done;
    Jobs {} -> JobsReply;
    Spared {} -> SparedReply;
    Backup {} -> reply::BackedUp;
    BackupSaved {} -> reply::Done;
    Wait { peers: Option<usize>, timeout_ms: Option<u64> } -> reply::Synced;
    AssumeCaughtUp {} -> reply::Done;
    Faults { spec: String } -> reply::FaultsInForce;
    Invite {
        name: String,
        #[serde(default)] admin: bool,
        #[serde(default)] replace: bool,
        #[serde(default)] member: bool,
        grant: Option<device::Grant>,
        expires_in_ms: Option<NonZeroU64>,
        #[serde(default)] offline: bool,
    } -> reply::Invited;
    CancelInvites { name: String } -> reply::Count;
    CheckInvite { invite: String } -> reply::CheckedInvite;
    Grant { name: String, grant: device::Grant } -> reply::Done;
    Revoke { name: String, #[serde(default)] unseen: bool } -> reply::Revoked;
    Rotate {
        #[serde(default)] keep: Vec<DeviceName>,
        #[serde(default)] drop: Vec<DeviceName>,
        ca: Option<String>,
        ca_key: Option<String>,
        #[serde(default)] dry_run: bool,
    } -> Rotation;
    Forget { name: String } -> reply::Done;
}

/// A further line of a write that said `"more": true`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    members: Option<Vec<JsonMember>>,
    pairs: Option<Vec<JsonPair>>,
    records: Option<Vec<Record>>,
    #[serde(default)]
    pub more: bool,
}

impl Part {
    /// Its items, unless it lacks their field or has another kind's.
    pub fn into_items<T: Item>(mut self) -> Option<Vec<T>> {
        let items = T::field_of(&mut self).take();
        items.filter(|_| self.members.is_none() && self.pairs.is_none() && self.records.is_none())
    }
}

/// What a write holds many of.
pub trait Item: Size + Serialize + Sized {
    /// The field that lists them, in the request and in each [`Part`].
    const FIELD: &str;

    fn field_of(part: &mut Part) -> &mut Option<Vec<Self>>;
}

impl Item for JsonMember {
    const FIELD: &str = "members";

    fn field_of(part: &mut Part) -> &mut Option<Vec<Self>> {
        &mut part.members
    }
}

impl Item for JsonPair {
    const FIELD: &str = "pairs";

    fn field_of(part: &mut Part) -> &mut Option<Vec<Self>> {
        &mut part.pairs
    }
}

impl Item for Record {
    const FIELD: &str = "records";

    fn field_of(part: &mut Part) -> &mut Option<Vec<Self>> {
        &mut part.records
    }
}

/// For the fuzzer: decodes a request and encodes it again. No part of the API.
pub fn recode_request(json: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&serde_json::from_slice::<Request>(json).ok()?).ok()
}

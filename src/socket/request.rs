//! What a client can ask.
//!
//! Unknown fields are refused: were a misspelt `ttl_ms` skipped, a ban would last for ever.

use std::num::NonZeroU64;

use serde::{Deserialize, de::DeserializeOwned};

use super::{JsonMember, JsonPair, Record};
use crate::crdt::Timestamp;

#[derive(Deserialize)]
#[serde(
    tag = "op",
    rename_all = "snake_case",
    deny_unknown_fields,
    expecting = "an object with an op"
)]
pub(super) enum Request {
    Hello {},
    Add(Add),
    Put(Put),
    Remove(Remove),
    Replace(Replace),
    Import(Import),
    Clear {
        set: String,
    },
    Drop {
        set: String,
    },
    Entries {
        set: String,
        by: Option<String>,
        prefix: Option<JsonMember>,
    },
    Contains {
        set: String,
        member: JsonMember,
    },
    Inspect {
        set: String,
        member: JsonMember,
    },
    Get {
        set: String,
        key: JsonMember,
    },
    List {
        set: String,
        prefix: Option<JsonMember>,
    },
    Watch {
        set: String,
    },
    Log(Log),
    Undo(Undo),
    Sweep {},
    Sets {},
    Export {
        sets: Option<Vec<String>>,
    },
    Status {},
    Hook {
        failure: Option<String>,
    },
    Backup {},
    Wait {
        peers: Option<usize>,
        timeout_ms: Option<u64>,
    },
    Faults {
        spec: String,
    },
    Invite {
        name: String,
        #[serde(default)]
        admin: bool,
        #[serde(default)]
        replace: bool,
        #[serde(default)]
        member: bool,
        grant: Option<crate::Grant>,
    },
    Revoke {
        name: String,
        #[serde(default)]
        unseen: bool,
    },
    Forget {
        name: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Add {
    pub set: String,
    pub members: Vec<JsonMember>,
    pub ttl_ms: Option<NonZeroU64>,
    pub note: Option<String>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Put {
    pub set: String,
    pub pairs: Vec<JsonPair>,
    pub ttl_ms: Option<NonZeroU64>,
    pub note: Option<String>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Remove {
    #[serde(default)]
    pub mine: bool,
    pub set: String,
    pub members: Vec<JsonMember>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Replace {
    pub set: String,
    pub members: Option<Vec<JsonMember>>,
    pub pairs: Option<Vec<JsonPair>>,
    pub max_remove: Option<usize>,
    pub max_remove_percent: Option<f64>,
    pub note: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Import {
    pub records: Vec<Record>,
    pub note: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Log {
    #[serde(default)]
    pub since_ms: Timestamp,
    pub set: Option<String>,
    pub by: Option<String>,
    pub via: Option<String>,
    #[serde(default)]
    pub follow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Undo {
    pub since_ms: Timestamp,
    pub set: Option<String>,
    pub by: Option<String>,
    pub via: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
}

/// One line's worth of a write that may take many.
pub(super) trait Part: DeserializeOwned {
    type Item: Item;

    /// Its items, and whether another line follows.
    fn open(self) -> (Vec<Self::Item>, bool);
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MemberPart {
    pub members: Vec<JsonMember>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordPart {
    pub records: Vec<Record>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PairPart {
    pub pairs: Vec<JsonPair>,
    #[serde(default)]
    pub more: bool,
}

impl Part for PairPart {
    type Item = JsonPair;

    fn open(self) -> (Vec<JsonPair>, bool) {
        (self.pairs, self.more)
    }
}

impl Part for MemberPart {
    type Item = JsonMember;

    fn open(self) -> (Vec<JsonMember>, bool) {
        (self.members, self.more)
    }
}

impl Part for RecordPart {
    type Item = Record;

    fn open(self) -> (Vec<Record>, bool) {
        (self.records, self.more)
    }
}

/// What a [`Part`] can hold.
pub(super) trait Item {
    /// The bytes of its member, or of its key and value.
    fn size(&self) -> usize;
}

impl Item for JsonMember {
    fn size(&self) -> usize {
        self.0.len()
    }
}

impl Item for JsonPair {
    fn size(&self) -> usize {
        self.key.size() + self.value.size()
    }
}

impl Item for Record {
    fn size(&self) -> usize {
        self.0.member.len() + self.0.value().map_or(0, <[u8]>::len)
    }
}

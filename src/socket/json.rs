//! Members and writes as JSON.

use std::{fmt, sync::Arc};

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, value::MapAccessDeserializer},
};

use crate::{
    crdt::{
        Action, Attributed, InvalidSetId, Kind, Member, SetId, SetPattern, Stamp, Timestamp, Write,
    },
    peer::to_json,
};

/// A member as JSON: a string, or `{"hex": "ff00"}` for bytes that are not UTF-8.
///
/// It also reads `{"json": VALUE}`, as the member that a [typed set](crate::Peer::typed) would
/// store for that value.
#[derive(Clone)]
pub struct JsonMember(pub Member);

impl Default for JsonMember {
    fn default() -> Self {
        Self(Member::new(""))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoded {
    Hex(String),
    Json(serde_json::Value),
}

impl Serialize for JsonMember {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_str() {
            Some(text) => serializer.serialize_str(text),
            None => Encoded::Hex(HEX.encode(&self.0)).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for JsonMember {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrBytes).map(Self)
    }
}

struct TextOrBytes;

impl<'de> de::Visitor<'de> for TextOrBytes {
    type Value = Member;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a member: a string, {"hex": "..."} or {"json": ...}"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Member, E> {
        Ok(Member::new(text))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Member, A::Error> {
        match Encoded::deserialize(MapAccessDeserializer::new(map))? {
            Encoded::Hex(hex) => (HEX.decode(hex.as_bytes()).map(Member::new))
                .map_err(|error| de::Error::custom(format_args!("bad hex: {error}"))),
            Encoded::Json(value) => to_json(&value).map_err(de::Error::custom),
        }
    }
}

/// A key of a map with its value, as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonPair {
    pub key: JsonMember,
    pub value: JsonMember,
}

impl From<(Member, Member)> for JsonPair {
    fn from((key, value): (Member, Member)) -> Self {
        Self {
            key: JsonMember(key),
            value: JsonMember(value),
        }
    }
}

/// The id for `NAME`, `NAME:POLICY` or `NAME:map`, as the `set` of a request or a record has it.
pub fn parse_set(spelling: &str) -> Result<SetId, InvalidSetId> {
    Ok(spelling.parse::<SetPattern>()?.as_set().clone())
}

/// A write as JSON, which is one line of `dotset export`.
///
/// It has `set` and `member`, and at most one of `expires_ms` and `"removed": true`. In a map, the
/// member is the key, and a put has a `value`. A set's kind is a record with only `set` and `kind`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "RecordFields", try_from = "RecordFields")]
pub struct Record {
    pub write: Write,
    pub provenance: Provenance,
}

/// Who made an exported entry, when and why, as far as that is known.
#[derive(Clone, Default)]
pub struct Provenance {
    pub by: Option<Arc<str>>,
    pub at: Option<Timestamp>,
    pub note: Option<String>,
}

impl Record {
    /// The record that makes an entry like `live` again.
    pub fn repeating(live: Attributed) -> Option<Self> {
        let stamp = live.stamp.as_ref();
        Some(Self {
            write: Write::repeating(&live.entry)?,
            provenance: Provenance {
                by: live.by.map(|author| author.name),
                at: stamp.map(Stamp::at),
                note: stamp.and_then(Stamp::note).map(String::from),
            },
        })
    }
}

impl From<Write> for Record {
    fn from(write: Write) -> Self {
        let provenance = Provenance::default();
        Self { write, provenance }
    }
}

/// An unknown field is refused, since to skip it could change what the record means.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a set and a member")]
struct RecordFields {
    set: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<JsonMember>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<JsonMember>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_ms: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at_ms: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl From<Record> for RecordFields {
    fn from(Record { write, provenance }: Record) -> Self {
        let (expires_ms, removed) = match write.action {
            Action::Add => (None, false),
            Action::AddUntil(deadline) => (Some(deadline), false),
            _ => (None, true),
        };
        let kind = write.kind();
        Self {
            set: kind.map_or_else(|| write.set.to_string(), |_| write.set.name().into()),
            kind,
            value: write.value().map(Member::new).map(JsonMember),
            member: kind.is_none().then_some(JsonMember(write.member)),
            expires_ms,
            removed,
            by: provenance.by,
            at_ms: provenance.at,
            note: provenance.note,
        }
    }
}

impl TryFrom<RecordFields> for Record {
    type Error = Box<dyn std::error::Error>;

    fn try_from(fields: RecordFields) -> Result<Self, Self::Error> {
        let action = match (fields.expires_ms, fields.removed) {
            (None, false) => Action::Add,
            (Some(deadline), false) => Action::AddUntil(deadline),
            (None, true) => Action::Remove,
            (Some(_), true) => return Err("a record cannot both expire and be removed".into()),
        };
        let set = parse_set(&fields.set)?;
        let write = match (fields.member, fields.kind) {
            (Some(member), None) => Write::planned(&set, member.0, action),
            (None, Some(kind)) if action == Action::Add && !set.is_map() => {
                Write::declare(&set, kind)
            }
            _ => return Err("a record has a member, or else only a set and its kind".into()),
        };
        let write = match (fields.value, write.set.is_map() && !fields.removed) {
            (Some(value), true) => write.with_value(value.0),
            (None, false) => write,
            _ => {
                return Err("a record has a value exactly when it puts a key into NAME:map".into());
            }
        };
        let provenance = Provenance {
            by: fields.by,
            at: fields.at_ms,
            note: fields.note,
        };
        Ok(Self { write, provenance })
    }
}

/// One of the many items of a line, which counts towards the limits on lines and memory.
pub trait Size {
    /// The bytes of its parts that have no fixed length.
    fn size(&self) -> usize;
}

impl Size for JsonMember {
    fn size(&self) -> usize {
        self.0.len()
    }
}

impl Size for JsonPair {
    fn size(&self) -> usize {
        self.key.size() + self.value.size()
    }
}

impl Size for Record {
    fn size(&self) -> usize {
        let Provenance { by, note, .. } = &self.provenance;
        self.write.member.len()
            + self.write.value().map_or(0, <[u8]>::len)
            + by.as_deref().map_or(0, str::len)
            + note.as_deref().map_or(0, str::len)
    }
}

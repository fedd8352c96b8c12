//! Members and writes as JSON.

use std::fmt;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, value::MapAccessDeserializer},
};

use crate::{
    crdt::{Action, Member, Timestamp, Write},
    peer::codec,
};

/// A member as JSON: a string, or `{"hex": "ff00"}` for bytes that are not UTF-8.
///
/// It also reads `{"json": VALUE}`, as the member that a [typed set](crate::Peer::typed) would
/// store for that value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonMember(pub Member);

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
            Encoded::Json(value) => codec::to_json(&value).map_err(de::Error::custom),
        }
    }
}

/// A write as JSON, which is one line of `dotset export`.
///
/// It has `set` and `member`, and at most one of `expires_ms` and `"removed": true`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "RecordFields", try_from = "RecordFields")]
pub struct Record(pub Write);

/// An unknown field is refused, since to skip it could change what the record means.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a set and a member")]
struct RecordFields {
    set: String,
    member: JsonMember,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_ms: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    removed: bool,
}

impl From<Record> for RecordFields {
    fn from(
        Record(Write {
            set,
            member,
            action,
            ..
        }): Record,
    ) -> Self {
        let (expires_ms, removed) = match action {
            Action::Add => (None, false),
            Action::AddUntil(deadline) => (Some(deadline), false),
            _ => (None, true),
        };
        Self {
            set: set.to_string(),
            member: JsonMember(member),
            expires_ms,
            removed,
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
        Ok(Self(Write::planned(
            &fields.set.parse()?,
            fields.member.0,
            action,
        )))
    }
}

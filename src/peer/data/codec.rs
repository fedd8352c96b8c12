//! Between a typed set's values and the bytes of its members.

use serde::{Serialize, de::DeserializeOwned};

use crate::{crdt::Member, peer::Error};

/// A member that is not of its set's type, or a key or value that is not of its map's: another program, or another version, wrote it.
///
/// It syncs like any other. To remove it, use [`Set::as_bytes`](crate::Set::as_bytes).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the member {member:?} does not decode: {cause}")]
#[non_exhaustive]
pub struct Undecodable {
    /// The member as it is stored, or the key.
    pub member: Member,
    /// What is wrong with it.
    pub cause: String,
}

pub(super) struct Codec<T: ?Sized + ToOwned> {
    encode: fn(&T) -> Result<Member, String>,
    decode: fn(&[u8]) -> Result<T::Owned, String>,
    pub respell: Respell,
}

/// What a codec would write for the value that it reads from these bytes, if it reads one.
pub(crate) type Respell = fn(Member) -> Option<Member>;

impl Codec<[u8]> {
    pub const BYTES: Self = Self {
        encode: |bytes| Ok(Member::new(bytes)),
        decode: |bytes| Ok(bytes.to_vec()),
        respell: Some,
    };
}

impl Codec<str> {
    pub const TEXT: Self = Self {
        encode: |text| Ok(Member::new(text)),
        decode: |bytes| {
            str::from_utf8(bytes)
                .map(String::from)
                .map_err(|error| error.to_string())
        },
        respell: |text| text.as_str().is_some().then_some(text),
    };
}

impl<T: Clone + Serialize + DeserializeOwned> Codec<T> {
    pub const JSON: Self = Self {
        encode: to_readable_json,
        decode: from_json,
        respell: |json| from_json::<T>(&json).is_ok().then_some(json),
    };

    /// For a map's values, which are never looked up, and so need no single spelling.
    pub const LENIENT_JSON: Self = Self {
        encode: |value| {
            let json = to_json(value)?;
            read_json::<T>(&json).map_err(would_not_read_back)?;
            Ok(json)
        },
        decode: read_json,
        respell: |json| to_json(&read_json::<T>(&json).ok()?).ok(),
    };
}

/// A value that does not read back would be acknowledged, and then left out of every read.
fn to_readable_json<T: Serialize + DeserializeOwned>(value: &T) -> Result<Member, String> {
    let member = to_json(value)?;
    from_json::<T>(&member).map_err(would_not_read_back)?;
    Ok(member)
}

fn would_not_read_back(cause: String) -> String {
    format!("it would not read back ({cause})")
}

fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| error.to_string())
}

/// Compact, with sorted keys, so that equal values are equal bytes whatever a map's order.
pub(crate) fn to_json<T: Serialize>(value: &T) -> Result<Member, String> {
    let mut json = serde_json::to_value(value).map_err(|error| error.to_string())?;
    json.sort_all_objects();
    Ok(Member::new(json.to_string()))
}

/// A value that would be written as other bytes could be listed, yet never found or removed.
fn from_json<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let value = read_json(bytes)?;
    match to_json(&value)? {
        written if *written == *bytes => Ok(value),
        written => Err(format!("this type writes that value as {written:?}")),
    }
}

impl<T: ?Sized + ToOwned> Codec<T> {
    pub fn encode(&self, value: &T) -> Result<Member, Error> {
        (self.encode)(value).map_err(Error::Unencodable)
    }

    pub fn decode(&self, member: &Member) -> Result<T::Owned, Undecodable> {
        (self.decode)(member).map_err(|cause| Undecodable {
            member: member.clone(),
            cause,
        })
    }

    pub fn decode_all(&self, members: Vec<Member>) -> (Vec<T::Owned>, Vec<Undecodable>) {
        partition_decoded(members.into_iter().map(|member| self.decode(&member)))
    }
}

/// Separates what decoded from what did not.
pub(super) fn partition_decoded<T>(
    results: impl ExactSizeIterator<Item = Result<T, Undecodable>>,
) -> (Vec<T>, Vec<Undecodable>) {
    let (mut values, mut undecodable) = (Vec::with_capacity(results.len()), Vec::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => undecodable.push(error),
        }
    }
    (values, undecodable)
}

impl<T: ?Sized + ToOwned> Clone for Codec<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized + ToOwned> Copy for Codec<T> {}

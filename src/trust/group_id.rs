//! A group's id, and the hash that makes it.

use std::fmt;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Names a group: a hash of its first authority's public key. It is no secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId([u8; 16]);

impl GroupId {
    /// The id as bytes.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

/// Names an authority, by a hash of its public key. The first one's is the group's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AuthorityId(GroupId);

impl AuthorityId {
    /// `key_info` is the authority's SubjectPublicKeyInfo, as DER.
    pub(super) fn of_key(key_info: &[u8]) -> Self {
        Self(GroupId(short_hash(key_info)))
    }

    pub(super) fn first_of(group: GroupId) -> Self {
        Self(group)
    }

    pub(super) fn as_group(self) -> GroupId {
        self.0
    }
}

/// The text is not a [`GroupId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a group id is 32 hex digits, in lower case")]
#[non_exhaustive]
pub struct InvalidGroupId;

impl std::str::FromStr for GroupId {
    type Err = InvalidGroupId;

    fn from_str(hex: &str) -> Result<Self, InvalidGroupId> {
        let bytes = HEXLOWER.decode(hex.as_bytes()).or(Err(InvalidGroupId))?;
        bytes.try_into().map(Self).or(Err(InvalidGroupId))
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&HEXLOWER.encode(&self.0))
    }
}

impl fmt::Debug for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GroupId({self})")
    }
}

impl Serialize for GroupId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for GroupId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(Self);
        }
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// The first `N` bytes of the SHA-256 of `bytes`.
pub(super) fn short_hash<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    std::array::from_fn(|index| hash.as_ref()[index])
}

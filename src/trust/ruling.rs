//! What the authority signs beside certificates.

use serde::{Deserialize, Serialize};

use super::{
    Access, DeviceKey, Error, GroupId,
    authority::{Authority, Signer},
    blob::Blob,
};
use crate::device::{DeviceName, Grant};

/// The authority's word on one device. The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ruling {
    /// Shuts a name out for good.
    Revoked(DeviceName),
    /// Makes the key the successor of every earlier key of its name. Its id is empty while the
    /// device has yet to make it.
    Replaced(DeviceKey),
    /// A guest's whole grant, for each of its keys whose generation is below `serial`. With
    /// a serial of 0 it only tells the last grant of a guest that a hand-over did not keep.
    Granted {
        name: DeviceName,
        serial: u64,
        grant: Grant,
    },
    /// The key has these rights, whatever its certificate says and whichever authority signed that.
    Admitted { key: DeviceKey, access: Access },
    /// A guest had this key before a hand-over, so its writes may go on. It lets nobody connect.
    EarlierKey(DeviceKey),
}

impl Ruling {
    pub fn name(&self) -> &DeviceName {
        match self {
            Self::Revoked(name) | Self::Granted { name, .. } => name,
            Self::Replaced(key) | Self::Admitted { key, .. } | Self::EarlierKey(key) => &key.name,
        }
    }

    /// The prefix keeps this from being mistaken for anything else that the key signs.
    pub(super) fn statement(&self, group: GroupId) -> Vec<u8> {
        use crate::crdt::encode;
        let (kind, fields) = match self {
            Self::Revoked(name) => ("revocation", name.as_str().into()),
            Self::Replaced(key) => ("replacement", encode(key)),
            Self::Granted {
                name,
                serial,
                grant,
            } => ("grant", encode(&(name, serial, grant))),
            Self::Admitted { key, access } => ("admission", encode(&(key, access))),
            Self::EarlierKey(key) => ("earlier key", encode(key)),
        };
        statement(kind, group, &fields)
    }
}

pub(super) fn statement(kind: &str, group: GroupId, fields: &[u8]) -> Vec<u8> {
    let prefix = format!("dotset {kind} 1\0");
    [prefix.as_bytes(), &group.to_bytes(), fields].concat()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignedRuling {
    pub ruling: Ruling,
    pub signature: Blob,
    /// From the authority before a hand-over. A device that is shut out never hears of the
    /// hand-over, so only this proves to it that it is.
    pub earlier_signature: Option<Blob>,
}

impl SignedRuling {
    pub fn new(ruling: Ruling, group: GroupId, signer: &Signer) -> Result<Self, Error> {
        Ok(Self {
            signature: signer.sign(&ruling.statement(group))?,
            earlier_signature: None,
            ruling,
        })
    }

    pub(super) fn is_from(&self, group: GroupId, authority: &Authority) -> bool {
        authority.has_signed(&self.ruling.statement(group), &self.signature)
    }

    /// The ruling as it was before the hand-over, if it was made then.
    fn earlier(&self) -> Option<Self> {
        Some(Self {
            ruling: self.ruling.clone(),
            signature: self.earlier_signature.clone()?,
            earlier_signature: None,
        })
    }
}

/// The proof that a device may not connect: its revocation, or the replacements that void its key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exclusion(pub Vec<SignedRuling>);

impl Exclusion {
    pub fn is_of(&self, name: &DeviceName) -> bool {
        self.0.iter().any(|each| each.ruling.name() == name)
    }

    /// Each ruling under each of its signatures.
    pub(super) fn forms(&self) -> impl Iterator<Item = SignedRuling> {
        (self
            .0
            .iter()
            .flat_map(|it| [Some(it.clone()), it.earlier()]))
        .flatten()
    }

    pub fn is_revocation(&self) -> bool {
        (self.0.iter()).any(|each| matches!(each.ruling, Ruling::Revoked(_)))
    }
}

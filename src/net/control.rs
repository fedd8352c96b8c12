//! What devices say to each other beside the sync stream: control messages, and why a connection
//! was closed.

use std::net::SocketAddr;

use quinn::{ApplicationClose, VarInt};
use serde::{Deserialize, Serialize};

use crate::{
    device::Grant,
    sync::FleetMessage,
    trust::{
        AuthorityId, Barred, Certificate, Exclusion, Forgetting, JoinAnswer, JoinRequest, Record,
        Records, SignedRuling, address::Contact,
    },
};

/// The most of a reason that is sent or kept, in characters.
const MAX_REASON: usize = 200;

/// Drawn afresh each time a peer starts, to tell two that run under one name apart.
pub(super) type RunId = [u8; 8];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hello {
    pub run: RunId,
    /// Rises with each hello of a run, so that both sides agree which connection is the newer.
    pub serial: u64,
    pub addresses: Vec<SocketAddr>,
    /// The sender's authorities after the first.
    pub successors: Vec<AuthorityId>,
    /// The sender's own, for a receiver that has heard of a hand-over and not of all that it kept.
    pub admission: Option<SignedRuling>,
}

/// One frame of the control stream. The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ControlMessage {
    Hello(Hello),
    Record(Record),
    /// The records since the last of these are merged together. It has the sender's authorities
    /// after the first.
    EndOfRecords(Vec<AuthorityId>),
    Contact(Contact),
    /// The sender's own addresses have changed.
    Moved(Vec<SocketAddr>),
    /// The sender has met another peer that runs under the receiver's name.
    Twin,
    /// The grant under which the sender is about to open a guest's link.
    Grant(Grant),
    Forgetting(Forgetting),
    /// From a guest, before its first `EndOfRecords`.
    EarlierKey(Certificate),
    Fleet(FleetMessage),
    /// For the admin that made the invite. The answer repeats the number.
    JoinRequest(u64, JoinRequest),
    JoinAnswer(u64, JoinAnswer),
}

impl ControlMessage {
    pub fn from_records(records: Records) -> impl Iterator<Item = Self> {
        let end = Self::EndOfRecords(records.successors);
        records.records.into_iter().map(Self::Record).chain([end])
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("control messages hold nothing that postcard refuses")
    }

    pub fn decode(frame: &[u8]) -> Result<Self, postcard::Error> {
        postcard::from_bytes(frame)
    }
}

/// Why a connection is closed. It travels as QUIC's application code and reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Farewell {
    Leaving,
    /// There is another connection between the same two peers, or none was wanted.
    Redundant,
    Evicted,
    /// Carries the proof, so that nobody has to take the closer's word.
    Excluded(Exclusion),
    /// The closer keeps another peer that runs under the receiver's name.
    Twin,
    Misbehaved(String),
    /// The receiver speaks only an older protocol. It travels as `Misbehaved`, whose text every
    /// version shows in its status.
    OlderVersion,
    /// The receiver's key is from an earlier authority, and the closer does not know it as kept.
    NotKept,
    /// The two follow different successors of one authority.
    Rival,
}

impl From<Barred> for Farewell {
    fn from(barred: Barred) -> Self {
        match barred {
            Barred::Excluded(proof) => Self::Excluded(proof),
            Barred::NotKept => Self::NotKept,
        }
    }
}

impl Farewell {
    pub fn misbehaved(reason: &str) -> Self {
        Self::Misbehaved(shortened(reason))
    }

    pub fn encode(&self) -> (VarInt, Vec<u8>) {
        let (code, reason) = match self {
            Self::Leaving => (0, Vec::new()),
            Self::Redundant => (1, Vec::new()),
            Self::Evicted => (2, Vec::new()),
            Self::Excluded(proof) => (3, crate::crdt::encode(proof)),
            Self::Twin => (4, Vec::new()),
            Self::Misbehaved(reason) => (5, reason.clone().into_bytes()),
            Self::OlderVersion => (
                5,
                b"this device runs an older version of dotset: upgrade it".into(),
            ),
            Self::NotKept => (6, Vec::new()),
            Self::Rival => (7, Vec::new()),
        };
        (VarInt::from_u32(code), reason)
    }

    pub fn decode(close: &ApplicationClose) -> Self {
        match close.error_code.into_inner() {
            1 => Self::Redundant,
            2 => Self::Evicted,
            // A long proof is cut to fit a packet.
            3 => postcard::from_bytes(&close.reason).map_or(Self::NotKept, Self::Excluded),
            4 => Self::Twin,
            5 => Self::misbehaved(&String::from_utf8_lossy(&close.reason)),
            6 => Self::NotKept,
            7 => Self::Rival,
            _ => Self::Leaving,
        }
    }
}

pub(super) fn shortened(reason: &str) -> String {
    reason.chars().take(MAX_REASON).collect()
}

/// For the fuzzer: decodes a frame of the control stream, and encodes it again.
pub fn recode_control(frame: &[u8]) -> Option<Vec<u8>> {
    Some(ControlMessage::decode(frame).ok()?.encode())
}

/// The same for a farewell. The first byte is the close code, and the rest the reason.
pub fn recode_farewell(bytes: &[u8]) -> Option<Vec<u8>> {
    let (&code, reason) = bytes.split_first()?;
    let close = ApplicationClose {
        error_code: code.into(),
        reason: reason.to_vec().into(),
    };
    let (code, reason) = Farewell::decode(&close).encode();
    Some([vec![code.into_inner() as u8], reason].concat())
}

//! What devices say to each other beside the sync stream: control messages, and why a connection
//! was closed.

use std::net::SocketAddr;

use quinn::{ApplicationClose, VarInt};
use serde::{Deserialize, Serialize};

use crate::{
    sync::FleetMessage,
    trust::{
        EarlierKey, Exclusion, Forgetting, Gossip, KnownAccess, Replacement, Revocation,
        address::Contact,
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
}

/// One frame of the control stream. The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ControlMessage {
    Hello(Hello),
    Revocation(Revocation),
    /// The sender has passed on every revocation and replacement that it knew of, so data may flow.
    Ready,
    Contact(Contact),
    /// The sender's own addresses have changed.
    Moved(Vec<SocketAddr>),
    /// The sender has met another peer that runs under the receiver's name.
    Twin,
    Replacement(Replacement),
    Forgetting(Forgetting),
    Access(KnownAccess),
    Fleet(FleetMessage),
    /// From a guest, before `Ready`.
    EarlierKey(EarlierKey),
}

impl ControlMessage {
    /// Those that go before `Ready`, and the rest.
    pub fn from_gossip(gossip: Gossip) -> (Vec<Self>, Vec<Self>) {
        let first = gossip.revocations.into_iter().map(Self::Revocation);
        // A name must be known as a guest by the time that it is listed.
        let later = gossip.access.into_iter().map(Self::Access);
        let later = later.chain(gossip.contacts.into_iter().map(Self::Contact));
        let first = first.chain(gossip.replacements.into_iter().map(Self::Replacement));
        let later = later.chain(gossip.forgettings.into_iter().map(Self::Forgetting));
        (first.collect(), later.collect())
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
            Self::Excluded(Exclusion::Revoked(proof)) => {
                (3, ControlMessage::Revocation(proof.clone()).encode())
            }
            Self::Twin => (4, Vec::new()),
            Self::Misbehaved(reason) => (5, reason.clone().into_bytes()),
            Self::OlderVersion => (
                5,
                b"this device runs an older version of dotset: upgrade it".into(),
            ),
            Self::Excluded(Exclusion::Replaced(proof)) => {
                (6, postcard::to_stdvec(proof).unwrap_or_default())
            }
        };
        (VarInt::from_u32(code), reason)
    }

    pub fn decode(close: &ApplicationClose) -> Self {
        match close.error_code.into_inner() {
            1 => Self::Redundant,
            2 => Self::Evicted,
            3 => match ControlMessage::decode(&close.reason) {
                Ok(ControlMessage::Revocation(proof)) => Self::Excluded(Exclusion::Revoked(proof)),
                _ => Self::Leaving,
            },
            4 => Self::Twin,
            5 => Self::misbehaved(&String::from_utf8_lossy(&close.reason)),
            6 => postcard::from_bytes(&close.reason).map_or(Self::Leaving, |proof| {
                Self::Excluded(Exclusion::Replaced(proof))
            }),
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

//! Cutting a long message into frames, and putting it together again.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use xxhash_rust::xxh3::xxh3_64;

use super::{Message, Part};
use crate::crdt::DecodeError;

/// The longest message that is sent. One link's unfinished messages may take twice that.
pub(in crate::sync) const MAX_MESSAGE: usize = 8 << 20;
const MAX_UNFINISHED: usize = 64;
/// An unfinished message is dropped once none of its parts has come for this long.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// The most that a part takes beside its bytes.
const FRAMING: usize = 22;

pub(in crate::sync) fn into_frames(message: Vec<u8>, frame_bytes: usize) -> Vec<Vec<u8>> {
    if message.len() <= frame_bytes {
        return vec![message];
    }
    let (of, pieces) = (xxh3_64(&message), message.chunks(frame_bytes - FRAMING));
    let count = pieces.len() as u32;
    let part = |(index, bytes): (u32, &[u8])| Part {
        of,
        index,
        count,
        bytes: bytes.into(),
    };
    (0..)
        .zip(pieces)
        .map(|piece| Message::Part(part(piece)).encode())
        .collect()
}

struct Unfinished {
    of: u64,
    parts: BTreeMap<u32, Vec<u8>>,
    bytes: usize,
    grew_at: Duration,
}

/// The messages of which some parts have come on one link, the latest last.
#[derive(Default)]
pub(in crate::sync) struct Parts(VecDeque<Unfinished>);

impl Parts {
    /// Returns the message if `part` completes it.
    pub fn take(&mut self, part: Part, now: Duration) -> Result<Option<Message>, DecodeError> {
        let known = self.0.iter().position(|message| message.of == part.of);
        let mut message = known
            .and_then(|at| self.0.remove(at))
            .unwrap_or(Unfinished {
                of: part.of,
                parts: BTreeMap::new(),
                bytes: 0,
                grew_at: now,
            });
        message.parts.entry(part.index).or_insert_with(|| {
            (message.bytes, message.grew_at) = (message.bytes + FRAMING + part.bytes.len(), now);
            part.bytes
        });
        if message.parts.len() < part.count as usize {
            self.0.push_back(message);
            while self.0.len() > MAX_UNFINISHED || self.bytes() > 2 * MAX_MESSAGE {
                self.0.pop_front();
            }
            return Ok(None);
        }
        let whole = message.parts.into_values().collect::<Vec<_>>().concat();
        match Message::decode(&whole) {
            _ if xxh3_64(&whole) != part.of => Err(DecodeError::Invalid("parts that do not fit")),
            Ok(Message::Part(_) | Message::Blocked(_)) => {
                Err(DecodeError::Invalid("a part of a part"))
            }
            decoded => decoded.map(Some),
        }
    }

    /// When the latest unfinished message last grew.
    pub fn grew_at(&self) -> Option<Duration> {
        self.0.back().map(|message| message.grew_at)
    }

    pub fn drop_old(&mut self, now: Duration) {
        self.0.retain(|message| now < message.grew_at + KEPT_FOR);
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|message| message.bytes).sum()
    }
}

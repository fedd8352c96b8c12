//! Entry points for this project's own benchmarks and fuzzers. They are no part of the API.

use std::time::Duration;

use super::{
    FRAME_HEADER, Message, Settings,
    answer::answer,
    message::Digest,
    pass::{Pass, RoundTrip},
};
use crate::crdt::{DecodeError, Replica};

/// What a repair sent, in both directions, frame headers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RepairCost {
    /// The bytes.
    pub bytes: usize,
    /// The frames.
    pub messages: usize,
}

impl RepairCost {
    fn carry(&mut self, message: &Message) -> Message {
        let frame = message.encode().expect("repair keeps within a frame");
        self.bytes += FRAME_HEADER + frame.len();
        self.messages += 1;
        Message::decode(&frame).expect("what was encoded decodes")
    }
}

/// Sends `responder`'s digest to `asker`, and if it differs, runs one whole pass.
pub fn repair(asker: &mut Replica, responder: &Replica) -> RepairCost {
    let (settings, now) = (Settings::default(), Duration::ZERO);
    let mut cost = RepairCost::default();
    let fingerprint = responder.fingerprint();
    cost.carry(&Message::Digest(Digest {
        fingerprint,
        rank: responder.rank(),
        nonce: None,
        echo: None,
        clock: None,
    }));
    if asker.fingerprint() == fingerprint {
        return cost;
    }
    let mut pass = Pass::new(now);
    // Numbers as long as a running node's.
    let mut number = u64::MAX >> 24;
    while !pass.is_done() {
        let mut window = Vec::new();
        while pass.has_new_ask() {
            number += 1;
            window.push(Message::Ask(pass.new_ask(number, asker, &settings, now)));
        }
        for ask in window {
            if let Message::Ask(ask) = cost.carry(&ask)
                && let Message::Answer(answer) =
                    cost.carry(&Message::Answer(answer(responder, &ask, &settings)))
            {
                asker.merge(&answer.delta);
                pass.handle_answer(&answer, &mut RoundTrip::default(), now)
                    .expect("the answer is honest");
            }
        }
    }
    cost
}

/// Decodes a frame's content, and does to `replica` what a peer would: merges it, or answers it.
/// Returns the frame encoded again.
pub fn receive_frame(replica: &mut Replica, frame: &[u8]) -> Result<Option<Vec<u8>>, DecodeError> {
    let message = Message::decode(frame)?;
    match &message {
        Message::Push(delta) => drop(replica.merge(delta)),
        Message::Answer(answer) => drop(replica.merge(&answer.delta)),
        Message::Ask(ask) => drop(RepairCost::default().carry(&Message::Answer(answer(
            replica,
            ask,
            &Settings::default(),
        )))),
        Message::Digest(_) | Message::Neighbours(_) | Message::Blocked(_) => {}
    }
    Ok(message.encode())
}

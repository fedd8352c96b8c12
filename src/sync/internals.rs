//! Entry points for this project's own benchmarks and fuzzers. They are no part of the API.

use std::time::Duration;

use super::{DeviceName, FRAME_HEADER, Features, Message, Node, Now, Settings};
use crate::crdt::{Replica, Writer};

/// What a repair sent, in both directions, frame headers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RepairCost {
    /// The bytes.
    pub bytes: usize,
    /// The frames.
    pub messages: usize,
}

/// Has `asker` hear `responder`'s digest, and if it differs, pull what it lacks. The cost is that
/// of one digest and the pass.
pub fn repair(asker: &mut Replica, responder: &mut Replica) -> RepairCost {
    let name: DeviceName = "other".parse().expect("it is a name");
    let (mut cost, mut digests) = (RepairCost::default(), 0);
    let mut nodes = [&mut *asker, &mut *responder].map(|replica| {
        let (now, writer) = (
            Now {
                monotonic: Duration::ZERO,
                wall: replica.time(),
            },
            replica.writer(),
        );
        let replica = std::mem::replace(replica, Replica::new(Writer::new(0)));
        let settings = Settings {
            durable: false,
            ..Settings::default()
        };
        let mut node = Node::new(replica, settings, Box::new(|| u64::MAX - 1), now);
        node.handle_connected(name.clone(), Features::OURS, now);
        (node, now, writer)
    });
    // The side with the higher rank lets some digests go by, so the one digest is heard repeatedly.
    let mut digest = None;
    while !nodes[0].0.has_caught_up() {
        let mut is_idle = true;
        for (from, to) in [(1, 0), (0, 1)] {
            let (now, then) = (nodes[from].1, nodes[to].1);
            nodes[from].0.handle_timeout(now);
            while let Some(message) = nodes[from].0.poll_transmit(&name, now) {
                match message {
                    Message::Digest(_) if from == 1 && digests == 0 => {
                        (digest, digests) = (Some(message.clone()), 1)
                    }
                    Message::Ask(_) | Message::Answer(_) => {}
                    _ => continue,
                }
                let frame = message.encode().expect("repair keeps within a frame");
                cost.bytes += FRAME_HEADER + frame.len();
                cost.messages += 1;
                is_idle = false;
                let message = Message::decode(&frame).expect("what was encoded decodes");
                nodes[to]
                    .0
                    .handle_message(&name, message, then)
                    .expect("it is honest");
            }
        }
        if let Some(digest) = digest.clone().filter(|_| is_idle) {
            let now = nodes[0].1;
            nodes[0]
                .0
                .handle_message(&name, digest, now)
                .expect("it is honest");
        }
    }
    for (replica, (node, _, writer)) in [asker, responder].into_iter().zip(nodes) {
        *replica = node.into_replica();
        replica.set_writer(writer);
    }
    cost
}

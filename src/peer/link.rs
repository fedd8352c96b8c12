//! Carries frames between the node and each neighbour's stream, through the fault layer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::Notify;
use tracing::Instrument;

use super::shared::Shared;
use crate::{
    crdt::DecodeError,
    faults::{FaultSpec, Faults, Traffic},
    net::{FrameReceiver, FrameSender, Link},
    sync::{DeviceName, FRAME_HEADER, Features, Message, Node, Now},
};

/// About the most that one task makes or merges before others get the lock and the thread.
const BURST_BYTES: usize = 32 * 1024;

/// Names one connection. A neighbour's old one may still be winding down when its new one opens.
struct LinkId {
    name: DeviceName,
    wake: Arc<Notify>,
}

/// An open connection. While either end's faults block it, the node takes it for closed.
struct Open {
    features: Features,
    wake: Arc<Notify>,
    blocked_here: bool,
    blocked_there: bool,
    /// What the other end was last told of `blocked_here`.
    told_blocked: bool,
}

impl Open {
    fn is_blocked(&self) -> bool {
        self.blocked_here || self.blocked_there
    }
}

/// What a sending task is to do next.
#[derive(Default)]
struct Outgoing {
    frames: Vec<Vec<u8>>,
    wake_at: Option<Duration>,
}

pub(super) struct Links {
    open: BTreeMap<DeviceName, Open>,
    pub faults: Faults<Vec<u8>>,
    pub bytes_sent: u64,
    pub repair_bytes: u64,
    pub bytes_received: u64,
}

impl Links {
    pub fn new(faults: Faults<Vec<u8>>) -> Self {
        Self {
            open: BTreeMap::new(),
            faults,
            bytes_sent: 0,
            repair_bytes: 0,
            bytes_received: 0,
        }
    }

    pub fn is_blocked(&self, name: &DeviceName) -> bool {
        self.faults.spec().blocks(name) || self.open.get(name).is_some_and(Open::is_blocked)
    }

    pub fn set_faults(&mut self, spec: FaultSpec, node: &mut Node, now: Now) {
        for name in self.open.keys().cloned().collect::<Vec<_>>() {
            self.change_block(&name, node, now, |open| {
                open.blocked_here = spec.blocks(&name)
            });
        }
        self.faults.set_spec(spec);
    }

    pub fn wake_senders(&self, node: &Node, now: Now) {
        for (name, open) in &self.open {
            if node.has_transmit(name) && self.faults.has_room(name, now.monotonic) {
                open.wake.notify_one();
            }
        }
    }

    fn handle_opened(&mut self, id: &LinkId, features: Features, node: &mut Node, now: Now) {
        let blocked_here = self.faults.spec().blocks(&id.name);
        let open = Open {
            features,
            wake: id.wake.clone(),
            blocked_here,
            blocked_there: false,
            told_blocked: false,
        };
        self.open.insert(id.name.clone(), open);
        self.reset(&id.name, !blocked_here, node, now);
    }

    fn handle_closed(&mut self, id: &LinkId, node: &mut Node, now: Now) {
        if self.current(id).is_some() {
            self.open.remove(&id.name);
            self.reset(&id.name, false, node, now);
        }
    }

    fn handle_message(
        &mut self,
        id: &LinkId,
        message: Message,
        bytes: usize,
        node: &mut Node,
        now: Now,
    ) -> Result<(), DecodeError> {
        if self.current(id).is_none() {
            return Ok(());
        }
        self.bytes_received += (FRAME_HEADER + bytes) as u64;
        match message {
            Message::Blocked(blocked) => {
                self.change_block(&id.name, node, now, |open| open.blocked_there = blocked)
            }
            message => node.handle_message(&id.name, message, now)?,
        }
        Ok(())
    }

    fn poll_outgoing(&mut self, id: &LinkId, node: &mut Node, now: Now) -> Outgoing {
        let Some(open) = self.current(id) else {
            return Outgoing::default();
        };
        let mut frames = Vec::new();
        if std::mem::replace(&mut open.told_blocked, open.blocked_here) != open.blocked_here {
            frames.extend(Message::Blocked(open.blocked_here).encode());
        }
        let mut made = 0;
        while made < BURST_BYTES
            && self.faults.has_room(&id.name, now.monotonic)
            && let Some(message) = node.poll_transmit(&id.name, now)
        {
            let Some(frame) = message.encode() else {
                continue;
            };
            let bytes = FRAME_HEADER + frame.len();
            made += bytes;
            let traffic = if message.is_push() {
                Traffic::push(bytes)
            } else {
                self.repair_bytes += bytes as u64;
                Traffic::repair(bytes)
            };
            self.faults.send(&id.name, frame, traffic, now.monotonic);
        }
        frames.extend(std::iter::from_fn(|| {
            self.faults.poll(&id.name, now.monotonic)
        }));
        self.bytes_sent += frames
            .iter()
            .map(|frame| (FRAME_HEADER + frame.len()) as u64)
            .sum::<u64>();
        Outgoing {
            frames,
            wake_at: self.faults.next_due(&id.name, now.monotonic),
        }
    }

    fn current(&mut self, id: &LinkId) -> Option<&mut Open> {
        self.open
            .get_mut(&id.name)
            .filter(|open| Arc::ptr_eq(&open.wake, &id.wake))
    }

    fn change_block(
        &mut self,
        name: &DeviceName,
        node: &mut Node,
        now: Now,
        change: impl FnOnce(&mut Open),
    ) {
        let Some(open) = self.open.get_mut(name) else {
            return;
        };
        let was_blocked = open.is_blocked();
        change(open);
        open.wake.notify_one();
        if open.is_blocked() != was_blocked {
            self.reset(name, was_blocked, node, now);
        }
    }

    fn reset(&mut self, name: &DeviceName, connected: bool, node: &mut Node, now: Now) {
        self.faults.forget(name);
        if let Some(open) = self.open.get(name).filter(|_| connected) {
            node.handle_connected(name.clone(), open.features, now);
        } else {
            node.handle_disconnected(name, now);
        }
    }
}

/// Hands `link` to the node, and carries its frames until it closes.
pub(super) fn start(shared: &Arc<Shared>, link: Link) {
    let Link {
        name,
        mut sender,
        mut receiver,
        control,
        span,
        features,
    } = link;
    let id = LinkId {
        name,
        wake: Arc::default(),
    };
    shared.with(|core, now| core.links.handle_opened(&id, features, &mut core.node, now));
    let peer = shared.clone();
    let carry = async move {
        tokio::select! {
            () = send(&peer, &id, &mut sender) => {}
            _ = control.closed() => {}
            outcome = receive(&peer, &id, &mut receiver) => if let Err(error) = outcome {
                control.close_for_misbehaviour(&error.to_string());
            }
        }
        peer.with(|core, now| core.links.handle_closed(&id, &mut core.node, now));
    };
    shared.spawn(carry.instrument(span));
}

async fn send(shared: &Arc<Shared>, id: &LinkId, sender: &mut FrameSender) {
    loop {
        let Outgoing { frames, wake_at } =
            shared.with(|core, now| core.links.poll_outgoing(id, &mut core.node, now));
        if !frames.is_empty() && sender.send(&frames).await.is_err() {
            return;
        }
        // Callers that are ready to write go first, so that their writes share the next frame.
        tokio::task::yield_now().await;
        match wake_at {
            Some(at) => drop(tokio::time::timeout_at(shared.instant(at), id.wake.notified()).await),
            None => id.wake.notified().await,
        }
    }
}

async fn receive(
    shared: &Arc<Shared>,
    id: &LinkId,
    receiver: &mut FrameReceiver,
) -> Result<(), DecodeError> {
    let mut merged = 0;
    while let Ok(frame) = receiver.recv().await {
        let message = Message::decode(&frame)?;
        shared.with(|core, now| {
            core.links
                .handle_message(id, message, frame.len(), &mut core.node, now)
        })?;
        merged += FRAME_HEADER + frame.len();
        if merged >= BURST_BYTES {
            merged = 0;
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

//! Carries frames between the engine and each neighbour's stream.

use std::sync::Arc;

use tokio::sync::Notify;
use tracing::Instrument;

use super::shared::Shared;
use crate::{
    crdt::DecodeError,
    net::{FrameReceiver, FrameSender, Link},
    sync::{FRAME_HEADER, LinkId, Message},
};

/// About the most that one task makes or merges before others get the lock and the thread.
const BURST_BYTES: usize = 32 * 1024;

/// Hands `link` to the engine, and carries its frames until it closes.
pub(super) fn start(shared: &Arc<Shared>, link: Link) {
    let Link {
        name,
        guest,
        own_grant,
        mut sender,
        mut receiver,
        control,
        span,
    } = link;
    if own_grant != shared.grant() {
        control.close_to_meet_again();
        return;
    }
    let wake = Arc::new(Notify::new());
    let id = shared.with(|core, now| core.open_link(name, guest, wake.clone(), now));
    let peer = shared.clone();
    let carry = async move {
        tokio::select! {
            () = send(&peer, &id, &wake, &mut sender) => {}
            _ = control.closed() => {}
            outcome = receive(&peer, &id, &mut receiver) => if let Err(error) = outcome {
                control.close_for_misbehaviour(&error.to_string());
            }
        }
        peer.with(|core, now| core.close_link(&id, now));
    };
    shared.spawn(carry.instrument(span));
}

async fn send(shared: &Arc<Shared>, id: &LinkId, wake: &Notify, sender: &mut FrameSender) {
    loop {
        wake.notified().await;
        let frames: Vec<_> = shared.with(|core, now| {
            let mut made = 0;
            let next = || {
                (made < BURST_BYTES && !core.panicked)
                    .then(|| core.engine.poll_frame(id, now))?
                    .inspect(|frame| made += frame.len())
            };
            std::iter::from_fn(next).collect()
        });
        if !frames.is_empty() && sender.send(&frames).await.is_err() {
            return;
        }
        // Callers that are ready to write go first, so that their writes share the next frame.
        tokio::task::yield_now().await;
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
        shared.with(|core, now| core.engine.handle_decoded(id, message, frame.len(), now))?;
        merged += FRAME_HEADER + frame.len();
        if merged >= BURST_BYTES {
            merged = 0;
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

//! A connection to a member, as streams of frames.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::StreamExt;
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{
    control::{ControlMessage, Farewell},
    problem::NO_ADDRESS,
};
use crate::{
    device::{DeviceName, Grant},
    sync::Guest,
    trust::address,
};

/// The address that quinn is given for both ends of a byte stream. No host has it.
pub(super) const INSIDE_STREAM: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(0, 0, 0, 1)), 1);
/// How long a goodbye is given to leave.
pub(super) const GOODBYE_TIMEOUT: Duration = Duration::from_millis(250);
/// For how long a write may wait with no data leaving, before the other side counts as not reading.
const STALL: Duration = Duration::from_secs(30);

/// The sync stream to a device that has been greeted.
///
/// At most one is live for a name: the older is closed before the newer is handed over. Dropping
/// it ends the connection.
#[derive(Debug)]
pub(crate) struct Link {
    pub name: DeviceName,
    /// `None` for a member.
    pub guest: Option<Guest>,
    /// If this device is the guest, the grant that the other end holds it to.
    pub own_grant: Option<Grant>,
    pub sender: FrameSender,
    pub receiver: FrameReceiver,
    pub control: LinkControl,
    pub span: tracing::Span,
}

/// The connection has ended. The network knows why, and dials again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection is closed")]
pub(crate) struct Closed;

/// Ends a connection, or waits for its end.
#[derive(Clone, Debug)]
pub(crate) struct LinkControl {
    pub(super) connection: Connection,
    /// quinn does not remember the reason that this side gave.
    farewell: Arc<OnceLock<Farewell>>,
    control_writes: Arc<AtomicU64>,
}

/// How a connection ended: this side said farewell, heard the other's, or neither.
#[derive(Clone, Debug)]
pub(super) enum Ending {
    Said(Farewell),
    Heard(Farewell),
    Failed(ConnectionError),
}

impl LinkControl {
    /// Both sides' status shows the reason, and the next dial waits.
    pub(crate) fn close_for_misbehaviour(&self, reason: &str) {
        self.close(Farewell::misbehaved(reason));
    }

    /// For a link whose grant has changed. The next greeting settles the new one.
    pub(crate) fn close_to_meet_again(&self) -> Closed {
        self.close(Farewell::Leaving)
    }

    pub(crate) async fn closed(&self) {
        self.connection.closed().await;
    }

    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            farewell: Arc::default(),
            control_writes: Arc::default(),
        }
    }

    /// Only the first reason counts, whichever side gave it.
    pub(super) fn close(&self, farewell: Farewell) -> Closed {
        if self.is_open() {
            let (code, reason) = self.farewell.get_or_init(|| farewell).encode();
            self.connection.close(code, &reason);
        }
        Closed
    }

    pub(super) fn is_open(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    pub(super) async fn ending(&self) -> Ending {
        match (self.connection.closed().await, self.farewell.get()) {
            (_, Some(farewell)) => Ending::Said(farewell.clone()),
            (ConnectionError::ApplicationClosed(close), _) => {
                Ending::Heard(Farewell::decode(&close))
            }
            (error, _) => Ending::Failed(error),
        }
    }

    /// Returns once no data has left for [`STALL`]. The progress of a write would not tell: a reader
    /// grants room in steps so large that on a slow link they are minutes apart.
    async fn stalled(&self) {
        const CHECKS: u32 = 30;
        // Sightings leave on the control stream all the while, a frame for each write.
        let counts = || {
            let frames = self.connection.stats().frame_tx.stream;
            (frames, self.control_writes.load(Ordering::Relaxed))
        };
        let (mut at_last_data, mut idle_checks) = ((0, 0), 0);
        while idle_checks < CHECKS {
            tokio::time::sleep(STALL / CHECKS).await;
            let (frames, writes) = counts();
            idle_checks += 1;
            if frames - at_last_data.0 > writes - at_last_data.1 {
                (at_last_data, idle_checks) = ((frames, writes), 0);
            }
        }
    }

    pub(super) fn address(&self) -> SocketAddr {
        match self.connection.remote_address() {
            INSIDE_STREAM => NO_ADDRESS,
            address => address::canonical(address),
        }
    }

    /// The sync stream and the control stream. The dialler opens them in that order, so that its
    /// hello on the second tells the other side of both.
    pub(super) async fn open_streams(&self) -> Result<(FrameStream, FrameStream), Closed> {
        // A revocation must not queue behind a first sync.
        Ok((self.next_stream(0).await?, self.next_stream(1).await?))
    }

    async fn next_stream(&self, priority: i32) -> Result<FrameStream, Closed> {
        let opened = match self.connection.side() {
            quinn::Side::Client => self.connection.open_bi().await,
            quinn::Side::Server => self.connection.accept_bi().await,
        };
        let (stream, incoming) = opened.map_err(|_| Closed)?;
        stream.set_priority(priority).map_err(|_| Closed)?;
        let mut framing = LengthDelimitedCodec::builder();
        let frames = framing.length_field_type::<u16>().new_read(incoming);
        let control = self.clone();
        let sender = FrameSender { stream, control };
        let control = self.clone();
        Ok((sender, FrameReceiver { frames, control }))
    }
}

pub(super) type FrameStream = (FrameSender, FrameReceiver);

#[derive(Debug)]
pub(crate) struct FrameSender {
    pub(super) stream: SendStream,
    control: LinkControl,
}

impl FrameSender {
    pub(super) async fn send_control(
        &mut self,
        messages: impl IntoIterator<Item = ControlMessage>,
    ) -> Result<(), Closed> {
        let frames: Vec<_> = messages.into_iter().map(|each| each.encode()).collect();
        let writes = u64::from(!frames.is_empty());
        self.control
            .control_writes
            .fetch_add(writes, Ordering::Relaxed);
        self.send(&frames).await
    }

    /// Writes the frames at once, waiting for flow control. Each holds at most 65,535 bytes.
    /// A device that has stopped reading is disconnected.
    ///
    /// Not cancel-safe: after a cancelled call, drop the link.
    pub(crate) async fn send(&mut self, frames: &[Vec<u8>]) -> Result<(), Closed> {
        let mut batch = Vec::with_capacity(frames.iter().map(|frame| 2 + frame.len()).sum());
        for frame in frames {
            let Ok(length) = u16::try_from(frame.len()) else {
                tracing::error!(bytes = frame.len(), "a frame is too long to send");
                return Err(self.control.close(Farewell::Leaving));
            };
            batch.extend_from_slice(&length.to_be_bytes());
            batch.extend_from_slice(frame);
        }
        let farewell = tokio::select! {
            biased;
            written = self.stream.write_chunk(batch.into()) => match written {
                Ok(()) => return Ok(()),
                Err(_) => Farewell::Leaving,
            },
            () = self.control.stalled() => Farewell::misbehaved("it stopped reading"),
        };
        Err(self.control.close(farewell))
    }
}

/// quinn would finish the stream instead, and a half-sent frame would look like misbehaviour.
impl Drop for FrameSender {
    fn drop(&mut self) {
        // This fails only on a stream that has ended already.
        let _ = self.stream.reset(0u32.into());
    }
}

#[derive(Debug)]
pub(crate) struct FrameReceiver {
    frames: FramedRead<RecvStream, LengthDelimitedCodec>,
    control: LinkControl,
}

impl FrameReceiver {
    pub(super) async fn recv_control(&mut self) -> Result<ControlMessage, Closed> {
        const MALFORMED: &str = "a control message was malformed";
        // Frames that are already buffered would never make this task yield.
        tokio::task::consume_budget().await;
        ControlMessage::decode(&self.recv().await?)
            .map_err(|_| self.control.close(Farewell::misbehaved(MALFORMED)))
    }

    /// The next frame. Cancel-safe.
    pub(crate) async fn recv(&mut self) -> Result<Bytes, Closed> {
        match self.frames.next().await {
            // What is still buffered from a device that this side has shut out is not wanted.
            _ if self.control.farewell.get().is_some() => Err(Closed),
            Some(Ok(frame)) => Ok(frame.freeze()),
            // The codec's own error; quinn's are resets and lost connections.
            Some(Err(error)) if error.kind() == std::io::ErrorKind::Other => Err(self
                .control
                .close(Farewell::misbehaved("a stream ended inside a frame"))),
            _ => Err(self.control.close(Farewell::Leaving)),
        }
    }
}

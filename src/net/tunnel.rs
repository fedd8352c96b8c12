//! A connection inside a byte stream that the application supplies.
//!
//! The stream carries QUIC's datagrams, each behind its length. So TLS, the two streams, the
//! reasons for closing and the timers are the same as over UDP, and the carrier needs no trust.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::FusedFuture};
use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, Endpoint, EndpointConfig, Side, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter},
    sync::mpsc::{self, error::TrySendError},
    time::timeout,
};
use tokio_util::{
    codec::LengthDelimitedCodec,
    sync::{CancellationToken, DropGuard, PollSender},
};

use super::{
    LinkControl, Problem,
    control::Farewell,
    diagnosis::refusal,
    joining,
    link::{GOODBYE_TIMEOUT, INSIDE_STREAM},
    local::Local,
    problem::NO_ADDRESS,
    session::Session,
    tls::{self, STREAM_DATAGRAM},
};
use crate::device::DeviceName;

/// Longer than over UDP, since a carrier may still be finding its way when it is handed over.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// The datagrams that may wait in each direction.
const QUEUE: usize = 16;

/// A link to another device over a byte stream, from [`Peer::connect_over`](crate::Peer::connect_over)
/// or [`Peer::accept_over`](crate::Peer::accept_over).
///
/// The peer owns the stream, so sync goes on when this is dropped.
#[derive(Clone, Debug)]
pub struct StreamLink {
    device: DeviceName,
    control: LinkControl,
}

impl StreamLink {
    /// The device at the other end, by its certificate.
    pub fn device(&self) -> &DeviceName {
        &self.device
    }

    /// Waits for the link to end, and says why. `None` means that another link to the same device
    /// has taken its place.
    pub async fn closed(&self) -> Option<Problem> {
        self.control
            .ending()
            .await
            .problem(&self.device, NO_ADDRESS)
    }

    /// Ends the link, and then drops the stream.
    pub fn close(&self) {
        self.control.close(Farewell::Leaving);
    }
}

/// Makes the handshake and the greeting over `stream`, and leaves a task to carry the rest.
pub(super) async fn open(
    local: &Arc<Local>,
    configs: &tls::Configs,
    side: Side,
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> Result<StreamLink, Problem> {
    let (session, keeps_stream) = handshake(local, configs, side, stream).await?;
    let (device, control) = (session.name().clone(), session.control.clone());
    if let Some(problem) = session.clone().start().await {
        if session.can_be_blamed() {
            local.neighbours().note_failure(&device, problem.clone());
        }
        return Err(problem);
    }
    let link = StreamLink {
        device,
        control: control.clone(),
    };
    local.spawn(async move {
        control.closed().await;
        drop(keeps_stream);
    });
    Ok(link)
}

/// The stream is carried until the guard is dropped.
pub(super) async fn handshake(
    local: &Arc<Local>,
    configs: &tls::Configs,
    side: Side,
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> Result<(Session, DropGuard), Problem> {
    let (outgoing, to_stream) = mpsc::channel(QUEUE);
    let (from_stream, incoming) = mpsc::channel(QUEUE);
    let incoming = Mutex::new(incoming);
    let socket = Arc::new(StreamSocket { outgoing, incoming });
    let configs = configs.for_stream();
    let mut config = EndpointConfig::default();
    let endpoint = (config.max_udp_payload_size(STREAM_DATAGRAM).is_ok())
        .then(|| {
            // Whichever end has yet to join calls the other, so both take calls.
            let (server, runtime) = (Some(configs.server.clone()), Arc::new(quinn::TokioRuntime));
            Endpoint::new_with_abstract_socket(config, server, socket, runtime).ok()
        })
        .flatten()
        .ok_or(Problem::NoStream)?;

    let over = CancellationToken::new();
    let carrying = carry(stream, to_stream, from_stream);
    let stop = local.stop.clone();
    (local.tasks).spawn(close_when_over(
        endpoint.clone(),
        carrying,
        over.clone(),
        stop,
    ));
    let over = over.drop_guard();

    let handshake = async {
        let call =
            |config| (endpoint.connect_with(config, INSIDE_STREAM, tls::SERVER_NAME)).or(Err(None));
        joining::ensure_joined(local, || call(configs.joining), NO_ADDRESS).await?;
        let connection = match side {
            Side::Server => next_call(local, &endpoint).await.ok_or(None)?,
            Side::Client => tokio::select! {
                connection = call(configs.client)? => connection,
                // Both ends have dialled.
                Some(Ok(_)) = next_call(local, &endpoint) => return Err(None),
            },
        };
        // One stream carries one link.
        endpoint.set_server_config(None);
        let connection = connection.map_err(|error| refusal(&error, NO_ADDRESS))?;
        Ok(Session::new(local, connection, NO_ADDRESS)?)
    };
    let session = (timeout(HANDSHAKE_TIMEOUT, handshake)
        .await
        .unwrap_or(Err(None)))
    .map_err(|refusal| refusal.unwrap_or(Problem::NoStream))?;
    Ok((session, over))
}

/// The next call that is not to join. One that is gets its answer first.
async fn next_call(
    local: &Local,
    endpoint: &Endpoint,
) -> Option<Result<quinn::Connection, quinn::ConnectionError>> {
    loop {
        match endpoint.accept().await?.await {
            Ok(connection) if tls::asks_to_join(&connection) => {
                joining::answer(local, connection).await
            }
            other => return Some(other),
        }
    }
}

/// Ends the connection with the stream or the network, and the stream once the connection is `over`.
async fn close_when_over(
    endpoint: Endpoint,
    carrying: impl Future<Output = ()>,
    over: CancellationToken,
    stop: CancellationToken,
) {
    let mut carrying = pin!(carrying.fuse());
    let is_still_open = tokio::select! {
        biased;
        () = stop.cancelled() => true,
        () = over.cancelled() => false,
        // The stream's last datagram may close the connection.
        () = &mut carrying => timeout(GOODBYE_TIMEOUT, over.cancelled()).await.is_err(),
    };
    // Closing twice would make quinn forget the first reason.
    if is_still_open {
        let (code, reason) = Farewell::Leaving.encode();
        endpoint.close(code, &reason);
    }
    if !carrying.is_terminated() {
        let _ = timeout(GOODBYE_TIMEOUT, carrying).await;
    }
}

/// Moves datagrams both ways until the stream ends, or holds something else.
async fn carry(
    stream: impl AsyncRead + AsyncWrite,
    mut to_stream: mpsc::Receiver<Bytes>,
    from_stream: mpsc::Sender<Bytes>,
) {
    let mut framing = LengthDelimitedCodec::builder();
    framing
        .length_field_type::<u16>()
        .max_frame_length(STREAM_DATAGRAM.into());
    let (reader, writer) = tokio::io::split(stream);
    let (mut reader, mut writer) = (
        framing.new_read(reader),
        BufWriter::with_capacity(QUEUE * usize::from(STREAM_DATAGRAM), writer),
    );
    let write = async {
        while let Some(datagram) = to_stream.recv().await {
            writer.write_u16(datagram.len() as u16).await?;
            writer.write_all(&datagram).await?;
            if to_stream.is_empty() {
                writer.flush().await?;
            }
        }
        io::Result::Ok(())
    };
    // After a failed write, the other side's last words may still be there to read.
    let write = write.then(|_| tokio::time::sleep(GOODBYE_TIMEOUT));
    let read = async {
        while let Some(Ok(datagram)) = reader.next().await
            && from_stream.send(datagram.freeze()).await.is_ok()
        {}
    };
    tokio::select! {
        () = write => {}
        () = read => {}
    }
}

/// What quinn takes for a UDP socket.
#[derive(Debug)]
struct StreamSocket {
    outgoing: mpsc::Sender<Bytes>,
    incoming: Mutex<mpsc::Receiver<Bytes>>,
}

impl AsyncUdpSocket for StreamSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(RoomToSend(PollSender::new(self.outgoing.clone())))
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        match self
            .outgoing
            .try_send(Bytes::copy_from_slice(transmit.contents))
        {
            Err(TrySendError::Full(_)) => Err(io::ErrorKind::WouldBlock.into()),
            Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
        }
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let Some(datagram) = ready!(self.incoming.lock().poll_recv(cx)) else {
            return Poll::Pending;
        };
        let len = datagram.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&datagram[..len]);
        meta[0] = RecvMeta {
            addr: INSIDE_STREAM,
            len,
            stride: len,
            ecn: None,
            dst_ip: None,
        };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(INSIDE_STREAM)
    }
}

#[derive(Debug)]
struct RoomToSend(PollSender<Bytes>);

impl UdpPoller for RoomToSend {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        // A stream that has ended takes anything.
        let _ = ready!(self.0.poll_reserve(cx));
        self.0.abort_send();
        Poll::Ready(Ok(()))
    }
}

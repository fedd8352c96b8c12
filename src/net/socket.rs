//! The UDP socket under QUIC.
//!
//! quinn keeps its socket for as long as anyone holds a stream. This one can be closed sooner, so
//! that shutting down frees the port, and it counts what it sends.

use std::{
    io::{self, IoSliceMut},
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use parking_lot::RwLock;
use quinn::{
    AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use socket2::{Domain, Type};

use super::{
    Error,
    address::{DEFAULT_LISTEN, DEFAULT_PORT},
};

/// Room for a burst of one stream's window. The system may grant less.
const BUFFER_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub(super) struct Socket {
    pub address: SocketAddr,
    open: RwLock<Option<Arc<dyn AsyncUdpSocket>>>,
    is_full: AtomicBool,
    bytes_sent: AtomicU64,
}

impl Socket {
    /// With no address, listens everywhere: on IPv4 alone where the host has no IPv6.
    pub fn bind(listen: Option<SocketAddr>) -> Result<Self, Error> {
        let bind =
            |address| Self::bind_to(address).map_err(|cause| Error::Listen { address, cause });
        match listen {
            Some(address) => bind(address),
            None => bind(DEFAULT_LISTEN).or_else(|error| match &error {
                Error::Listen { cause, .. } if cause.kind() == io::ErrorKind::AddrInUse => {
                    Err(error)
                }
                _ => bind((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            }),
        }
    }

    fn bind_to(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // A packet to an absent host fills the send buffer for as long as the system looks for it.
        let grown = (socket.set_recv_buffer_size(BUFFER_BYTES))
            .and(socket.set_send_buffer_size(BUFFER_BYTES));
        if let Err(error) = grown {
            tracing::debug!(%error, "keeping a default buffer");
        }
        socket.bind(&address.into())?;
        let socket = TokioRuntime.wrap_udp_socket(socket.into())?;
        Ok(Self {
            address: socket.local_addr()?,
            open: RwLock::new(Some(socket)),
            is_full: AtomicBool::new(false),
            bytes_sent: AtomicU64::new(0),
        })
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Relaxed)
    }

    /// Frees the port. From here on nothing arrives, and what is sent is lost.
    pub fn close(&self) {
        self.open.write().take();
    }

    fn if_open<T>(&self, act: impl FnOnce(&Arc<dyn AsyncUdpSocket>) -> T) -> Option<T> {
        self.open.read().as_ref().map(act)
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Poller {
            socket: self,
            waiting: None,
        })
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let Some(sent) = self.if_open(|socket| socket.try_send(transmit)) else {
            return Ok(());
        };
        self.is_full.store(sent.is_err(), Relaxed);
        sent?;
        self.bytes_sent
            .fetch_add(transmit.contents.len() as u64, Relaxed);
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.if_open(|socket| socket.poll_recv(cx, buffers, meta))
            .unwrap_or(Poll::Pending)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn max_transmit_segments(&self) -> usize {
        self.if_open(|socket| socket.max_transmit_segments())
            .unwrap_or(1)
    }

    fn max_receive_segments(&self) -> usize {
        self.if_open(|socket| socket.max_receive_segments())
            .unwrap_or(1)
    }

    fn may_fragment(&self) -> bool {
        self.if_open(|socket| socket.may_fragment()).unwrap_or(true)
    }
}

/// The real socket's poller keeps that socket open, so it is held only while the socket is full.
#[derive(Debug)]
struct Poller {
    socket: Arc<Socket>,
    waiting: Option<Pin<Box<dyn UdpPoller>>>,
}

impl UdpPoller for Poller {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.waiting.is_none() && self.socket.is_full.load(Relaxed) {
            self.waiting = self
                .socket
                .if_open(|socket| socket.clone().create_io_poller());
        }
        if let Some(waiting) = &mut self.waiting {
            ready!(waiting.as_mut().poll_writable(cx))?;
            self.waiting = None;
        }
        Poll::Ready(Ok(()))
    }
}

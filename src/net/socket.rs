//! The UDP socket under QUIC.
//!
//! quinn keeps its socket for as long as anyone holds a stream. This one can be closed sooner, so
//! that shutting down frees the port, and it counts what it sends. It also sees the system refuse
//! a packet for its size, which quinn's own socket hides.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, IoSliceMut},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use parking_lot::{Mutex, RwLock};
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit, UdpSocketState},
};
use socket2::{Domain, Type};
use tokio::{io::Interest, net::UdpSocket};

use crate::{
    os,
    trust::{
        Error,
        address::{self, DEFAULT_PORT},
    },
};

/// Room for a burst of one stream's window. The system may grant less.
const BUFFER_BYTES: usize = 2 << 20;
/// The size of a handshake's datagrams. QUIC has no smaller ones to fall back on.
const LEAST_DATAGRAM: usize = 1200;
/// How many addresses behind too small an MTU are remembered.
const MAX_SMALL_MTU_ADDRESSES: usize = 64;

#[derive(Debug)]
pub(super) struct Socket {
    pub address: SocketAddr,
    open: RwLock<Option<Arc<OpenSocket>>>,
    is_full: AtomicBool,
    bytes_sent: AtomicU64,
    /// Where a handshake's datagram could not go for its size.
    small_mtu_addresses: Mutex<VecDeque<SocketAddr>>,
}

#[derive(Debug)]
struct OpenSocket {
    io: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    /// With no address, listens everywhere: on IPv4 alone where the host has no IPv6. The port is
    /// then 7380, or any if another peer of this process has that.
    pub fn bind(listen: Option<SocketAddr>) -> Result<Arc<Self>, Error> {
        static ON_DEFAULT_PORT: Mutex<Weak<Socket>> = Mutex::new(Weak::new());
        let mut holder = ON_DEFAULT_PORT.lock();
        let is_held = holder
            .upgrade()
            .is_some_and(|other| other.open.read().is_some());
        let port = if is_held { 0 } else { DEFAULT_PORT };
        let bind =
            |address| Self::bind_to(address).map_err(|cause| Error::Listen { address, cause });
        let socket = Arc::new(match listen {
            Some(address) => bind(address),
            None => bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match &error {
                Error::Listen { cause, .. } if cause.kind() == io::ErrorKind::AddrInUse => {
                    Err(error)
                }
                _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
            }),
        }?);
        if socket.address.port() == DEFAULT_PORT {
            *holder = Arc::downgrade(&socket);
        }
        Ok(socket)
    }

    fn bind_to(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            socket.set_only_v6(false)?;
        }
        // A packet to an absent host fills the send buffer for as long as the system looks for it.
        grow_buffer(|bytes| socket.set_recv_buffer_size(bytes));
        grow_buffer(|bytes| socket.set_send_buffer_size(bytes));
        socket.bind(&address.into())?;
        let state = UdpSocketState::new((&socket).into())?;
        let io = UdpSocket::from_std(socket.into())?;
        Ok(Self {
            address: io.local_addr()?,
            open: RwLock::new(Some(Arc::new(OpenSocket { io, state }))),
            small_mtu_addresses: Mutex::default(),
            is_full: AtomicBool::new(false),
            bytes_sent: AtomicU64::new(0),
        })
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Relaxed)
    }

    /// Whether the MTU on the way to `address` has proved too small since the last call.
    pub fn take_mtu_too_small(&self, address: SocketAddr) -> bool {
        let mut addresses = self.small_mtu_addresses.lock();
        let place = addresses.iter().position(|each| *each == address);
        place.and_then(|place| addresses.remove(place)).is_some()
    }

    fn note_mtu_too_small(&self, address: SocketAddr) {
        let mut addresses = self.small_mtu_addresses.lock();
        addresses.retain(|each| *each != address);
        addresses.push_front(address);
        addresses.truncate(MAX_SMALL_MTU_ADDRESSES);
    }

    /// Frees the port. From here on nothing arrives, and what is sent is lost.
    pub fn close(&self) {
        self.open.write().take();
    }

    fn if_open<T>(&self, act: impl FnOnce(&Arc<OpenSocket>) -> T) -> Option<T> {
        self.open.read().as_ref().map(act)
    }
}

/// Linux grants what it can of a size. FreeBSD refuses it outright, so ask again for less.
fn grow_buffer(set_size: impl Fn(usize) -> io::Result<()>) {
    if !(0..4).any(|halvings| set_size(BUFFER_BYTES >> halvings).is_ok()) {
        tracing::debug!("keeping a default buffer");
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
        let sent = self.if_open(|socket| {
            let send = || socket.state.try_send((&socket.io).into(), transmit);
            socket.io.try_io(Interest::WRITABLE, send)
        });
        let is_full =
            matches!(&sent, Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock);
        self.is_full.store(is_full, Relaxed);
        let datagram = transmit.segment_size.unwrap_or(transmit.contents.len());
        match sent {
            Some(Ok(())) => {
                _ = self
                    .bytes_sent
                    .fetch_add(transmit.contents.len() as u64, Relaxed)
            }
            Some(Err(error)) if is_full => return Err(error),
            Some(Err(error))
                if error.raw_os_error() == Some(os::DATAGRAM_TOO_LARGE)
                    && datagram <= LEAST_DATAGRAM =>
            {
                self.note_mtu_too_small(address::canonical(transmit.destination))
            }
            // To QUIC, any other failure is a lost packet.
            _ => {}
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let Some(socket) = self.if_open(Arc::clone) else {
            return Poll::Pending;
        };
        loop {
            ready!(socket.io.poll_recv_ready(cx))?;
            let receive = || socket.state.recv((&socket.io).into(), buffers, meta);
            if let Ok(count) = socket.io.try_io(Interest::READABLE, receive) {
                return Poll::Ready(Ok(count));
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn max_transmit_segments(&self) -> usize {
        self.if_open(|socket| socket.state.max_gso_segments())
            .unwrap_or(1)
    }

    fn max_receive_segments(&self) -> usize {
        self.if_open(|socket| socket.state.gro_segments())
            .unwrap_or(1)
    }

    fn may_fragment(&self) -> bool {
        self.if_open(|socket| socket.state.may_fragment())
            .unwrap_or(true)
    }
}

/// Waiting keeps the socket open, so this waits only while the socket is full.
struct Poller {
    socket: Arc<Socket>,
    waiting: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>>,
}

impl UdpPoller for Poller {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.waiting.is_none()
            && self.socket.is_full.load(Relaxed)
            && let Some(socket) = self.socket.if_open(Arc::clone)
        {
            self.waiting = Some(Box::pin(async move { socket.io.writable().await }));
        }
        let outcome = match &mut self.waiting {
            Some(waiting) => ready!(waiting.as_mut().poll(cx)),
            None => Ok(()),
        };
        self.waiting = None;
        Poll::Ready(outcome)
    }
}

impl fmt::Debug for Poller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poller").finish_non_exhaustive()
    }
}

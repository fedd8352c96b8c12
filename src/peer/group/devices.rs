//! Reaching the other devices, by an address or a byte stream.

use std::net::IpAddr;

use quinn::Side;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    device::DeviceName,
    net::{Network, StreamLink},
    peer::{Error, Peer},
};

impl Peer {
    /// The addresses at which members had links within the last day, by name. Members tell every
    /// device of them, so that a program which blocks addresses can leave these out.
    pub fn member_addresses(&self) -> Vec<(DeviceName, IpAddr)> {
        self.shared.host.member_addresses()
    }

    /// From now on also tries `HOST` or `HOST:PORT`, as [`Builder::connect`](crate::Builder::connect)
    /// does. It returns at once, and [`status`](Self::status) tells if the address leads nowhere.
    ///
    /// A peer with no UDP socket [refuses](Error::NoUdp).
    pub fn connect(&self, host: &str) -> Result<(), Error> {
        let is_dialled = self.network()?.connect(host)?;
        is_dialled.then_some(()).ok_or(Error::NoUdp)
    }

    /// Syncs over a byte stream whose other end is given to [`accept_over`](Self::accept_over).
    /// Returns once both devices have proved that they belong to the group. A device whose invite
    /// is not redeemed yet asks the other end for that first, whichever end it is.
    ///
    /// The stream may be anything that delivers bytes in order. It need not be private or
    /// trusted, since the peers run mutual TLS inside it. The peer does not open another when it
    /// ends: see [`StreamLink::closed`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), dotset::Error> {
    /// # use dotset::Peer;
    /// let desk = Peer::builder().name("desk").streams_only().start().await?;
    /// let invite = desk.invite("laptop").await?;
    /// let laptop = Peer::builder().join(invite).streams_only().start().await?;
    ///
    /// let (one_end, other_end) = tokio::io::duplex(64 * 1024);
    /// let (link, _) = tokio::try_join!(laptop.connect_over(one_end), desk.accept_over(other_end))?;
    /// assert_eq!(link.device(), desk.name());
    /// # Ok(()) }
    /// ```
    pub async fn connect_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> Result<StreamLink, Error> {
        let link = self.network()?.open_stream(Side::Client, stream).await;
        link.map_err(Error::Stream)
    }

    /// The other end of [`connect_over`](Self::connect_over).
    ///
    /// A stranger can keep this call waiting for 15 seconds, so make each in a task of its own,
    /// and bound their number.
    pub async fn accept_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> Result<StreamLink, Error> {
        let link = self.network()?.open_stream(Side::Server, stream).await;
        link.map_err(Error::Stream)
    }

    fn network(&self) -> Result<&Network, Error> {
        self.running()?;
        self.shared.host.network().ok_or(Error::Offline)
    }
}

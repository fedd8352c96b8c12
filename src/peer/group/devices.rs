//! Inviting devices, shutting them out, and reaching them by an address or a byte stream.

use std::net::IpAddr;

use quinn::Side;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    device::{DeviceName, Grant},
    net::{Network, StreamLink},
    peer::{Error, Peer},
    trust::{self, Invite, InviteOptions, Roster},
};

impl Peer {
    /// An invite for a new device called `name`. It holds that device's key, so keep it secret.
    ///
    /// Only the founder and admins can invite. A second invite for one name is for the same
    /// device, as when its disk was wiped.
    pub async fn invite(&self, name: &str) -> Result<Invite, Error> {
        self.invite_with(name, InviteOptions::default()).await
    }

    /// As [`invite`](Self::invite), for a device that may invite and revoke too.
    pub async fn invite_admin(&self, name: &str) -> Result<Invite, Error> {
        self.invite_with(name, InviteOptions::default().admin(true))
            .await
    }

    /// As [`invite`](Self::invite), for a guest: a device that holds and writes only what `grant`
    /// allows, and syncs with members only.
    pub async fn invite_guest(&self, name: &str, grant: Grant) -> Result<Invite, Error> {
        self.invite_with(name, InviteOptions::default().guest(grant))
            .await
    }

    /// As [`invite`](Self::invite), with choices, such as replacing the name's earlier keys.
    pub async fn invite_with(&self, name: &str, options: InviteOptions) -> Result<Invite, Error> {
        self.change_roster(name, move |roster, name| roster.invite(name, &options))
            .await
    }

    /// Shuts the device `name` out of the group for good. It keeps what it had read, and its
    /// earlier writes stand. Only the founder and admins can revoke.
    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        self.change_roster(name, |roster, name| roster.revoke(&name))
            .await
    }

    /// As [`revoke`](Self::revoke), also for a name that this device has never heard of, such as
    /// one that your own authority signed and that has not connected.
    pub async fn revoke_unseen(&self, name: &str) -> Result<(), Error> {
        self.change_roster(name, |roster, name| roster.revoke_unseen(&name))
            .await
    }

    /// Makes the whole group stop dialling and listing the device `name`, until it connects again.
    /// Its jobs are dropped. It keeps its access. Any member may do this, but not to one that it is connected to.
    pub async fn forget(&self, name: &str) -> Result<(), Error> {
        self.check_member()?;
        // A link that a fault blocks is open all the same.
        let mut devices = self.status().peers.into_iter();
        let is_connected =
            devices.any(|each| each.name.as_str() == name && each.round_trip.is_some());
        self.change_roster(name, move |roster, name| match is_connected {
            true => Err(trust::Error::StillConnected(name)),
            false => roster.forget(&name),
        })
        .await
    }

    /// The addresses at which members had links within the last day, by name. Members tell every
    /// device of them, so that a program which blocks addresses can leave these out.
    pub fn member_addresses(&self) -> Vec<(DeviceName, IpAddr)> {
        self.shared.host.member_addresses()
    }

    async fn change_roster<T: Send + 'static>(
        &self,
        name: &str,
        change: impl FnOnce(Roster, DeviceName) -> Result<T, trust::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (name, roster) = (name.parse()?, self.shared.roster.clone());
        self.running()?;
        self.shared.compute(move || Ok(change(roster, name)?)).await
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
    /// Returns once both devices have proved that they belong to the group.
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

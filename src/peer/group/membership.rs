//! Letting devices in, changing what they may do, and shutting them out.

#[cfg(unix)]
use crate::peer::start::identity::improvement;
use crate::{
    device::{DeviceName, Grant},
    peer::{Error, Peer},
    trust::{self, Invite, InviteOptions, Roster, RotateOptions, Rotation},
};

impl Peer {
    /// An invite for a new device called `name`. Keep it secret: it works once, within 24 hours,
    /// for whoever has it.
    ///
    /// Only admins can invite, and the founder is one. The new device must reach this one, or a
    /// member that is connected to it, while this peer runs. A second invite for one name is for
    /// the same device, as when its disk was wiped.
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
        Ok(self.invite_and_rotate(name, options).await?.0)
    }

    /// Also says what became of the devices, if the invite replaced an admin's key.
    pub(crate) async fn invite_and_rotate(
        &self,
        name: &str,
        options: InviteOptions,
    ) -> Result<(Invite, Option<Rotation>), Error> {
        self.change_roster(name, move |roster, name| roster.invite(&name, &options))
            .await
    }

    /// Voids the unused invites that this device made for `name`, and says how many there were.
    /// It [fails](crate::NetError::NoInvite) if there are none.
    pub async fn cancel_invites(&self, name: &str) -> Result<usize, Error> {
        self.change_roster(name, |roster, name| roster.cancel_invites(&name))
            .await
    }

    /// Gives the guest `name` a whole new grant. It keeps its key, and need not be stopped: it
    /// takes the grant up when it next reaches a member that has heard.
    pub async fn grant(&self, name: &str, grant: Grant) -> Result<(), Error> {
        self.change_roster(name, |roster, name| roster.grant(&name, grant))
            .await
    }

    /// Shuts the device `name` out of the group for good. It keeps what it had read, and its
    /// earlier writes stand. Only admins can revoke.
    ///
    /// An admin has the authority's key, so revoking one also [replaces the authority](Self::rotate).
    /// If that needs a decision, the name is revoked and the error is
    /// [`RotationDue`](crate::NetError::RotationDue).
    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        self.revoke_and_rotate(name, false).await.map(drop)
    }

    /// As [`revoke`](Self::revoke), also for a name that this device has never heard of, such as
    /// one that your own authority signed and that has not connected.
    pub async fn revoke_unseen(&self, name: &str) -> Result<(), Error> {
        self.revoke_and_rotate(name, true).await.map(drop)
    }

    /// Also says what became of the devices, if `name` was an admin.
    pub(crate) async fn revoke_and_rotate(
        &self,
        name: &str,
        is_unseen: bool,
    ) -> Result<Option<Rotation>, Error> {
        self.change_roster(name, move |roster, name| roster.revoke(&name, is_unseen))
            .await
    }

    /// Replaces the group's authority, so that nothing which the old key signs has any effect at a
    /// device that has heard. The group keeps its id, and the devices that stay keep their keys.
    ///
    /// This device is then the only admin, and unused invites are void. It
    /// [fails](crate::NetError::Doubtful), and changes nothing, until each
    /// [doubtful](crate::Fate::Doubtful) device is kept or dropped.
    pub async fn rotate(&self, options: RotateOptions) -> Result<Rotation, Error> {
        self.change_roster(self.name().as_str(), move |roster, _| {
            roster.rotate(&options)
        })
        .await
    }

    /// The admin that has yet to redeem this device's invite.
    #[cfg(feature = "cli")]
    pub(crate) fn inviter(&self) -> Option<DeviceName> {
        self.shared.roster.identity().inviter().cloned()
    }

    /// Whether a start with `invite` would change this device. It fails as that start would.
    #[cfg(unix)]
    pub(crate) fn needs(&self, invite: Invite) -> Result<bool, Error> {
        let dir = self.dir().unwrap_or(".".as_ref());
        Ok(improvement(&self.shared.roster, invite.0, dir)?.is_some())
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

    async fn change_roster<T: Send + 'static>(
        &self,
        name: &str,
        change: impl FnOnce(Roster, DeviceName) -> Result<T, trust::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (name, roster) = (name.parse()?, self.shared.roster.clone());
        self.running()?;
        self.shared.compute(move || Ok(change(roster, name)?)).await
    }
}

//! Inviting devices, and shutting them out.

use super::{Error, Peer};
use crate::{
    device::{DeviceName, Grant},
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
    /// It keeps its access. Any member may do this, but not to one that it is connected to.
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
        let (name, roster) = (name.parse()?, self.running()?.roster.clone());
        self.shared.compute(move || Ok(change(roster, name)?)).await
    }
}

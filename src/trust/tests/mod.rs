//! Tests that need no connection, and groups for those in `net` that do.

mod formats;
mod invites;
mod model;
mod roster;
mod rotation;

use super::{address::Contact, *};
pub(crate) use super::{
    authority::{Signer, new_key},
    blob::Blob,
    identity::Credentials,
    ruling::Ruling,
};
use crate::{Grant, Right, device::DeviceName};

/// Stands for a connection between a device and its admin.
const DIRECT: ChannelBinding = [1; 32];

pub(crate) fn name(text: &str) -> DeviceName {
    text.parse().unwrap()
}

pub(crate) fn reading(set: &str) -> Grant {
    Grant::default().with(Right::Read, set).unwrap()
}

pub(crate) fn founded(founder: &str) -> Roster {
    Roster::open(Identity::found(name(founder)).unwrap(), None).unwrap()
}

/// Goes through the invite's text, as a user does.
pub(crate) fn invite(admin: &Roster, device: &str, options: InviteOptions) -> Invite {
    let (invite, _) = admin.invite(&name(device), &options).unwrap();
    invite.to_string().parse().unwrap()
}

/// A new device that has `invite`, and has not had it redeemed.
pub(crate) fn holding(invite: &Invite) -> Roster {
    Roster::open(invite.0.accept().unwrap(), None).unwrap()
}

/// Yields why `admin` did not redeem the invite of `device`.
fn ask(device: &Roster, admin: &Roster) -> Option<JoinObstacle> {
    if let Some(request) = device.join_request(&DIRECT) {
        assert!(device.take_answer(&request, admin.redeem(&request, &DIRECT)));
    }
    device.join_obstacle().map(|(_, obstacle)| obstacle)
}

/// A new device that has its certificate.
pub(crate) fn invited_with(admin: &Roster, device: &str, options: InviteOptions) -> Roster {
    let device = holding(&invite(admin, device, options));
    assert_eq!(ask(&device, admin), None);
    device
}

pub(crate) fn invited(admin: &Roster, device: &str) -> Roster {
    invited_with(admin, device, InviteOptions::default())
}

pub(crate) fn invited_admin(admin: &Roster, device: &str) -> Roster {
    invited_with(admin, device, InviteOptions::default().admin(true))
}

pub(crate) fn invited_guest(admin: &Roster, device: &str) -> Roster {
    invited_with(
        admin,
        device,
        InviteOptions::default().guest(reading("dns")),
    )
}

/// The same device after a start with `invite`.
fn restarted_with(device: &Roster, invite: &Invite) -> Roster {
    let identity = device.improved_by(&invite.0).unwrap();
    let identity = identity.unwrap_or(device.identity());
    let identity = Identity::from_file(&identity.to_file()).unwrap();
    Roster::from_backup(identity, &device.to_file()).unwrap()
}

fn presented(device: &Roster) -> Presented {
    Presented::new(&device.identity().certified_key().unwrap().cert).unwrap()
}

/// All that `from` knows, whoever `to` is.
pub(crate) fn tell(from: &Roster, to: &Roster) -> Result<(), Rejected> {
    let gossip = from.gossip_since(&mut GossipCursor::default());
    to.merge_records(&gossip.signed)?;
    (gossip.contacts.into_iter()).for_each(|each| to.merge_contact(each));
    (gossip.forgettings.into_iter()).for_each(|each| to.merge_forgetting(each));
    Ok(())
}

/// A ruling for the group of `victim`, by another authority.
pub(crate) fn forged(victim: &Roster, ruling: Ruling) -> SignedRuling {
    let signer = founded("forger").identity().signer().unwrap();
    SignedRuling::new(ruling, victim.group(), &signer).unwrap()
}

impl Invite {
    /// That of an offline invite.
    pub(crate) fn identity(&self) -> Identity {
        let identity = self.0.accept().unwrap();
        assert!(identity.has_certificate());
        identity
    }
}

/// A founder whose invites point at a loopback port where nothing answers.
pub(crate) fn absent_founder() -> (Roster, std::net::UdpSocket) {
    let (roster, silent) = (
        founded("founder"),
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap(),
    );
    roster.set_listen(silent.local_addr().unwrap());
    (roster, silent)
}

pub(crate) fn contact() -> Contact {
    Contact {
        name: name("a"),
        version: 300,
        addresses: vec!["192.0.2.1:7380".parse().unwrap()],
    }
}

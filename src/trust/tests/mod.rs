//! Tests that need no connection, and groups for those in `net` that do.

mod formats;
mod roster;

use super::{address::Contact, *};
pub(crate) use super::{authority::Signer, blob::Blob, identity::Credentials};
use crate::device::DeviceName;

pub(crate) fn name(text: &str) -> DeviceName {
    text.parse().unwrap()
}

pub(crate) fn founded(founder: &str) -> Roster {
    Roster::open(Identity::found(name(founder)).unwrap(), None).unwrap()
}

/// Goes through the invite's text, as a user does.
pub(crate) fn invited(admin: &Roster, device: &str) -> Roster {
    let line = admin
        .invite(name(device), &InviteOptions::default())
        .unwrap()
        .to_string();
    Roster::open(line.parse::<Invite>().unwrap().identity().clone(), None).unwrap()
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

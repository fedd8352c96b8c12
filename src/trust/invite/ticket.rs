//! An invite that works once: a secret, and what it stands for.

use std::{fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::text::SHORT_BODY_BYTES;
use crate::{
    crdt::encode,
    device::DeviceName,
    trust::{
        Access, AuthorityId, DeviceKey, Error, Explain, GroupId, address::Contact, blob::Blob,
    },
};

/// The room that addresses get beside a long name or grant.
const LEAST_BYTES_FOR_PLACES: usize = 80;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub group: GroupId,
    /// The current authority, unless that is the group's first.
    pub successor: Option<AuthorityId>,
    pub name: DeviceName,
    pub generation: u64,
    pub access: Access,
    pub secret: Blob,
    pub inviter: Place,
    /// Members that may pass the request on.
    pub others: Vec<Place>,
}

/// Where a device was when the invite was made, the likeliest address first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub name: DeviceName,
    pub addresses: Vec<SocketAddr>,
}

impl Place {
    /// Any gossip outranks it.
    pub fn to_contact(&self) -> Contact {
        Contact {
            name: self.name.clone(),
            version: 0,
            addresses: self.addresses.clone(),
        }
    }
}

impl Ticket {
    pub fn new_secret() -> Result<Blob, Error> {
        let mut secret = vec![0; 16];
        getrandom::fill(&mut secret).explain("the system has no randomness")?;
        Ok(Blob(secret))
    }

    pub fn authority(&self) -> AuthorityId {
        self.successor.unwrap_or(AuthorityId::first_of(self.group))
    }

    pub fn inviter(&self) -> &DeviceName {
        &self.inviter.name
    }

    pub fn key_for(&self, key_info: &[u8]) -> DeviceKey {
        DeviceKey::new(self.name.clone(), self.generation, key_info)
    }

    pub fn contacts(&self) -> Vec<Contact> {
        let places = [&self.inviter].into_iter().chain(&self.others);
        places.map(Place::to_contact).collect()
    }

    /// Drops the least likely addresses, and then members, until the line is short.
    pub fn shortened(mut self) -> Self {
        let places = |ticket: &Self| encode(&(&ticket.inviter, &ticket.others)).len();
        let room = SHORT_BODY_BYTES.saturating_sub(encode(&self).len() - places(&self));
        while places(&self) > room.max(LEAST_BYTES_FOR_PLACES) {
            // Loopback is listed last, and is the only way for a device that listens on it.
            let remote = |place: &Place| {
                let places = place.addresses.iter().enumerate();
                Vec::from_iter(places.filter_map(|(i, at)| (!at.ip().is_loopback()).then_some(i)))
            };
            let all = [&mut self.inviter].into_iter().chain(&mut self.others);
            let fullest = all.max_by_key(|place| remote(place).len());
            if let Some(place) = fullest
                && let [_, .., last] = remote(place)[..]
            {
                place.addresses.remove(last);
            } else if self.others.len() > 1 {
                self.others.pop();
            } else {
                break;
            }
        }
        self
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("name", &self.name)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}

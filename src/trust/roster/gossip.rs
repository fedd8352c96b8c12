//! What the roster tells a neighbour, and what it takes from one.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Roster, book::Book, state::State, unix_seconds};
use crate::{
    device::DeviceName,
    trust::{
        AuthorityId, Exclusion, Presented, Record, Records, Rejected, SignedRuling,
        address::{self, Contact},
        register::Revision,
    },
};

const MAX_SEEN_ADDRESSES: usize = 3;

/// What the group should hear of.
#[derive(Default)]
pub(crate) struct Gossip {
    pub signed: Records,
    pub contacts: Vec<Contact>,
    pub forgettings: Vec<Forgetting>,
}

/// Drops a device's contacts up to `version`. A later one lists it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forgetting {
    pub name: DeviceName,
    pub version: u64,
}

/// How much of the roster a reader has had.
#[derive(Default)]
pub(crate) struct GossipCursor {
    /// The reader, if it is a guest, which is told nothing of other guests.
    guest: Option<DeviceName>,
    book: Revision,
    register: Revision,
}

impl GossipCursor {
    pub fn new(guest: Option<DeviceName>) -> Self {
        Self {
            guest,
            ..Self::default()
        }
    }
}

impl Roster {
    pub(crate) fn gossip_since(&self, cursor: &mut GossipCursor) -> Gossip {
        let state = self.state();
        let State { book, register, .. } = &*state;
        if cursor.book == book.revision {
            return Gossip::default();
        }
        // A name that nothing signed shows to be a guest's would be dialled as a member.
        let is_hidden = |name| {
            state.is_guest(name) && (cursor.guest.is_some() || register.of(name).access().is_none())
        };
        let is_news = |name, revision| revision > cursor.book && !is_hidden(name);
        let gossip = Gossip {
            signed: register.since(cursor.register, cursor.guest.as_ref()),
            forgettings: (book.forgotten.iter())
                .filter(|(name, device)| is_news(name, device.revision))
                .map(|(name, device)| Forgetting {
                    name: name.clone(),
                    version: device.version,
                })
                .collect(),
            contacts: (book.devices.iter())
                .filter(|(name, device)| is_news(name, device.revision))
                .map(|(name, device)| device.contact(name))
                .collect(),
        };
        (cursor.book, cursor.register) = (book.revision, register.revision());
        gossip
    }

    pub(crate) fn merge_records(&self, records: &Records) -> Result<(), Rejected> {
        let mut outcome = Ok(());
        self.change(|state| {
            outcome = state.merge_records(records);
            false
        });
        outcome
    }

    /// Whether `records` begin with hand-overs that this device would follow to `successors`.
    pub(crate) fn check_hand_overs(
        &self,
        records: &[Record],
        successors: &[AuthorityId],
    ) -> Result<(), Rejected> {
        self.state()
            .register
            .lineage_after(records, successors)
            .map(drop)
    }

    /// Takes what it can verify of the proof with which a connection was closed.
    pub(crate) fn merge_exclusion(&self, proof: &Exclusion) {
        self.change(|state| {
            state.register.merge_exclusion(proof);
            false
        });
    }

    /// Makes the key at the other end of a connection known, by the admission that it showed or by
    /// its certificate. Neither counts unless the current authority signed it.
    pub(crate) fn note_key(&self, presented: &Presented, admission: Option<SignedRuling>) {
        self.change(|State { register, .. }| {
            if let Some(admission) = admission.filter(|it| *it.ruling.name() == presented.key.name)
            {
                register.merge_record(&Record::Ruling(admission)).ok();
            }
            register.note(presented);
            false
        });
    }

    /// Takes another device's word for where a third one is.
    pub(crate) fn merge_contact(&self, contact: Contact) {
        self.change(|state| state.merge_contact(contact));
    }

    pub(crate) fn merge_forgetting(&self, Forgetting { name, version }: Forgetting) {
        // No contact could outrank the greatest version.
        if name != *self.name() && version < u64::MAX {
            self.change(|State { book, .. }| {
                let known = book.devices.get(&name);
                known.is_none_or(|known| known.version <= version) && book.forget(&name, version)
            });
        }
    }

    /// Lists a device that has proved its name, whatever others have forgotten.
    pub(crate) fn keep_listed(&self, name: &DeviceName) {
        self.change_device(name, |book| book.list(name));
    }

    /// Takes a device's own word for where it is, which outranks all earlier gossip.
    pub(crate) fn note_advertised(&self, name: &DeviceName, addresses: Vec<SocketAddr>) {
        let addresses = address::shareable(addresses);
        self.change_device(name, |book| {
            let is_new = book.list(name);
            let known = &book.devices[name];
            let next = known.version.saturating_add(1).max(unix_seconds());
            (is_new || known.advertised != addresses)
                && book.advertise(name.clone(), next, addresses)
        });
    }

    /// A handshake proved that `name`, and so no other device, is at `address`.
    pub(crate) fn note_seen(&self, name: &DeviceName, address: SocketAddr) {
        self.change_device(name, |book| {
            if book
                .devices
                .get(name)
                .is_some_and(|known| known.seen.contains(&address))
            {
                return false;
            }
            for device in book.devices.values_mut() {
                // A device's last address stays, so that it is still tried, and diagnosed.
                if device.addresses().any(|other| other != address) {
                    device.seen.retain(|seen| *seen != address);
                }
            }
            book.list(name);
            let seen = &mut book.devices.entry(name.clone()).or_default().seen;
            seen.insert(0, address);
            seen.truncate(MAX_SEEN_ADDRESSES);
            true
        });
    }

    fn change_device(&self, name: &DeviceName, edit: impl FnOnce(&mut Book) -> bool) {
        self.change(|state| state.may_list(name) && edit(&mut state.book));
    }
}

//! Where members have lately been seen, so that no firewall shuts one out.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use super::{message::MemberAddress, moment::Moment};
use crate::device::DeviceName;

/// How often the time of a link that stays open is told again, and how often such times are saved.
pub(super) const RENEWAL: Duration = Duration::from_mins(30);
/// A day, and the two renewals by which a saved time can be too early.
pub(super) const KEPT_FOR: Duration = Duration::from_hours(25);
/// Each hop makes an age a little too small. Without this margin, an echo would pass for a renewal.
const ECHO: Duration = Duration::from_mins(1);
pub(super) const MAX_ADDRESSES: usize = 32;
const MAX_MEMBERS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AddressChange {
    Added,
    Renewed,
}

#[derive(Default)]
pub(super) struct Addresses {
    last_links: BTreeMap<DeviceName, BTreeMap<IpAddr, Moment>>,
}

impl Addresses {
    /// Whether an open link to `name` at `address` is worth telling.
    pub fn is_due(&self, name: &DeviceName, address: IpAddr, now: Duration) -> bool {
        (self.last_link(name, address)).is_none_or(|link| link.age(now) >= RENEWAL)
    }

    pub fn merge(&mut self, seen: &MemberAddress, now: Duration) -> Option<AddressChange> {
        let link = Moment::ago(seen.age_seconds, now);
        let has_room =
            self.last_links.len() < MAX_MEMBERS || self.last_links.contains_key(&seen.name);
        if link.age(now) >= KEPT_FOR || !has_room {
            return None;
        }
        let links = self.last_links.entry(seen.name.clone()).or_default();
        if let Some(known) = links.get_mut(&seen.address) {
            return (link.age(now) + ECHO < known.age(now)).then(|| {
                *known = link;
                AddressChange::Renewed
            });
        }
        if links.len() >= MAX_ADDRESSES {
            let (&address, &oldest) = links.iter().min_by_key(|(_, link)| **link)?;
            // One that may be in use would be told again at once, and so on without end.
            if oldest.age(now) < RENEWAL + ECHO || link <= oldest {
                return None;
            }
            links.remove(&address);
        }
        links.insert(seen.address, link);
        Some(AddressChange::Added)
    }

    /// Drops what has grown old, or is no member's. Says whether there was any.
    pub fn prune(&mut self, is_member: impl Fn(&DeviceName) -> bool, now: Duration) -> bool {
        let before = self.keys().count();
        self.last_links.retain(|name, links| {
            links.retain(|_, link| link.age(now) < KEPT_FOR);
            !links.is_empty() && is_member(name)
        });
        self.keys().count() != before
    }

    pub fn keys(&self) -> impl Iterator<Item = (&DeviceName, IpAddr)> {
        (self.last_links.iter())
            .flat_map(|(name, links)| links.keys().map(move |address| (name, *address)))
    }

    pub fn get(&self, name: &DeviceName, address: IpAddr, now: Duration) -> Option<MemberAddress> {
        Some(MemberAddress {
            age_seconds: self.last_link(name, address)?.age_seconds(now),
            name: name.clone(),
            address,
        })
    }

    fn last_link(&self, name: &DeviceName, address: IpAddr) -> Option<Moment> {
        self.last_links.get(name)?.get(&address).copied()
    }
}

//! This device, the others that it knows of, where they are, and who may do what.

mod admin;
mod book;
mod disk;
mod gossip;
mod invites;
mod issued;
mod redeeming;
mod rotation;
mod state;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::gossip::{Forgetting, Gossip, GossipCursor};
use self::{book::KnownDevice, state::State};
pub use self::{
    issued::UnusedInvite,
    rotation::{Fate, RotateOptions, RotatedDevice, Rotation},
};
use super::{
    Access, Barred, Certificate, DeviceKey, Error, Exclusion, GroupId, Identity, Offer, Presented,
    SignedRuling, Verifier, register::Revision,
};
use crate::device::{DeviceName, Grant};

/// Past this many, names that come by gossip alone are ignored. It has room for 1,000 members,
/// their guests, and those that have left.
pub(crate) const MAX_DEVICES: usize = 4096;

/// A handle to the roster. It works with no network running.
#[derive(Clone)]
pub(crate) struct Roster(Arc<Inner>);

struct Inner {
    name: DeviceName,
    group: GroupId,
    dir: Option<PathBuf>,
    state: watch::Sender<State>,
    /// The revision on disk. Held while writing, so that an older one never replaces a newer.
    saved: Mutex<Revision>,
}

impl Roster {
    fn new(mut state: State, identity: Identity, dir: Option<&Path>) -> Self {
        state.set_identity(identity);
        Self(Arc::new(Inner {
            name: state.identity.name().clone(),
            group: state.identity.group(),
            dir: dir.map(Path::to_path_buf),
            saved: Mutex::new(state.book.revision),
            state: watch::Sender::new(state),
        }))
    }

    pub(crate) fn name(&self) -> &DeviceName {
        &self.0.name
    }

    pub(crate) fn group(&self) -> GroupId {
        self.0.group
    }

    /// This device as it is now.
    pub(crate) fn identity(&self) -> Identity {
        self.state().identity.clone()
    }

    /// What this device would be with the better parts of `offer`, which is for its name and group.
    /// `None` if there are none.
    pub(crate) fn improved_by(&self, offer: &Offer) -> Result<Option<Identity>, Error> {
        let mut state = self.snapshot();
        let improved = state
            .identity
            .improved_by(offer, state.own_bar().as_ref())?;
        Ok(improved.map(|improved| {
            state.set_identity(improved);
            state.identity
        }))
    }

    /// For TLS.
    pub(crate) fn verifier(&self) -> Verifier {
        let roster = self.clone();
        Verifier::new(move || roster.identity().lineage().roots())
    }

    /// The other devices that are not revoked, by name, each with its likeliest address.
    pub(crate) fn devices(&self) -> Vec<(DeviceName, Option<SocketAddr>)> {
        let state = self.state();
        let address = |name, device: &KnownDevice| {
            device.addresses().next().filter(|_| !state.is_guest(name))
        };
        (state.book.devices.iter())
            .map(|(name, device)| (name.clone(), address(name, device)))
            .collect()
    }

    /// Whether `name` is one of [`devices`](Self::devices).
    pub(crate) fn lists(&self, name: &DeviceName) -> bool {
        self.state().book.devices.contains_key(name)
    }

    pub(crate) fn access_of(&self, name: &DeviceName) -> Option<Access> {
        self.state().access_of(name)
    }

    /// The grant of each other guest that it has heard of, even one that was revoked or forgotten.
    pub(crate) fn grants(&self) -> Vec<(DeviceName, Grant)> {
        let state = self.state();
        let names = state.register.devices().map(|(name, _)| name);
        let names: BTreeSet<_> = names.chain(state.hearsay.keys()).collect();
        let grant =
            |name: &DeviceName| Some((name.clone(), state.access_of(name)?.grant()?.clone()));
        let others = names.into_iter().filter(|name| *name != self.name());
        others.filter_map(grant).collect()
    }

    /// The guests to which two admins gave different grants at once.
    pub(crate) fn rival_grants(&self) -> Vec<DeviceName> {
        let state = self.state();
        let rivals = (state.register.devices()).filter(|(_, records)| records.has_rival_grants());
        rivals.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn is_guest(&self, name: &DeviceName) -> bool {
        let state = self.state();
        match name == self.name() {
            true => state.identity.grant().is_some(),
            false => state.is_guest(name),
        }
    }

    /// Whether `name` is neither revoked nor known as a guest.
    pub(crate) fn may_be_member(&self, name: &DeviceName) -> bool {
        !(self.is_guest(name) || self.is_revoked(name))
    }

    /// Whether every other device that it has heard of, and that is not revoked, is a guest.
    pub(crate) fn knows_only_guests(&self) -> bool {
        let state = self.state();
        let mut names = state.book.devices.keys().chain(state.book.forgotten.keys());
        names.all(|name| state.is_guest(name) || state.register.of(name).is_revoked())
    }

    pub(crate) fn revoked(&self) -> Vec<DeviceName> {
        let state = self.state();
        let revoked = state.register.devices().filter(|(_, it)| it.is_revoked());
        (revoked.map(|(name, _)| name.clone()))
            .filter(|name| name != self.name() && !state.book.forgotten.contains_key(name))
            .collect()
    }

    pub(crate) fn is_revoked(&self, name: &DeviceName) -> bool {
        self.state().register.of(name).is_revoked()
    }

    #[cfg(test)]
    pub(crate) fn exclusion_of(&self, key: &DeviceKey) -> Option<Exclusion> {
        self.state().register.exclusion_of(key)
    }

    pub(crate) fn own_exclusion(&self) -> Option<Exclusion> {
        self.state().own_exclusion()
    }

    /// What `other` may do on a connection, or what forbids one, on either side.
    pub(crate) fn judge(&self, other: &Presented) -> Result<Access, Barred> {
        let state = self.state();
        let access = state.register.judge(other)?;
        (state.own_exclusion()).map_or(Ok(access), |proof| Err(Barred::Excluded(proof)))
    }

    /// The ruling that shows this device to be kept, for a neighbour that lacks it.
    pub(crate) fn own_admission(&self) -> Option<SignedRuling> {
        let state = self.state();
        state.register.admission_of(state.identity.key())
    }

    /// The id of an earlier key of the guest that now has `present`, if it can be believed.
    pub(crate) fn earlier_key(&self, shown: &Certificate, present: &DeviceKey) -> Option<[u8; 32]> {
        self.state().register.earlier_key(shown, present)
    }

    /// Returns once `holds`, which is asked at each change.
    pub(crate) async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let mut changes = self.changes();
        while !holds(self) {
            changes.next().await;
        }
    }

    /// The likeliest first. A guest has none, since it is the one that dials.
    pub(crate) fn addresses_of(&self, name: &DeviceName) -> Vec<SocketAddr> {
        let state = self.state();
        let member = state
            .book
            .devices
            .get(name)
            .filter(|_| !state.is_guest(name));
        member
            .into_iter()
            .flat_map(KnownDevice::addresses)
            .collect()
    }

    pub(crate) fn device_at(&self, addresses: &[SocketAddr]) -> Option<DeviceName> {
        let state = self.state();
        let is_there = |device: &KnownDevice| device.addresses().any(|at| addresses.contains(&at));
        let mut devices = state.book.devices.iter();
        let (name, _) = devices.find(|(name, device)| is_there(device) && !state.is_guest(name))?;
        Some(name.clone())
    }

    pub(crate) fn changes(&self) -> RosterChanges {
        RosterChanges(self.0.state.subscribe())
    }

    pub(crate) fn set_listen(&self, listen: SocketAddr) {
        self.change(|state| state.book.listen.replace(listen) != Some(listen));
    }

    pub(crate) fn latest_neighbours(&self) -> Vec<DeviceName> {
        let state = self.state();
        state.members_among(&state.book.latest_neighbours)
    }

    pub(crate) fn last_heard(&self) -> Vec<DeviceName> {
        let state = self.state();
        state.members_among(&state.book.last_heard)
    }

    pub(crate) fn set_last_heard(&self, names: &[DeviceName]) {
        self.change(|State { book, .. }| {
            let differs = book.last_heard != names;
            if differs {
                book.last_heard = names.to_vec();
            }
            differs
        });
    }

    pub(crate) fn set_latest_neighbours(&self, names: Vec<DeviceName>) {
        self.change(|State { book, .. }| {
            std::mem::replace(&mut book.latest_neighbours, names) != book.latest_neighbours
        });
    }

    #[cfg(test)]
    pub(super) fn register(&self) -> super::register::Register {
        self.state().register.clone()
    }

    fn state(&self) -> watch::Ref<'_, State> {
        self.0.state.borrow()
    }

    fn snapshot(&self) -> State {
        self.state().clone()
    }

    /// `edit` says whether it changed anything but the register, which counts its own changes.
    fn change(&self, edit: impl FnOnce(&mut State) -> bool) {
        self.0.state.send_if_modified(|state| {
            let before = state.register.revision();
            let mut changed = edit(state);
            if state.register.revision() != before {
                state.follow_register();
                changed = true;
            }
            state.book.revision += Revision::from(changed);
            changed
        });
    }

    fn try_change(&self, edit: impl FnOnce(&mut State) -> Result<(), Error>) -> Result<(), Error> {
        let mut outcome = Ok(());
        self.change(|state| {
            outcome = edit(state);
            true
        });
        outcome
    }
}

/// Wakes its holder when the roster changes.
pub(crate) struct RosterChanges(watch::Receiver<State>);

impl RosterChanges {
    /// Returns once there has been a change since the last call. Cancel-safe.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The clock only helps to outrank versions that this device has not heard of yet.
fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

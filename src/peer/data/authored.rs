//! Who made each entry, when and why; retracting a device's own entries, and dropping all of a set's.

use super::{map::Map, set::Set};
use crate::{
    crdt::{
        Action, Attributed, Author, Claim, Dot, Entry, SetId, SetSummary, Snapshot, Stamp,
        Timestamp, Write,
    },
    device::DeviceName,
    history::Arrival,
    peer::{Error, Peer},
};

/// One add or put that still counts, from [`Set::entries`] or [`Map::entries`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Authored<T> {
    /// The member, or the key and the value.
    pub item: T,
    /// The entry's name.
    pub dot: Dot,
    /// The device that made it; `None` if it was stored without an author.
    pub by: Option<Author>,
    /// Its time and note; `None` unless its [batch](crate::Batch::note) had them.
    pub stamp: Option<Stamp>,
    /// When it stops counting.
    pub deadline: Option<Timestamp>,
}

impl Peer {
    /// The entries that count in a set or map, as they are stored: see [`Set::entries`].
    pub fn entries(&self, set: &SetId) -> Vec<Attributed> {
        self.read(|replica| replica.attributed_snapshot(set))
            .attributed()
    }

    /// Every live entry of one member or key, with remove marks and expired ones.
    pub fn entries_of(&self, set: &SetId, member: impl AsRef<[u8]>) -> Vec<Attributed> {
        self.read(|replica| replica.entries_of(set, member))
    }

    /// Retires every entry of a set or map that this peer sees, whatever the policy, and returns
    /// how many that was. It is for a set that was made by mistake.
    ///
    /// Remove marks go too, so a two-phase set forgets what was removed from it. The kind
    /// goes with the last set of its name. A concurrent write survives.
    pub async fn drop_set(&self, set: &SetId) -> Result<usize, Error> {
        self.check_member()?;
        let (kind, is_map) = (set.for_kind(), set.is_map());
        let retired = self
            .retire_all(
                set,
                self.read(|replica| replica.snapshot(set)),
                Arrival::Local,
            )
            .await?;
        let is_twin = |other: &SetSummary| other.id.name() == kind.name();
        if !is_map && !self.sets().iter().any(is_twin) {
            self.write([Write::remove(&kind, "")]).await?;
        }
        Ok(retired)
    }

    /// Retires every entry that the device with this name has in a set or map, as this peer sees
    /// it, and returns how many that was. It works under any policy, and needs no history.
    ///
    /// The device's remove marks go too. Other devices' entries stay, and what this one removed or
    /// replaced does not return. In a grow-only or two-phase set, a write that repeats one that its
    /// device had seen makes no entry, so nothing is left of it either.
    pub async fn remove_by(&self, set: &SetId, device: &str) -> Result<usize, Error> {
        let device: DeviceName = device.parse().map_err(Error::InvalidName)?;
        self.check_readable(set)?;
        let theirs = self.read(|replica| replica.snapshot_by(set, device.as_str()));
        self.retire_all(set, theirs, Arrival::Retraction).await
    }

    async fn retire_all(
        &self,
        set: &SetId,
        snapshot: Snapshot,
        arrival: Arrival,
    ) -> Result<usize, Error> {
        let set = set.clone();
        let retire = move |dot| Write::retire(&set, dot);
        let plan = move || Ok(snapshot.dots().into_iter().map(retire).collect());
        let writes: Vec<_> = self.shared.compute(plan).await?;
        self.commit(&writes, arrival).await.map(|_| writes.len())
    }

    fn authored<T>(
        &self,
        set: &SetId,
        decode: impl Fn(&Entry, Claim<'_>) -> Option<T>,
    ) -> Vec<Authored<T>> {
        let authored = |live: Attributed| {
            let claim = live.entry.claim()?;
            Some(Authored {
                item: decode(&live.entry, claim)?,
                dot: live.dot,
                by: live.by,
                stamp: live.stamp,
                deadline: claim.deadline,
            })
        };
        self.entries(set).into_iter().filter_map(authored).collect()
    }
}

impl<T: ?Sized + ToOwned> Set<T> {
    /// Each unexpired add of a visible member, in the order of the members' bytes. A member that several
    /// devices added has one for each, and a device that repeats an add has up to three. Members
    /// that do not decode are left out.
    pub fn entries(&self) -> Vec<Authored<T::Owned>> {
        self.peer.authored(&self.id, |entry, claim| {
            self.codec.decode(&entry.share(claim.subject)).ok()
        })
    }

    /// Retracts this device's adds of `member`, from any run. Other devices' adds stay, and so
    /// do those that were stored without an author.
    pub async fn remove_mine(&self, member: &T) -> Result<(), Error> {
        self.peer
            .write([self.plan(member, Action::RemoveMine)?])
            .await
    }
}

impl<K: ?Sized + ToOwned, V: ?Sized + ToOwned> Map<K, V> {
    /// Each value with its key, concurrent ones included, in the order of the keys' bytes. Those
    /// that do not decode are left out.
    pub fn entries(&self) -> Vec<Authored<(K::Owned, V::Owned)>> {
        self.peer.authored(self.id().as_ref(), |entry, claim| {
            self.decode(&entry.share(claim.subject), &entry.share(claim.value()?))
                .ok()
        })
    }

    /// Retracts the values of `key` that this device put. What they replaced does not return.
    pub async fn remove_mine(&self, key: &K) -> Result<(), Error> {
        self.peer.write([self.plan(key, Action::RemoveMine)?]).await
    }
}

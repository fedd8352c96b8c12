//! Many writes at once.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{Error, Map, Peer, Set, core::Acknowledgement, set::for_a_while};
use crate::crdt::{Action, Policy, Stamp, Write, check_alone};

/// The writes that are carried out under one hold of the lock, and so are seen together. It is about
/// as many as fill a frame.
const SLICE: usize = 2500;
/// The writes that share a commit.
const CHUNK: usize = 10_000;
const CHUNK_BYTES: usize = 8 << 20;
/// How many chunks a large batch may be ahead of the disk.
const CHUNKS_AHEAD: usize = 8;

/// Writes to any of a peer's sets and maps, made together by [`commit`](Self::commit).
///
/// If one is refused, none is made. Up to 10,000 writes and 8 MiB share one commit, so a crash keeps all of
/// them or none; a larger batch goes in parts of that size, and lets other work in between. A batch
/// is no transaction across the group: another peer may see part of it before the rest.
#[derive(Debug)]
#[must_use = "a batch does nothing until `commit`"]
pub struct Batch {
    peer: Peer,
    writes: Result<Vec<Write>, Error>,
    stamp: Option<Stamp>,
}

impl Batch {
    /// Adds `member` to `set`.
    pub fn add<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T) -> Self {
        self.with(&set.peer, set.plan(member, Action::Add))
    }

    /// Adds `member` to `set` until `ttl` has passed.
    pub fn add_for<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T, ttl: Duration) -> Self {
        self.with(&set.peer, set.plan(member, for_a_while(&set.peer, ttl)))
    }

    /// Removes `member` from `set`.
    pub fn remove<T: ?Sized + ToOwned>(self, set: &Set<T>, member: &T) -> Self {
        self.with(&set.peer, set.plan(member, Action::Remove))
    }

    /// Gives `key` of `map` this value.
    pub fn put<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
        value: &V,
    ) -> Self {
        self.with(&map.peer, map.plan_put(key, value, Action::Add))
    }

    /// Gives `key` of `map` this value until `ttl` has passed.
    pub fn put_for<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
        value: &V,
        ttl: Duration,
    ) -> Self {
        self.with(
            &map.peer,
            map.plan_put(key, value, for_a_while(&map.peer, ttl)),
        )
    }

    /// Removes `key` from `map`.
    pub fn remove_key<K: ?Sized + ToOwned, V: ?Sized + ToOwned>(
        self,
        map: &Map<K, V>,
        key: &K,
    ) -> Self {
        self.with(&map.peer, map.plan(key, Action::Remove))
    }

    /// Gives all the batch's adds and puts this note, of up to 1 KiB, and the present time. Both
    /// travel with the entries: see [`Set::entries`].
    pub fn note(self, note: &str) -> Self {
        self.with_stamp(Some(note))
    }

    /// Gives all the batch's adds and puts the present time, and no note.
    pub fn stamped(self) -> Self {
        self.with_stamp(None)
    }

    /// Makes the writes, in order, and returns once they are on disk.
    pub async fn commit(self) -> Result<(), Error> {
        self.peer
            .write(stamp_all(self.writes?, self.stamp.as_ref()))
            .await
    }

    fn with_stamp(mut self, note: Option<&str>) -> Self {
        match Stamp::new(self.peer.now(), note) {
            Ok(stamp) => self.stamp = Some(stamp),
            Err(error) => self.writes = Err(error.into()),
        }
        self
    }

    fn with(self, owner: &Peer, write: Result<Write, Error>) -> Self {
        let writes = self.writes.and_then(|mut writes| {
            let write = write?;
            if !Arc::ptr_eq(&owner.shared, &self.peer.shared) {
                return Err(Error::OtherPeer(write.set));
            }
            writes.push(write);
            Ok(writes)
        });
        Self { writes, ..self }
    }
}

impl Peer {
    /// An empty batch of writes.
    pub fn batch(&self) -> Batch {
        Batch {
            peer: self.clone(),
            writes: Ok(Vec::new()),
            stamp: None,
        }
    }

    /// Makes untyped `writes` as one [`Batch`].
    pub async fn write(&self, writes: impl AsRef<[Write]>) -> Result<(), Error> {
        let writes = writes.as_ref();
        match writes.len() > SLICE || chunks(writes).nth(1).is_some() {
            true => self.check_all(writes)?,
            false => self.check_grant(writes)?,
        }
        self.write_checked(writes).await
    }

    /// Makes writes that have passed [`check_all`](Self::check_all), alone or with others.
    pub(crate) async fn write_checked(&self, writes: &[Write]) -> Result<(), Error> {
        self.warn_if_revoked();
        let mut unsaved = VecDeque::new();
        for chunk in chunks(writes) {
            if !unsaved.is_empty() {
                tokio::task::yield_now().await;
            }
            unsaved.push_back(self.write_chunk(chunk)?);
            if unsaved.len() > CHUNKS_AHEAD
                && let Some(oldest) = unsaved.pop_front()
            {
                oldest.wait().await?;
            }
        }
        for acknowledgement in unsaved {
            acknowledgement.wait().await?;
        }
        // Without a disk nothing above waits, and a loop of writes would starve the links.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// A refusal that `writes` would meet if they were made now.
    pub(crate) fn check_all(&self, writes: &[Write]) -> Result<(), Error> {
        self.check_grant(writes)?;
        for adds in check_alone(writes)?.chunks(SLICE) {
            self.read(|replica| adds.iter().try_for_each(|add| replica.check_add(add)))?;
        }
        Ok(())
    }

    /// On a guest, the refusal that `writes` would meet for its rights or its quota.
    pub(crate) fn check_grant(&self, writes: &[Write]) -> Result<(), Error> {
        if self.shared.identity.grant().is_none() {
            return Ok(());
        }
        let growth = |slice| self.shared.with(|core, _| core.engine.growth(slice));
        let growth = writes.chunks(SLICE).map(growth).sum::<Result<_, _>>()?;
        Ok(self
            .shared
            .with(|core, _| core.engine.check_quota(growth))?)
    }

    /// Makes writes that share a commit, and lets others have the lock between slices of them.
    fn write_chunk(&self, chunk: &[Write]) -> Result<Acknowledgement, Error> {
        // Nothing but a remove that arrives meanwhile could have a later slice refused.
        let may_be_refused = |write: &Write| {
            write.set.policy() == Some(Policy::TwoPhase) && write.action == Action::Add
        };
        if chunk.len() <= SLICE || chunk.iter().any(may_be_refused) {
            return self.shared.with(|core, now| {
                core.check_writable()?;
                core.engine.write(chunk, now)?;
                Ok(core.acknowledgement())
            });
        }
        self.shared
            .with(|core, _| core.check_writable().map(|()| core.open_batches += 1))?;
        let written = chunk.chunks(SLICE).try_for_each(|slice| {
            self.shared
                .with(|core, now| core.engine.write(slice, now).map(drop))
        });
        self.shared.with(|core, _| {
            core.open_batches -= 1;
            written?;
            core.check_writable()?;
            Ok(core.acknowledgement())
        })
    }
}

pub(crate) fn stamp_all(writes: Vec<Write>, stamp: Option<&Stamp>) -> Vec<Write> {
    match stamp {
        Some(stamp) => writes
            .into_iter()
            .map(|write| write.stamped(stamp))
            .collect(),
        None => writes,
    }
}

fn chunks(mut rest: &[Write]) -> impl Iterator<Item = &[Write]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let has_room = |write: &&Write| {
            bytes += (write.member.len() + write.value().map_or(0, <[u8]>::len)).min(CHUNK_BYTES);
            bytes <= CHUNK_BYTES
        };
        let count = rest.iter().take(CHUNK).take_while(has_room).count();
        rest.split_off(..count).filter(|chunk| !chunk.is_empty())
    })
}

//! Keeping a device's own writes when it must start again from an empty store.
//!
//! A store cannot pass to another role, or to another key or grant of a guest. So the device's own
//! entries and recorded removals are first copied to a file. Once it has caught up, it makes those
//! again that its neighbour did not have, under its new key.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tokio_util::sync::DropGuard;

use crate::{
    crdt::{self, Delta, Dot, DotSet, Entry, Replica, Span, Write, Writer},
    history,
    peer::{
        Error, Peer,
        driver::host::{blocking, random},
    },
    private_files,
    store::{GuestKey, Owner, Store, catch_up},
    sync::Engine,
    trust::{self, Identity},
};

const FILE_NAME: &str = "unsent";
const VERSION: u8 = 1;
/// The entries that are looked up under one hold of the lock.
const SLICE: usize = 1000;

pub(super) fn owner_of(identity: &Identity) -> Owner {
    let guest_key = |grant| GuestKey::new(identity.author().key_id, grant);
    Owner {
        group: identity.group().to_bytes(),
        guest: identity.grant().map(guest_key),
    }
}

/// Clears the way for `identity`, if it cannot use the store in `dir`. Call it before saving that.
pub(super) fn set_store_aside(dir: &Path, identity: &Identity) -> Result<(), Error> {
    let owner = owner_of(identity);
    let Some(previous) = Store::owner(dir, owner.group)?.filter(|previous| *previous != owner)
    else {
        return Ok(());
    };
    if let (Some(old), Some(new)) = (previous.guest, owner.guest)
        && old.key_id() == new.key_id()
    {
        return Err(trust::Error::SecondGrant.into());
    }
    let (store, replica) = Store::open(dir, previous, Writer::new(random()))?;
    let name = identity.name().as_str();
    let own = replica
        .entries_in(Span::ALL)
        .filter(|(dot, _)| replica.author_name(dot.writer) == Some(name));
    let own = Delta::new(own, replica.own_removals().within(Span::ALL).collect());
    let unsent: Delta = load(dir)?.into_iter().chain([own]).collect();
    write(dir, &encode(&unsent))?;
    // The history has entries that the new grant may hide.
    history::erase(dir).map_err(|cause| failure(dir, cause))?;
    catch_up::mark(dir);
    store.delete()?;
    report(&unsent, identity);
    Ok(())
}

fn report(unsent: &Delta, identity: &Identity) {
    let entries = || (unsent.live()).filter(|(_, entry)| !entry.set().is_bookkeeping());
    let is_forbidden = |&(dot, entry): &(Dot, &Entry)| {
        (identity.grant()).is_some_and(|grant| !grant.may_make(dot, entry))
    };
    tracing::warn!(
        own_entries = entries().count(),
        "with this key the device starts from an empty store and history; once it has caught up, it makes again those of its own writes that the group lacks"
    );
    if let count @ 1.. = entries().filter(is_forbidden).count() {
        tracing::warn!(
            count,
            "the new grant forbids some of this device's own entries, and those that no member has yet will be lost"
        );
    }
}

pub(super) fn exists(dir: &Path) -> bool {
    dir.join(FILE_NAME).exists()
}

/// Waits until the peer has caught up, and makes the writes again. After a failure the file stays.
/// Waits begin once `_pending` is dropped, so that they cover these writes.
pub(super) async fn write_again(peer: Peer, dir: PathBuf, _pending: DropGuard) {
    let caught_up = peer.shared.with(|core, _| core.caught_up.clone());
    caught_up.cancelled().await;
    let outcome = async {
        let (planner, from) = (peer.clone(), dir.clone());
        let plan = blocking(move || Ok(plan(&planner, &load(&from)?.unwrap_or_default()))).await?;
        peer.write(&plan.writes).await?;
        let remove =
            move || fs::remove_file(dir.join(FILE_NAME)).map_err(|cause| failure(&dir, cause));
        blocking(remove)
            .await
            .map(|()| (plan.writes.len(), plan.lost))
    };
    match outcome.await {
        Ok((0, 0)) => {}
        Ok((kept, 0)) => tracing::info!(
            kept,
            "made again the writes that this device's earlier key had not sent"
        ),
        Ok((kept, lost)) => tracing::warn!(
            kept,
            lost,
            "some writes that this device's earlier key had not sent are beyond its new grant or quota, and are lost"
        ),
        Err(error) => {
            tracing::warn!(%error, "the writes that this device's earlier key had not sent wait in the file `unsent` for the next start")
        }
    }
}

#[derive(Default)]
struct Plan {
    writes: Vec<Write>,
    /// What they add to a guest's count of entries.
    growth: i64,
    /// Those that the grant, the quota or a policy now forbids.
    lost: usize,
}

impl Plan {
    fn add(&mut self, engine: &Engine, write: Write) {
        let alone = std::slice::from_ref(&write);
        let allowed = engine.growth(alone).and_then(|growth| {
            engine.replica().check_all(alone)?;
            engine.check_quota(self.growth + growth).map(|()| growth)
        });
        match allowed {
            Ok(growth) => {
                self.growth += growth;
                self.writes.push(write);
            }
            Err(_) => self.lost += 1,
        }
    }
}

/// A dot that the neighbour has seen needs nothing, even if it has been removed since.
fn plan(peer: &Peer, unsent: &Delta) -> Plan {
    let mut plan = Plan::default();
    for runs in unsent.removed().runs().chunks(SLICE) {
        peer.shared.with(|core, _| {
            let replica = core.engine.replica();
            for (dot, entry) in runs.iter().flat_map(|run| replica.live_entries(run.span())) {
                plan.add(&core.engine, Write::retire(entry.set(), dot));
            }
        });
    }
    let mut earlier = Replica::with_seed(Writer::new(random()), random());
    earlier.merge(&unsent.clone().with_removed(DotSet::default()));
    for entries in earlier.entries().collect::<Vec<_>>().chunks(SLICE) {
        peer.shared.with(|core, now| {
            let is_news = |(dot, entry): &&(Dot, Entry)| {
                core.engine.replica().seen_run(*dot).is_none() && !entry.has_expired(now.wall)
            };
            for (dot, entry) in entries.iter().filter(is_news) {
                match (Write::repeating(entry), earlier.stamp_of(*dot)) {
                    (Some(write), Some(stamp)) => plan.add(&core.engine, write.stamped(&stamp)),
                    (Some(write), None) => plan.add(&core.engine, write),
                    (None, _) => plan.lost += 1,
                }
            }
        });
    }
    plan
}

fn encode(unsent: &Delta) -> Vec<u8> {
    crdt::encode(&(VERSION, unsent))
}

pub(super) fn write(dir: &Path, bytes: &[u8]) -> Result<(), Error> {
    private_files::replace(&dir.join(FILE_NAME), bytes).map_err(|cause| failure(dir, cause))
}

pub(super) fn read(dir: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(dir.join(FILE_NAME)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(dir, &format!("cannot be read: {error}"))),
    }
}

fn decode(bytes: &[u8]) -> io::Result<Delta> {
    match bytes {
        [VERSION, delta @ ..] => Delta::from_bytes(delta).map_err(io::Error::other),
        _ => Err(io::Error::other("its version is unknown")),
    }
}

/// The file of a guest's unsent writes.
pub fn recode_unsent(file: &[u8]) -> Option<Vec<u8>> {
    Some(encode(&decode(file).ok()?))
}

fn load(dir: &Path) -> Result<Option<Delta>, Error> {
    let unsent = read(dir)?.as_deref().map(decode).transpose();
    unsent.map_err(|error| unusable(dir, &format!("cannot be read: {error}")))
}

fn unusable(dir: &Path, cause: &str) -> Error {
    failure(
        dir,
        io::Error::other(format!("its file `{FILE_NAME}` {cause}")),
    )
}

fn failure(dir: &Path, cause: io::Error) -> Error {
    Error::Directory {
        dir: dir.into(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_keeps_its_bytes() {
        let (mut replica, set) = (Replica::new(Writer::new(1)), "s".parse().unwrap());
        replica.add(&set, "gone").unwrap();
        replica.remove(&set, "gone").unwrap();
        replica.add(&set, "x").unwrap();
        let golden = b"\x01\x01\x01s\0\x01\x01\0\0\0\0\0\0\0\x01\x02\0\x01\x02\0x\
            \x01\x01\0\0\0\0\0\0\0\0\x01\x01\0";
        assert_eq!(encode(&replica.state()), golden);
        assert_eq!(decode(golden).unwrap(), replica.state());
        assert!(decode(b"\x02\0\0\0").is_err());
    }
}

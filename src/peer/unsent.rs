//! Keeping a device's own writes when it must start again from an empty store.
//!
//! A store cannot pass to another role, or to another key or grant of a guest. So the device's own
//! entries and recorded removals are first copied to a file. Once it has caught up, it makes those
//! again that its neighbour did not have, under its new key.

use std::{
    fs,
    io::{self, Write as _},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Error, Peer, catch_up,
    setup::{blocking, random},
};
use crate::{
    crdt::{Action, Delta, Dot, DotSet, Entry, MarkKind, Replica, Span, Write, Writer},
    private_files,
    store::{GuestKey, Owner, Store},
    sync::Engine,
    trust::Identity,
};

const FILE_NAME: &str = "unsent";
const DRAFT_NAME: &str = "unsent.new";
const VERSION: u8 = 1;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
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
    let (store, replica) = Store::open(dir, previous, Writer::new(random()))?;
    let name = identity.name().as_str();
    let own = replica
        .entries_in(Span::ALL)
        .filter(|(dot, _)| replica.author_name(dot.writer) == Some(name));
    let own = Delta::new(own, replica.own_removals().within(Span::ALL).collect());
    let unsent: Delta = load(dir)?.into_iter().chain([own]).collect();
    save(dir, &unsent).map_err(|cause| failure(dir, cause))?;
    catch_up::mark(dir);
    Ok(store.delete()?)
}

pub(super) fn exists(dir: &Path) -> bool {
    dir.join(FILE_NAME).exists()
}

/// Waits until the peer has caught up, and makes the writes again. After a failure the file stays.
pub(super) async fn write_again(peer: Peer, dir: PathBuf) {
    while !peer.shared.with(|core, _| core.engine.has_caught_up()) {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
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
            "some writes that this device's earlier key had not sent are no longer allowed, and are lost"
        ),
        Err(error) => {
            tracing::warn!(%error, "the writes that this device's earlier key had not sent wait in the file `unsent` for the next start")
        }
    }
}

#[derive(Default)]
struct Plan {
    writes: Vec<Write>,
    /// Those that the grant or a policy now forbids.
    lost: usize,
}

impl Plan {
    fn add(&mut self, engine: &Engine, write: Write) {
        let alone = std::slice::from_ref(&write);
        match engine
            .check_rights(alone)
            .and_then(|()| engine.replica().check_all(alone))
        {
            Ok(()) => self.writes.push(write),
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
                match (write_for(entry), earlier.stamp_of(*dot)) {
                    (Some(write), Some(stamp)) => plan.add(&core.engine, write.stamped(&stamp)),
                    (Some(write), None) => plan.add(&core.engine, write),
                    (None, _) => plan.lost += 1,
                }
            }
        });
    }
    plan
}

fn write_for(entry: &Entry) -> Option<Write> {
    let lasting = |deadline: Option<_>| deadline.map_or(Action::Add, Action::AddUntil);
    if let Some(put) = entry.put() {
        let write = Write::new(entry.set(), put.key, lasting(put.deadline));
        return Some(write.with_value(entry.share(put.value)));
    }
    let action = match entry.mark()? {
        mark if mark.kind == MarkKind::Remove => Action::Remove,
        mark => lasting(mark.deadline),
    };
    Some(Write::new(entry.set(), entry.member()?, action))
}

fn save(dir: &Path, unsent: &Delta) -> io::Result<()> {
    let mut draft = private_files::create_draft(&dir.join(DRAFT_NAME))?;
    draft.write_all(&crate::crdt::encode(&(VERSION, unsent)))?;
    draft.sync_all()?;
    fs::rename(dir.join(DRAFT_NAME), dir.join(FILE_NAME))?;
    #[cfg(unix)]
    fs::File::open(dir)?.sync_all()?;
    Ok(())
}

fn load(dir: &Path) -> Result<Option<Delta>, Error> {
    let malformed = |cause: String| {
        failure(
            dir,
            io::Error::other(format!("its file `{FILE_NAME}` {cause}")),
        )
    };
    match fs::read(dir.join(FILE_NAME)).as_deref() {
        Ok([VERSION, delta @ ..]) => Delta::from_bytes(delta)
            .map(Some)
            .map_err(|error| malformed(format!("is damaged: {error}"))),
        Ok(_) => Err(malformed("is of an unknown version".into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(malformed(format!("cannot be read: {error}"))),
    }
}

fn failure(dir: &Path, cause: io::Error) -> Error {
    Error::Directory {
        dir: dir.into(),
        cause,
    }
}

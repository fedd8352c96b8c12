//! Untyped writes: checking and making any number.

use std::{collections::VecDeque, ops::Range, time::Duration};

use crate::{
    crdt::{Action, Policy, Stamp, Write, WriteError, check_alone},
    history::{Arrival, Committed, Serial},
    peer::{Error, Peer},
};

/// The most writes in one batch, which every device shows whole. More are made as several.
const CHUNK: usize = 10_000;
const CHUNK_BYTES: usize = 8 << 20;
/// How many batches a large write may be ahead of the disk.
const CHUNKS_AHEAD: usize = 8;

impl Peer {
    /// Makes untyped `writes` as one [`Batch`](crate::Batch).
    pub async fn write(&self, writes: impl AsRef<[Write]>) -> Result<(), Error> {
        self.check_first(writes.as_ref())?;
        self.write_checked(writes.as_ref()).await
    }

    /// As [`write`](Self::write), kept apart in the history.
    pub(super) async fn commit(
        &self,
        writes: &[Write],
        arrival: Arrival,
    ) -> Result<Committed, Error> {
        self.check_first(writes)?;
        Ok(Committed {
            device: Some(self.name().clone()),
            batches: self.write_batches(writes, Some(arrival)).await?,
            undo: None,
        })
    }

    /// The engine checks one batch by itself.
    fn check_first(&self, writes: &[Write]) -> Result<(), Error> {
        match chunks(writes).nth(1).is_some() {
            true => self.check_all(writes),
            false => self.check_grant(writes),
        }
    }

    /// Makes writes that have passed [`check_all`](Self::check_all), alone or with others.
    pub(crate) async fn write_checked(&self, writes: &[Write]) -> Result<(), Error> {
        self.write_batches(writes, None).await.map(drop)
    }

    /// With an `arrival`, it returns where the history has each batch.
    pub(super) async fn write_batches(
        &self,
        writes: &[Write],
        arrival: Option<Arrival>,
    ) -> Result<Vec<Range<Serial>>, Error> {
        self.warn_if_revoked();
        let (mut unsaved, mut batches) = (VecDeque::new(), Vec::new());
        for chunk in chunks(writes) {
            if !unsaved.is_empty() {
                tokio::task::yield_now().await;
            }
            unsaved.push_back(self.shared.with(|core, now| {
                core.check_writable()?;
                match arrival.clone() {
                    Some(arrival) => {
                        let (written, serials) = core.record_as(arrival, |it| it.write(chunk, now));
                        batches.push(serials);
                        written?
                    }
                    None => core.engine.write(chunk, now)?,
                };
                Ok::<_, Error>(core.acknowledgement())
            })?);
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
        Ok(batches)
    }

    /// A refusal that `writes` would meet if they were made now.
    pub(crate) fn check_all(&self, writes: &[Write]) -> Result<(), Error> {
        self.check_grant(writes)?;
        for adds in check_alone(writes)?.chunks(CHUNK) {
            self.read(|replica| adds.iter().try_for_each(|add| replica.check_add(add)))?;
        }
        Ok(())
    }

    /// On a guest, the refusal that `writes` would meet for its rights or its quota.
    pub(crate) fn check_grant(&self, writes: &[Write]) -> Result<(), Error> {
        if self.shared.grant().is_none() {
            return Ok(());
        }
        let growth = |slice| self.shared.with(|core, _| core.engine.growth(slice));
        let growth = writes.chunks(CHUNK).map(growth).sum::<Result<_, _>>()?;
        self.check_policies(writes)?;
        Ok(self
            .shared
            .with(|core, _| core.engine.check_quota(growth))?)
    }

    /// A guest that started a set under another policy would make its bare name ambiguous for everyone.
    fn check_policies(&self, writes: &[Write]) -> Result<(), WriteError> {
        let sets = writes
            .chunk_by(|a, b| a.set == b.set)
            .map(|run| &run[0].set);
        let mut others = sets.filter(|set| set.policy().is_some_and(|it| it != Policy::AddWins));
        match others.find(|set| !self.read(|replica| replica.has_set(set))) {
            Some(set) => Err(WriteError::PolicyByGuest(set.clone())),
            None => Ok(()),
        }
    }
}

pub(super) fn for_a_while(peer: &Peer, ttl: Duration) -> Action {
    Action::AddUntil(peer.now().saturating_add(ttl))
}

pub(super) fn stamp_all(writes: Vec<Write>, stamp: Option<&Stamp>) -> Vec<Write> {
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

//! Reading the history, and undoing changes that it holds.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::range_rights::RangeRights;
use crate::{
    crdt::{Entry, Replica, Timestamp, Write, WriteError},
    device::DeviceName,
    history::{Arrival, Filter, LogItem, Reader, Subject, Survey, Undone, plan_undo},
    peer::{Error, Peer, driver::host::blocking},
};

/// How many events are read at a go.
const READ_AHEAD: usize = 1024;
/// How many members or keys are undone under one hold of the peer's lock.
const CHUNK: usize = 256;

/// Changes in the order of their arrival, from [`Peer::log`] or [`Peer::follow_log`]. It is a
/// `Stream`, and reads the disk only as fast as it is read.
#[must_use = "a log does nothing unless it is read"]
pub struct Log(BoxStream<'static, LogItem>);

impl Peer {
    /// What has changed on this device until now. It needs a [history](crate::Builder::history).
    pub async fn log(&self, filter: Filter) -> Result<Log, Error> {
        Log::open(self, filter, false).await
    }

    /// As [`log`](Self::log), and then each change once it is on disk, until the peer shuts down.
    pub async fn follow_log(&self, filter: Filter) -> Result<Log, Error> {
        Log::open(self, filter, true).await
    }

    /// Undoes the changes in the [history](crate::Builder::history) that `filter` picks, on
    /// every device, and returns once that is on disk. Repeating it changes nothing, since
    /// it never undoes the writes of an undo that ran on this device.
    ///
    /// It retires the entries that they made, so other devices' adds stay. What they removed or
    /// overwrote is written again by this device, with its deadline, and with its old author and
    /// note in a new note.
    pub async fn undo(&self, filter: Filter) -> Result<Undone, Error> {
        self.run_undo(filter, true).await
    }

    /// What [`undo`](Self::undo) would do now. It writes nothing.
    pub async fn plan_undo(&self, filter: Filter) -> Result<Undone, Error> {
        self.run_undo(filter, false).await
    }

    async fn run_undo(&self, filter: Filter, writes: bool) -> Result<Undone, Error> {
        let reader = self.read_history(&filter).await?;
        let Survey {
            touched,
            mut undone,
        } = blocking(move || Ok(Survey::of(reader, &filter))).await?;
        let touched = Vec::from_iter(touched);
        let rights = self.range_rights();
        if self.shared.grant().is_some() {
            self.check_undo(&touched, &rights).await?;
        }
        for chunk in touched.chunks(CHUNK) {
            self.shared.with(|core, now| {
                let batches = plan(chunk, core.engine.replica(), now.wall, &rights, &mut undone)?;
                if writes {
                    core.check_writable()?;
                    core.record_as(Arrival::Undo, now, |engine| {
                        (batches.iter()).try_for_each(|batch| engine.write(batch, now).map(drop))
                    })?;
                }
                Ok::<_, Error>(())
            })?;
            tokio::task::yield_now().await;
        }
        if writes {
            self.warn_if_revoked();
            self.saved().await?;
        }
        Ok(undone)
    }

    /// A guest's undo is refused as a whole, before any of it is made.
    async fn check_undo(&self, touched: &[Subject], rights: &RangeRights) -> Result<(), Error> {
        let (mut writes, mut uncounted) = (Vec::new(), Undone::default());
        for chunk in touched.chunks(CHUNK) {
            let batches = self.shared.with(|core, now| {
                plan(
                    chunk,
                    core.engine.replica(),
                    now.wall,
                    rights,
                    &mut uncounted,
                )
            })?;
            writes.extend(batches.into_iter().flatten());
            tokio::task::yield_now().await;
        }
        self.check_grant(&writes)
    }

    async fn read_history(&self, filter: &Filter) -> Result<Reader, Error> {
        self.running()?;
        let history = self.shared.history.clone().ok_or(Error::NoHistory)?;
        // If the disk is failing, there is still what it took before.
        let saved = self.saved().await;
        if self.shared.with(|core, _| core.has_hidden_history()) {
            saved?;
            self.saved().await?;
        }
        let peer = self.clone();
        let look_up = Box::new(move |entries: &[_]| {
            peer.read(|replica| {
                entries
                    .iter()
                    .map(|(dot, entry)| replica.attribute(*dot, entry))
                    .collect()
            })
        });
        let reader = Reader::open(history, filter.since, self.name().clone(), look_up);
        reader.await.ok_or(Error::ShutDown)
    }
}

fn plan(
    subjects: &[Subject],
    replica: &Replica,
    now: Timestamp,
    rights: &RangeRights,
    undone: &mut Undone,
) -> Result<[Vec<Write>; 2], WriteError> {
    let may_restore =
        |entry: &Entry, author: Option<&DeviceName>| !rights.forbids(entry, || author.cloned());
    plan_undo(subjects, replica, now, &may_restore, undone)
}

impl Log {
    async fn open(peer: &Peer, filter: Filter, follow: bool) -> Result<Self, Error> {
        let reader = peer.read_history(&filter).await?;
        let parts = stream::unfold(reader, move |mut reader| async move {
            let read = move || Ok((Vec::from_iter(reader.by_ref().take(READ_AHEAD)), reader));
            let (found, mut reader) = blocking(read).await.ok()?;
            let goes_on = !found.is_empty() || (follow && reader.wait_for_more().await);
            goes_on.then_some((found, reader))
        });
        let items = parts.flat_map(move |found| {
            stream::iter(Vec::from_iter(
                found.into_iter().filter_map(|found| filter.item(found)),
            ))
        });
        Ok(Self(items.fuse().boxed()))
    }

    /// The next item, or `None` at the end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<LogItem> {
        self.0.next().await
    }
}

impl Stream for Log {
    type Item = LogItem;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<LogItem>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}

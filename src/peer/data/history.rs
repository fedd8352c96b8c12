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

use crate::{
    crdt::{Entry, Replica, Write},
    device::DeviceName,
    history::{
        Arrival, Authors, Committed, Filter, History, LogItem, LogReader, Survey, Undone,
        order_undo,
    },
    peer::{Error, Peer},
};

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

    /// Makes the sets what they would be had `changes` never been made, as far as this device's
    /// [history](crate::Builder::history) can tell, and returns once that is on disk. What it
    /// cannot tell it leaves alone, and counts. Repeating it changes nothing.
    ///
    /// `changes` is a [`Filter`], or the [`Committed`] of one batch or one undo. It makes ordinary
    /// writes, as one [batch](crate::Batch). An entry that it restores is this device's, with the
    /// old deadline, and with the old author and note in a new note.
    pub async fn undo(&self, changes: impl Into<Filter>) -> Result<Undone, Error> {
        let _alone = self.shared.undoing.lock().await;
        let (survey, writes) = self.plan_writes(changes.into()).await?;
        let mut undone = survey.undone;
        if !survey.is_new && writes.is_empty() {
            return Ok(undone);
        }
        let mark = self.shared.with(|core, _| {
            core.check_writable()?;
            let recorder = core.recorder.as_mut().ok_or(Error::NoHistory)?;
            Ok::<_, Error>(recorder.record_undo(survey.mark))
        })?;
        self.write_batches(&writes, Some(Arrival::Undo(mark)))
            .await?;
        self.saved().await?;
        undone.committed = Committed {
            device: Some(self.name().clone()),
            batches: Vec::new(),
            undo: Some(mark),
        };
        Ok(undone)
    }

    /// What [`undo`](Self::undo) would do now. It writes nothing.
    pub async fn plan_undo(&self, changes: impl Into<Filter>) -> Result<Undone, Error> {
        Ok(self.plan_writes(changes.into()).await?.0.undone)
    }

    /// A guest's undo is refused as a whole, before any of it is made.
    async fn plan_writes(&self, filter: Filter) -> Result<(Survey, Vec<Write>), Error> {
        let ((history, authors), peer) = (self.read_history().await?, self.clone());
        let plan = move || {
            let (mut survey, mut writes) = (Survey::of(&history, filter, authors), Vec::new());
            if !survey.undone.gaps.is_empty() {
                let sets = peer.read(Replica::sets).into_iter().map(|set| set.id);
                let maps = peer.read(Replica::maps).into_iter();
                for set in sets.chain(maps.map(|map| map.id.as_ref().clone())) {
                    peer.read(|replica| survey.count_unexplained(replica, &set));
                }
            }
            let (rights, now) = (peer.range_rights(), peer.now());
            let may_restore = |entry: &Entry, author: Option<&DeviceName>| {
                !rights.forbids(entry, || author.cloned())
            };
            while peer.read(|replica| survey.plan_step(replica, now, &may_restore, &mut writes))? {}
            order_undo(&mut writes);
            peer.check_grant(&writes)?;
            Ok((survey, writes))
        };
        self.shared.compute(plan).await
    }

    async fn read_history(&self) -> Result<(History, Authors), Error> {
        self.running()?;
        let history = self.shared.history.clone().ok_or(Error::NoHistory)?;
        // This records a step of the clock that nothing has noticed yet.
        self.shared.with(|_, _| {});
        // If the disk is failing, there is still what it took before.
        let saved = self.saved().await;
        if self.shared.with(|core, _| core.has_hidden_history()) {
            saved?;
            self.saved().await?;
        }
        let peer = self.clone();
        let look_up = move |writer| peer.read(|replica| replica.author_name(writer)?.parse().ok());
        let history = history.catch_up().await.ok_or(Error::ShutDown)?;
        Ok((
            history,
            Authors::new(self.name().clone(), Box::new(look_up)),
        ))
    }
}

impl Log {
    async fn open(peer: &Peer, filter: Filter, follow: bool) -> Result<Self, Error> {
        let (history, authors) = peer.read_history().await?;
        let start = (
            LogReader::new(history, filter, authors),
            peer.shared.clone(),
        );
        let parts = stream::unfold(start, move |(mut reader, shared)| async move {
            let read = move || Ok((reader.read(), reader));
            let (items, mut reader) = shared.compute(read).await.ok()?;
            let goes_on = !items.is_empty() || (follow && reader.wait_for_more().await);
            goes_on.then_some((stream::iter(items), (reader, shared)))
        });
        Ok(Self(parts.flatten().fuse().boxed()))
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

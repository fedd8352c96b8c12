//! Reading the history.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::reader::{Event, Found, Reader, Step};
use crate::{
    crdt::{ClaimKind, Member, SetId, Timestamp},
    device::DeviceName,
    peer::{Error, Peer, setup::blocking},
};

/// How many events are read at a go.
const READ_AHEAD: usize = 1024;

/// Which changes to [read](Peer::log) or [take back](Peer::undo).
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    pub(super) since: Timestamp,
    sets: Sets,
    by: Option<DeviceName>,
    via: Option<DeviceName>,
}

#[derive(Clone, Debug)]
enum Sets {
    All,
    One(SetId),
    Named(String),
}

impl Filter {
    /// All the changes that arrived here from `moment` on, by this device's clock.
    pub fn since(moment: impl Into<Timestamp>) -> Self {
        Self {
            since: moment.into(),
            sets: Sets::All,
            by: None,
            via: None,
        }
    }

    /// Only those to this set or map.
    pub fn set(self, set: SetId) -> Self {
        Self {
            sets: Sets::One(set),
            ..self
        }
    }

    /// Only those to the sets of this name, under any policy, and to the map of this name.
    pub fn name(self, name: &str) -> Self {
        Self {
            sets: Sets::Named(name.into()),
            ..self
        }
    }

    /// Only those that this device is known to have made.
    pub fn by(self, device: DeviceName) -> Self {
        Self {
            by: Some(device),
            ..self
        }
    }

    /// Only those of unknown author that this neighbour brought. With [`by`](Self::by), a change
    /// that meets either condition is taken.
    pub fn via(self, neighbour: DeviceName) -> Self {
        Self {
            via: Some(neighbour),
            ..self
        }
    }

    pub(super) fn takes_set_of(&self, event: &Event) -> bool {
        match &self.sets {
            Sets::All => true,
            Sets::One(set) => set == event.entry.set(),
            Sets::Named(name) => name == event.entry.set().name(),
        }
    }

    pub(super) fn takes_device_of(&self, event: &Event) -> bool {
        (self.by.is_none() && self.via.is_none())
            || (self.by.is_some() && self.by == event.by)
            || (self.via.is_some() && self.via == event.via)
    }

    pub(super) fn names_an_author(&self) -> bool {
        self.by.is_some()
    }
}

/// What a [`Log`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogItem {
    /// A change.
    Change(Logged),
    /// Changes are missing here.
    Gap(Gap),
}

/// One entry came or went. A member that several devices added has an entry for each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Logged {
    /// When it arrived here, by this device's clock.
    pub at: Timestamp,
    /// The set or map.
    pub set: SetId,
    /// The member or key.
    pub member: Member,
    /// What happened to it.
    pub change: LoggedChange,
    /// In a map, the value that came or went.
    pub value: Option<Member>,
    /// The entry's deadline.
    pub expires: Option<Timestamp>,
    /// The device that made the change, if that is known. An expiry has none.
    pub by: Option<DeviceName>,
    /// The neighbour that brought a change whose author is unknown.
    pub via: Option<DeviceName>,
    /// The note of an add or a put.
    pub note: Option<String>,
}

/// What happened to a member or key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LoggedChange {
    /// It was added to a set.
    Added,
    /// It was removed.
    Removed,
    /// Its entry was retired, some time after its deadline.
    Expired,
    /// It was given a value in a map.
    Put,
    /// The mark that kept it out of a remove-wins or two-phase set was retired, as by
    /// [`Peer::drop_set`].
    Unmarked,
}

/// A time in which something changed that the history does not have: it was off, or past its
/// limits, or the peer was killed, or a file was damaged or found no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// When the history left off; `None` before its start.
    pub from: Option<Timestamp>,
    /// When it went on.
    pub until: Timestamp,
}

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
}

impl Log {
    async fn open(peer: &Peer, filter: Filter, follow: bool) -> Result<Self, Error> {
        let reader = Reader::open(peer, filter.since).await?;
        let parts = stream::unfold(reader, move |mut reader| async move {
            let read = move || Ok((Vec::from_iter(reader.by_ref().take(READ_AHEAD)), reader));
            let (found, mut reader) = blocking(read).await.ok()?;
            let goes_on = !found.is_empty() || (follow && reader.wait_for_more().await);
            goes_on.then_some((found, reader))
        });
        let items = parts.flat_map(move |found| {
            stream::iter(Vec::from_iter(
                found.into_iter().filter_map(|found| item(found, &filter)),
            ))
        });
        Ok(Self(items.fuse().boxed()))
    }

    /// The next item, or `None` at the end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<LogItem> {
        self.0.next().await
    }
}

fn item(found: Found, filter: &Filter) -> Option<LogItem> {
    let event = match found {
        Found::Gap(gap) => return Some(LogItem::Gap(gap)),
        Found::Event(event) => event,
    };
    if !filter.takes_set_of(&event) || !filter.takes_device_of(&event) {
        return None;
    }
    let claim = event.entry.claim()?;
    let change = match (event.step, claim.kind) {
        (Step::Inserted, ClaimKind::Add) => LoggedChange::Added,
        (Step::Inserted, ClaimKind::Put(_)) => LoggedChange::Put,
        (Step::Inserted, ClaimKind::Remove)
        | (Step::Removed, ClaimKind::Add | ClaimKind::Put(_)) => LoggedChange::Removed,
        (Step::Expired, _) => LoggedChange::Expired,
        (Step::Removed, ClaimKind::Remove) => LoggedChange::Unmarked,
        (Step::Replaced, _) => return None,
    };
    Some(LogItem::Change(Logged {
        at: event.at,
        set: event.entry.set().clone(),
        member: Member::new(claim.subject),
        change,
        value: claim.value().map(Member::new),
        expires: claim.deadline,
        by: event.by,
        via: event.via,
        note: event
            .stamp
            .filter(|_| event.step == Step::Inserted)
            .and_then(|stamp| stamp.note().map(String::from)),
    }))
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

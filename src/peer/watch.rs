//! Hearing of a set's changes.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::Stream;

use super::{
    Set, Undecodable,
    watchers::{News, WatcherId},
};
use crate::crdt::{ChangeKind, Member};

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<M> {
    /// All the members, in the order of their bytes: replace whatever you hold. It comes first,
    /// and again in place of the changes that a slow watcher has fallen too far behind on.
    Snapshot(Vec<M>),
    /// The member became visible.
    Added(M),
    /// The member was removed, or it expired.
    Removed(M),
    /// The set has a member that is not of this type. Other events leave it out.
    Undecodable(Undecodable),
}

/// A snapshot of a set, then its changes, with no gap between them.
///
/// It is a `Stream`, and ends when the peer shuts down. However slowly it is read, the peer
/// neither waits for it nor keeps more than a few megabytes for it.
#[must_use = "a watch does nothing unless it is read"]
pub struct Watch<T: ?Sized + ToOwned> {
    set: Set<T>,
    id: WatcherId,
    ready: VecDeque<Event<T::Owned>>,
    ends_when_behind: bool,
}

impl<T: ?Sized + ToOwned> Watch<T> {
    pub(super) fn new(set: Set<T>) -> Self {
        let (id, members) = set.peer.shared.with(|core, _| {
            (
                core.watchers.add(&set.id),
                core.engine.replica().reported_snapshot(&set.id),
            )
        });
        let mut watch = Self {
            set,
            id,
            ready: VecDeque::new(),
            ends_when_behind: false,
        };
        watch.queue_snapshot(members.members());
        watch
    }

    /// Ends instead of taking another snapshot, for a reader that must first find room for one.
    pub(super) fn until_behind(mut self) -> Self {
        self.ends_when_behind = true;
        self
    }

    /// The next event, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Event<T::Owned>> {
        std::future::poll_fn(|context| self.poll_event(context)).await
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Option<Event<T::Owned>>> {
        while self.ready.is_empty() {
            let (news, snapshot, closed) = self.set.peer.shared.with(|core, _| {
                let news = core.watchers.take(&self.set.id, self.id, context.waker());
                let snapshot = (matches!(news, News::TooMuch) && !self.ends_when_behind)
                    .then(|| core.engine.replica().reported_snapshot(&self.set.id));
                (news, snapshot, core.is_closed())
            });
            match (news, snapshot) {
                (_, Some(members)) => self.queue_snapshot(members.members()),
                (News::Changes(changes), _) => changes
                    .iter()
                    .for_each(|change| self.queue_change(&change.member, change.kind)),
                (News::TooMuch, None) => break,
                _ if closed => break,
                _ => return Poll::Pending,
            }
        }
        Poll::Ready(self.ready.pop_front())
    }

    fn queue_snapshot(&mut self, members: Vec<Member>) {
        let (members, undecodable) = self.set.codec.decode_all(members);
        self.ready.push_back(Event::Snapshot(members));
        self.ready
            .extend(undecodable.into_iter().map(Event::Undecodable));
    }

    fn queue_change(&mut self, member: &Member, kind: ChangeKind) {
        self.ready
            .extend(match (self.set.codec.decode(member), kind) {
                (Ok(member), ChangeKind::Added) => Some(Event::Added(member)),
                (Ok(member), ChangeKind::Removed) => Some(Event::Removed(member)),
                (Err(undecodable), ChangeKind::Added) => Some(Event::Undecodable(undecodable)),
                (Err(_), ChangeKind::Removed) => None,
            });
    }
}

impl<T: ?Sized + ToOwned> Stream for Watch<T> {
    type Item = Event<T::Owned>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_event(context)
    }
}

impl<T: ?Sized + ToOwned> Unpin for Watch<T> {}

impl<T: ?Sized + ToOwned> Drop for Watch<T> {
    fn drop(&mut self) {
        self.set
            .peer
            .shared
            .with(|core, _| core.watchers.remove(&self.set.id, self.id));
    }
}

impl<T: ?Sized + ToOwned> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.set.id).finish()
    }
}

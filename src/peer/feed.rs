//! Hearing of all changes, a batch at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;

use super::{
    Peer,
    watchers::{News, WatcherId},
};
use crate::{
    crdt::{MapId, Member, SetId, WholeSnapshot},
    sync::Changes,
};

/// What a [`Feed`] yields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FeedItem {
    /// Everything, at one moment: replace whatever you hold. It comes first, and again in place of
    /// the batches that a slow reader has fallen too far behind on.
    Snapshot(Contents),
    /// What one batch changed, in all sets and maps, and where it came from.
    Batch(Arc<Changes>),
}

/// The sets and maps that are not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// Each set's members, sorted.
    pub sets: BTreeMap<SetId, Vec<Member>>,
    /// Each map's keys, sorted, with their values.
    pub maps: BTreeMap<MapId, Vec<(Member, Member)>>,
}

/// A snapshot of all sets and maps, then their changes, with no gap between them.
///
/// It is a `Stream`, and ends when the peer shuts down. However slowly it is read, the peer
/// neither waits for it nor keeps more than a few megabytes for it.
#[must_use = "a feed does nothing unless it is read"]
pub struct Feed {
    peer: Peer,
    id: WatcherId,
    snapshot: Option<WholeSnapshot>,
    batches: VecDeque<Arc<Changes>>,
}

impl Peer {
    /// All sets and maps as they are now, and then each batch of changes to them as one item.
    ///
    /// A batch of up to 2,500 writes is one item here. It is one at a neighbour too if it fits a
    /// frame of 64 KB and arrives as a push. What repair brings comes in parts of any size.
    pub fn changes(&self) -> Feed {
        let (id, snapshot) = self.shared.with(|core, _| {
            let snapshot = core.engine.replica().reported_whole();
            (core.watchers.add_feed(), Some(snapshot))
        });
        Feed {
            peer: self.clone(),
            id,
            snapshot,
            batches: VecDeque::new(),
        }
    }
}

impl Feed {
    /// The next item, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<FeedItem> {
        std::future::poll_fn(|context| self.poll_item(context)).await
    }

    fn poll_item(&mut self, context: &mut Context<'_>) -> Poll<Option<FeedItem>> {
        if self.snapshot.is_none() && self.batches.is_empty() {
            let is_waiting = self.peer.shared.with(|core, _| {
                match core.watchers.take_feed(self.id, context.waker()) {
                    News::Updates(batches) => self.batches = batches,
                    News::TooMuch => self.snapshot = Some(core.engine.replica().reported_whole()),
                    News::Nothing => return !core.is_closed(),
                }
                false
            });
            if is_waiting {
                return Poll::Pending;
            }
        }
        Poll::Ready(match self.snapshot.take() {
            Some(snapshot) => Some(FeedItem::Snapshot(Contents::of(snapshot))),
            None => self.batches.pop_front().map(FeedItem::Batch),
        })
    }
}

impl Contents {
    fn of(whole: WholeSnapshot) -> Self {
        let mut contents = Self::default();
        for (set, snapshot) in whole.by_set() {
            match set.as_map() {
                Some(map) => drop(contents.maps.insert(map, snapshot.pairs())),
                None => drop(contents.sets.insert(set, snapshot.members())),
            }
        }
        contents.sets.retain(|_, members| !members.is_empty());
        contents.maps.retain(|_, pairs| !pairs.is_empty());
        contents
    }
}

impl Stream for Feed {
    type Item = FeedItem;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<FeedItem>> {
        self.get_mut().poll_item(context)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.peer
            .shared
            .with(|core, _| core.watchers.remove_feed(self.id));
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

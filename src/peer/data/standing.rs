//! Following some sets with each member's deadline, for a program that enforces them.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;

use super::range_rights::RangeRights;
use crate::{
    crdt::{ClaimKind, Dot, Entry, Member, Replica, Role, SetId, SetPattern, Snapshot, Timestamp},
    peer::{
        Peer,
        driver::queues::{Filter, QueueId},
    },
    sync::Changes,
};

/// What the entries of a visible member or key amount to.
pub(crate) struct Standing {
    pub member: Member,
    /// A key's winning value.
    pub value: Option<Member>,
    /// The latest of their deadlines.
    pub deadline: Option<Timestamp>,
    /// Whether it is a range that only guests added, whose grants do not allow that.
    pub is_beyond_grant: bool,
}

/// Each member with the entries that count for it. One that has gone has none.
pub(crate) type Touched = Vec<(Member, Vec<(Dot, Entry)>)>;

pub(crate) enum StandingUpdate {
    /// Every covered set, at first and in place of changes that were too many to keep.
    Snapshot(Vec<(SetId, Snapshot)>),
    /// What whole batches have touched since.
    Changes(BTreeMap<SetId, Touched>),
}

/// It ends when the peer shuts down.
pub(crate) struct StandingWatch {
    peer: Peer,
    id: QueueId,
    patterns: Arc<[SetPattern]>,
    needs_snapshot: bool,
}

impl Peer {
    pub(crate) fn watch_standings(&self, patterns: Vec<SetPattern>) -> StandingWatch {
        let patterns: Arc<[_]> = patterns.into();
        let filter = Filter::Entries(patterns.clone());
        StandingWatch {
            peer: self.clone(),
            id: self.shared.with(|core, _| core.open_queue(filter)),
            patterns,
            needs_snapshot: true,
        }
    }

    /// `entries` are those that count for one member or key.
    pub(crate) fn standing<'a>(
        &self,
        rights: &RangeRights,
        entries: impl Iterator<Item = (Dot, &'a Entry)> + Clone,
    ) -> Option<Standing> {
        let rank = |&(dot, entry): &(Dot, &Entry)| match entry.put() {
            Some(put) => (put.order, dot),
            None => (entry.claim().map_or(0, |it| it.lifetime().as_millis()), dot),
        };
        let allowed =
            (entries.clone()).filter(|&(dot, entry)| !self.is_beyond_grant(rights, dot, entry));
        let allowed = allowed.max_by_key(rank);
        let (_, entry) = allowed.or_else(|| entries.max_by_key(rank))?;
        let claim = entry.claim()?;
        Some(Standing {
            member: entry.share(claim.subject),
            value: claim.value().map(|value| entry.share(value)),
            deadline: claim.deadline,
            is_beyond_grant: allowed.is_none(),
        })
    }

    /// The standing of each visible member or key of `snapshot`, in order.
    pub(crate) fn standings<'a>(
        &'a self,
        rights: &'a RangeRights,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = Standing> + 'a {
        let subject = |&(_, entry): &(Dot, &'a Entry)| entry.claim().map(|claim| claim.subject);
        let (entries, mut start) = (snapshot.counting(), 0);
        std::iter::from_fn(move || {
            let first = subject(entries.get(start)?);
            let rest = &entries[start..];
            let count = rest.iter().take_while(|it| subject(it) == first).count();
            start += count;
            self.standing(rights, rest[..count].iter().copied())
        })
    }

    pub(crate) fn ranges_beyond_grants(&self, snapshot: &Snapshot) -> BTreeSet<Member> {
        let rights = self.range_rights();
        let forbidden = (self.standings(&rights, snapshot)).filter(|it| it.is_beyond_grant);
        forbidden.map(|standing| standing.member).collect()
    }

    fn is_beyond_grant(&self, rights: &RangeRights, dot: Dot, entry: &Entry) -> bool {
        rights.forbids(entry, || {
            let author = self.read(|replica| replica.author_of(dot.writer))?;
            author
                .name
                .parse()
                .ok()
                .filter(|_| author.role == Role::Guest)
        })
    }
}

impl StandingWatch {
    /// Makes the next update a snapshot.
    pub fn start_again(&mut self) {
        self.needs_snapshot = true;
    }
}

impl Stream for StandingWatch {
    type Item = StandingUpdate;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<StandingUpdate>> {
        let watch = self.get_mut();
        // In one hold of the lock, so that no batch falls between the queue and the replica.
        watch.peer.shared.with(|core, _| {
            let queue = core.queues.take(&watch.id, context.waker());
            let replica = core.engine.replica();
            let has_overflowed = queue.as_ref().is_some_and(|queue| queue.has_overflowed());
            let is_held = core.queues.is_held(&watch.id);
            Poll::Ready(match queue {
                _ if !is_held && std::mem::take(&mut watch.needs_snapshot) || has_overflowed => {
                    Some(StandingUpdate::Snapshot(snapshots(
                        replica,
                        &watch.patterns,
                    )))
                }
                Some(queue) => Some(StandingUpdate::Changes(touched(replica, &queue.batches))),
                None if core.is_closed() => None,
                None => return Poll::Pending,
            })
        })
    }
}

impl Drop for StandingWatch {
    fn drop(&mut self) {
        self.peer.shared.with(|core, _| core.close_queue(&self.id));
    }
}

fn snapshots(replica: &Replica, patterns: &[SetPattern]) -> Vec<(SetId, Snapshot)> {
    let maps = replica
        .maps()
        .into_iter()
        .map(|map| map.id.as_ref().clone());
    (replica.sets().into_iter().map(|set| set.id).chain(maps))
        .filter(|set| patterns.iter().any(|pattern| pattern.covers(set)))
        .map(|set| (set.clone(), replica.snapshot(&set)))
        .collect()
}

fn touched<'a>(
    replica: &Replica,
    batches: impl IntoIterator<Item = &'a Arc<Changes>>,
) -> BTreeMap<SetId, Touched> {
    let subjects: BTreeSet<_> = batches.into_iter().flat_map(|it| it.subjects()).collect();
    let mut sets = BTreeMap::<_, Touched>::new();
    for (set, member) in subjects {
        let mut entries: Vec<_> = (replica.unsorted_entries_of(set, member))
            .filter(|(_, entry)| !entry.has_expired(replica.time()))
            .map(|(dot, entry)| (dot, entry.clone()))
            .collect();
        let is_against = |(_, entry): &(Dot, Entry)| {
            entry.claim().is_some_and(|it| it.kind == ClaimKind::Remove)
        };
        if entries.iter().any(is_against) {
            entries.clear();
        }
        let touched = (Member::new(member), entries);
        sets.entry(set.clone()).or_default().push(touched);
    }
    sets
}

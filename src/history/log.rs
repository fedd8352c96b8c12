//! What a user is told of each change.

use super::{
    Filter, History,
    clock::Steps,
    lane::Lane,
    reader::{Authors, Event, Records},
    record::{Arrival, Fact, Record, Step},
};
use crate::{
    crdt::{ClaimKind, Member, SetId, Timestamp},
    device::DeviceName,
};

/// About how many items are read at a go.
const READ_AHEAD: usize = 1024;

/// Reads the changes that a filter picks, in order.
pub(crate) struct LogReader {
    history: History,
    filter: Filter,
    authors: Authors,
    /// `None` until the first read.
    records: Option<(Records, Steps)>,
    /// How many cuts were written when this round began.
    round: Option<u64>,
}

impl LogReader {
    pub fn new(history: History, filter: Filter, authors: Authors) -> Self {
        Self {
            history,
            filter: filter.at(&authors.own_name),
            authors,
            records: None,
            round: None,
        }
    }

    /// Begins another round once there is more, and says whether the peer still runs.
    pub async fn wait_for_more(&mut self) -> bool {
        let done = self.round.take().unwrap_or_default();
        let more = self.history.progress.wait_for(|it| it.done > done);
        more.await.is_ok()
    }

    /// The next items, or none at the end of the round. It may block.
    pub fn read(&mut self) -> Vec<LogItem> {
        if self.round.is_none() {
            self.round = Some(self.history.progress.borrow().done);
            let (snapshot, from) = (self.history.snapshot(), self.filter.first_serial());
            match &mut self.records {
                Some((records, _)) => records.extend(&snapshot, &|_| true),
                None => {
                    let steps = Steps::read(&snapshot, from);
                    self.records = Some((snapshot.read(from, |_| true), steps));
                }
            }
        }
        let (mut items, filter) = (Vec::new(), &self.filter);
        while items.len() < READ_AHEAD
            && let Some((records, steps)) = &mut self.records
            && let Some((lane, record)) = records.next()
        {
            let is_meant = |gap: &Gap| {
                let is_early = filter.until.is_none_or(|until| gap.from < Some(until));
                is_early && gap.until >= filter.since && lane.concerns(&filter.scope)
            };
            if let Some(gap) = Gap::of(&lane, &record, steps).filter(is_meant) {
                match items.last_mut() {
                    Some(LogItem::Gap(last)) if last.is_of_one_guest == gap.is_of_one_guest => {
                        last.until = gap.until
                    }
                    _ => items.push(LogItem::Gap(gap)),
                }
            }
            let Fact::Moved(arrival, step, entries) = &record.fact else {
                continue;
            };
            let at = steps.when(record.serial, record.at).likely;
            let undo = filter.committed.as_ref().and_then(|it| it.undo);
            if filter.covers(record.serial, at..at)
                || undo.map(Arrival::Undo).as_ref() == Some(arrival)
            {
                self.authors
                    .events(record.at, (arrival, *step, entries), |event| {
                        items.extend(logged(&event, at, filter).map(LogItem::Change));
                    });
            }
        }
        items
    }
}

fn logged(event: &Event<'_>, at: Timestamp, filter: &Filter) -> Option<Logged> {
    let (set, claim) = (event.entry.set(), event.entry.claim()?);
    let change = match (event.step, claim.kind) {
        _ if event.is_expiry => LoggedChange::Expired,
        (Step::Inserted, ClaimKind::Add) => LoggedChange::Added,
        (Step::Inserted, ClaimKind::Put(_)) => LoggedChange::Put,
        (Step::Inserted, ClaimKind::Remove)
        | (Step::Removed, ClaimKind::Add | ClaimKind::Put(_)) => LoggedChange::Removed,
        (Step::Removed, ClaimKind::Remove) => LoggedChange::Unmarked,
        (Step::Replaced, _) => return None,
    };
    let [by, via] = [event.by, event.via].map(|it| it.filter(|_| !event.is_expiry));
    let is_picked =
        filter.scope.has_subject(set, claim.subject) && filter.scope.has_device(by, via);
    is_picked.then(|| Logged {
        at,
        set: set.clone(),
        member: Member::new(claim.subject),
        change,
        value: claim.value().map(Member::new),
        expires: claim.deadline,
        by: by.cloned(),
        via: via.cloned(),
        note: (event.note.filter(|_| event.step == Step::Inserted)).map(String::from),
    })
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
    /// Whether all that is missing was written or removed by one guest.
    pub is_of_one_guest: bool,
}

impl Gap {
    /// If the record is one.
    pub(super) fn of(lane: &Lane, record: &Record, steps: &Steps) -> Option<Self> {
        let Fact::Gap(from) = record.fact else {
            return None;
        };
        let likely = |at| steps.when(record.serial, at).likely;
        Some(Self {
            from: from.map(likely),
            until: likely(record.at),
            is_of_one_guest: lane.guest().is_some(),
        })
    }
}

/// What a [`Log`](crate::Log) yields.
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
    /// [`Peer::drop_set`](crate::Peer::drop_set).
    Unmarked,
}

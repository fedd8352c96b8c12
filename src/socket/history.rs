//! The requests that read the history, and undo changes.

use super::{
    failure::Failure,
    json::{JsonMember, parse_set},
    reply::{self, Change, Count, Reply, Undone},
    request::{Log, Undo},
    session::{Outcome, Session},
};
use crate::{
    crdt::Timestamp,
    history::{Filter, Gap, LogItem, Logged, LoggedChange},
};

impl Session<'_> {
    pub fn log(&mut self, request: Log) -> Outcome<Log> {
        let filter = self.filter(request.since_ms, request.set, request.by, request.via)?;
        let mut log = match request.follow {
            true => self.block_on(self.peer.follow_log(filter))?,
            false => self.block_on(self.peer.log(filter))?,
        };
        let mut count = 0;
        while let Some(item) = self.next_of(&mut log)? {
            count += usize::from(matches!(item, LogItem::Change(_)));
            self.lines.queue(match item {
                LogItem::Change(logged) => Reply::Change(change(logged).into()),
                LogItem::Gap(missing) => Reply::Gap(gap(&missing)),
            })?;
        }
        // A log also ends when its peer stops, and is then not whole.
        self.peer.running()?;
        Ok(Count { count })
    }

    pub fn undo(&mut self, request: Undo) -> Outcome<Undo> {
        let filter = self.filter(request.since_ms, request.set, request.by, request.via)?;
        let undone = if request.dry_run {
            self.block_on(self.peer.plan_undo(filter))?
        } else {
            self.warn_if_revoked()?;
            self.block_on(self.peer.undo(filter))?
        };
        Ok(Undone {
            retired: undone.retired,
            restored: undone.restored,
            left: undone.left,
            unattributed: undone.unattributed,
            neighbours: undone.neighbours,
            from_first_sync: undone.from_first_sync,
            gaps: undone.gaps.iter().map(gap).collect(),
        })
    }

    fn filter(
        &mut self,
        since: Timestamp,
        set: Option<String>,
        by: Option<String>,
        via: Option<String>,
    ) -> Result<Filter, Failure> {
        let mut filter = Filter::since(since);
        if let Some(spelling) = set {
            let set = parse_set(&spelling)?;
            self.peer.check_readable(&set)?;
            filter = match spelling.contains(':') {
                true => filter.set(set),
                false => filter.name(set.name()),
            };
        }
        if let Some(device) = by {
            filter = filter.by(self.device(&device)?);
        }
        if let Some(neighbour) = via {
            filter = filter.via(self.device(&neighbour)?);
        }
        Ok(filter)
    }
}

fn change(logged: Logged) -> Change {
    let change = match logged.change {
        LoggedChange::Added => "added",
        LoggedChange::Removed => "removed",
        LoggedChange::Expired => "expired",
        LoggedChange::Put => "put",
        LoggedChange::Unmarked => "unmarked",
    };
    Change {
        at_ms: logged.at,
        set: logged.set.to_string(),
        member: JsonMember(logged.member),
        change: change.into(),
        value: logged.value.map(JsonMember),
        expires_ms: logged.expires,
        by: logged.by,
        via: logged.via,
        note: logged.note,
    }
}

fn gap(gap: &Gap) -> reply::Gap {
    reply::Gap {
        from_ms: gap.from,
        until_ms: gap.until,
    }
}

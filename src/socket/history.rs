//! The requests that read the history, and undo changes.

use super::{
    failure::Failure,
    json::{JsonMember, parse_set},
    reply::{self, Change, Count, Reply, Undone},
    request::{Devices, Log, Undo},
    session::{Outcome, Session},
};
use crate::{
    crdt::Timestamp,
    device::DeviceName,
    history::{ClockStep, Filter, Gap, LogItem, Logged, LoggedChange},
};

impl Session<'_> {
    pub fn log(&mut self, request: Log) -> Outcome<Log> {
        let filter = between(request.since_ms, request.until_ms);
        let filter = self.of_subject(filter, request.set, request.member)?;
        let filter = self.of_devices(filter, request.by, Filter::by)?;
        let filter = self.of_devices(filter, request.via, Filter::via)?;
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
        let filter = between(request.since_ms, request.until_ms);
        let filter = self.of_subject(filter, request.set, request.member)?;
        let filter = self.of_devices(filter, request.by, Filter::by)?;
        let filter = self.of_devices(filter, request.via, Filter::via)?;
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
            maybe_removed: undone.maybe_removed,
            maybe_shared: undone.maybe_shared,
            maybe_in_gap: undone.maybe_in_gap,
            of_unknown_age: undone.of_unknown_age,
            clock_steps: undone.clock_steps.iter().map(clock_step).collect(),
            from_first_sync: undone.from_first_sync,
            gaps: undone.gaps.iter().map(gap).collect(),
        })
    }

    fn of_subject(
        &self,
        mut filter: Filter,
        set: Option<String>,
        member: Option<JsonMember>,
    ) -> Result<Filter, Failure> {
        if let Some(spelling) = set {
            let set = parse_set(&spelling)?;
            self.peer.check_readable(&set)?;
            filter = match spelling.contains(':') {
                true => filter.set(set),
                false => filter.name(set.name()),
            };
        }
        Ok(member
            .into_iter()
            .map(|it| it.0)
            .fold(filter, Filter::member))
    }

    fn of_devices(
        &mut self,
        filter: Filter,
        devices: Option<Devices>,
        narrow: fn(Filter, DeviceName) -> Filter,
    ) -> Result<Filter, Failure> {
        let names = match devices {
            None => return Ok(filter),
            Some(Devices::One(name)) => vec![name],
            // Taken as no condition, an empty list would undo every device's changes.
            Some(Devices::Several(names)) if names.is_empty() => vec![String::new()],
            Some(Devices::Several(names)) => names,
        };
        (names.iter()).try_fold(filter, |filter, name| {
            Ok(narrow(filter, self.device(name)?))
        })
    }
}

fn between(since: Timestamp, until: Option<Timestamp>) -> Filter {
    until.into_iter().fold(Filter::since(since), Filter::until)
}

fn clock_step(step: &ClockStep) -> reply::ClockStep {
    let millis = i64::try_from(step.by.as_millis()).unwrap_or(i64::MAX);
    reply::ClockStep {
        at_ms: step.at,
        by_ms: if step.is_forward { millis } else { -millis },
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
        one_guest: gap.is_of_one_guest,
    }
}

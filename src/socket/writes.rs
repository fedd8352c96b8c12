//! The requests that change sets and maps.

use std::{
    num::NonZeroU64,
    time::{Duration, Instant, SystemTime},
};

use super::{
    budget::{Claim, MEMBER_OVERHEAD},
    failure::{Code, Failure},
    import,
    json::{JsonMember, JsonPair, parse_set},
    lines::STALL,
    reply::{self, Count, Imported, Removed, Reply, WarningCode},
    request::{self, Add, Clear, Import, Item, Part, Put, Remove, RemoveBy, Replace, Sweep},
    session::{Outcome, Session, holds},
};
use crate::{
    crdt::{self, Action, Attributed, ClaimKind, MapId, Replica, SetId, Stamp, Timestamp, Write},
    peer::Replaced,
};

const WRITES_PER_PROGRESS: usize = 200_000;
const LOOKUPS_PER_LOCK: usize = 2_000;

impl Session<'_> {
    pub fn add(&mut self, request: Add) -> Outcome<Add> {
        let (members, _claim) = self.read_parts(request.members, request.more)?;
        let set = self.set_to_add_to(&request.set)?;
        let writes = plan(&set, members, self.adding(request.ttl_ms)?);
        let count = writes.len();
        self.write(&stamp(writes, request.note)?)?;
        Ok(Count { count })
    }

    pub fn put(&mut self, request: Put) -> Outcome<Put> {
        let (pairs, _claim) = self.read_parts(request.pairs, request.more)?;
        let writes = plan_puts(&request.set.parse()?, pairs, self.adding(request.ttl_ms)?);
        let count = writes.len();
        self.write(&stamp(writes, request.note)?)?;
        Ok(Count { count })
    }

    pub fn remove(&mut self, request: Remove) -> Outcome<Remove> {
        let (members, _claim) = self.read_parts(request.members, request.more)?;
        let (set, mine) = (self.set_to_write(&request.set)?, request.mine);
        let action = match mine {
            true => Action::RemoveMine,
            false => Action::Remove,
        };
        if request.note.is_some() && !mine {
            return Err(Failure::new(
                Code::Invalid,
                "a remove takes a note only with mine",
            ));
        }
        let (writes, note) = (plan(&set, members, action), request.note.as_deref());
        let is_mine = |live: &Attributed| {
            (live.entry.claim()).is_some_and(|claim| claim.kind != ClaimKind::Remove)
                && (note.is_none() || note == live.stamp.as_ref().and_then(Stamp::note))
                && live
                    .by
                    .as_ref()
                    .is_some_and(|by| *by.name == *self.peer.name().as_str())
        };
        let absent = self.count(&writes, |replica, write| match mine {
            true => !replica.entries_of(&set, &write.member).iter().any(is_mine),
            false => !holds(replica, &set, &write.member),
        });
        if note.is_some() {
            // These are refused where the policy keeps no add for each device.
            self.peer.check_all(&writes)?;
            let entries = |write: &Write| {
                self.peer
                    .read(|replica| replica.entries_of(&set, &write.member))
            };
            let noted = writes.iter().flat_map(entries).filter(is_mine);
            let retirements = Vec::from_iter(noted.map(|live| Write::retire(&set, live.dot)));
            self.write(&retirements)?;
        } else {
            self.write(&writes)?;
        }
        for twin in self.twins_of(&set) {
            if !request.set.contains(':') && self.count_held(&twin, &writes) > 0 {
                let message =
                    format_args!("{twin} is another set, and still holds what was to be removed");
                self.warn(WarningCode::OtherPolicy, message)?;
            }
        }
        Ok(Removed {
            count: writes.len(),
            absent,
            remaining: mine.then(|| self.count_held(&set, &writes)),
        })
    }

    pub fn remove_by(&mut self, RemoveBy { set, by }: RemoveBy) -> Outcome<RemoveBy> {
        let (set, by) = (self.set(&set)?, self.device(&by)?);
        let _claim = self.claim_copy(&set)?;
        self.warn_if_revoked()?;
        let count = self.block_on(self.peer.remove_by(&set, by.as_str()))?;
        Ok(Count { count })
    }

    pub fn drop_set(&mut self, request: request::Drop) -> Outcome<request::Drop> {
        let set = self.set(&request.set)?;
        let _claim = self.claim_copy(&set)?;
        self.warn_if_revoked()?;
        let count = self.block_on(self.peer.drop_set(&set))?;
        Ok(Count { count })
    }

    pub fn sweep(&mut self, _: Sweep) -> Outcome<Sweep> {
        let count = self.block_on(self.peer.sweep())?;
        Ok(Count { count })
    }

    pub fn clear(&mut self, Clear { set }: Clear) -> Outcome<Clear> {
        let is_map = self.set(&set)?.is_map();
        self.replace(Replace {
            set,
            members: (!is_map).then(Vec::new),
            pairs: is_map.then(Vec::new),
            ..Replace::default()
        })
    }

    pub fn replace(&mut self, request: Replace) -> Outcome<Replace> {
        let more = request.more;
        let is_map = request.set.ends_with(":map");
        let (wanted, claim) = match (request.members, request.pairs, is_map) {
            (Some(members), None, false) => {
                let (members, claim) = self.read_parts(members, more)?;
                let item = |member: JsonMember| crdt::Item::member(member.0);
                (members.into_iter().map(item).collect(), claim)
            }
            (None, Some(pairs), true) => {
                let (pairs, claim) = self.read_parts(pairs, more)?;
                let item = |pair: JsonPair| crdt::Item::pair(pair.key.0, pair.value.0);
                (pairs.into_iter().map(item).collect(), claim)
            }
            _ => {
                return Err(Failure::new(
                    Code::BadRequest,
                    "replace takes members for a set, and pairs for NAME:map",
                ));
            }
        };
        let set = self.set(&request.set)?;
        let _claim = claim.with_copy(self.copy_size(&set))?;
        let present = self.peer.read(|replica| replica.member_count(&set));
        let plan = self.block_on(self.peer.plan_replace(&set, wanted, (Some, Some)))?;
        let Replaced { added, removed } = plan.changes();
        let share =
            (request.max_remove_percent).map(|percent| (present as f64 * percent / 100.0) as usize);
        if let Some(limit) = request
            .max_remove
            .into_iter()
            .chain(share)
            .map(|limit| limit.max(request.always_allow.unwrap_or(0)))
            .find(|&limit| removed > limit)
        {
            let message = format!(
                "nothing was written: that would remove {removed} of the {present} members, and the limit is {limit}"
            );
            return Err(Failure::new(Code::TooManyRemoved, message));
        }
        match request.dry_run {
            true => self.peer.check_grant(&plan.writes)?,
            false => self.write(&stamp(plan.writes, request.note)?)?,
        }
        Ok(reply::Replaced {
            added,
            removed,
            kept: present.saturating_sub(removed),
        })
    }

    pub fn import(&mut self, request: Import) -> Outcome<Import> {
        let (records, _claim) = self.read_parts(request.records, request.more)?;
        let (count, now) = (records.len(), Timestamp::from(SystemTime::now()));
        // An expired put would still retire the key's present value.
        let has_expired = |write: &Write| matches!(write.action, Action::AddUntil(at) if at <= now);
        let unexpired = records.into_iter().filter(|it| !has_expired(&it.write));
        let (kinds, records): (Vec<_>, Vec<_>) =
            unexpired.partition(|it| it.write.kind().is_some());
        let kinds = Vec::from_iter(kinds.into_iter().map(|record| record.write));
        let expired = count - kinds.len() - records.len();
        let mut writes = import::writes(&records, &Stamp::new(now, request.note.as_deref())?)?;
        drop(records);
        let added = self.count(&writes, |replica, write| {
            write.action != Action::Remove
                && match write.set.as_map() {
                    Some(map) => replica.get(&map, &write.member).as_deref() != write.value(),
                    None => !replica.contains(&write.set, &write.member),
                }
        });
        let removed = self.count(&writes, |replica, write| {
            write.action == Action::Remove && holds(replica, &write.set, &write.member)
        });
        writes.extend(self.without_needless_kinds(kinds));
        match request.dry_run {
            true => self.peer.check_all(&writes)?,
            false => self.write(&writes)?,
        }
        Ok(Imported {
            count,
            added,
            removed,
            expired,
        })
    }

    /// No add can mean a map, so a map of the same name does not stop it.
    fn set_to_add_to(&mut self, spelling: &str) -> Result<SetId, Failure> {
        let set = parse_set(spelling)?;
        match (self.set_to_write(spelling), &self.twins_of(&set)[..]) {
            (Err(_), [map]) if map.is_map() => {
                self.warn(
                    WarningCode::OtherPolicy,
                    format_args!("{set} is a set, apart from {map}"),
                )?;
                Ok(set)
            }
            (found, _) => found,
        }
    }

    /// Reads the rest of a write. Nothing is written until all of it is here.
    pub(super) fn read_parts<T: Item>(
        &mut self,
        mut new: Vec<T>,
        mut more: bool,
    ) -> Result<(Vec<T>, Claim), Failure> {
        let (mut items, mut claim) = (Vec::new(), self.host.budget.claim());
        loop {
            claim.grow(new.iter().map(|item| item.size() + MEMBER_OVERHEAD).sum())?;
            items.extend(new);
            if !more {
                return Ok((items, claim));
            }
            let asked = Instant::now();
            let part: Part = self.lines.read(|| match asked.elapsed() < STALL {
                true => Ok(()),
                false => Err(Failure::new(
                    Code::BadRequest,
                    "the rest of the request did not come within 30 seconds",
                )),
            })?;
            more = part.more;
            new = part.into_items().ok_or_else(|| {
                let message = format!("the rest of this request has only {} and more", T::FIELD);
                Failure::new(Code::BadRequest, message)
            })?;
        }
    }

    /// How many of `writes` pass `test` now.
    fn count(&self, writes: &[Write], test: impl Fn(&Replica, &Write) -> bool) -> usize {
        let count = |writes: &[Write]| {
            self.peer
                .read(|replica| writes.iter().filter(|write| test(replica, write)).count())
        };
        writes.chunks(LOOKUPS_PER_LOCK).map(count).sum()
    }

    /// How many of the members that `writes` name are in `set` now.
    fn count_held(&self, set: &SetId, writes: &[Write]) -> usize {
        self.count(writes, |replica, write| holds(replica, set, &write.member))
    }

    fn write(&mut self, writes: &[Write]) -> Result<(), Failure> {
        self.warn_if_revoked()?;
        let total = writes.len();
        self.peer.check_all(writes)?;
        for (index, chunk) in writes.chunks(WRITES_PER_PROGRESS).enumerate() {
            if total > WRITES_PER_PROGRESS {
                // A write that has begun is finished, even if its client has left.
                let done = index * WRITES_PER_PROGRESS;
                self.lines.send(Reply::Progress { done, total }).ok();
            }
            self.block_on(self.peer.write_checked(chunk))?;
        }
        Ok(())
    }

    /// A deadline comes from this clock and each device reads it by its own, so this may warn.
    fn adding(&mut self, ttl_ms: Option<NonZeroU64>) -> Result<Action, Failure> {
        let Some(ttl) = ttl_ms.map(|ttl| Duration::from_millis(ttl.get())) else {
            return Ok(Action::Add);
        };
        let deadline = Timestamp::from(SystemTime::now()).saturating_add(ttl);
        let mut devices = self.peer.status().peers.into_iter();
        if let Some(device) = devices.find(|device| device.differing_clock >= Some(deadline)) {
            let message = format_args!(
                "by the clock of {}, this has expired already: set both clocks by NTP",
                device.name
            );
            self.warn(WarningCode::Clock, message)?;
        }
        Ok(Action::AddUntil(deadline))
    }
}

fn plan(set: &SetId, members: Vec<JsonMember>, action: Action) -> Vec<Write> {
    let write = |member: JsonMember| Write::planned(set, member.0, action);
    members.into_iter().map(write).collect()
}

fn plan_puts(map: &MapId, pairs: Vec<JsonPair>, action: Action) -> Vec<Write> {
    let write =
        |pair: JsonPair| Write::planned(map.as_ref(), pair.key.0, action).with_value(pair.value.0);
    pairs.into_iter().map(write).collect()
}

/// Every request that makes entries gives them its time.
fn stamp(writes: Vec<Write>, note: Option<String>) -> Result<Vec<Write>, Failure> {
    let stamp = Stamp::new(SystemTime::now().into(), note.as_deref())?;
    Ok(writes
        .into_iter()
        .map(|write| write.stamped(&stamp))
        .collect())
}

//! The requests that change sets and maps.

use std::{
    num::NonZeroU64,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;

use super::{
    JsonMember, JsonPair,
    budget::{Claim, MEMBER_OVERHEAD},
    failure::{Code, Failure},
    lines::STALL,
    parse_set,
    reads::holds,
    request::{Add, Import, Item, MemberPart, PairPart, Part, Put, RecordPart, Remove, Replace},
    session::{Outcome, Session},
};
use crate::{
    crdt::{self, Action, Attributed, ClaimKind, MapId, Replica, SetId, Stamp, Timestamp, Write},
    peer::Replaced,
};

const WRITES_PER_PROGRESS: usize = 200_000;
const LOOKUPS_PER_LOCK: usize = 2_000;

impl Session<'_> {
    pub fn add(&mut self, request: Add) -> Outcome {
        let Add { members, more, .. } = request;
        let (members, _claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set_to_add_to(&request.set)?;
        let writes = plan(&set, members, self.adding(request.ttl_ms)?);
        let writes = stamp(writes, request.note)?;
        self.write(&writes)?;
        Ok(json!({ "count": writes.len()  }))
    }

    pub fn put(&mut self, request: Put) -> Outcome {
        let Put { pairs, more, .. } = request;
        let (pairs, _claim) = self.read_parts(PairPart { pairs, more })?;
        let writes = plan_puts(&request.set.parse()?, pairs, self.adding(request.ttl_ms)?);
        let writes = stamp(writes, request.note)?;
        self.write(&writes)?;
        Ok(json!({ "count": writes.len() }))
    }

    pub fn remove(
        &mut self,
        Remove {
            set: spelling,
            members,
            mine,
            more,
        }: Remove,
    ) -> Outcome {
        let (members, _claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set_to_write(&spelling)?;
        let writes = plan(
            &set,
            members,
            if mine {
                Action::RemoveMine
            } else {
                Action::Remove
            },
        );
        let is_mine = |live: &Attributed| {
            (live.entry.claim()).is_some_and(|claim| claim.kind != ClaimKind::Remove)
                && live
                    .by
                    .as_ref()
                    .is_some_and(|by| *by.name == *self.peer.name().as_str())
        };
        let absent = self.count(&writes, |replica, write| match mine {
            true => !replica.entries_of(&set, &write.member).iter().any(is_mine),
            false => !holds(replica, &set, &write.member),
        });
        self.write(&writes)?;
        for twin in self.twins_of(&set) {
            if !spelling.contains(':')
                && self.count(&writes, |replica, write| {
                    holds(replica, &twin, &write.member)
                }) > 0
            {
                let message =
                    format_args!("{twin} is another set, and still holds what was to be removed");
                self.warn("other_policy", message)?;
            }
        }
        let mut result = json!({ "count": writes.len(), "absent": absent });
        if mine {
            result["remaining"] = self
                .count(&writes, |replica, write| {
                    holds(replica, &set, &write.member)
                })
                .into();
        }
        Ok(result)
    }

    pub fn drop_set(&mut self, set: &str) -> Outcome {
        let set = self.set(set)?;
        let _claim = self.claim_copy(&set)?;
        self.warn_if_revoked()?;
        Ok(json!({ "count": self.block_on(self.peer.drop_set(&set))? }))
    }

    pub fn clear(&mut self, set: &str) -> Outcome {
        let is_map = self.set(set)?.is_map();
        self.replace(Replace {
            set: set.into(),
            members: (!is_map).then(Vec::new),
            pairs: is_map.then(Vec::new),
            max_remove: None,
            max_remove_percent: None,
            note: None,
            dry_run: false,
            more: false,
        })
    }

    pub fn replace(&mut self, request: Replace) -> Outcome {
        let more = request.more;
        let is_map = request.set.ends_with(":map");
        let (wanted, claim) = match (request.members, request.pairs, is_map) {
            (Some(members), None, false) => {
                let (members, claim) = self.read_parts(MemberPart { members, more })?;
                let item = |member: JsonMember| crdt::Item::member(member.0);
                (members.into_iter().map(item).collect(), claim)
            }
            (None, Some(pairs), true) => {
                let (pairs, claim) = self.read_parts(PairPart { pairs, more })?;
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
        let plan = self.block_on(self.peer.plan_replace(&set, wanted))?;
        let Replaced { added, removed } = plan.changes();
        let share =
            (request.max_remove_percent).map(|percent| (present as f64 * percent / 100.0) as usize);
        if let Some(limit) = request
            .max_remove
            .into_iter()
            .chain(share)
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
        Ok(json!({ "added": added, "removed": removed, "kept": present.saturating_sub(removed) }))
    }

    pub fn import(
        &mut self,
        Import {
            records,
            note,
            more,
            dry_run,
        }: Import,
    ) -> Outcome {
        let (records, _claim) = self.read_parts(RecordPart { records, more })?;
        let (count, now) = (records.len(), Timestamp::from(SystemTime::now()));
        // An expired put would still retire the key's present value.
        let has_expired = |write: &Write| matches!(write.action, Action::AddUntil(at) if at <= now);
        let writes = records.into_iter().map(|record| record.0);
        let writes = stamp(writes.filter(|write| !has_expired(write)).collect(), note)?;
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
        match dry_run {
            true => self.peer.check_all(&writes)?,
            false => self.write(&writes)?,
        }
        let expired = count - writes.len();
        Ok(json!({ "count": count, "added": added, "removed": removed, "expired": expired }))
    }

    /// No add can mean a map, so a map of the same name does not stop it.
    fn set_to_add_to(&mut self, spelling: &str) -> Result<SetId, Failure> {
        let set = parse_set(spelling)?;
        match (self.set_to_write(spelling), &self.twins_of(&set)[..]) {
            (Err(_), [map]) if map.is_map() => {
                self.warn(
                    "other_policy",
                    format_args!("{set} is a set, apart from {map}"),
                )?;
                Ok(set)
            }
            (found, _) => found,
        }
    }

    /// Reads the rest of a write. Nothing is written until all of it is here.
    fn read_parts<P: Part>(&mut self, mut part: P) -> Result<(Vec<P::Item>, Claim), Failure> {
        let (mut items, mut claim) = (Vec::new(), self.server.budget.claim());
        loop {
            let (new, more) = part.open();
            claim.grow(new.iter().map(|item| item.size() + MEMBER_OVERHEAD).sum())?;
            items.extend(new);
            if !more {
                return Ok((items, claim));
            }
            let asked = Instant::now();
            part = self.lines.read(|| match asked.elapsed() < STALL {
                true => Ok(()),
                false => Err(Failure::new(
                    Code::BadRequest,
                    "the rest of the request did not come within 30 seconds",
                )),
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

    pub fn warn_if_revoked(&mut self) -> Result<(), Failure> {
        if self.peer.is_revoked() {
            self.warn(
                "revoked",
                "this device was revoked or its key replaced, so its writes reach no other device",
            )?;
        }
        Ok(())
    }

    fn write(&mut self, writes: &[Write]) -> Result<(), Failure> {
        self.warn_if_revoked()?;
        let total = writes.len();
        self.peer.check_all(writes)?;
        for (index, chunk) in writes.chunks(WRITES_PER_PROGRESS).enumerate() {
            if total > WRITES_PER_PROGRESS {
                // A write that has begun is finished, even if its client has left.
                let progress = json!({ "done": index * WRITES_PER_PROGRESS, "total": total });
                self.lines.send("progress", progress).ok();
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
            self.warn("clock", message)?;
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

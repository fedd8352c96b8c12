//! The requests that change sets.

use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use super::{
    JsonMember,
    budget::{Claim, MEMBER_OVERHEAD},
    failure::{Code, Failure},
    lines::STALL,
    request::{Add, Import, Item, MemberPart, Part, RecordPart, Remove, Replace},
    session::{Outcome, Session},
};
use crate::{
    crdt::{Action, SetId, Timestamp, Write},
    peer::set::for_a_while,
};

const WRITES_PER_PROGRESS: usize = 200_000;
const LOOKUPS_PER_LOCK: usize = 2_000;

impl Session<'_> {
    pub fn add(
        &mut self,
        Add {
            set,
            members,
            ttl_ms,
            more,
        }: Add,
    ) -> Outcome {
        let (members, _claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set(&set)?;
        let action = match ttl_ms.map(|ttl| Duration::from_millis(ttl.get())) {
            Some(ttl) => self.warn_of_clocks(ttl).map(|()| for_a_while(ttl))?,
            None => Action::Add,
        };
        let writes = plan(set.id(), members, action);
        self.write(&writes)?;
        Ok(json!({ "count": writes.len() }))
    }

    pub fn remove(
        &mut self,
        Remove {
            set: spelling,
            members,
            more,
        }: Remove,
    ) -> Outcome {
        let (members, _claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set(&spelling)?;
        let writes = plan(set.id(), members, Action::Remove);
        let absent = writes.len() - self.count_present(&writes, |write| Some(&write.set));
        self.write(&writes)?;
        for twin in self.twins_of(set.id()) {
            if !spelling.contains(':') && self.count_present(&writes, |_| Some(&twin)) > 0 {
                let message =
                    format_args!("{twin} is another set, and still holds what was to be removed");
                self.warn("other_policy", message)?;
            }
        }
        Ok(json!({ "count": writes.len(), "absent": absent }))
    }

    pub fn replace(&mut self, request: Replace) -> Outcome {
        let Replace { members, more, .. } = request;
        let (members, claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set(&request.set)?;
        let _claim = claim.with_copy(self.copy_size(set.id()))?;
        let present = set.len();
        let plan = self.block_on(set.plan_replace(members.into_iter().map(|member| member.0)))?;
        let (added, removed) = (plan.changes().added, plan.changes().removed);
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
        if !request.dry_run {
            self.write(&plan.writes)?;
        }
        Ok(json!({ "added": added, "removed": removed, "kept": present.saturating_sub(removed) }))
    }

    pub fn import(
        &mut self,
        Import {
            records,
            more,
            dry_run,
        }: Import,
    ) -> Outcome {
        let (records, _claim) = self.read_parts(RecordPart { records, more })?;
        let writes: Vec<_> = records.into_iter().map(|record| record.0).collect();
        let now = Timestamp::from(SystemTime::now());
        let is_live_add = |write: &Write| match write.action {
            Action::AddUntil(deadline) => deadline > now,
            action => action == Action::Add,
        };
        let adds = writes.iter().filter(|write| is_live_add(write)).count();
        let added =
            adds - self.count_present(&writes, |write| is_live_add(write).then_some(&write.set));
        let removed = self.count_present(&writes, |write| {
            (write.action == Action::Remove).then_some(&write.set)
        });
        match dry_run {
            true => self.peer.check_all(&writes)?,
            false => self.write(&writes)?,
        }
        Ok(json!({ "count": writes.len(), "added": added, "removed": removed }))
    }

    /// Reads the rest of a write. Nothing is written until all of it is here.
    fn read_parts<P: Part>(&mut self, mut part: P) -> Result<(Vec<P::Item>, Claim), Failure> {
        let (mut items, mut claim) = (Vec::new(), self.server.budget.claim());
        loop {
            let (new, more) = part.open();
            claim.grow(
                new.iter()
                    .map(|item| item.member().len() + MEMBER_OVERHEAD)
                    .sum(),
            )?;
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

    /// How many of the members of `writes` are now in the set that `set_for` picks.
    fn count_present<'a>(
        &self,
        writes: &'a [Write],
        set_for: impl Fn(&'a Write) -> Option<&'a SetId>,
    ) -> usize {
        let count = |writes: &'a [Write]| {
            self.peer.read(|replica| {
                let is_present = |write: &&'a Write| {
                    set_for(write).is_some_and(|set| replica.contains(set, &write.member))
                };
                writes.iter().filter(is_present).count()
            })
        };
        writes.chunks(LOOKUPS_PER_LOCK).map(count).sum()
    }

    fn write(&mut self, writes: &[Write]) -> Result<(), Failure> {
        if self.peer.is_revoked() {
            self.warn(
                "revoked",
                "this device was revoked or its key replaced, so its writes reach no other device",
            )?;
        }
        let total = writes.len();
        if total > WRITES_PER_PROGRESS {
            self.peer.check_all(writes)?;
        }
        for (index, chunk) in writes.chunks(WRITES_PER_PROGRESS).enumerate() {
            if total > WRITES_PER_PROGRESS {
                // A write that has begun is finished, even if its client has left.
                let progress = json!({ "done": index * WRITES_PER_PROGRESS, "total": total });
                self.lines.send("progress", progress).ok();
            }
            self.block_on(self.peer.write(chunk))?;
        }
        Ok(())
    }

    /// A deadline comes from this clock, and each device reads it by its own.
    fn warn_of_clocks(&mut self, ttl: Duration) -> Result<(), Failure> {
        let deadline = Timestamp::from(SystemTime::now()).saturating_add(ttl);
        let mut devices = self.peer.status().peers.into_iter();
        if let Some(device) = devices.find(|device| device.differing_clock >= Some(deadline)) {
            let message = format_args!(
                "by the clock of {}, this has expired already: set both clocks by NTP",
                device.name
            );
            self.warn("clock", message)?;
        }
        Ok(())
    }
}

fn plan(set: &SetId, members: Vec<JsonMember>, action: Action) -> Vec<Write> {
    let write = |member: JsonMember| Write::planned(set, member.0, action);
    members.into_iter().map(write).collect()
}

//! The requests that read whole sets.

use futures_util::FutureExt;
use serde_json::json;

use super::{
    JsonMember, Record,
    budget::{Claim, MEMBER_OVERHEAD},
    failure::Failure,
    report,
    session::{Outcome, Session},
};
use crate::{
    crdt::{Member, SetId},
    peer::{Event, Set},
};

const SETS_PER_LINE: usize = 500;

impl Session<'_> {
    pub fn list(&mut self, set: &Set<[u8]>) -> Outcome {
        let _claim = self.claim_copy(set.id())?;
        let count = self
            .lines
            .queue_all("members", set.stored_members().into_iter().map(JsonMember))?;
        Ok(json!({ "count": count }))
    }

    pub fn sets(&mut self) -> Outcome {
        let sets = self.peer.sets();
        for part in sets.chunks(SETS_PER_LINE) {
            self.lines
                .queue("sets", part.iter().map(report::set).collect::<Vec<_>>())?;
        }
        Ok(json!({ "count": sets.len() }))
    }

    pub fn export(&mut self, only: Option<Vec<String>>) -> Outcome {
        let sets: Vec<SetId> = match only {
            Some(names) => (names.iter().map(|name| Ok(self.set(name)?.id().clone())))
                .collect::<Result<_, Failure>>()?,
            None => self.peer.sets().into_iter().map(|set| set.id).collect(),
        };
        let mut count = 0;
        for set in sets {
            if !self.peer.read(|replica| replica.has_set(&set)) {
                self.warn("no_such_set", format_args!("{set} has no entries"))?;
            }
            let _claim = self.claim_copy(&set)?;
            count += self
                .lines
                .queue_all("records", self.peer.export(&set).into_iter().map(Record))?;
        }
        Ok(json!({ "count": count }))
    }

    pub fn copy_size(&self, set: &SetId) -> usize {
        self.peer
            .read(|replica| replica.copy_size(set, MEMBER_OVERHEAD))
    }

    fn claim_copy(&self, set: &SetId) -> Result<Claim, Failure> {
        self.server.budget.claim().with_copy(self.copy_size(set))
    }

    pub fn watch(&mut self, set: &Set<[u8]>) -> Outcome {
        loop {
            self.peer.running()?;
            self.watch_until_behind(set)?;
        }
    }

    /// Sends one snapshot, and then changes until the client falls too far behind.
    fn watch_until_behind(&mut self, set: &Set<[u8]>) -> Result<(), Failure> {
        let json = |member| JsonMember(Member::new(member));
        let mut claim = Some(self.claim_copy(set.id())?);
        let mut watch = set.watch().until_behind();
        loop {
            let event = match watch.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.lines.flush()?;
                    self.while_connected(watch.next())?
                }
            };
            let Some(event) = event else { return Ok(()) };
            match event {
                Event::Snapshot(members) => {
                    let _claim = claim.take();
                    let count = self
                        .lines
                        .queue_all("members", members.into_iter().map(json))?;
                    self.lines.queue("snapshot", json!({ "count": count }))?;
                }
                Event::Added(member) => self.lines.queue("added", json(member))?,
                Event::Removed(member) => self.lines.queue("removed", json(member))?,
                Event::Undecodable(_) => {}
            }
        }
    }
}

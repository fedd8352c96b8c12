//! The requests that read sets and maps.

use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use super::{
    JsonMember, JsonPair, Record,
    budget::{Claim, MEMBER_OVERHEAD},
    failure::Failure,
    report,
    session::{Outcome, Session},
};
use crate::{
    crdt::{Attributed, ChangeKind, MapId, Replica, SetId, SetSummary, Snapshot},
    peer::{Error, Update},
    sync::Changes,
};

const SETS_PER_LINE: usize = 500;

/// Whether a set has this member, or a map this key.
pub(super) fn holds(replica: &Replica, set: &SetId, member: &[u8]) -> bool {
    match set.as_map() {
        Some(map) => replica.get(&map, member).is_some(),
        None => replica.contains(set, member),
    }
}

impl Session<'_> {
    pub fn get(&self, map: &MapId, key: &[u8]) -> Outcome {
        self.peer.check_readable(map.as_ref())?;
        let values = self.peer.read(|replica| replica.get_all(map, key));
        let values: Vec<_> = values.into_iter().map(JsonMember).collect();
        Ok(json!({ "value": values.first(), "values": values }))
    }

    pub fn list(&mut self, set: &SetId, prefix: &[u8]) -> Outcome {
        let snapshot = self
            .peer
            .read(|replica| replica.snapshot_with_prefix(set, prefix));
        Ok(json!({ "count": self.queue_snapshot(set, snapshot, prefix)? }))
    }

    pub fn entries(&mut self, set: &SetId, by: Option<&str>, prefix: &[u8]) -> Outcome {
        by.map(|name| self.device(name)).transpose()?;
        let size = self
            .peer
            .read(|replica| replica.copy_size(set, size_of::<Attributed>() + MEMBER_OVERHEAD));
        let _claim = self.server.budget.claim().with_copy(size)?;
        let rows = self.peer.entries(set).into_iter().filter_map(report::entry);
        let rows = rows.filter(|row| {
            row.member.0.starts_with(prefix) && (by.is_none() || by == row.by.as_deref())
        });
        Ok(json!({ "count": self.lines.queue_all("entries", rows)? }))
    }

    pub fn sets(&mut self) -> Outcome {
        let sets = self.summaries();
        for part in sets.chunks(SETS_PER_LINE) {
            self.lines
                .queue("sets", part.iter().map(report::set).collect::<Vec<_>>())?;
        }
        Ok(json!({ "count": sets.len() }))
    }

    pub fn export(&mut self, only: Option<Vec<String>>) -> Outcome {
        let sets: Vec<SetId> = match only {
            Some(names) => names
                .iter()
                .map(|name| self.set(name))
                .collect::<Result<_, _>>()?,
            None => self.summaries().into_iter().map(|set| set.id).collect(),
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

    pub fn watch(&mut self, set: &SetId) -> Outcome {
        let (snapshot, mut updates) = self.peer.subscribe(Some(set));
        let mut update = Update::Snapshot(snapshot);
        loop {
            match update {
                Update::Snapshot(snapshot) => {
                    let count = self.queue_snapshot(set, snapshot, &[])?;
                    self.lines.queue("snapshot", json!({ "count": count }))?;
                }
                Update::Batch(batch) => self.queue_changes(&batch)?,
            }
            let next = match updates.next().now_or_never() {
                Some(next) => next,
                None => {
                    self.lines.flush()?;
                    self.while_connected(updates.next())?
                }
            };
            update = next.ok_or(Error::ShutDown)?;
        }
    }

    fn queue_changes(&mut self, batch: &Changes) -> Result<(), Failure> {
        for change in &batch.members {
            let member = JsonMember(change.member.clone());
            match change.kind {
                ChangeKind::Added => self.lines.queue("added", member)?,
                ChangeKind::Removed => self.lines.queue("removed", member)?,
            }
        }
        for change in &batch.keys {
            let key = change.key.clone();
            match change.value.clone() {
                Some(value) => self.lines.queue("put", JsonPair::from((key, value)))?,
                None => self.lines.queue("removed", JsonMember(key))?,
            }
        }
        Ok(())
    }

    pub fn copy_size(&self, set: &SetId) -> usize {
        self.peer
            .read(|replica| replica.copy_size(set, MEMBER_OVERHEAD))
    }

    pub fn claim_copy(&self, set: &SetId) -> Result<Claim, Failure> {
        self.server.budget.claim().with_copy(self.copy_size(set))
    }

    /// The sets and the maps, sorted.
    fn summaries(&self) -> Vec<SetSummary> {
        let maps = self.peer.maps().into_iter().map(|map| SetSummary {
            id: map.id.as_ref().clone(),
            members: map.keys,
            entries: map.entries,
        });
        let mut all: Vec<_> = self.peer.sets().into_iter().chain(maps).collect();
        all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        all
    }

    /// Queues the members or the pairs that start with `prefix`, and returns how many there were.
    fn queue_snapshot(
        &mut self,
        set: &SetId,
        snapshot: Snapshot,
        prefix: &[u8],
    ) -> Result<usize, Failure> {
        let _claim = self.claim_copy(set)?;
        // A slow client must not keep the snapshot's blocks alive beside their copy.
        if set.is_map() {
            let pairs = snapshot.pairs();
            drop(snapshot);
            Ok(self
                .lines
                .queue_all("pairs", pairs.into_iter().map(JsonPair::from))?)
        } else {
            let members = snapshot
                .members()
                .into_iter()
                .filter(|member| member.starts_with(prefix));
            drop(snapshot);
            Ok(self.lines.queue_all("members", members.map(JsonMember))?)
        }
    }
}

//! The requests that read sets and maps.

use std::cmp::Reverse;

use super::{
    budget::MEMBER_OVERHEAD,
    failure::{Code, Failure},
    json::{JsonMember, JsonPair, Record},
    reply::{self, Count, Entry, Inspection, Mark, Presence, Reply, Values, WarningCode},
    request::{Contains, Entries, Export, Get, Inspect, List, Sets, Watch},
    session::{Outcome, Session, holds},
};
use crate::{
    crdt::{
        Attributed, ChangeKind, MapId, MarkKind, Member, Policy, SetId, SetSummary, Snapshot, Stamp,
    },
    peer::{Error, Update},
    sync::Changes,
};

const MAX_WATCHED_WITH: usize = 255;

impl Session<'_> {
    pub fn contains(&mut self, Contains { set, member }: Contains) -> Outcome<Contains> {
        let set = self.set(&set)?;
        let contains = self.peer.read(|replica| holds(replica, &set, &member.0));
        Ok(Presence { contains })
    }

    pub fn get(&mut self, Get { set, key }: Get) -> Outcome<Get> {
        let map: MapId = set.parse()?;
        self.peer.check_readable(map.as_ref())?;
        let values = self.peer.read(|replica| replica.get_all(&map, &key.0));
        let values: Vec<_> = values.into_iter().map(JsonMember).collect();
        let value = values.first().cloned();
        Ok(Values { value, values })
    }

    pub fn inspect(&mut self, Inspect { set, member }: Inspect) -> Outcome<Inspect> {
        let set = self.set(&set)?;
        let (contains, mut entries) = self.peer.read(|replica| {
            let entries = replica.entries_of(&set, &member.0);
            (holds(replica, &set, &member.0), entries)
        });
        // A key's winner comes first, and a member's marks stay in dot order.
        entries.sort_by_key(|live| Reverse(live.entry.put().map(|put| (put.order, live.dot))));
        Ok(Inspection {
            set: set.to_string(),
            member,
            contains,
            marks: entries.into_iter().filter_map(mark).collect(),
        })
    }

    pub fn list(&mut self, List { set, prefix }: List) -> Outcome<List> {
        let (set, prefix) = (self.set(&set)?, prefix.unwrap_or_default().0);
        let snapshot = self
            .peer
            .read(|replica| replica.snapshot_with_prefix(&set, &prefix));
        let count = self.queue_snapshot(&set, snapshot, &prefix)?;
        Ok(Count { count })
    }

    pub fn entries(&mut self, Entries { set, by, prefix }: Entries) -> Outcome<Entries> {
        let (set, prefix) = (self.set(&set)?, prefix.unwrap_or_default().0);
        by.as_ref().map(|name| self.device(name)).transpose()?;
        let overhead = size_of::<Attributed>() + MEMBER_OVERHEAD;
        let size = self.peer.read(|replica| replica.copy_size(&set, overhead));
        let _claim = self.host.budget.claim().with_copy(size)?;
        let rows = self.peer.entries(&set).into_iter().filter_map(entry);
        let rows = rows.filter(|row| {
            row.member.0.starts_with(&prefix)
                && (by.is_none() || by.as_deref() == row.by.as_deref())
        });
        let count = self.lines.queue_all(Reply::Entries, rows)?;
        Ok(Count { count })
    }

    pub fn sets(&mut self, _: Sets) -> Outcome<Sets> {
        let sets = self.summaries().into_iter().map(|set| reply::SetSummary {
            set: set.id.to_string(),
            name: set.id.name().into(),
            policy: set.id.policy().map_or("map", Policy::name).into(),
            kind: self.peer.read(|replica| replica.kind(&set.id)),
            members: set.members,
            entries: set.entries,
        });
        let count = self.lines.queue_all(Reply::Sets, sets)?;
        Ok(Count { count })
    }

    pub fn export(&mut self, Export { sets }: Export) -> Outcome<Export> {
        let sets: Vec<SetId> = match sets {
            Some(names) => names
                .iter()
                .map(|name| self.set(name))
                .collect::<Result<_, _>>()?,
            None => self.summaries().into_iter().map(|set| set.id).collect(),
        };
        let mut count = 0;
        for set in sets {
            if !self.peer.read(|replica| replica.has_set(&set)) {
                self.warn(WarningCode::NoSuchSet, format_args!("{set} has no entries"))?;
            }
            let _claim = self.claim_copy(&set)?;
            let records = self.peer.export(&set).into_iter().map(Record);
            count += self.lines.queue_all(Reply::Records, records)?;
        }
        Ok(Count { count })
    }

    pub fn watch(&mut self, Watch { set, with }: Watch) -> Outcome<Watch> {
        if with.len() > MAX_WATCHED_WITH {
            let message = format!("a watch takes at most {MAX_WATCHED_WITH} further sets");
            return Err(Failure::new(Code::TooLarge, message));
        }
        let spellings = [&set].into_iter().chain(&with);
        let sets = spellings
            .map(|set| self.set(set))
            .collect::<Result<Vec<_>, _>>()?;
        // A client that falls too far behind starts again.
        loop {
            let (snapshots, mut updates) = self.peer.subscribe_to_each(&sets);
            for (index, (set, snapshot)) in sets.iter().zip(snapshots).enumerate() {
                if sets.len() > 1 {
                    self.lines.queue(Reply::SetIndex(index))?;
                }
                let count = self.queue_snapshot(set, snapshot, &[])?;
                self.lines.queue(Reply::Snapshot(Count { count }))?;
            }
            while let Update::Batch(batch) = self.next_of(&mut updates)?.ok_or(Error::ShutDown)? {
                self.queue_batch(&sets, &batch)?;
            }
        }
    }

    fn queue_batch(&mut self, sets: &[SetId], batch: &Changes) -> Result<(), Failure> {
        let mut has_changes = false;
        for (index, set) in sets.iter().enumerate() {
            let mut changes = changes_to(set, batch).peekable();
            has_changes |= changes.peek().is_some();
            if sets.len() > 1 && changes.peek().is_some() {
                self.lines.queue(Reply::SetIndex(index))?;
            }
            changes.try_for_each(|change| self.lines.queue(change))?;
        }
        if has_changes {
            self.lines.queue(Reply::BatchEnd {})?;
        }
        Ok(())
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
                .queue_all(Reply::Pairs, pairs.into_iter().map(JsonPair::from))?)
        } else {
            let members = snapshot
                .members()
                .into_iter()
                .filter(|member| member.starts_with(prefix));
            drop(snapshot);
            Ok(self
                .lines
                .queue_all(Reply::Members, members.map(JsonMember))?)
        }
    }
}

fn changes_to(set: &SetId, batch: &Changes) -> impl Iterator<Item = Reply> {
    let members = batch
        .members
        .iter()
        .filter(move |change| change.set == *set);
    let members = members.map(|change| match change.kind {
        ChangeKind::Added => Reply::Added(JsonMember(change.member.clone())),
        ChangeKind::Removed => Reply::Removed(JsonMember(change.member.clone())),
    });
    let keys = batch
        .keys
        .iter()
        .filter(move |change| change.map.as_ref() == set);
    members.chain(keys.map(|change| match change.value.clone() {
        Some(value) => Reply::Put((change.key.clone(), value).into()),
        None => Reply::Removed(JsonMember(change.key.clone())),
    }))
}

fn entry(live: Attributed) -> Option<Entry> {
    let (claim, stamp) = (live.entry.claim()?, live.stamp.as_ref());
    Some(Entry {
        member: JsonMember(Member::new(claim.subject)),
        value: claim.value().map(Member::new).map(JsonMember),
        by: live.by.map(|author| author.name),
        at_ms: stamp.map(Stamp::at),
        expires_ms: claim.deadline,
        note: stamp.and_then(Stamp::note).map(String::from),
    })
}

fn mark(live: Attributed) -> Option<Mark> {
    let kind = match (live.entry.put(), live.entry.mark()) {
        (Some(put), _) => reply::MarkKind::Put {
            value: JsonMember(Member::new(put.value)),
            order: put.order,
        },
        (None, mark) => match mark.map(|mark| (mark.kind, mark.first))? {
            (MarkKind::Add, first) => reply::MarkKind::Add { first },
            (MarkKind::Remove, first) => reply::MarkKind::Remove { first },
        },
    };
    let (dot, entry) = (live.dot.to_string(), entry(live)?);
    Some(Mark {
        dot,
        kind,
        by: entry.by,
        at_ms: entry.at_ms,
        expires_ms: entry.expires_ms,
        note: entry.note,
    })
}

//! The requests that read sets and maps.

use std::cmp::Reverse;

use super::{
    budget::{Claim, MEMBER_OVERHEAD},
    failure::Failure,
    json::{JsonMember, JsonPair, Record},
    reply::{self, Count, Entry, Inspection, Mark, Presence, Reply, Rivals, Values, WarningCode},
    request::{Contains, Entries, Export, Get, Inspect, List, Sets, Watch},
    session::{Outcome, Session, holds},
};
use crate::{
    crdt::{
        Attributed, ChangeKind, MapId, MarkKind, Member, Policy, SetId, SetSummary, Snapshot,
        Stamp, Write,
    },
    peer::{Error, Update},
    sync::Changes,
};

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
        let _claim = self.claim_attributed(&set)?;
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
            let _claim = self.claim_attributed(&set)?;
            let (kind, snapshot) = self
                .peer
                .read(|replica| (replica.kind(&set), replica.attributed_snapshot(&set)));
            let entries = snapshot.attributed_export();
            let forbidden = self.peer.ranges_beyond_grants(&snapshot);
            drop(snapshot);
            if let Some(first) = forbidden.first() {
                let message = format_args!(
                    "left out ranges that a guest may not add to {set}: {}, such as {first:?}",
                    forbidden.len()
                );
                self.warn(WarningCode::BeyondGrant, message)?;
            }
            let declaration = kind.map(|kind| Write::declare(&set, kind).into());
            let records = entries.into_iter().filter_map(Record::repeating);
            let allowed = records.filter(|record| !forbidden.contains(&record.write.member));
            let records = declaration.into_iter().chain(allowed);
            count += self.lines.queue_all(Reply::Records, records)?;
        }
        Ok(Count { count })
    }

    pub fn watch(&mut self, Watch { set }: Watch) -> Outcome<Watch> {
        let set = self.set(&set)?;
        let (snapshot, mut updates) = self.peer.subscribe(Some(&set));
        let mut update = Update::Snapshot(snapshot);
        loop {
            match update {
                Update::Snapshot(snapshot) => {
                    let rivals = snapshot.rivals();
                    let count = self.queue_snapshot(&set, snapshot, &[])?;
                    for (key, values) in rivals {
                        self.lines
                            .queue(Reply::Rivals(Rivals::new(&key, &values)))?;
                    }
                    self.lines.queue(Reply::Snapshot(Count { count }))?;
                }
                Update::Batch(batch) => {
                    changes_in(&batch).try_for_each(|change| self.lines.queue(change))?;
                    self.lines.queue(Reply::BatchEnd {})?;
                }
            }
            update = self.next_of(&mut updates)?.ok_or(Error::ShutDown)?;
            // What a new grant hides was not removed.
            self.peer.check_readable(&set)?;
        }
    }

    fn claim_attributed(&self, set: &SetId) -> Result<Claim, Failure> {
        let overhead = size_of::<Attributed>() + MEMBER_OVERHEAD;
        let size = self.peer.read(|replica| replica.copy_size(set, overhead));
        self.host.budget.claim().with_copy(size)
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

fn changes_in(batch: &Changes) -> impl Iterator<Item = Reply> {
    let members = batch.members.iter().map(|change| match change.kind {
        ChangeKind::Added => Reply::Added(JsonMember(change.member.clone())),
        ChangeKind::Removed => Reply::Removed(JsonMember(change.member.clone())),
    });
    members.chain(batch.keys.iter().flat_map(|change| {
        let winner = (!change.keeps_value()).then(|| match change.value.clone() {
            Some(value) => Reply::Put((change.key.clone(), value).into()),
            None => Reply::Removed(JsonMember(change.key.clone())),
        });
        let rivals = change.new_rivals().map(|it| Rivals::new(&change.key, it));
        winner.into_iter().chain(rivals.map(Reply::Rivals))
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

//! Following a set across restarts of its peer, for `watch` and `mirror`.

use std::{collections::BTreeSet, mem, thread, time::Duration};

use anyhow::Result;
use dotset::{crdt::Member, socket::JsonMember};
use serde::Serialize;
use serde_json::json;

use super::{
    client::{Client, is_temporary},
    directory::Directory,
    output::{note, print, push_json_line},
    quote::Line,
    read::{SetName, WholeSet},
};

const RECONNECT: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 10_000;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberChange {
    Added(JsonMember),
    Removed(JsonMember),
}

/// What the peer says of the set.
pub enum SetUpdate {
    Snapshot(BTreeSet<Member>),
    Changes(Vec<MemberChange>),
}

impl SetUpdate {
    /// Brings `members` up to date, and returns what that changed.
    pub fn apply(self, members: &mut BTreeSet<Member>) -> Vec<MemberChange> {
        match self {
            Self::Snapshot(new) => {
                let old = mem::replace(members, new);
                let removed = old
                    .difference(members)
                    .cloned()
                    .map(JsonMember)
                    .map(MemberChange::Removed);
                removed
                    .chain(
                        members
                            .difference(&old)
                            .cloned()
                            .map(JsonMember)
                            .map(MemberChange::Added),
                    )
                    .collect()
            }
            Self::Changes(mut changes) => {
                changes.retain(|change| match change {
                    MemberChange::Added(member) => members.insert(member.0.clone()),
                    MemberChange::Removed(member) => members.remove(&member.0),
                });
                changes
            }
        }
    }
}

pub struct Follower {
    dir: Directory,
    set: SetName,
    client: Client,
}

impl Follower {
    pub fn start(dir: &Directory, set: &SetName, command: &str) -> Result<Self> {
        let mut client = dir.running(command)?;
        client.send(json!({ "op": "watch", "set": set }));
        Ok(Self {
            dir: dir.clone(),
            set: set.with_policy(),
            client,
        })
    }

    /// The next update, however long the peer is away. The first is a snapshot, and always a whole one.
    pub fn next(&mut self) -> Result<SetUpdate> {
        loop {
            match self.read() {
                Err(error) if is_temporary(&error) => self.reconnect(),
                outcome => return outcome,
            }
        }
    }

    fn read(&mut self) -> Result<SetUpdate> {
        let (mut snapshot, mut changes) = (Vec::new(), Vec::new());
        loop {
            let reply = self.client.next()?;
            if reply.snapshot.is_some() {
                return Ok(SetUpdate::Snapshot(snapshot.into_iter().collect()));
            }
            snapshot.extend(reply.members.into_iter().map(|member| member.0));
            changes.extend(
                reply
                    .added
                    .map(MemberChange::Added)
                    .into_iter()
                    .chain(reply.removed.map(MemberChange::Removed)),
            );
            let pause = !self.client.has_next() || changes.len() >= MAX_BATCH;
            if pause && snapshot.is_empty() && !changes.is_empty() {
                return Ok(SetUpdate::Changes(changes));
            }
        }
    }

    fn reconnect(&mut self) {
        note("lost the peer; waiting for it to come back");
        self.client = loop {
            thread::sleep(RECONNECT);
            // While a service is down, its directory can be missing or closed to this account.
            if let Ok(Some(client)) = self.dir.find_running() {
                break client;
            }
        };
        self.client.send(json!({ "op": "watch", "set": self.set }));
        note("the peer is back");
    }
}

pub fn watch(dir: &Directory, WholeSet { set, json }: WholeSet) -> Result<()> {
    let (mut follower, mut members) = (Follower::start(dir, &set, "watch")?, BTreeSet::new());
    loop {
        let changes = follower.next()?.apply(&mut members);
        print(if json {
            as_json(&changes)?
        } else {
            as_lines(&changes).into()
        })?;
    }
}

fn as_json(changes: &[MemberChange]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    changes
        .iter()
        .try_for_each(|change| push_json_line(&mut lines, change))
        .map(|()| lines)
}

fn as_lines(changes: &[MemberChange]) -> String {
    let mut lines = String::new();
    for change in changes {
        let (sign, member) = match change {
            MemberChange::Added(member) => ('+', member),
            MemberChange::Removed(member) => ('-', member),
        };
        lines.push(sign);
        Line(&member.0).push_to(&mut lines);
    }
    lines
}

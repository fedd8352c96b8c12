//! Following sets across restarts of its peer, for `watch` and `mirror`.

use std::{mem, thread, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    directory::Directory,
    output::{note, print, push_json_line},
    read::WholeSet,
    set_name::SetName,
};
use crate::{
    blocking::Rows,
    lists::push_row,
    socket::{Client, ClientError, JsonMember, JsonPair, StatusReply, reply::Reply, request},
};

const RECONNECT: Duration = Duration::from_millis(200);

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberChange {
    Added(JsonMember),
    Put(JsonPair),
    Removed(JsonMember),
}

/// What the peer says of one set.
pub enum SetUpdate {
    Snapshot(Rows),
    Changes(Vec<MemberChange>),
}

impl SetUpdate {
    /// Brings `rows` up to date, and returns what that changed.
    pub fn apply(self, rows: &mut Rows) -> Vec<MemberChange> {
        match self {
            Self::Snapshot(new) => {
                let old = mem::replace(rows, new);
                let removed = old.keys().filter(|member| !rows.contains_key(*member));
                let removed =
                    removed.map(|member| MemberChange::Removed(JsonMember(member.clone())));
                let new = rows
                    .iter()
                    .filter(|(member, value)| old.get(*member) != Some(value));
                let new = new.map(|(member, value)| match value {
                    Some(value) => MemberChange::Put((member.clone(), value.clone()).into()),
                    None => MemberChange::Added(JsonMember(member.clone())),
                });
                removed.chain(new).collect()
            }
            Self::Changes(mut changes) => {
                changes.retain(|change| match change {
                    MemberChange::Added(member) => rows.insert(member.0.clone(), None).is_none(),
                    MemberChange::Put(JsonPair { key, value }) => {
                        let old = rows.insert(key.0.clone(), Some(value.0.clone()));
                        old.flatten().as_ref() != Some(&value.0)
                    }
                    MemberChange::Removed(member) => rows.remove(&member.0).is_some(),
                });
                changes
            }
        }
    }
}

/// When a follower starts to read from a peer, at first and after each restart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    AtOnce,
    /// A peer that has joined, or lost its store, would show an empty set until then.
    OnceCaughtUp,
}

pub struct Follower {
    dir: Directory,
    /// At least one.
    sets: Vec<SetName>,
    start: Start,
    client: Client,
    is_watching: bool,
    port: Option<u16>,
}

impl Follower {
    pub fn new(dir: &Directory, sets: Vec<SetName>, command: &str, start: Start) -> Result<Self> {
        Ok(Self {
            client: dir.running(command)?,
            dir: dir.clone(),
            sets,
            start,
            is_watching: false,
            port: None,
        })
    }

    /// The peer's UDP port.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The next update of each set, however long the peer is away. Together they hold whole
    /// batches. The first are snapshots.
    pub fn next(&mut self) -> Result<Vec<SetUpdate>> {
        loop {
            match self.read() {
                Err(error) if error.is_temporary() => self.reconnect()?,
                outcome => return Ok(outcome?),
            }
        }
    }

    fn watch(&mut self) -> Result<(), ClientError> {
        if self.ask_status()?.catching_up && self.start == Start::OnceCaughtUp {
            // A set that cannot be read is refused before the wait, and not after it.
            for set in &self.sets {
                self.client.call(request::Contains {
                    set: set.to_string(),
                    member: JsonMember::default(),
                })?;
            }
            note(
                "this device has joined or lost its store, so nothing is written until it has caught up with another that has the group's sets; if there is none, use --at-once, or run `dotset assume-caught-up`",
            );
            while self.ask_status()?.catching_up {
                thread::sleep(RECONNECT);
            }
            note("caught up");
        }
        self.client.send(request::Watch {
            set: self.sets[0].to_string(),
            with: self.sets[1..].iter().map(SetName::to_string).collect(),
        });
        self.sets = self.sets.iter().map(SetName::with_policy).collect();
        self.is_watching = true;
        Ok(())
    }

    fn ask_status(&mut self) -> Result<StatusReply, ClientError> {
        let status = self.client.call(request::Status {})?;
        self.port = status.listen.map(|address| address.port());
        Ok(status)
    }

    fn read(&mut self) -> Result<Vec<SetUpdate>, ClientError> {
        if !self.is_watching {
            self.watch()?;
        }
        let (mut snapshots, mut snapshot) = (Vec::new(), Vec::new());
        let (mut changes, mut index) = (Vec::from_iter(self.sets.iter().map(|_| Vec::new())), 0);
        loop {
            match self.client.next()? {
                Reply::Members(members) => {
                    snapshot.extend(members.into_iter().map(|member| (member.0, None)))
                }
                Reply::Pairs(pairs) => snapshot.extend(
                    pairs
                        .into_iter()
                        .map(|pair| (pair.key.0, Some(pair.value.0))),
                ),
                Reply::Snapshot(_) => {
                    snapshots.push(SetUpdate::Snapshot(Rows::from_iter(mem::take(
                        &mut snapshot,
                    ))));
                    if snapshots.len() == self.sets.len() {
                        return Ok(snapshots);
                    }
                }
                Reply::SetIndex(next) if next < changes.len() => index = next,
                Reply::Added(member) => changes[index].push(MemberChange::Added(member)),
                Reply::Put(pair) => changes[index].push(MemberChange::Put(pair)),
                Reply::Removed(member) => changes[index].push(MemberChange::Removed(member)),
                Reply::BatchEnd {} => {
                    return Ok(changes.into_iter().map(SetUpdate::Changes).collect());
                }
                _ => {}
            }
        }
    }

    fn reconnect(&mut self) -> Result<()> {
        note("lost the peer; waiting for it to come back");
        self.client = loop {
            thread::sleep(RECONNECT);
            match self.dir.find_running() {
                Ok(Some(client)) => break client,
                Err(error)
                    if matches!(error.downcast_ref(), Some(ClientError::OtherRelease(_))) =>
                {
                    return Err(error);
                }
                // While a service is down, its directory can be missing or closed to this account.
                _ => {}
            }
        };
        self.is_watching = false;
        note("the peer is back");
        Ok(())
    }
}

pub fn watch(dir: &Directory, WholeSet { set, json }: WholeSet) -> Result<()> {
    let mut follower = Follower::new(dir, vec![set], "watch", Start::AtOnce)?;
    let mut members = Rows::new();
    loop {
        let updates = follower.next()?.into_iter();
        let changes = Vec::from_iter(updates.flat_map(|update| update.apply(&mut members)));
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
        let (sign, member, value) = match change {
            MemberChange::Added(member) => ('+', member, None),
            MemberChange::Put(pair) => ('+', &pair.key, Some(&pair.value.0)),
            MemberChange::Removed(member) => ('-', member, None),
        };
        lines.push(sign);
        push_row(&mut lines, &member.0, value);
    }
    lines
}

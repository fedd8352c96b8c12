//! Following a set across restarts of its peer, for `watch` and `mirror`.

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
    lists::{Rows, push_row},
    socket::{Client, ClientError, JsonMember, JsonPair, StatusReply, reply::Reply, request},
};

const RECONNECT: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 10_000;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberChange {
    Added(JsonMember),
    Put(JsonPair),
    Removed(JsonMember),
}

/// What the peer says of the set.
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
    set: SetName,
    start: Start,
    client: Client,
    is_watching: bool,
    port: Option<u16>,
}

impl Follower {
    pub fn new(dir: &Directory, set: &SetName, command: &str, start: Start) -> Result<Self> {
        Ok(Self {
            client: dir.running(command)?,
            dir: dir.clone(),
            set: set.clone(),
            start,
            is_watching: false,
            port: None,
        })
    }

    /// The peer's UDP port.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The next update, however long the peer is away. The first is a snapshot, and always a whole one.
    pub fn next(&mut self) -> Result<SetUpdate> {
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
            self.client.call(request::Contains {
                set: self.set.to_string(),
                member: JsonMember::default(),
            })?;
            note(
                "this device has joined or lost its store, so nothing is written until it has caught up with another; if there is no other, use --at-once",
            );
            while self.ask_status()?.catching_up {
                thread::sleep(RECONNECT);
            }
            note("caught up");
        }
        self.client.send(request::Watch {
            set: self.set.to_string(),
        });
        (self.set, self.is_watching) = (self.set.with_policy(), true);
        Ok(())
    }

    fn ask_status(&mut self) -> Result<StatusReply, ClientError> {
        let status = self.client.call(request::Status {})?;
        self.port = status.listen.map(|address| address.port());
        Ok(status)
    }

    fn read(&mut self) -> Result<SetUpdate, ClientError> {
        if !self.is_watching {
            self.watch()?;
        }
        let (mut snapshot, mut changes) = (Vec::new(), Vec::new());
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
                Reply::Snapshot(_) => return Ok(SetUpdate::Snapshot(Rows::from_iter(snapshot))),
                Reply::Added(member) => changes.push(MemberChange::Added(member)),
                Reply::Put(pair) => changes.push(MemberChange::Put(pair)),
                Reply::Removed(member) => changes.push(MemberChange::Removed(member)),
                _ => {}
            }
            let pause = !self.client.has_next() || changes.len() >= MAX_BATCH;
            if pause && snapshot.is_empty() && !changes.is_empty() {
                return Ok(SetUpdate::Changes(changes));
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
    let mut follower = Follower::new(dir, &set, "watch", Start::AtOnce)?;
    let mut members = Rows::new();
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

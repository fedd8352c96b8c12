//! `watch`: following a set across restarts of its peer.

use std::{collections::BTreeMap, mem, thread, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    directory::Directory,
    output::{note, print, push_json_line},
    read::WholeSet,
    set_name::SetName,
};
use crate::{
    crdt::Member,
    lists::push_row,
    socket::{Client, ClientError, JsonMember, JsonPair, reply::Reply, request},
};

const RECONNECT: Duration = Duration::from_millis(200);

/// A set's members, or a map's keys with their values.
type Rows = BTreeMap<Member, Option<Member>>;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum MemberChange {
    Added(JsonMember),
    Put(JsonPair),
    Removed(JsonMember),
}

/// What the peer says of one set.
enum SetUpdate {
    Snapshot(Rows),
    Changes(Vec<MemberChange>),
}

impl SetUpdate {
    /// Brings `rows` up to date, and returns what that changed.
    fn apply(self, rows: &mut Rows) -> Vec<MemberChange> {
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

/// The next snapshot, or the changes of whole batches.
fn next_update(client: &mut Client) -> Result<SetUpdate, ClientError> {
    let (mut snapshot, mut changes) = (Vec::new(), Vec::new());
    loop {
        match client.next()? {
            Reply::Members(members) => {
                snapshot.extend(members.into_iter().map(|member| (member.0, None)))
            }
            Reply::Pairs(pairs) => {
                snapshot.extend(pairs.into_iter().map(|it| (it.key.0, Some(it.value.0))))
            }
            Reply::Snapshot(_) => return Ok(SetUpdate::Snapshot(Rows::from_iter(snapshot))),
            Reply::Added(member) => changes.push(MemberChange::Added(member)),
            Reply::Put(pair) => changes.push(MemberChange::Put(pair)),
            Reply::Removed(member) => changes.push(MemberChange::Removed(member)),
            Reply::BatchEnd {} => return Ok(SetUpdate::Changes(changes)),
            _ => {}
        }
    }
}

/// Waits for a peer that was lost, however long it is away.
pub fn reconnect(dir: &Directory) -> Result<Client> {
    note("lost the peer; waiting for it to come back");
    loop {
        thread::sleep(RECONNECT);
        match dir.find_running() {
            Ok(Some(client)) => {
                note("the peer is back");
                return Ok(client);
            }
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::OtherRelease(_))) => {
                return Err(error);
            }
            // While a service is down, its directory can be missing or closed to this account.
            _ => {}
        }
    }
}

pub fn watch(dir: &Directory, WholeSet { set, json }: WholeSet) -> Result<()> {
    let request = |set: &SetName| request::Watch {
        set: set.to_string(),
    };
    let (mut client, mut members) = (dir.running("watch")?, Rows::new());
    client.send(request(&set));
    loop {
        match next_update(&mut client) {
            Ok(update) if json => print(as_json(&update.apply(&mut members))?)?,
            Ok(update) => print(as_lines(&update.apply(&mut members)))?,
            Err(error) if error.is_temporary() => {
                client = reconnect(dir)?;
                client.send(request(&set.with_policy()));
            }
            Err(error) => return Err(error.into()),
        }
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

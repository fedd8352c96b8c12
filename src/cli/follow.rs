//! `watch`: following a set across restarts of its peer.

use std::{collections::BTreeMap, mem, thread, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    directory::Directory,
    output::{count, note, print, push_json_line},
    read::WholeSet,
    set_name::SetName,
};
use crate::{
    crdt::Member,
    lists::{Line, push_row},
    socket::{
        Client, ClientError, JsonMember, JsonPair,
        reply::{Reply, Rivals},
        request,
    },
};

const RECONNECT: Duration = Duration::from_millis(200);

/// What a set or map holds.
#[derive(Default)]
struct View {
    /// A set's members, or a map's keys with their values.
    rows: BTreeMap<Member, Option<Member>>,
    rivals: BTreeMap<Member, Vec<Member>>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum MemberChange {
    Added(JsonMember),
    Put(JsonPair),
    Removed(JsonMember),
    Rivals(Rivals),
}

/// What the peer says of one set.
enum SetUpdate {
    Snapshot(View),
    Changes(Vec<MemberChange>),
}

impl SetUpdate {
    /// Brings the view up to date, and returns what that changed.
    fn apply(self, View { rows, rivals }: &mut View) -> Vec<MemberChange> {
        match self {
            Self::Snapshot(new) => {
                let old = mem::replace(rows, new.rows);
                let old_rivals = mem::replace(rivals, new.rivals);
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
                let settled = old_rivals.keys().filter(|key| !rivals.contains_key(*key));
                let contested =
                    (rivals.iter()).filter(|(key, it)| old_rivals.get(*key) != Some(it));
                let conflicts = (settled.map(|key| Rivals::new(key, &[])))
                    .chain(contested.map(|(key, values)| Rivals::new(key, values)));
                removed
                    .chain(new)
                    .chain(conflicts.map(MemberChange::Rivals))
                    .collect()
            }
            Self::Changes(mut changes) => {
                changes.retain(|change| match change {
                    MemberChange::Added(member) => rows.insert(member.0.clone(), None).is_none(),
                    MemberChange::Put(JsonPair { key, value }) => {
                        let old = rows.insert(key.0.clone(), Some(value.0.clone()));
                        old.flatten().as_ref() != Some(&value.0)
                    }
                    MemberChange::Removed(member) => rows.remove(&member.0).is_some(),
                    MemberChange::Rivals(Rivals { key, values }) if values.is_empty() => {
                        rivals.remove(&key.0).is_some()
                    }
                    MemberChange::Rivals(Rivals { key, values }) => {
                        let values = Vec::from_iter(values.iter().map(|it| it.0.clone()));
                        rivals.insert(key.0.clone(), values.clone()) != Some(values)
                    }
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
            Reply::Snapshot(_) => {
                let mut view = View {
                    rows: BTreeMap::from_iter(snapshot),
                    ..View::default()
                };
                SetUpdate::Changes(changes).apply(&mut view);
                return Ok(SetUpdate::Snapshot(view));
            }
            Reply::Rivals(rivals) => changes.push(MemberChange::Rivals(rivals)),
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
    let (mut client, mut members) = (dir.running("watch")?, View::default());
    client.send(request(&set));
    loop {
        match next_update(&mut client) {
            Ok(update) if json => print(as_json(&update.apply(&mut members))?)?,
            Ok(update) => print_as_lines(&update.apply(&mut members))?,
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

/// Conflicts go to stderr, since a script may take any line without a `+` for a removal.
fn print_as_lines(changes: &[MemberChange]) -> Result<()> {
    let (mut lines, mut conflicts) = (String::new(), Vec::new());
    for change in changes {
        let (sign, member, value) = match change {
            MemberChange::Added(member) => ('+', member, None),
            MemberChange::Put(pair) => ('+', &pair.key, Some(&pair.value.0)),
            MemberChange::Removed(member) => ('-', member, None),
            MemberChange::Rivals(rivals) => {
                conflicts.push(rivals);
                continue;
            }
        };
        lines.push(sign);
        push_row(&mut lines, &member.0, value);
    }
    print(lines)?;
    for Rivals { key, values } in conflicts {
        let (key, others) = (Line(&key.0), count(values.len(), "other value"));
        match values.is_empty() {
            true => note(format_args!("note: the conflict over {key} has ended")),
            false => note(format_args!(
                "note: concurrent puts left {key} with {others}; see `dotset get --all`"
            )),
        }
    }
    Ok(())
}

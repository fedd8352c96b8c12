//! `log` and `undo`.

use std::{collections::BTreeMap, io::Write, mem};

use crate::{DeviceName, crdt::Timestamp, socket::JsonMember};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    client::{Reply, flag, is_temporary},
    directory::Directory,
    inspect::as_text,
    output::{count, moment, note, print, print_json, print_lines, push_json_line, table},
    progress::Progress,
    read::collect,
    set_name::SetName,
    values,
};
use crate::lists::Line;

#[derive(clap::Args)]
struct Scope {
    /// Only the changes to this set or map
    set: Option<SetName>,
    /// Only the changes that this device is known to have made
    #[arg(long, value_name = "DEVICE")]
    by: Option<DeviceName>,
    /// Only the changes of unknown author that this neighbour brought; with --by, both kinds
    #[arg(long, value_name = "DEVICE")]
    via: Option<DeviceName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Log {
    /// Only what arrived here since then: 12h, 2026-01-02, or 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = values::since)]
    since: Option<Timestamp>,
    /// Go on printing changes as they come, until the peer stops
    #[arg(long, short)]
    follow: bool,
    /// Print how many changes of each kind each device made to each set
    #[arg(long, conflicts_with_all = ["follow", "json"])]
    summary: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Undo {
    /// Take back what arrived here since then: 12h, 2026-01-02, or 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = values::since)]
    since: Timestamp,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize, Deserialize)]
pub struct ChangeRow {
    at_ms: Timestamp,
    set: String,
    member: JsonMember,
    change: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<JsonMember>,
    expires_ms: Option<Timestamp>,
    by: Option<String>,
    via: Option<String>,
    note: Option<String>,
}

#[derive(Deserialize)]
pub struct GapReply {
    from_ms: Option<Timestamp>,
    until_ms: Timestamp,
}

#[derive(Deserialize)]
struct UndoReply {
    retired: u64,
    restored: u64,
    left: u64,
    unattributed: u64,
    neighbours: Vec<DeviceName>,
    from_first_sync: u64,
    gaps: Vec<GapReply>,
}

impl Scope {
    fn request(&self, op: &str, since: Option<Timestamp>) -> Value {
        json!({ "op": op, "since_ms": since, "set": self.set, "by": self.by, "via": self.via })
    }
}

impl ChangeRow {
    fn source(&self) -> String {
        match (self.by.clone(), self.via.clone()) {
            (Some(device), _) => format!("by {}", as_text(device)),
            (None, Some(neighbour)) => format!("via {}", as_text(neighbour)),
            (None, None) => "-".into(),
        }
    }

    /// Tabs separate the fields, since quoting keeps them out of each.
    fn push_to(self, out: &mut Vec<u8>) -> Result<()> {
        let (at, source) = (moment(self.at_ms), self.source());
        write!(
            out,
            "{at}\t{source}\t{}\t{}\t{}",
            self.change,
            as_text(self.set),
            Line(&self.member.0)
        )?;
        if let Some(value) = self.value {
            write!(out, "\t{}", Line(&value.0))?;
        }
        if let Some(note) = self.note {
            write!(out, "\tnote: {}", as_text(note))?;
        }
        Ok(writeln!(out)?)
    }
}

impl GapReply {
    fn report(&self) {
        let until = moment(self.until_ms);
        match self.from_ms.map(moment) {
            Some(from) => note(format_args!(
                "warning: the history lacks changes between {from} and {until}"
            )),
            None => note(format_args!(
                "note: the history has nothing from before {until}"
            )),
        }
    }
}

/// How many changes of one kind there were, and when the first and the last arrived.
struct Burst {
    changes: u64,
    first: Timestamp,
    last: Timestamp,
}

pub fn log(dir: &Directory, args: Log) -> Result<()> {
    let mut request = args.scope.request("log", args.since);
    let (mut lines, mut bursts) = (Vec::new(), BTreeMap::new());
    let mut take = |reply: Reply, lines: &mut Vec<u8>| {
        reply.gap.iter().for_each(GapReply::report);
        match reply.change {
            None => Ok(()),
            Some(row) if args.summary => {
                let (first, last) = (row.at_ms, row.at_ms);
                let burst = bursts
                    .entry([row.source(), row.change, as_text(row.set)])
                    .or_insert(Burst {
                        changes: 0,
                        first,
                        last,
                    });
                (burst.changes, burst.last) = (burst.changes + 1, last);
                Ok(())
            }
            Some(row) if args.scope.json => push_json_line(lines, &row),
            Some(row) => row.push_to(lines),
        }
    };
    if args.follow {
        let mut client = dir.running("log --follow")?;
        request["follow"] = true.into();
        client.send(request);
        loop {
            match client.next() {
                Err(error) if is_temporary(&error) => {
                    print(lines)?;
                    bail!("lost the peer, so the log ends here");
                }
                reply => take(reply?, &mut lines)?,
            }
            if !client.has_next() {
                print(mem::take(&mut lines))?;
            }
        }
    }
    collect(dir, request, |reply| take(reply, &mut lines))?;
    if lines.is_empty() && bursts.is_empty() {
        note("the history has no such changes");
    }
    let row = |([source, change, set], burst): ([String; 3], Burst)| {
        [
            source,
            change,
            burst.changes.to_string(),
            set,
            format!("{} to {}", moment(burst.first), moment(burst.last)),
        ]
    };
    print_lines(table(&Vec::from_iter(bursts.into_iter().map(row))))?;
    print(lines)
}

pub fn undo(
    dir: &Directory,
    Undo {
        since,
        dry_run,
        scope,
    }: Undo,
) -> Result<()> {
    let mut request = scope.request("undo", Some(since));
    request["dry_run"] = json!(flag(dry_run));
    let (mut client, progress) = (dir.open()?, Progress::new("undoing"));
    let answer: Value = client.call(request)?;
    drop((progress, client));
    let reply = UndoReply::deserialize(&answer)?;
    let (retire, restore) = if dry_run {
        ("would take back", "restore")
    } else {
        ("took back", "restored")
    };
    note(format_args!(
        "of the changes since {}: {retire} {} and {restore} {}",
        moment(since),
        count(reply.retired, "entry"),
        count(reply.restored, "member")
    ));
    if reply.left > 0 {
        note(format_args!(
            "left {}: expired, back already, or changed by someone else since",
            count(reply.left, "member")
        ));
    }
    if reply.unattributed > 0 {
        let flags = reply.neighbours.iter().map(|name| format!("--via {name}"));
        let advice = match Vec::from_iter(flags).join(" or ") {
            flags if flags.is_empty() => "an undo without --by".into(),
            flags => flags,
        };
        note(format_args!(
            "warning: left {} of unknown author; {advice} takes them back, so read `dotset log` first",
            count(reply.unattributed, "change")
        ));
    }
    if reply.from_first_sync > 0 {
        note(format_args!(
            "warning: left {} that came with this device's first sync, of any age; undo on a device that was in the group before",
            count(reply.from_first_sync, "entry")
        ));
    }
    if reply.retired + reply.restored + reply.left + reply.unattributed + reply.from_first_sync == 0
    {
        note("note: nothing matches; `dotset log --summary` names the devices and sets");
    }
    reply.gaps.iter().for_each(GapReply::report);
    if scope.json {
        print_json(&answer)?;
    }
    Ok(())
}

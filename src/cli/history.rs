//! `log` and `undo`.

use std::{collections::BTreeMap, io::Write, mem};

use anyhow::{Result, bail, ensure};

use super::{
    directory::Directory,
    output::{count, moment, note, print, print_json, print_lines, push_json_line, quoted},
    progress::Progress,
    set_name::SetName,
    values,
};
use crate::{
    crdt::Timestamp,
    device::DeviceName,
    lists::Line,
    socket::{
        reply::{Change, Gap, Reply},
        request,
    },
    words::table,
};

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
    /// Undo what arrived here since then: 12h, 2026-01-02, or 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = values::since)]
    since: Timestamp,
    /// Undo the changes of every device, where no --by or --via names one
    #[arg(long, conflicts_with_all = ["by", "via"])]
    everyone: bool,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: Scope,
}

/// Who made `change`, as far as that is known.
fn origin(change: &Change) -> String {
    match (&change.by, &change.via) {
        (Some(device), _) => format!("by {}", quoted(device.as_str())),
        (None, Some(neighbour)) => format!("via {}", quoted(neighbour.as_str())),
        (None, None) => "-".into(),
    }
}

/// Tabs separate the fields, since quoting keeps them out of each.
fn push_change(out: &mut Vec<u8>, row: &Change) -> Result<()> {
    let (at, origin, set) = (moment(row.at_ms), origin(row), quoted(&row.set));
    write!(
        out,
        "{at}\t{origin}\t{}\t{set}\t{}",
        row.change,
        Line(&row.member.0)
    )?;
    if let Some(value) = &row.value {
        write!(out, "\t{}", Line(&value.0))?;
    }
    if let Some(note) = &row.note {
        write!(out, "\tnote: {}", quoted(note))?;
    }
    Ok(writeln!(out)?)
}

fn report_gap(gap: &Gap) {
    let until = moment(gap.until_ms);
    note(match gap.from_ms.map(moment) {
        Some(from) => format!("warning: the history lacks changes between {from} and {until}"),
        None => format!("note: the history has nothing from before {until}"),
    });
}

/// How many changes of one kind there were, and when the first and the last arrived.
struct Tally {
    changes: u64,
    first: Timestamp,
    last: Timestamp,
}

pub fn log(dir: &Directory, args: Log) -> Result<()> {
    let request = request::Log {
        since_ms: args.since.unwrap_or_default(),
        set: args.scope.set.map(|set| set.to_string()),
        by: args.scope.by.map(|device| device.to_string()),
        via: args.scope.via.map(|device| device.to_string()),
        follow: args.follow,
    };
    let (mut lines, mut tallies) = (Vec::new(), BTreeMap::new());
    let mut take = |reply: Reply, lines: &mut Vec<u8>| {
        match reply {
            Reply::Gap(gap) => report_gap(&gap),
            Reply::Change(row) if args.summary => {
                let (first, last) = (row.at_ms, row.at_ms);
                let tally = tallies
                    .entry([origin(&row), row.change, quoted(row.set)])
                    .or_insert(Tally {
                        changes: 0,
                        first,
                        last,
                    });
                (tally.changes, tally.last) = (tally.changes + 1, last);
            }
            Reply::Change(row) if args.scope.json => push_json_line(lines, &row)?,
            Reply::Change(row) => push_change(lines, &row)?,
            _ => {}
        }
        Ok(())
    };
    if args.follow {
        let mut client = dir.running("log --follow")?;
        client.send(request);
        loop {
            match client.next() {
                Err(error) if error.is_temporary() => {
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
    dir.read(request, |reply| take(reply, &mut lines))?;
    if lines.is_empty() && tallies.is_empty() {
        note("the history has no such changes");
    }
    let row = |([origin, change, set], tally): ([String; 3], Tally)| {
        [
            origin,
            change,
            tally.changes.to_string(),
            set,
            format!("{} to {}", moment(tally.first), moment(tally.last)),
        ]
    };
    print_lines(table(&Vec::from_iter(tallies.into_iter().map(row))))?;
    print(lines)
}

pub fn undo(dir: &Directory, args: Undo) -> Result<()> {
    ensure!(
        args.everyone || args.scope.by.is_some() || args.scope.via.is_some(),
        "nothing was written: say whose changes to undo, with --by DEVICE, --via DEVICE or --everyone; `dotset log --summary` names the devices"
    );
    let (mut client, progress) = (dir.open()?, Progress::new("undoing"));
    let reply = client.call(request::Undo {
        since_ms: args.since,
        set: args.scope.set.map(|set| set.to_string()),
        by: args.scope.by.map(|device| device.to_string()),
        via: args.scope.via.map(|device| device.to_string()),
        dry_run: args.dry_run,
    })?;
    drop((progress, client));
    let (retire, restore) = if args.dry_run {
        ("would retire", "restore")
    } else {
        ("retired", "restored")
    };
    note(format_args!(
        "of the changes since {}: {retire} {} and {restore} {}",
        moment(args.since),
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
            flags if flags.is_empty() => "--everyone".into(),
            flags => flags,
        };
        note(format_args!(
            "warning: left {} of unknown author; {advice} undoes them, so read `dotset log` first",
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
    reply.gaps.iter().for_each(report_gap);
    if args.scope.json {
        print_json(&reply)?;
    }
    Ok(())
}

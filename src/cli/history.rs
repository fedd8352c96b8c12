//! `log` and `undo`.

use std::{collections::BTreeMap, ffi::OsString, io::Write, mem, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{
    directory::Directory,
    output::{count, moment, note, print, print_json, print_lines, push_json_line, quoted, span},
    progress::Progress,
    set_name::SetName,
    values,
};
use crate::{
    crdt::{Member, Timestamp},
    device::DeviceName,
    lists::Line,
    socket::{
        JsonMember,
        reply::{Change, ClockStep, Gap, Reply, Undone},
        request::{self, Devices},
    },
    words::table,
};

const PRINTED_AT_ONCE: usize = 64 << 10;

#[derive(clap::Args)]
struct Scope {
    /// Only the changes to this set or map
    set: Option<SetName>,
    /// Only the changes to this member or key, spelt as it is stored
    #[arg(long)]
    member: Option<OsString>,
    /// Only what arrived here before then
    #[arg(long, value_name = "TIME", value_parser = values::since)]
    until: Option<Timestamp>,
    /// Only the changes that this device is known to have made; repeat it for several
    #[arg(long, value_name = "DEVICE")]
    by: Vec<DeviceName>,
    /// Only the changes of unknown author that this neighbour brought; with --by, both kinds
    #[arg(long, value_name = "DEVICE")]
    via: Vec<DeviceName>,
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
    #[arg(long, short, conflicts_with = "until")]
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

impl Scope {
    fn member(&self) -> Option<JsonMember> {
        let member = self.member.as_ref()?;
        Some(JsonMember(Member::new(member.as_encoded_bytes())))
    }

    fn check_order(&self, since: Timestamp) -> Result<()> {
        ensure!(
            self.until.is_none_or(|until| since < until),
            "--until must be later than --since: both count back from now, as in --since 3h --until 1h"
        );
        Ok(())
    }
}

fn devices(names: &[DeviceName]) -> Option<Devices> {
    (!names.is_empty()).then(|| Devices::Several(names.iter().map(|it| it.to_string()).collect()))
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
        _ if gap.one_guest => {
            format!(
                "warning: the history lacks some changes by a guest, or to its entries, from before {until}"
            )
        }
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
    args.scope.check_order(args.since.unwrap_or_default())?;
    let request = request::Log {
        since_ms: args.since.unwrap_or_default(),
        until_ms: args.scope.until,
        member: args.scope.member(),
        set: args.scope.set.map(|set| set.to_string()),
        by: devices(&args.scope.by),
        via: devices(&args.scope.via),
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
        anyhow::Ok(())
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
    let (mut client, mut progress) = (dir.open()?, Some(Progress::new("reading")));
    // With no peer this command has the directory, and must not keep it for as long as a pager runs.
    let may_wait = client.found_running();
    let read = client.stream(request, |reply| {
        take(reply, &mut lines)?;
        if may_wait && lines.len() >= PRINTED_AT_ONCE {
            progress = None;
            print(mem::take(&mut lines))?;
        }
        anyhow::Ok(())
    })?;
    drop((progress, client));
    if read.count == 0 {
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
        args.everyone || !args.scope.by.is_empty() || !args.scope.via.is_empty(),
        "nothing was written: say whose changes to undo, with --by DEVICE, --via DEVICE or --everyone; `dotset log --summary` names the devices"
    );
    args.scope.check_order(args.since)?;
    let (mut client, progress) = (dir.open()?, Progress::new("undoing"));
    let reply = client.call(request::Undo {
        since_ms: args.since,
        until_ms: args.scope.until,
        member: args.scope.member(),
        set: args.scope.set.map(|set| set.to_string()),
        by: devices(&args.scope.by),
        via: devices(&args.scope.via),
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
    report_left(&reply);
    if args.scope.json {
        print_json(&reply)?;
    }
    Ok(())
}

/// Says what an undo left alone, why, and what would take it.
fn report_left(reply: &Undone) {
    let flags = (reply.neighbours.iter()).map(|name| format!("--via {name}"));
    let via = match Vec::from_iter(flags).join(" ") {
        flags if flags.is_empty() => "--everyone".into(),
        flags => flags,
    };
    let by_hand = "`dotset remove SET --by DEVICE` retires all of a device's entries";
    let reasons = [
        (reply.left, "member", "that someone else has changed since".into()),
        (
            reply.unattributed,
            "change",
            format!("of unknown author, so some members and old values are not back; {via} undoes them, so read `dotset log` first"),
        ),
        (
            reply.maybe_removed,
            "member",
            format!("that another device may have removed too, while the two were apart; {via} restores them, and also undoes the removes that came that way, so read `dotset log` first"),
        ),
        (
            reply.maybe_shared,
            "entry",
            format!("of a grow-only or two-phase set, where another device's same write leaves no trace; {by_hand}"),
        ),
        (
            reply.from_first_sync,
            "entry",
            format!("that came with this device's first sync, of any age; undo on a device that was in the group before, or {by_hand}"),
        ),
        (
            reply.of_unknown_age,
            "entry",
            "removed, since the same device may have made them where the history has a gap; a --since after the gap restores them".into(),
        ),
        (
            reply.maybe_in_gap,
            "entry",
            format!("that the device may have made where the history has a gap; {by_hand}"),
        ),
    ];
    let reasons = Vec::from_iter(reasons.into_iter().filter(|reason| reason.0 > 0));
    if reasons.is_empty() && reply.gaps.is_empty() && reply.retired + reply.restored == 0 {
        note(
            "note: nothing matches, or it is undone already; `dotset log --summary` names the devices and sets",
        );
    }
    for (number, thing, why) in reasons {
        note(format_args!("warning: left {} {why}", count(number, thing)));
    }
    reply.gaps.iter().for_each(report_gap);
    for &ClockStep { at_ms, by_ms } in &reply.clock_steps {
        let (by, at) = (
            span(Duration::from_millis(by_ms.unsigned_abs())),
            moment(at_ms),
        );
        note(match by_ms > 0 {
            true => format!(
                "warning: the clock jumped {by} ahead at {at}, by a sleep or a correction; of the changes before that, only those that fall within the times either way are undone"
            ),
            false => format!(
                "note: the clock was set back by {by} at {at}, and earlier times are corrected by that much"
            ),
        });
    }
}

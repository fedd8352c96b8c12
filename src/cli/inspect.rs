//! `inspect`: why a member is in a set, or is not.

use std::time::SystemTime;

use anyhow::Result;

use super::{
    directory::Directory,
    output::{YEAR_10000, moment, print_json, print_lines, quoted, span},
    read::OneMember,
};
use crate::{
    crdt::Timestamp,
    lists::Line,
    socket::{
        reply::{Mark, MarkKind},
        request,
    },
    words::table,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    one: OneMember,
    /// Also show each entry's dot, and whether it is a first mark
    #[arg(long, short)]
    verbose: bool,
}

pub fn inspect(dir: &Directory, Args { one, verbose }: Args) -> Result<()> {
    let (set, member) = (one.set.to_string(), one.member());
    let answer = dir.open()?.call(request::Inspect { set, member })?;
    if one.json {
        return print_json(&answer);
    }
    let is_remove = |mark: &Mark| matches!(mark.kind, MarkKind::Remove { .. });
    let reason = match (answer.contains, &answer.marks[..]) {
        (true, [_, _, ..]) if one.set.is_map() => ": the first value that has not expired wins",
        (true, _) => "",
        (false, []) => ": it was never added, or each add has been removed or reclaimed",
        (false, marks) if marks.iter().any(is_remove) => ": it has a live remove",
        (false, _) => ": each add has expired",
    };
    let verdict = format!("{}{reason}", one.verdict(answer.contains));
    let rows = Vec::from_iter(answer.marks.into_iter().map(|mark| row(mark, verbose)));
    print_lines([verdict].into_iter().chain(table(&rows)))
}

fn row(mark: Mark, verbose: bool) -> [String; 5] {
    let (what, first) = match mark.kind {
        MarkKind::Put { value, .. } => (format!("{} put", Line(&value.0)), None),
        MarkKind::Remove { first } => ("removed".into(), Some(first)),
        MarkKind::Add { first } => ("added".into(), Some(first)),
    };
    let first = first.map_or("", |first| if first { " first" } else { " again" });
    let author = mark.by.map_or("an unknown device".into(), quoted);
    [
        verbose.then(|| format!("  {}{first}", mark.dot)),
        Some(format!("  {what} by {author}")),
        mark.at_ms.map(|at| format!("at {}", moment(at))),
        mark.expires_ms.map(describe_deadline),
        mark.note.map(|note| format!("note: {}", quoted(note))),
    ]
    .map(Option::unwrap_or_default)
}

fn describe_deadline(deadline: Timestamp) -> String {
    let (now, at) = (Timestamp::from(SystemTime::now()), moment(deadline));
    match deadline > now {
        true if deadline.as_millis() >= YEAR_10000 => "expires after the year 9999".into(),
        true => format!("expires in {}, at {at}", span(deadline.since(now))),
        false => format!("expired {} ago, at {at}", span(now.since(deadline))),
    }
}

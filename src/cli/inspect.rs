//! `inspect` and `list --long`: who made each entry, when and why.

use std::{
    io::{self, IsTerminal},
    time::SystemTime,
};

use crate::{crdt::Timestamp, socket::JsonMember};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    directory::Directory,
    output::{YEAR_10000, moment, note, print_json, print_lines, span, table},
    read::{OneMember, collect},
};
use crate::lists::Line;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    one: OneMember,
    /// Also show each entry's dot, and whether it is a first mark
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Serialize, Deserialize)]
pub struct EntryReply {
    member: JsonMember,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<JsonMember>,
    by: Option<String>,
    at_ms: Option<Timestamp>,
    expires_ms: Option<Timestamp>,
    note: Option<String>,
}

#[derive(Deserialize)]
struct MarkReply {
    dot: String,
    kind: String,
    first: Option<bool>,
    value: Option<JsonMember>,
    by: Option<String>,
    at_ms: Option<Timestamp>,
    expires_ms: Option<Timestamp>,
    note: Option<String>,
}

pub fn list_entries(dir: &Directory, request: Value, json: bool) -> Result<()> {
    let mut entries = Vec::new();
    collect(dir, request, |reply| {
        entries.extend(reply.entries);
        Ok(())
    })?;
    if json {
        return print_json(&entries);
    }
    let Some(first) = entries.first() else {
        note("no such entries");
        return Ok(());
    };
    let value = if first.value.is_some() { "VALUE" } else { "" };
    let heading = ["MEMBER", value, "BY", "AT", "EXPIRES", "NOTE"].map(String::from);
    let row = |entry: EntryReply| {
        [
            Line(&entry.member.0).to_string(),
            entry
                .value
                .map(|value| Line(&value.0).to_string())
                .unwrap_or_default(),
            entry.by.map_or("-".into(), as_text),
            entry.at_ms.map_or("-".into(), moment),
            entry.expires_ms.map_or("never".into(), moment),
            entry.note.map(as_text).unwrap_or_default(),
        ]
    };
    let heading = io::stdout().is_terminal().then_some(heading);
    print_lines(table(&Vec::from_iter(
        heading.into_iter().chain(entries.into_iter().map(row)),
    )))
}

pub fn inspect(dir: &Directory, Args { one, verbose }: Args) -> Result<()> {
    let answer = one.ask(dir, "inspect")?;
    if one.json {
        return print_json(&answer);
    }
    let marks = Vec::<MarkReply>::deserialize(&answer["marks"])?;
    let reason = match &marks[..] {
        [MarkReply { value: Some(_), .. }, _, ..] if answer["contains"] == true => {
            ": the first value that has not expired wins"
        }
        _ if answer["contains"] == true => "",
        [] => ": it was never added, or each add has been removed or reclaimed",
        _ if marks.iter().any(|mark| mark.kind == "remove") => ": it has a live remove",
        _ => ": each add has expired",
    };
    let row = |mark: MarkReply| {
        let what = match (&mark.value, mark.kind.as_str()) {
            (Some(value), _) => format!("{} put", Line(&value.0)),
            (None, "remove") => "removed".into(),
            (None, _) => "added".into(),
        };
        let first = mark
            .first
            .map_or("", |first| if first { " first" } else { " again" });
        [
            if verbose {
                format!("  {}{first}", mark.dot)
            } else {
                String::new()
            },
            format!(
                "  {what} by {}",
                mark.by.map_or("an unknown device".into(), as_text)
            ),
            mark.at_ms
                .map(|at| format!("at {}", moment(at)))
                .unwrap_or_default(),
            mark.expires_ms.map(describe_deadline).unwrap_or_default(),
            mark.note
                .map(|note| format!("note: {}", as_text(note)))
                .unwrap_or_default(),
        ]
    };
    let rows: Vec<_> = marks.into_iter().map(row).collect();
    print_lines(
        [format!("{}{reason}", one.verdict(&answer))]
            .into_iter()
            .chain(table(&rows)),
    )
}

/// A name or a note is anyone's text, so it is quoted as a member is.
pub fn as_text(text: String) -> String {
    Line(text.as_bytes()).to_string()
}

fn describe_deadline(deadline: Timestamp) -> String {
    let (now, at) = (Timestamp::from(SystemTime::now()), moment(deadline));
    match deadline > now {
        true if deadline.as_millis() >= YEAR_10000 => "expires after the year 9999".into(),
        true => format!("expires in {}, at {at}", span(deadline.since(now))),
        false => format!("expired {} ago, at {at}", span(now.since(deadline))),
    }
}

//! `inspect`: why a member is in a set, or is not.

use std::{slice, time::SystemTime};

use anyhow::Result;
use serde::Serialize;

use super::{
    directory::Directory,
    output::{moment, print_json, print_lines, quoted, span},
    read::OneMember,
};
use crate::{
    crdt::{Kind, Member, Timestamp},
    lists::{EXCEPTION, Line, domain},
    socket::{
        Client, JsonMember,
        reply::{Inspection, Mark, MarkKind},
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

/// The member's own entries, and those of the other members that bear on it.
#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    own: Inspection,
    /// Other spellings of it, and the ranges that hold it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    matches: Vec<Inspection>,
    /// For a name: the listed names above it, and the exceptions for it or for those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    related: Vec<Inspection>,
}

pub fn inspect(dir: &Directory, Args { one, verbose }: Args) -> Result<()> {
    let mut answer = ask(&mut dir.open()?, &one)?;
    if one.json {
        answer.own.contains |= !answer.matches.is_empty();
        return print_json(&answer);
    }
    let Answer {
        own,
        matches,
        related,
    } = answer;
    let is_remove = |mark: &Mark| matches!(mark.kind, MarkKind::Remove { .. });
    let reason = match (own.contains, &own.marks[..]) {
        (true, [_, _, ..]) if one.set.is_map() => ": the first value that has not expired wins",
        (true, _) => "",
        (false, _) if !matches.is_empty() => ", through other members",
        (false, []) if !related.is_empty() => " as a member of its own",
        (false, []) => ": it was never added, or each add has been removed or reclaimed",
        (false, marks) if marks.iter().any(is_remove) => ": it has a live remove",
        (false, _) => ": each add has expired",
    };
    let verdict = one.verdict(own.contains || !matches.is_empty());
    let mut lines = Vec::new();
    let mut push = |heading: String, marks: Vec<Mark>| {
        lines.push(heading);
        lines.extend(table(&Vec::from_iter(
            marks.into_iter().map(|mark| row(mark, verbose)),
        )));
    };
    push(format!("{verdict}{reason}"), own.marks);
    for other in matches {
        push(format!("{} covers it", Line(&other.member.0)), other.marks);
    }
    for other in related {
        let effect = match other.member.0.starts_with(EXCEPTION.as_bytes()) {
            true => "spares it",
            false => "covers it, where subdomains are blocked too",
        };
        push(format!("{} {effect}", Line(&other.member.0)), other.marks);
    }
    print_lines(lines)
}

fn ask(client: &mut Client, one: &OneMember) -> Result<Answer> {
    let (mut lookup, member) = one.look_up(client)?;
    let matches = lookup
        .matches(slice::from_ref(&member))?
        .into_members()
        .collect();
    let related = match (lookup.kind, domain(&member)) {
        (Some(Kind::Domain), Some(name)) => names_that_bear_on(&name),
        _ => Vec::new(),
    };
    let mut inspect = |member| {
        let (set, member) = (one.set.to_string(), JsonMember(member));
        client.call(request::Inspect { set, member })
    };
    let own = inspect(member)?;
    let mut present = |members: Vec<Member>| -> Result<Vec<Inspection>> {
        let mut answers: Vec<_> = members
            .into_iter()
            .map(&mut inspect)
            .collect::<Result<_, _>>()?;
        answers.retain(|answer| answer.contains);
        Ok(answers)
    };
    Ok(Answer {
        own,
        matches: present(matches)?,
        related: present(related)?,
    })
}

fn names_that_bear_on(name: &str) -> Vec<Member> {
    let parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
    let exceptions = [name].into_iter().chain(parents.clone());
    let exceptions = exceptions.map(|name| Member::new(format!("{EXCEPTION}{name}")));
    parents.map(Member::new).chain(exceptions).collect()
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
        true if deadline >= Timestamp::YEAR_10000 => "expires after the year 9999".into(),
        true => format!("expires in {}, at {at}", span(deadline.since(now))),
        false => format!("expired {} ago, at {at}", span(now.since(deadline))),
    }
}

//! The commands that read sets.
//!
//! Each lets go of the peer before it prints. A slow reader then keeps no directory locked, and
//! `dotset list a | xargs -n1 dotset add b` cannot wait for itself.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::OsStrExt,
};

use anyhow::Result;
use serde_json::json;

use super::{
    directory::Directory,
    output::{moment, note, print, print_json, print_lines, print_verdict, push_json_line, quoted},
    set_name::SetName,
};
use crate::{
    crdt::Member,
    lists::{Line, Spelling, push_row},
    socket::{
        JsonMember,
        reply::{Entry, Presence, Reply},
        request,
    },
    words::table,
};

#[derive(clap::Args)]
pub struct WholeSet {
    #[command(flatten)]
    pub set: SetName,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    whole: WholeSet,
    /// Only the members or keys that start with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<OsString>,
    /// A row for each entry: the member, who added it, when, until when, and the note
    #[arg(long, short)]
    long: bool,
    /// Only this device's entries
    #[arg(long, value_name = "DEVICE", requires = "long")]
    by: Option<String>,
}

#[derive(clap::Args)]
pub struct OneMember {
    #[command(flatten)]
    pub set: SetName,
    /// The member or key; put -- before one that starts with a dash
    member: OsString,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Contains {
    #[command(flatten)]
    one: OneMember,
    /// Check the member and spell it one way; an address also matches a range that holds it
    #[arg(long = "as", value_name = "KIND")]
    spelling: Option<Spelling>,
}

#[derive(clap::Args)]
pub struct Export {
    /// Only these sets
    #[arg(value_name = "SET")]
    sets: Vec<SetName>,
}

#[derive(clap::Args)]
pub struct Sets {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl OneMember {
    pub fn member(&self) -> JsonMember {
        JsonMember(Member::new(self.member.as_bytes()))
    }

    pub fn verdict(&self, contains: bool) -> String {
        let is = if contains { "is" } else { "is not" };
        format!("{} {is} in {}", Line(self.member.as_bytes()), self.set)
    }
}

pub fn contains(dir: &Directory, Contains { one, spelling }: Contains) -> Result<bool> {
    let candidates = match spelling {
        Some(spelling) => spelling.matches_of(one.member.as_bytes())?,
        None => vec![one.member().0],
    };
    let matched = first_present(dir, &one.set, candidates)?;
    let contains = matched.is_some();
    if one.json && spelling.is_some() {
        print_verdict(&json!({ "contains": contains, "matched": matched }))?;
    } else if one.json {
        print_verdict(&Presence { contains })?;
    } else if io::stdout().is_terminal() {
        note(one.verdict(contains));
    }
    Ok(contains)
}

fn first_present(
    dir: &Directory,
    set: &SetName,
    candidates: Vec<Member>,
) -> Result<Option<JsonMember>> {
    let mut client = dir.open()?;
    for candidate in candidates.into_iter().map(JsonMember) {
        let (set, member) = (set.to_string(), candidate.clone());
        if client.call(request::Contains { set, member })?.contains {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}

pub fn list(dir: &Directory, args: List) -> Result<()> {
    let WholeSet { set: name, json } = args.whole;
    let (set, by, is_whole) = (name.to_string(), args.by, args.prefix.is_none());
    let prefix = args
        .prefix
        .map(|prefix| JsonMember(Member::new(prefix.as_bytes())));
    if args.long {
        return list_entries(dir, request::Entries { set, by, prefix }, json);
    }
    let (mut lines, mut members, mut pairs) = (String::new(), Vec::new(), Vec::new());
    dir.read(request::List { set, prefix }, |reply| {
        match reply {
            Reply::Members(part) if json => members.extend(part),
            Reply::Pairs(part) if json => pairs.extend(part),
            Reply::Members(part) => part
                .iter()
                .for_each(|member| push_row(&mut lines, &member.0, None)),
            Reply::Pairs(part) => part
                .iter()
                .for_each(|pair| push_row(&mut lines, &pair.key.0, Some(&pair.value.0))),
            _ => {}
        }
        Ok(())
    })?;
    if json {
        return match name.is_map() {
            true => print_json(&pairs),
            false => print_json(&members),
        };
    }
    if lines.is_empty() && is_whole && io::stdout().is_terminal() {
        note(format_args!(
            "{name} has no members; `dotset sets` names the sets"
        ));
    }
    print(lines)
}

fn list_entries(dir: &Directory, request: request::Entries, json: bool) -> Result<()> {
    let mut entries = Vec::new();
    dir.read(request, |reply| {
        if let Reply::Entries(part) = reply {
            entries.extend(part);
        }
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
    let line = |member: JsonMember| Line(&member.0).to_string();
    let row = |entry: Entry| {
        [
            line(entry.member),
            entry.value.map(line).unwrap_or_default(),
            entry.by.map_or("-".into(), quoted),
            entry.at_ms.map_or("-".into(), moment),
            entry.expires_ms.map_or("never".into(), moment),
            entry.note.map(quoted).unwrap_or_default(),
        ]
    };
    let heading = io::stdout().is_terminal().then_some(heading);
    let rows = heading.into_iter().chain(entries.into_iter().map(row));
    print_lines(table(&Vec::from_iter(rows)))
}

pub fn export(dir: &Directory, Export { sets }: Export) -> Result<()> {
    let sets = (!sets.is_empty()).then(|| sets.iter().map(SetName::to_string).collect());
    let mut lines = Vec::new();
    dir.read(request::Export { sets }, |reply| match reply {
        Reply::Records(part) => part
            .iter()
            .try_for_each(|record| push_json_line(&mut lines, record)),
        _ => Ok(()),
    })?;
    print(lines)
}

pub fn sets(dir: &Directory, Sets { json }: Sets) -> Result<()> {
    let mut sets = Vec::new();
    dir.read(request::Sets {}, |reply| {
        if let Reply::Sets(part) = reply {
            sets.extend(part);
        }
        Ok(())
    })?;
    if json {
        return print_json(&sets);
    }
    if sets.is_empty() && io::stdout().is_terminal() {
        note("no sets yet; `dotset add SET MEMBER` starts one");
    }
    let rows = sets
        .into_iter()
        .map(|set| [set.set, set.members.to_string()]);
    print_lines(table(&Vec::from_iter(rows)))
}

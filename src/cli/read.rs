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
    kind::{self, Lookup, SetKind},
    output::{moment, note, print, print_json, print_lines, print_verdict, push_json_line, quoted},
    set_name::SetName,
};
use crate::{
    crdt::{Kind, Member},
    lists::{Line, push_row},
    socket::{
        Client, JsonMember,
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
    /// Match by this kind, if the set has none: in any spelling, and an address also in a range
    #[arg(long = "as", value_name = "KIND", value_parser = kind::parser())]
    kind: Option<Kind>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Contains {
    #[command(flatten)]
    one: OneMember,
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
    /// A lookup by the set's kind, and the member in that kind's spelling.
    pub fn look_up<'a>(&'a self, client: &'a mut Client) -> Result<(Lookup<'a>, Member)> {
        let set = &self.set;
        let kind = SetKind::settle(client, set, self.kind)?.kind;
        let mut lookup = Lookup { client, set, kind };
        let member = lookup.spell(Member::new(self.member.as_bytes()))?;
        Ok((lookup, member))
    }

    pub fn verdict(&self, contains: bool) -> String {
        let is = if contains { "is" } else { "is not" };
        format!("{} {is} in {}", Line(self.member.as_bytes()), self.set)
    }
}

pub fn contains(dir: &Directory, Contains { one }: Contains) -> Result<bool> {
    let mut client = dir.open()?;
    let (mut lookup, member) = one.look_up(&mut client)?;
    let matched = match lookup.has_exactly(&member)? {
        true => Some(member),
        false => lookup.matches(&[member])?.into_members().next(),
    };
    let (contains, has_hosts) = (matched.is_some(), lookup.has_hosts());
    drop(client);
    if one.json && has_hosts {
        print_verdict(&json!({ "contains": contains, "matched": matched.map(JsonMember) }))?;
    } else if one.json {
        print_verdict(&Presence { contains })?;
    } else if io::stdout().is_terminal() {
        note(one.verdict(contains));
    }
    Ok(contains)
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
    let rows = sets.into_iter().map(|set| {
        let kind = set.kind.map_or("", Kind::name);
        [set.set, set.members.to_string(), kind.into()]
    });
    print_lines(table(&Vec::from_iter(rows)))
}

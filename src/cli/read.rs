//! The commands that read sets.
//!
//! Each lets go of the peer before it prints. A slow reader then keeps no directory locked, and
//! `dotset list a | xargs -n1 dotset add b` cannot wait for itself.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::OsStrExt,
};

use crate::{crdt::Member, socket::JsonMember};
use anyhow::Result;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::Reply,
    directory::Directory,
    inspect,
    output::{note, print, print_json, print_lines, print_verdict, push_json_line, table},
    progress::Progress,
    set_name::SetName,
};
use crate::lists::{Line, Spelling, push_row};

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
    set: SetName,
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
    pub fn ask(&self, dir: &Directory, op: &str) -> Result<Value> {
        let member = JsonMember(Member::new(self.member.as_bytes()));
        dir.open()?
            .call(json!({ "op": op, "set": self.set, "member": member }))
    }

    pub fn verdict(&self, answer: &Value) -> String {
        let is = if answer["contains"] == true {
            "is"
        } else {
            "is not"
        };
        format!("{} {is} in {}", Line(self.member.as_bytes()), self.set)
    }
}

pub fn contains(
    dir: &Directory,
    Contains {
        one: args,
        spelling,
    }: Contains,
) -> Result<bool> {
    let answer = match spelling {
        Some(spelling) => find_any(dir, &args.set, spelling.matches_of(args.member.as_bytes())?)?,
        None => args.ask(dir, "contains")?,
    };
    if args.json {
        print_verdict(&answer)?;
    } else if io::stdout().is_terminal() {
        note(args.verdict(&answer));
    }
    Ok(answer["contains"] == true)
}

fn find_any(dir: &Directory, set: &SetName, candidates: Vec<Member>) -> Result<Value> {
    let mut client = dir.open()?;
    for member in candidates.into_iter().map(JsonMember) {
        let answer: Value =
            client.call(json!({ "op": "contains", "set": set, "member": member }))?;
        if answer["contains"] == true {
            return Ok(json!({ "contains": true, "matched": member }));
        }
    }
    Ok(json!({ "contains": false, "matched": null }))
}

pub fn list(dir: &Directory, args: List) -> Result<()> {
    let WholeSet { set, json } = args.whole;
    let prefix = args
        .prefix
        .map(|prefix| JsonMember(Member::new(prefix.as_bytes())));
    if args.long {
        return inspect::list_entries(
            dir,
            json!({ "op": "entries", "set": set, "prefix": prefix, "by": args.by }),
            json,
        );
    }
    let (mut lines, mut members, mut pairs) = (String::new(), Vec::new(), Vec::new());
    collect(
        dir,
        json!({ "op": "list", "set": set, "prefix": prefix }),
        |reply| {
            if json {
                members.extend(reply.members);
                pairs.extend(reply.pairs);
            } else {
                reply
                    .into_rows()
                    .for_each(|(member, value)| push_row(&mut lines, &member, value.as_ref()));
            }
            Ok(())
        },
    )?;
    if json {
        return if set.is_map() {
            print_json(&pairs)
        } else {
            print_json(&members)
        };
    }
    if lines.is_empty() && prefix.is_none() && io::stdout().is_terminal() {
        note(format_args!(
            "{set} has no members; `dotset sets` names the sets"
        ));
    }
    print(lines)
}

pub fn export(dir: &Directory, Export { sets }: Export) -> Result<()> {
    let mut lines = Vec::new();
    collect(
        dir,
        json!({ "op": "export", "sets": (!sets.is_empty()).then_some(sets) }),
        |reply| {
            reply
                .records
                .iter()
                .try_for_each(|record| push_json_line(&mut lines, record))
        },
    )?;
    print(lines)
}

pub fn sets(dir: &Directory, Sets { json }: Sets) -> Result<()> {
    #[derive(Deserialize)]
    struct Summary {
        set: String,
        members: u64,
    }
    let mut sets = Vec::new();
    collect(dir, json!({ "op": "sets" }), |reply| {
        sets.extend(reply.sets);
        Ok(())
    })?;
    if json {
        return print_json(&sets);
    }
    if sets.is_empty() && io::stdout().is_terminal() {
        note("no sets yet; `dotset add SET MEMBER` starts one");
    }
    let sets: Vec<Summary> = serde_json::from_value(sets.into())?;
    print_lines(table(
        &sets
            .into_iter()
            .map(|summary| [summary.set, summary.members.to_string()])
            .collect::<Vec<_>>(),
    ))
}

pub fn collect(
    dir: &Directory,
    request: Value,
    each: impl FnMut(Reply) -> Result<()>,
) -> Result<()> {
    let mut client = dir.open()?;
    let _progress = Progress::new("reading");
    client.send(request);
    client.finish(each).map(|_: IgnoredAny| ())
}

//! The commands that read sets.
//!
//! Each lets go of the peer before it prints. A slow reader then keeps no directory locked, and
//! `dotset list a | xargs -n1 dotset add b` cannot wait for itself.

use std::{
    ffi::OsString,
    fmt,
    io::{self, IsTerminal},
    os::unix::ffi::OsStrExt,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use dotset::{
    SetId,
    crdt::{InvalidSetId, Member, Timestamp},
    socket::JsonMember,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::Reply,
    directory::Directory,
    lists::Spelling,
    output::{note, print, print_json, print_lines, print_verdict, push_json_line, span, table},
    progress::Progress,
    quote::Line,
};

/// A set as it was spelled, since the peer refuses a bare name that exists only under another policy.
#[derive(Clone, clap::Args, Serialize)]
#[serde(transparent)]
pub struct SetName {
    /// NAME, or NAME:POLICY with add-wins (the default), remove-wins, two-phase or grow-only
    #[arg(value_parser = valid_set)]
    set: String,
}

impl std::str::FromStr for SetName {
    type Err = InvalidSetId;

    fn from_str(text: &str) -> Result<Self, InvalidSetId> {
        valid_set(text).map(|set| Self { set })
    }
}

impl SetName {
    pub fn id(&self) -> SetId {
        self.set.parse().expect("the spelling was checked")
    }

    pub fn warn_if_padded(&self) {
        let name = self.set.split(':').next().unwrap_or_default();
        if name.trim() != name {
            note(format_args!(
                "warning: the name {name:?} has white space at an end, so it is another set than {:?}",
                name.trim()
            ));
        }
    }

    /// The same set, spelled so that it cannot be refused whatever other sets appear.
    pub fn with_policy(&self) -> Self {
        Self {
            set: if self.set.contains(':') {
                self.set.clone()
            } else {
                format!("{self}:add-wins")
            },
        }
    }
}

impl fmt::Display for SetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.set)
    }
}

fn valid_set(text: &str) -> Result<String, InvalidSetId> {
    text.parse::<SetId>().map(|_| text.into())
}

#[derive(clap::Args)]
pub struct WholeSet {
    #[command(flatten)]
    pub set: SetName,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct OneMember {
    #[command(flatten)]
    set: SetName,
    /// The member; put -- before one that starts with a dash
    member: OsString,
    /// Print JSON
    #[arg(long)]
    json: bool,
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
    #[arg(value_name = "SET", value_parser = valid_set)]
    sets: Vec<String>,
}

#[derive(clap::Args)]
pub struct Sets {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl OneMember {
    fn ask(&self, dir: &Directory, op: &str) -> Result<Value> {
        let member = JsonMember(Member::new(self.member.as_bytes()));
        dir.open()?
            .call(json!({ "op": op, "set": self.set, "member": member }))
    }

    fn verdict(&self, answer: &Value) -> String {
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

pub fn list(dir: &Directory, WholeSet { set, json }: WholeSet) -> Result<()> {
    let (mut lines, mut members) = (String::new(), Vec::new());
    collect(dir, json!({ "op": "list", "set": set }), |reply| {
        match json {
            true => members.extend(reply.members),
            false => reply
                .members
                .iter()
                .for_each(|member| Line(&member.0).push_to(&mut lines)),
        }
        Ok(())
    })?;
    if json {
        return print_json(&members);
    }
    if lines.is_empty() && io::stdout().is_terminal() {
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

fn collect(dir: &Directory, request: Value, each: impl FnMut(Reply) -> Result<()>) -> Result<()> {
    let mut client = dir.open()?;
    let _progress = Progress::new("reading");
    client.send(request);
    client.finish(each).map(|_: IgnoredAny| ())
}

#[derive(Deserialize)]
struct MarkReply {
    dot: String,
    kind: String,
    first: bool,
    expires_ms: Option<Timestamp>,
}

pub fn inspect(dir: &Directory, args: OneMember) -> Result<()> {
    let answer = args.ask(dir, "inspect")?;
    if args.json {
        return print_json(&answer);
    }
    let marks = Vec::<MarkReply>::deserialize(&answer["marks"])?;
    let reason = match &marks[..] {
        _ if answer["contains"] == true => "it has a live add, and no live remove",
        [] => "it was never added, or each add has been removed or reclaimed",
        _ if marks.iter().any(|mark| mark.kind == "remove") => "it has a live remove",
        _ => "each add has expired",
    };
    let row = |mark: MarkReply| {
        let deadline = mark.expires_ms.map(describe_deadline).unwrap_or_default();
        [
            format!("  {}", mark.dot),
            mark.kind,
            if mark.first { "first" } else { "again" }.into(),
            deadline,
        ]
    };
    let rows: Vec<_> = marks.into_iter().map(row).collect();
    print_lines(
        [format!("{}: {reason}", args.verdict(&answer))]
            .into_iter()
            .chain(table(&rows)),
    )
}

fn describe_deadline(deadline: Timestamp) -> String {
    const YEAR_10000: Timestamp = Timestamp::from_millis(253_402_300_800_000);
    if deadline >= YEAR_10000 {
        return "expires after the year 9999".into();
    }
    let now = Timestamp::from(SystemTime::now());
    let moment = humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_millis(deadline.as_millis()),
    );
    match deadline > now {
        true => format!("expires in {}, at {moment}", span(deadline.since(now))),
        false => format!("expired {} ago, at {moment}", span(now.since(deadline))),
    }
}

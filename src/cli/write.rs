//! The commands that change sets. Each reads all its input before it looks for the peer.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::flag,
    directory::Directory,
    input,
    list_args::ListArgs,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
    upload::Upload,
    values,
};
use crate::crdt::Member;

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    set: SetName,
    #[command(flatten)]
    entry: EntryArgs,
    #[command(flatten)]
    members: MemberArgs,
}

/// What an add or a put says of its entries.
#[derive(clap::Args)]
pub struct EntryArgs {
    /// Let it expire after this long, such as 90s, 1h or 7d
    #[arg(long, value_name = "TIME", default_value = "forever", value_parser = parse_ttl)]
    ttl: Lifetime,
    #[command(flatten)]
    note: NoteArg,
}

#[derive(clap::Args, Serialize)]
#[serde(transparent)]
struct NoteArg {
    /// Say why, in up to 1 KiB that every device can read
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

#[derive(Clone, Copy)]
struct Lifetime(Option<Duration>);

impl EntryArgs {
    pub fn request(&self, op: &str, set: &SetName) -> Value {
        json!({ "op": op, "set": set, "ttl_ms": self.ttl.0.map(values::millis), "note": self.note })
    }
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    set: SetName,
    /// Take back only what this device added, and leave other devices' adds
    #[arg(long)]
    mine: bool,
    #[command(flatten)]
    members: MemberArgs,
}

#[derive(clap::Args)]
pub struct Replace {
    #[command(flatten)]
    set: SetName,
    /// The members to end up with, one a line, or a map's keys, tabs and values; - is standard input
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    /// Go ahead even if the file has no members, and so empty the set
    #[arg(long)]
    allow_empty: bool,
    /// Refuse to remove more than this many members, or this share [default: 50% with --as or --format]
    #[arg(long, value_name = "N|N%")]
    max_remove: Option<RemoveLimit>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    note: NoteArg,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Args)]
pub struct Clear {
    #[command(flatten)]
    set: SetName,
}

#[derive(clap::Args)]
pub struct DropArgs {
    #[command(flatten)]
    set: SetName,
    /// Go ahead
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `export` printed; - is standard input
    file: PathBuf,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct MemberArgs {
    /// The members; put -- before one that starts with a dash
    #[arg(value_name = "MEMBER", required_unless_present = "from", conflicts_with_all = ["from", "markers", "format"])]
    members: Vec<OsString>,
    /// Read the members from a file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Clone, Copy)]
enum RemoveLimit {
    Count(u64),
    Percent(f64),
}

impl FromStr for RemoveLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(share) => (share
                .parse()
                .ok()
                .filter(|share| (0.0..=100.0).contains(share)))
            .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        limit.ok_or("write a count, or a share from 0% to 100%")
    }
}

/// What a write changed. An older peer leaves some of it out.
#[derive(Deserialize)]
struct ChangeReply {
    added: Option<u64>,
    removed: Option<u64>,
    kept: Option<u64>,
    absent: Option<u64>,
    remaining: Option<u64>,
    expired: Option<u64>,
}

impl ChangeReply {
    fn describe(&self, dry_run: bool) -> Option<String> {
        let (added, removed) = (count(self.added?, "member"), count(self.removed?, "member"));
        Some(match dry_run {
            true => format!("would add {added} and remove {removed}; nothing was written"),
            false => format!("added {added} and removed {removed}"),
        })
    }
}

#[derive(Deserialize)]
struct CountReply {
    count: u64,
}

pub fn add(
    dir: &Directory,
    Add {
        set,
        members,
        entry,
    }: Add,
) -> Result<()> {
    ensure!(
        !set.is_map(),
        "{set} is a map, so each key needs a value: use `dotset put`"
    );
    ensure!(
        members.members.iter().all(|member| !member.is_empty()),
        "nothing was written: a member is empty, as an unset variable would be; if that is meant, give the line $'' to --from"
    );
    let (request, upload) = (entry.request("add", &set), members.read()?);
    let listed = upload.count();
    set.warn_if_padded();
    dir.open()?.call_with::<IgnoredAny>(request, upload)?;
    members.report("added", listed);
    Ok(())
}

pub fn remove(dir: &Directory, Remove { set, mine, members }: Remove) -> Result<()> {
    let upload = members.read()?;
    let listed = upload.count();
    let reply: ChangeReply = dir.open()?.call_with(
        json!({ "op": "remove", "set": set, "mine": flag(mine) }),
        upload,
    )?;
    let absent = reply.absent.unwrap_or(0);
    if absent == 0 {
        members.report("removed", listed);
    } else if mine {
        note(format_args!(
            "note: this device had not added {} of the {} listed",
            absent,
            count(listed, "member")
        ));
    } else if absent < listed {
        note(format_args!(
            "removed {}; {absent} more listed, and not in {set}",
            count(listed - absent, "member")
        ));
    } else {
        let hint = match members.list.options().spelling.is_some() {
            true => "",
            false => ", and --as ip or --as domain mends a spelling",
        };
        note(format_args!(
            "note: nothing listed was in {set}; `dotset sets` names the sets{hint}"
        ));
    }
    if let Some(remaining @ 1..) = reply.remaining {
        note(format_args!(
            "note: {set} keeps {} through other devices' adds",
            count(remaining, "listed member")
        ));
    }
    Ok(())
}

pub fn replace(dir: &Directory, args: Replace) -> Result<()> {
    let Replace {
        set, list, dry_run, ..
    } = &args;
    let members = if set.is_map() {
        list.read_pairs(&args.from)?
    } else {
        list.read(&args.from)?
    };
    ensure!(
        members.count() > 0 || args.allow_empty,
        "nothing was written: the input has no members, as after a failed download; to empty {set}, use --allow-empty or `dotset clear`"
    );
    let is_guarded = list.options().is_parsed() && members.count() > 0;
    let limit = args
        .max_remove
        .or(is_guarded.then_some(RemoveLimit::Percent(50.0)));
    let mut request =
        json!({ "op": "replace", "set": set, "note": args.note, "dry_run": flag(*dry_run) });
    match limit {
        Some(RemoveLimit::Count(count)) => request["max_remove"] = count.into(),
        Some(RemoveLimit::Percent(share)) => request["max_remove_percent"] = share.into(),
        None => {}
    }
    set.warn_if_padded();
    let reply: ChangeReply = dir.open()?.call_with(request, members)?;
    reply.describe(*dry_run).into_iter().for_each(note);
    if limit.is_none() && !args.allow_empty && reply.kept.is_some() && reply.removed > reply.kept {
        note(format_args!(
            "warning: that is most of {set}; --max-remove 50% would refuse it, as after a download that was cut off"
        ));
    }
    Ok(())
}

pub fn clear(dir: &Directory, Clear { set }: Clear) -> Result<()> {
    let (mut client, progress) = (dir.open()?, Progress::new("writing"));
    let reply: ChangeReply = client.call(json!({ "op": "clear", "set": set }))?;
    drop(progress);
    note(format_args!(
        "removed {}",
        count(reply.removed.unwrap_or(0), "member")
    ));
    Ok(())
}

pub fn drop_set(dir: &Directory, DropArgs { set, force }: DropArgs) -> Result<()> {
    ensure!(
        force,
        "nothing was written: this retires every entry of {set} on every device, and what it remembers of removals, whatever its policy; if that is meant, use --force"
    );
    let CountReply { count: retired } = dir.open()?.call(json!({ "op": "drop", "set": set }))?;
    match retired {
        0 => note(format_args!(
            "note: {set} has no entries; `dotset sets` names the sets"
        )),
        _ => note(format_args!("retired {} of {set}", count(retired, "entry"))),
    }
    Ok(())
}

pub fn sweep(dir: &Directory) -> Result<()> {
    let CountReply { count: retired } = dir.open()?.call(json!({ "op": "sweep" }))?;
    note(format_args!("retired {}", count(retired, "expired entry")));
    Ok(())
}

pub fn import(dir: &Directory, Import { file, dry_run }: Import) -> Result<()> {
    let records = input::records(&file)?;
    let read = count(records.count(), "record");
    let reply: ChangeReply = dir
        .open()?
        .call_with(json!({ "op": "import", "dry_run": flag(dry_run) }), records)?;
    let changes = reply
        .describe(dry_run)
        .map(|changes| format!(", which {changes}"));
    note(format_args!("read {read}{}", changes.unwrap_or_default()));
    if let Some(expired @ 1..) = reply.expired {
        note(format_args!("skipped {}", count(expired, "expired record")));
    }
    Ok(())
}

impl MemberArgs {
    fn read(&self) -> Result<Upload> {
        match &self.from {
            Some(file) => self.list.read(file),
            None => self.list.check(
                self.members
                    .iter()
                    .map(|member| Member::new(member.as_bytes())),
            ),
        }
    }

    fn report(&self, done: &str, number: u64) {
        if self.from.is_some() {
            note(format_args!(
                "{done} the {} listed",
                count(number, "member")
            ));
        }
        if let [member] = &self.members[..]
            && (member == "-" || Path::new(member).is_file())
        {
            note(format_args!(
                "note: {done} the member {0}; to read members from there, use --from {0}",
                member.display()
            ));
        }
    }
}

fn parse_ttl(text: &str) -> Result<Lifetime> {
    if text == "forever" {
        return Ok(Lifetime(None));
    }
    let ttl = values::time(text)?;
    ensure!(
        ttl >= Duration::from_millis(1),
        "the members would expire at once; to keep them for good, leave --ttl out"
    );
    Ok(Lifetime(Some(ttl)))
}

//! The commands that change sets. Each reads all its input before it looks for the peer.

use std::{
    ffi::OsString,
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, ensure};

use super::{
    directory::Directory,
    input,
    list_args::ListArgs,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
    values,
};
use crate::{
    crdt::Member,
    socket::{
        JsonMember, Upload,
        request::{self, Item},
    },
};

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
    pub ttl: Lifetime,
    #[command(flatten)]
    pub note: NoteArg,
}

#[derive(clap::Args)]
pub struct NoteArg {
    /// Say why, in up to 1 KiB that every device can read
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub note: Option<String>,
}

/// In milliseconds. `None` is for ever.
#[derive(Clone, Copy)]
pub struct Lifetime(pub Option<NonZeroU64>);

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    set: SetName,
    /// Retract only what this device added, and leave other devices' adds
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
    Count(usize),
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

fn describe_changes(added: usize, removed: usize, dry_run: bool) -> String {
    let (added, removed) = (count(added, "member"), count(removed, "member"));
    match dry_run {
        true => format!("would add {added} and remove {removed}; nothing was written"),
        false => format!("added {added} and removed {removed}"),
    }
}

pub fn add(dir: &Directory, args: Add) -> Result<()> {
    let (set, members) = (args.set, args.members);
    ensure!(
        !set.is_map(),
        "{set} is a map, so each key needs a value: use `dotset put`"
    );
    ensure!(
        members.members.iter().all(|member| !member.is_empty()),
        "nothing was written: a member is empty, as an unset variable would be; if that is meant, give the line $'' to --from"
    );
    let upload = members.read()?;
    set.warn_if_padded();
    let request = request::Add {
        set: set.to_string(),
        ttl_ms: args.entry.ttl.0,
        note: args.entry.note.note,
        ..Default::default()
    };
    members.report("added", dir.write(request, upload)?.count);
    Ok(())
}

pub fn remove(dir: &Directory, Remove { set, mine, members }: Remove) -> Result<()> {
    let request = request::Remove {
        set: set.to_string(),
        mine,
        ..Default::default()
    };
    let reply = dir.write(request, members.read()?)?;
    let (listed, absent) = (reply.count, reply.absent);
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
    match args.set.is_map() {
        true => replace_with(dir, args.list.read_pairs(&args.from)?, args),
        false => replace_with(dir, args.list.read(&args.from)?, args),
    }
}

fn replace_with(dir: &Directory, members: Upload<impl Item>, args: Replace) -> Result<()> {
    let set = args.set;
    ensure!(
        members.count() > 0 || args.allow_empty,
        "nothing was written: the input has no members, as after a failed download; to empty {set}, use --allow-empty or `dotset clear`"
    );
    let is_guarded = args.list.options().is_parsed() && members.count() > 0;
    let limit = args
        .max_remove
        .or(is_guarded.then_some(RemoveLimit::Percent(50.0)));
    let mut request = request::Replace {
        set: set.to_string(),
        note: args.note.note,
        dry_run: args.dry_run,
        ..Default::default()
    };
    match limit {
        Some(RemoveLimit::Count(count)) => request.max_remove = Some(count),
        Some(RemoveLimit::Percent(share)) => request.max_remove_percent = Some(share),
        None => {}
    }
    set.warn_if_padded();
    let reply = dir.write(request, members)?;
    note(describe_changes(reply.added, reply.removed, args.dry_run));
    if limit.is_none() && !args.allow_empty && reply.removed > reply.kept {
        note(format_args!(
            "warning: that is most of {set}; --max-remove 50% would refuse it, as after a download that was cut off"
        ));
    }
    Ok(())
}

pub fn clear(dir: &Directory, Clear { set }: Clear) -> Result<()> {
    let (mut client, progress) = (dir.open()?, Progress::new("writing"));
    let set = set.to_string();
    let reply = client.call(request::Clear { set })?;
    drop(progress);
    note(format_args!("removed {}", count(reply.removed, "member")));
    Ok(())
}

pub fn drop_set(dir: &Directory, DropArgs { set, force }: DropArgs) -> Result<()> {
    ensure!(
        force,
        "nothing was written: this retires every entry of {set} on every device, and what it remembers of removals, whatever its policy; if that is meant, use --force"
    );
    let request = request::Drop {
        set: set.to_string(),
    };
    let retired = dir.open()?.call(request)?.count;
    match retired {
        0 => note(format_args!(
            "note: {set} has no entries; `dotset sets` names the sets"
        )),
        _ => note(format_args!("retired {} of {set}", count(retired, "entry"))),
    }
    Ok(())
}

pub fn sweep(dir: &Directory) -> Result<()> {
    let retired = dir.open()?.call(request::Sweep {})?.count;
    note(format_args!("retired {}", count(retired, "expired entry")));
    Ok(())
}

pub fn import(dir: &Directory, Import { file, dry_run }: Import) -> Result<()> {
    let request = request::Import {
        dry_run,
        ..Default::default()
    };
    let reply = dir.write(request, input::records(&file)?)?;
    let changes = describe_changes(reply.added, reply.removed, dry_run);
    note(format_args!(
        "read {}, which {changes}",
        count(reply.count, "record")
    ));
    if let expired @ 1.. = reply.expired {
        note(format_args!("skipped {}", count(expired, "expired record")));
    }
    Ok(())
}

impl MemberArgs {
    fn read(&self) -> Result<Upload<JsonMember>> {
        match &self.from {
            Some(file) => self.list.read(file),
            None => self.list.check(
                self.members
                    .iter()
                    .map(|member| Member::new(member.as_bytes())),
            ),
        }
    }

    fn report(&self, done: &str, number: usize) {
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
    let ttl = NonZeroU64::new(values::millis(values::time(text)?))
        .context("the members would expire at once; to keep them for good, leave --ttl out")?;
    Ok(Lifetime(Some(ttl)))
}

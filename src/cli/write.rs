//! The commands that change sets, but for `remove`. Each reads all its input before it writes.

use std::{num::NonZeroU64, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    directory::Directory,
    input,
    list_args::ListArgs,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
    target::{MemberArgs, Target},
    values, why,
};
use crate::{
    addresses::AddressRange,
    crdt::Kind,
    lists,
    socket::{
        Upload,
        request::{self, Item},
    },
};

/// By default `replace` may remove this share of a set, or else this many members.
const MAX_REMOVE_PERCENT: f64 = 50.0;
const ALWAYS_REMOVABLE: usize = 10;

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
pub struct Replace {
    #[command(flatten)]
    set: SetName,
    /// The members to end up with, one a line, or a map's keys, tabs and values; - is standard input
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    #[command(flatten)]
    flags: ReplaceFlags,
}

/// How `replace` and `subscribe` make a set equal to a list.
#[derive(clap::Args)]
pub struct ReplaceFlags {
    #[command(flatten)]
    pub guard: RemovalGuard,
    /// Say what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub note: NoteArg,
    #[command(flatten)]
    pub list: ListArgs,
}

/// Keeps a list that was cut off from emptying a set. A subscription keeps it on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct RemovalGuard {
    /// Go ahead even if the list has lost most of its members, or all
    #[arg(long)]
    allow_empty: bool,
    /// Refuse to remove more than this many members, or this share [default: 50%, or 10 if that is more]
    #[arg(long, value_name = "N|N%")]
    max_remove: Option<RemoveLimit>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl RemovalGuard {
    /// Refuses a list of no `members`, and otherwise gives `request` its limits.
    pub fn apply(&self, members: usize, request: &mut request::Replace) -> Result<()> {
        ensure!(
            members > 0 || self.allow_empty,
            "nothing was written: the input has no members, as after a failed download; to empty {}, use --allow-empty or `dotset clear`",
            request.set
        );
        match self.max_remove {
            Some(RemoveLimit::Count(count)) => request.max_remove = Some(count),
            Some(RemoveLimit::Percent(share)) => request.max_remove_percent = Some(share),
            None if self.allow_empty => {}
            None => {
                request.max_remove_percent = Some(MAX_REMOVE_PERCENT);
                request.always_allow = Some(ALWAYS_REMOVABLE);
            }
        }
        Ok(())
    }
}

pub fn describe_changes(added: usize, removed: usize, dry_run: bool) -> String {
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
    set.check_not_padded()?;
    let mut target = Target::open(dir, &set, &members.list)?;
    let kind = target.kind.kind;
    members.check_not_a_file(kind)?;
    let given = members.spelled(|member| Ok(lists::spell(kind.unwrap_or(Kind::Text), &member)?))?;
    let upload = match &members.from {
        Some(file) => target.read(file)?,
        None => input::upload(&given)?,
    };
    let request = request::Add {
        set: set.to_string(),
        ttl_ms: args.entry.ttl.0,
        note: args.entry.note.note,
        ..Default::default()
    };
    let added = target.write(request, upload)?.count;
    target.finish()?;
    members.report("added", added);
    let addresses = Vec::from_iter(
        given
            .iter()
            .filter_map(|member| AddressRange::parse(member)),
    );
    if !addresses.is_empty() {
        why::note_spared(dir, &set.to_string(), &addresses);
    }
    Ok(())
}

pub fn replace(dir: &Directory, args: Replace) -> Result<()> {
    args.set.check_not_padded()?;
    let mut target = Target::open(dir, &args.set, &args.flags.list)?;
    if !args.set.is_map() {
        return replace_with(target.read(&args.from)?, target, &args.flags);
    }
    let options = target.prepare_to_read(&args.from);
    ensure!(
        !options.is_described() && options.fields.is_empty() && options.delimiter.is_none(),
        "--as, --format, --field and --delimiter are for sets: a map's file has a key, a tab and a value on each line"
    );
    replace_with(
        input::pairs(&args.from, &options.comment_markers)?,
        target,
        &args.flags,
    )
}

fn replace_with(
    members: Upload<impl Item>,
    mut target: Target<'_>,
    flags: &ReplaceFlags,
) -> Result<()> {
    let mut request = request::Replace {
        set: target.set.to_string(),
        note: flags.note.note.clone(),
        dry_run: flags.dry_run,
        ..Default::default()
    };
    flags.guard.apply(members.count(), &mut request)?;
    let reply = target.write(request, members)?;
    if !flags.dry_run {
        target.finish()?;
    }
    note(describe_changes(reply.added, reply.removed, flags.dry_run));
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

fn parse_ttl(text: &str) -> Result<Lifetime> {
    if text == "forever" {
        return Ok(Lifetime(None));
    }
    let ttl = NonZeroU64::new(values::millis(values::time(text)?))
        .context("the members would expire at once; to keep them for good, leave --ttl out")?;
    Ok(Lifetime(Some(ttl)))
}

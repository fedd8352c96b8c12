//! The commands that change sets. Each reads all its input before it writes.

use std::{
    ffi::OsString,
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    directory::Directory,
    input,
    jobs::subscriptions_to,
    kind::{Lookup, Matches, SetKind},
    list_args::ListArgs,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
    values, why,
};
use crate::{
    addresses::AddressRange,
    crdt::{Kind, Member},
    lists::{self, Line, ListOptions},
    socket::{
        Client, ClientError, JsonMember, Upload,
        request::{self, Call, Item},
    },
};

/// By default `replace` may remove this share of a set, or else this many members.
const MAX_REMOVE_PERCENT: f64 = 50.0;
const ALWAYS_REMOVABLE: usize = 10;
/// `remove` names this many of the ranges that still cover what it removed.
const MAX_NAMED_RANGES: usize = 5;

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
    /// With --mine, only the adds that have this note
    #[arg(
        long,
        value_name = "TEXT",
        requires = "mine",
        allow_hyphen_values = true
    )]
    note: Option<String>,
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

#[derive(clap::Args)]
struct MemberArgs {
    /// The members; put -- before one that starts with a dash
    #[arg(value_name = "MEMBER", required_unless_present = "from", conflicts_with_all = ["from", "markers", "format", "fields", "delimiter"])]
    members: Vec<OsString>,
    /// Read the members from a file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    list: ListArgs,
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

/// The set that a command writes to, with its kind.
struct Target<'a> {
    dir: &'a Directory,
    set: &'a SetName,
    list: &'a ListArgs,
    kind: SetKind,
    client: Option<Client>,
}

impl<'a> Target<'a> {
    fn open(dir: &'a Directory, set: &'a SetName, list: &'a ListArgs) -> Result<Self> {
        let mut client = dir.open()?;
        let kind = SetKind::settle(&mut client, set, list.kind).context("nothing was written")?;
        if let Some(job) = subscriptions_to(&mut client, &set.with_policy().to_string())?.first() {
            bail!(
                "nothing was written: {} keeps {set} equal to a list, and its next load would undo this; use another set, and --except to spare a member",
                job.device
            );
        }
        Ok(Self {
            dir,
            set,
            list,
            kind,
            client: Some(client),
        })
    }

    fn lookup(&mut self) -> Result<Lookup<'_>> {
        let client = self.client.take().map_or_else(|| self.dir.open(), Ok)?;
        Ok(Lookup {
            client: self.client.insert(client),
            set: self.set,
            kind: self.kind.kind,
        })
    }

    /// How to read `file`. The program that feeds a pipe may need the directory, so this lets go of it.
    fn prepare_to_read(&mut self, file: &Path) -> ListOptions {
        self.client.take_if(|_| !input::is_ready(file));
        ListOptions {
            kind: self.kind.kind,
            ..self.list.options()
        }
    }

    fn read(&mut self, file: &Path) -> Result<Upload<JsonMember>> {
        let (options, mut upload) = (self.prepare_to_read(file), Upload::new());
        input::members(file, &options, |member| upload.push(&JsonMember(member)))?;
        Ok(upload)
    }

    fn write<R: Call>(&mut self, request: R, items: Upload<impl Item>) -> Result<R::Answer> {
        let (client, progress) = (self.lookup()?.client, Progress::new("writing"));
        Ok(client.write(request, items, |done, total| {
            progress.set(done as u64, total as u64)
        })?)
    }

    /// Declares the kind, now that the write has been made, and lets go of the directory.
    fn finish(mut self) -> Result<()> {
        let (kind, set) = (self.kind, self.set);
        kind.declare(self.lookup()?.client, set)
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

pub fn remove(dir: &Directory, args: Remove) -> Result<()> {
    let (set, mine, members) = (args.set, args.mine, args.members);
    let mut target = Target::open(dir, &set, &members.list)?;
    let mut removed = members.read_to_remove(&mut target)?;
    let listed = removed.len();
    let Matches {
        other_spellings,
        wider_ranges,
    } = target.lookup()?.matches(&removed)?;
    removed.extend(other_spellings);
    let request = request::Remove {
        set: set.to_string(),
        mine,
        note: args.note,
        ..Default::default()
    };
    let reply = target.write(request, input::upload(&removed)?)?;
    let has_kind = target.kind.kind.is_some();
    target.finish()?;

    let absent = listed.saturating_sub(reply.count - reply.absent);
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
    } else if wider_ranges.is_empty() {
        let hint = match has_kind {
            true => "",
            false => ", and --as ip or --as domain finds another spelling",
        };
        note(format_args!(
            "note: nothing listed was in {set}; `dotset sets` names the sets{hint}"
        ));
    }
    if let Some(remaining @ 1..) = reply.remaining {
        note(format_args!(
            "note: {set} keeps {} through other adds",
            count(remaining, "listed member")
        ));
    }
    report_still_covered(&set, &removed, &wider_ranges);
    Ok(())
}

fn report_still_covered(set: &SetName, removed: &[Member], ranges: &[Member]) {
    for range in ranges.iter().take(MAX_NAMED_RANGES) {
        let outer = AddressRange::parse(range);
        let mut addresses = removed
            .iter()
            .filter_map(|member| AddressRange::parse(member));
        if let Some(inner) =
            addresses.find(|&inner| outer.is_some_and(|outer| outer.contains(inner)))
        {
            note(format_args!(
                "note: {inner} is still covered by {} in {set}; remove that range, or add the address to a set that --except names",
                Line(range)
            ));
        }
    }
    if let more @ 1.. = ranges.len().saturating_sub(MAX_NAMED_RANGES) {
        note(format_args!(
            "note: {set} has {} over what was listed",
            count(more, "more range")
        ));
    }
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

impl MemberArgs {
    /// The arguments, as `spell` gives them.
    fn spelled(&self, mut spell: impl FnMut(Member) -> Result<Member>) -> Result<Vec<Member>> {
        let (mut members, mut first_flaw) = (Vec::new(), None);
        for given in &self.members {
            match spell(Member::new(given.as_bytes())) {
                Ok(member) => members.push(member),
                Err(error) if error.is::<ClientError>() => return Err(error),
                Err(flaw) => _ = first_flaw.get_or_insert(flaw),
            }
        }
        match first_flaw {
            Some(flaw) if !self.list.skip_invalid || members.is_empty() => {
                return Err(flaw.context("nothing was written"));
            }
            Some(flaw) => note(format_args!(
                "note: skipped {} as invalid, first: {flaw}",
                count(self.members.len() - members.len(), "argument")
            )),
            None => {}
        }
        Ok(members)
    }

    fn read_to_remove(&self, target: &mut Target<'_>) -> Result<Vec<Member>> {
        if let Some(file) = &self.from {
            let mut members = Vec::new();
            input::members(file, &target.prepare_to_read(file), |member| {
                members.try_reserve(1).map(|()| members.push(member))
            })?;
            return Ok(members);
        }
        let mut lookup = target.lookup()?;
        if let Err(mistake) = self.check_not_a_file(lookup.kind)
            && !lookup.has_exactly(&Member::new(self.members[0].as_bytes()))?
        {
            return Err(mistake);
        }
        self.spelled(|member| lookup.spell(member))
    }

    /// Refuses a lone member that names a file, since `--from` was far more likely meant.
    fn check_not_a_file(&self, kind: Option<Kind>) -> Result<()> {
        let [member] = &self.members[..] else {
            return Ok(());
        };
        let is_meant = kind == Some(Kind::Text) || AddressRange::parse(member.as_bytes()).is_some();
        let otherwise = match kind {
            None => "use --as text",
            Some(_) => "pipe it to --from -",
        };
        ensure!(
            is_meant || member != "-" && !Path::new(member).is_file(),
            "nothing was written: {0} names a file; to read members from there, use --from {0}, and if the name itself is the member, {otherwise}",
            member.display()
        );
        Ok(())
    }

    fn report(&self, done: &str, number: usize) {
        if self.from.is_some() {
            note(format_args!(
                "{done} the {} listed",
                count(number, "member")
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

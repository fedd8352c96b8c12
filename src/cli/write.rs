//! The commands that change sets. Each reads all its input before it looks for the peer.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use dotset::{crdt::Member, socket::JsonMember};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    directory::Directory,
    input,
    output::{count, note},
    progress::Progress,
    read::SetName,
    upload::Upload,
    values,
};

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    set: SetName,
    #[command(flatten)]
    members: MemberArgs,
    /// Let the members expire after this long, such as 90s, 1h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_ttl)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    set: SetName,
    #[command(flatten)]
    members: MemberArgs,
}

#[derive(clap::Args)]
pub struct Replace {
    #[command(flatten)]
    set: SetName,
    /// The members to end up with, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    #[command(flatten)]
    comments: Comments,
    /// Go ahead even if the file has no members, and so empty the set
    #[arg(long)]
    allow_empty: bool,
}

#[derive(clap::Args)]
pub struct Clear {
    #[command(flatten)]
    set: SetName,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `export` printed; - is standard input
    file: PathBuf,
}

#[derive(clap::Args)]
struct MemberArgs {
    /// The members; put -- before one that starts with a dash
    #[arg(value_name = "MEMBER", required_unless_present = "from", conflicts_with_all = ["from", "markers"])]
    members: Vec<OsString>,
    /// Read the members from a file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    comments: Comments,
}

#[derive(clap::Args)]
struct Comments {
    /// Drop comments that begin with this, such as '#', at a line's start or after a space; repeatable
    #[arg(long = "comment", value_name = "MARKER", value_parser = NonEmptyStringValueParser::new())]
    markers: Vec<String>,
}

#[derive(Deserialize)]
struct ReplaceReply {
    added: u64,
    removed: u64,
}

#[derive(Deserialize)]
struct CountReply {
    count: u64,
}

pub fn add(dir: &Directory, Add { set, members, ttl }: Add) -> Result<()> {
    ensure!(
        members.members.iter().all(|member| !member.is_empty()),
        "nothing was written: a member is empty, as an unset variable would be; if that is meant, give the line $'' to --from"
    );
    let ttl_ms = ttl.map(values::millis);
    members.send(
        dir,
        json!({ "op": "add", "set": set, "ttl_ms": ttl_ms }),
        "added",
    )
}

pub fn remove(dir: &Directory, Remove { set, members }: Remove) -> Result<()> {
    members.send(dir, json!({ "op": "remove", "set": set }), "removed")
}

pub fn replace(
    dir: &Directory,
    Replace {
        set,
        from,
        comments,
        allow_empty,
    }: Replace,
) -> Result<()> {
    let members = input::members(&from, &comments.markers)?;
    ensure!(
        members.count() > 0 || allow_empty,
        "nothing was written: the input has no members, as after a failed download; to empty {set}, use --allow-empty or `dotset clear`"
    );
    let ReplaceReply { added, removed } = dir
        .open()?
        .call_with(json!({ "op": "replace", "set": set }), members)?;
    note(format_args!(
        "added {} and removed {}",
        count(added, "member"),
        count(removed, "member")
    ));
    Ok(())
}

pub fn clear(dir: &Directory, Clear { set }: Clear) -> Result<()> {
    let (mut client, progress) = (dir.open()?, Progress::new("writing"));
    let ReplaceReply { removed, .. } = client.call(json!({ "op": "clear", "set": set }))?;
    drop(progress);
    note(format_args!("removed {}", count(removed, "member")));
    Ok(())
}

pub fn sweep(dir: &Directory) -> Result<()> {
    let CountReply { count: retired } = dir.open()?.call(json!({ "op": "sweep" }))?;
    note(format_args!("retired {}", count(retired, "expired entry")));
    Ok(())
}

pub fn import(dir: &Directory, Import { file }: Import) -> Result<()> {
    let records = input::records(&file)?;
    let number = records.count();
    dir.open()?
        .call_with::<IgnoredAny>(json!({ "op": "import" }), records)?;
    note(format_args!("imported {}", count(number, "record")));
    Ok(())
}

impl MemberArgs {
    fn send(self, dir: &Directory, request: Value, done: &str) -> Result<()> {
        let mut members = match &self.from {
            Some(file) => input::members(file, &self.comments.markers)?,
            None => Upload::new("members"),
        };
        for member in &self.members {
            input::check_length(member.as_bytes())?;
            members.push(&JsonMember(Member::new(member.as_bytes())))?;
        }
        let number = members.count();
        dir.open()?.call_with::<IgnoredAny>(request, members)?;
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
        Ok(())
    }
}

fn parse_ttl(text: &str) -> Result<Duration> {
    let ttl = values::time(text)?;
    ensure!(
        ttl >= Duration::from_millis(1),
        "the members would expire at once; to keep them for good, leave --ttl out"
    );
    Ok(ttl)
}

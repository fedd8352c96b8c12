//! `remove`: of members, of this device's own adds, or of all that one device wrote.

use anyhow::Result;

use super::{
    directory::Directory,
    input,
    kind::Matches,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
    target::{MemberArgs, Target},
};
use crate::{addresses::AddressRange, crdt::Member, lists::Line, socket::request};

/// `remove` names this many of the ranges that still cover what it removed.
const MAX_NAMED_RANGES: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("members", |members| members.required_unless_present("by")))]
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
    /// Retire every entry that this device made in the set, under any policy
    #[arg(long, value_name = "DEVICE", conflicts_with_all = ["members", "from", "mine", "note"])]
    by: Option<String>,
    #[command(flatten)]
    members: MemberArgs,
}

pub fn remove(dir: &Directory, args: Remove) -> Result<()> {
    if let Some(device) = args.by {
        return remove_by(dir, &args.set, &device);
    }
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

fn remove_by(dir: &Directory, set: &SetName, device: &str) -> Result<()> {
    let (mut client, progress) = (dir.open()?, Progress::new("writing"));
    let request = request::RemoveBy {
        set: set.to_string(),
        by: device.into(),
    };
    let retired = client.call(request)?.count;
    drop(progress);
    match retired {
        0 => note(format_args!(
            "note: {set} has no entries by {device}; `dotset list --long` names the authors"
        )),
        _ => note(format_args!(
            "retired {} by {device}",
            count(retired, "entry")
        )),
    }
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

//! `invite`: printing an invite where others cannot read it, or cancelling one.

use std::{
    fs::{File, Permissions},
    io,
    num::NonZeroU64,
    os::{fd::AsFd, unix::fs::PermissionsExt},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    admin::note_rotation,
    directory::Directory,
    output::{note, print_lines, span},
    rights::Rights,
    values,
};
use crate::{device::DeviceName, socket::request, words::count};

#[derive(clap::Args)]
pub struct Args {
    /// A name for the new device
    name: DeviceName,
    /// Let that device invite and revoke too
    #[arg(long, conflicts_with = "rights")]
    admin: bool,
    /// For how long the invite works [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    expires: Option<Duration>,
    /// Put a key in the invite, for a device that can never reach this one; it then works for ever, and any number of times
    #[arg(long, conflicts_with = "expires")]
    offline: bool,
    /// Also void every earlier key and invite of that name
    #[arg(long)]
    replace: bool,
    /// Make a full member of a name that is known as a guest; it takes --replace
    #[arg(long, conflicts_with = "rights")]
    member: bool,
    /// Void the unused invites that this device made for that name
    #[arg(long, conflicts_with_all = ["admin", "expires", "offline", "replace", "member", "rights"])]
    cancel: bool,
    #[command(flatten)]
    rights: Rights,
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    let (name, grant) = (&args.name, args.rights.grant()?);
    let mut client = dir.open()?;
    if args.cancel {
        let name = name.to_string();
        let cancelled = client.call(request::CancelInvites { name })?.count as u64;
        note(format_args!("cancelled {}", count(cancelled, "invite")));
        return Ok(());
    }
    keep_output_private().context("other accounts could read the file for the invite, so run `umask 077` first; its mode cannot be changed")?;
    let invited = client.call(request::Invite {
        name: name.to_string(),
        admin: args.admin,
        replace: args.replace,
        member: args.member,
        grant,
        expires_in_ms: (args.expires).and_then(|it| NonZeroU64::new(values::millis(it).max(1))),
        offline: args.offline,
    })?;
    print_lines([invited.invite])?;
    let lifetime = args.expires.map_or("24 hours".into(), span);
    let terms = match (args.offline, args.admin) {
        (true, true) => "holds the keys to the whole group, and never expires".into(),
        (true, false) => "holds that device's key, and never expires".into(),
        (false, _) => format!("works once, within {lifetime}, while this device's peer runs"),
    };
    note("");
    note(format_args!("The invite {terms}. Keep it secret."));
    note(format_args!("On {name}, run this, and paste the invite:"));
    note("");
    note("  dotset serve --join -");
    let remark = |remark: &str| {
        note("");
        note(format_args!("note: {remark}"));
    };
    if let Some(grant) = invited.grant {
        remark(&format!("{name} is a guest ({grant})"));
    }
    if args.replace {
        remark(&format!(
            "each device refuses the earlier keys of {name} once it has heard of this; if its peer is running, stop that first"
        ));
    } else if invited.known {
        remark(&format!(
            "{name} has a key already, and this invite is for that same device; another machine needs another name"
        ));
    }
    if !client.found_running() && !args.offline {
        remark(&format!(
            "no peer runs here, and {name} cannot join until one does: start `dotset serve`"
        ));
    }
    if let Some(rotation) = &invited.rotation {
        note("");
        note_rotation(rotation);
    }
    Ok(())
}

/// A shell makes the file of `> FILE` readable by every account.
fn keep_output_private() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let metadata = output.metadata()?;
    let mode = metadata.permissions().mode();
    if metadata.is_file() && mode & 0o077 != 0 {
        output.set_permissions(Permissions::from_mode(mode & 0o700))?;
    }
    Ok(())
}

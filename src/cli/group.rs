//! The commands about other devices: `invite`, `revoke`, `forget`, `wait` and `faults`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use crate::{DeviceName, FaultSpec, Grant, Peer, Right};
use anyhow::Result;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::{Client, Refusal},
    directory::Directory,
    output::{note, print_lines, print_verdict},
    progress::Progress,
    status::StatusReply,
    values,
};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// A name for the new device
    name: DeviceName,
    /// Let that device invite and revoke too
    #[arg(long)]
    admin: bool,
    /// Also void every earlier key and invite of that name
    #[arg(long)]
    replace: bool,
    /// Make a full member of a name that is known as a guest; it takes --replace
    #[arg(long, conflicts_with = "rights")]
    member: bool,
    #[command(flatten)]
    rights: Rights,
    /// The most entries that the guest may have [default: 100000]
    #[arg(long, value_name = "N", requires = "rights")]
    quota: Option<u64>,
}

/// Any of these makes the device a guest.
#[derive(clap::Args)]
#[group(id = "rights", conflicts_with = "admin")]
struct Rights {
    /// Invite a guest that may read this set, whose name may end in *; repeatable
    #[arg(long, value_name = "SET")]
    read: Vec<String>,
    /// The same, and it may add, and remove what it added
    #[arg(long, value_name = "SET")]
    add: Vec<String>,
    /// The same, and it may make any write
    #[arg(long, value_name = "SET")]
    write: Vec<String>,
}

impl InviteArgs {
    fn grant(&self) -> Result<Option<Grant>> {
        let Rights { read, add, write } = &self.rights;
        let mut grant = Grant::default().with_quota(self.quota.unwrap_or(Grant::DEFAULT_QUOTA));
        for (right, sets) in [
            (Right::Read, read),
            (Right::Add, add),
            (Right::Write, write),
        ] {
            for set in sets {
                grant = grant.with(right, set)?;
                if set.contains(',') {
                    note(format_args!(
                        "warning: {set} names one set; repeat the flag to name several"
                    ));
                }
                if set.strip_suffix('*').unwrap_or(set).contains('*') {
                    note(format_args!(
                        "warning: only a * at the end matches other names, so in {set} it stands for itself"
                    ));
                }
            }
        }
        let has_rights = grant.patterns().next().is_some();
        Ok(has_rights.then_some(grant))
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The device, as `status` names it
    name: DeviceName,
    /// Revoke the name even though no such device is known here
    #[arg(long)]
    unseen: bool,
}

#[derive(clap::Args)]
pub struct Forget {
    /// The device, as `status` names it
    name: DeviceName,
}

#[derive(clap::Args)]
pub struct Wait {
    /// How many other devices [default: all that are connected, and at least one]
    #[arg(long, value_name = "N")]
    peers: Option<usize>,
    /// Give up after this long, and exit with 1
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::time)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = FAULTS)]
pub struct FaultsArgs {
    /// The faults, with commas between them, or off
    spec: FaultSpec,
}

const FAULTS: &str = "\
Faults:
  drop=0.3            lose that share of the messages that this peer sends
  duplicate=0.2       send that share twice
  delay=0ms..200ms    hold each back, and so reorder them
  only=push|repair    narrow those three to one kind of message
  replay=0.01         send that share again much later
  rate=1MB/s          slow each link
  block=NAME|all      cut the link both ways; repeatable
  block-out=NAME|all  cut it outwards only; repeatable";

pub fn invite(dir: &Directory, args: InviteArgs) -> Result<()> {
    #[derive(Deserialize)]
    struct Invited {
        invite: String,
        known: bool,
        grant: Option<Grant>,
    }
    let grant = args.grant()?;
    let InviteArgs {
        name,
        admin,
        replace,
        member,
        ..
    } = args;
    let mut client = dir.open()?;
    // A flag that is off is left out, since a release 1 peer refuses fields that it does not know.
    let request = json!({
        "op": "invite",
        "name": name,
        "admin": admin,
        "replace": replace.then_some(true),
        "member": member.then_some(true),
        "grant": grant,
    });
    let Invited {
        invite,
        known,
        grant,
    } = client.call(request)?;
    print_lines([invite.clone()])?;
    // Anything but a terminal may be a log, which is no place for a key.
    let shown = if io::stderr().is_terminal() {
        &invite
    } else {
        "INVITE"
    };
    let power = if admin {
        "the keys to the whole group"
    } else {
        "that device's key"
    };
    note("");
    note(format_args!(
        "The invite holds {power}, so keep it secret. On {name}, run:"
    ));
    note("");
    note(format_args!("  dotset serve --join {shown}"));
    if let Some(grant) = grant {
        note("");
        note(format_args!(
            "note: {name} is a guest ({grant}), and syncs only with members that run release 2 or later"
        ));
    }
    if replace {
        note("");
        note(format_args!(
            "note: each device refuses the earlier keys of {name} once it has heard of this; an earlier --admin invite still holds the authority's key"
        ));
        let status: StatusReply = client.call(json!({ "op": "status" }))?;
        if let Some(notice) = status.notice("replacement_not_enforced") {
            note(format_args!("warning: {notice}"));
        }
    } else if known {
        note("");
        note(format_args!(
            "note: {name} was invited before, and this invite is for that same device; another machine needs another name"
        ));
    }
    if !client.found_running() {
        note("");
        note(
            "note: no peer runs here, so start `dotset serve` too; where mDNS does not reach, give the new device this one's address with --peer",
        );
    }
    Ok(())
}

pub fn revoke(dir: &Directory, Revoke { name, unseen }: Revoke) -> Result<()> {
    let mut client = dir.open()?;
    let request = json!({ "op": "revoke", "name": name, "unseen": unseen.then_some(true) });
    client.call::<IgnoredAny>(request)?;
    note(format_args!(
        "{name} is shut out for good. It keeps what it has read, and its earlier writes stand."
    ));
    note_if_stopped(&client);
    Ok(())
}

pub fn forget(dir: &Directory, Forget { name }: Forget) -> Result<()> {
    let mut client = dir.open()?;
    client.call::<IgnoredAny>(json!({ "op": "forget", "name": name }))?;
    note(format_args!(
        "{name} is forgotten until it connects again. This does not shut it out: `dotset revoke` does."
    ));
    note_if_stopped(&client);
    Ok(())
}

fn note_if_stopped(client: &Client) {
    if !client.found_running() {
        note("note: no peer runs here, so the other devices will hear of it once one does");
    }
}

pub fn wait(
    dir: &Directory,
    Wait {
        peers,
        timeout,
        json,
    }: Wait,
) -> Result<bool> {
    let mut client = dir.running("wait")?;
    let timeout_ms = values::millis(timeout);
    let progress = Progress::new("waiting");
    let outcome =
        client.call::<Value>(json!({ "op": "wait", "peers": peers, "timeout_ms": timeout_ms }));
    drop(progress);
    let (in_time, devices) = match outcome {
        Ok(devices) => (true, devices),
        Err(error) => {
            let Some(refusal) = Refusal::with_code(&error, "timed_out") else {
                return Err(error);
            };
            note(refusal);
            let status: StatusReply = client.call(json!({ "op": "status" }))?;
            if peers.is_some_and(|peers| peers > Peer::MAX_NEIGHBOURS)
                || status.has_distant_devices()
            {
                note(format_args!(
                    "only neighbours count, and a peer has at most {}; writes reach the other devices through them",
                    Peer::MAX_NEIGHBOURS
                ));
            }
            if status.has_connected_guests() {
                note("guests do not count, since they hold only part of the sets");
            }
            status.troubles().into_iter().for_each(note);
            (false, refusal.details.clone())
        }
    };
    if let Some(error) = devices["disk_error"].as_str() {
        note(format_args!(
            "warning: this device has what it waited for in memory only, and a restart would have to fetch it again: {error}"
        ));
    }
    if json {
        let behind = devices.get("behind").cloned().unwrap_or(json!([]));
        print_verdict(
            &json!({ "timed_out": !in_time, "synced": devices["synced"], "behind": behind, "disk_error": devices["disk_error"] }),
        )?;
    } else if in_time && io::stderr().is_terminal() {
        note(format_args!(
            "in sync with {}",
            Vec::<String>::deserialize(&devices["synced"])?.join(", ")
        ));
    }
    Ok(in_time)
}

pub fn faults(dir: &Directory, FaultsArgs { spec }: FaultsArgs) -> Result<()> {
    #[derive(Deserialize)]
    struct InForce {
        unknown_devices: Vec<String>,
    }
    let InForce { unknown_devices } = dir
        .running("faults")?
        .call(json!({ "op": "faults", "spec": spec }))?;
    for name in unknown_devices {
        note(format_args!(
            "note: this peer knows no device called {name} yet; check the spelling in `dotset status`"
        ));
    }
    Ok(())
}
